import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import torch

import histoshift
from benchmarks.chains import search
from histoshift.device import Device
from histoshift.errors import InputError
from histoshift.io.annotations.shapes import paint
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.stages import controls, ordered_stages, stage_ranks
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.training import Schedule
from histoshift.segmentation import domain_gap as gap
from histoshift.segmentation import guard
from histoshift.segmentation.adaptation_control import CirclePrior, accepted, patch_cost, source_prior
from histoshift.segmentation.pseudo_labels import Guess, guess
from histoshift.segmentation.segmenter import Member, Segmenter
from histoshift.segmentation.self_training import TRAINERS
from histoshift.segmentation.stage_patches import Sample
from histoshift.segmentation.windows import LEFT_OUT, STATUS
from tests.helpers import discs, error_of, read_table

QUICK = {"patches": 8, "rounds": 2, "mpp": 0.5}


def sheet(**columns):
    rows = len(next(iter(columns.values())))
    return ImageSet("study.csv", None, pd.DataFrame({"image": list(map(str, range(rows)))} | columns))


@pytest.fixture(scope="module")
def adapted(staged, segmenter, tmp_path_factory):
    return histoshift.segment_adapt(segmenter, staged, tmp_path_factory.mktemp("adapted"), **QUICK)


def weights(result):
    return {name: digest for name, digest in result.record["outputs"].items() if name.startswith("model/")}


def test_the_cost_equals_the_papers_sums_over_pixels():
    before, now, circles = np.zeros((3, 400, 400), np.uint8)
    shapes = [shapely.box(40, 40, 160, 100), shapely.Point(280, 280).buffer(60)]
    paint(now, shapes, 1, (0, 0), 1)
    paint(before, shapes, 1, (9, 4), 1)
    for contour in cv2.findContours(now, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        centre, radius = cv2.minEnclosingCircle(contour)
        cv2.circle(circles, tuple(map(round, centre)), round(radius + 0.5), 1, -1)
    literal = (np.abs(before.astype(int) - now).sum() + (circles.astype(int) - now).sum()) / now.sum()
    assert patch_cost(before, now, CirclePrior()) == pytest.approx(literal, abs=0.02)


def test_empty_masks_and_cut_objects():
    empty, cut = np.zeros((2, 64, 64), np.uint8)
    cut[:3] = 1
    assert [patch_cost(a, b, CirclePrior()) for a, b in ((empty, empty), (cut, empty), (cut, cut))] == [0, np.inf, 0]
    passed = accepted(np.r_[np.zeros(18), 2, 2], np.arange(20) < 10, 1, np.random.default_rng(0))
    assert (passed[:10].sum(), passed[10:].sum()) == (5, 8)


def test_the_sources_prior_does_not_judge_glands_as_circles():
    glands = [shapely.box(0, 0, 10, length) for length in range(30, 60)]
    assert CirclePrior()(glands[:5]) > 1 and source_prior(glands)(glands[:5]) == 0
    assert source_prior(discs(0))(glands[:5]) > 1


@pytest.mark.parametrize(
    ("accuracy", "expected"), [(0.5, [0.5, 0.8]), (0.8, [0.2, 0.4, 0.6, 0.8]), (1, [0.16, 0.32, 0.48, 0.64, 0.8])]
)
def test_a_larger_gap_takes_more_rounds(accuracy, expected):
    assert gap.target_portions(0.2, 1 - accuracy, 5) == pytest.approx(expected)


def test_the_discriminator_sees_a_change_of_stage_but_not_of_case(tmp_path):
    rng = np.random.default_rng(0)

    def sample(level):
        pixels = [(level + rng.normal(0, 20, (64, 64, 3))).clip(0, 255).astype(np.uint8) for _ in range(40)]
        return Sample(pixels, np.arange(40) // 4)

    def accuracy(level):
        schedule, device = Schedule(4, 8, "adam", 5e-4), Device("cpu", "float32")
        return gap.discriminator_accuracy(sample(200), sample(level), schedule, device, 0, tmp_path / str(level))

    assert accuracy(200) < 0.8 < accuracy(120)
    marked = Sample([np.full((1, 1), case) for case in np.arange(40) // 4], np.arange(40) // 4)
    learnt, scored = (set(np.ravel(side)) for side in gap._divided(marked, rng))
    assert learnt and scored and not learnt & scored


@pytest.mark.parametrize(
    ("now", "word"),
    [((0.8, 0.1, 50), "Dice"), ((0.9, 0.07, 50), "lost"), ((0.9, 0.3, 50), "doubled"), ((0.9, 0.1, 400), "number")],
)
def test_signs_of_collapse(now, word):
    before = guard.Signs(0.9, 0.1, 50)
    assert word in guard.alarm(guard.Signs(*now), [before], 0.9)
    assert not guard.alarm(guard.Signs(0.88, 0.13, 60), [before], 0.9)


def test_a_slow_loss_of_area_counts_from_the_stages_best():
    *kept, now = (guard.Signs(0.9, area, 50) for area in (0.1, 0.14, 0.13, 0.12))
    assert "lost" in guard.alarm(now, kept, 0.9) and not guard.alarm(now, kept[2:], 0.9)


def test_stages_are_ordered_as_people_write_them():
    assert stage_ranks(sheet(stage=["Day 14", "day 3", "healthy", "week 1", "d7"])).tolist() == [3, 1, 0, 2, 2]
    for order in ("day -7,day 3,day 7", "0,3d,10d,2w,3 mo,1 year"):
        assert stage_ranks(sheet(stage=order.split(","))).tolist() == list(range(order.count(",") + 1))
    for order in ("normal,adjacent normal,tumour", "-,+,++"):
        assert stage_ranks(sheet(stage=order.split(",")), order).tolist() == [0, 1, 2]
    words = sheet(stage=["severe", "normal", "Mild"])
    assert stage_ranks(words, "normal, mild, severe").tolist() == [2, 0, 1]
    for order in ("0,30 min,2 h,1 day", "healthy,4 wks,3 mths", "0 normal,1 polyp,2 adenoma", "normal,F1,F2,F4"):
        assert stage_ranks(sheet(stage=order.split(",")[::-1])).tolist()[::-1] == list(range(order.count(",") + 1))
    doubtful = "1,2a,2b", "0,2w,6w,3m", "Tag 3,Woche 2", "day 3,1 week 3 days", "0,day 14,sham day 14", "E18,P7"
    for unclear in (words, *(sheet(stage=order.split(",")) for order in doubtful)):
        with pytest.raises(InputError, match="--stages"):
            stage_ranks(unclear)


@pytest.mark.parametrize(
    "stages",
    [
        "normal diet,high fat",
        "poor control,good",
        "healthy weight,obese",
        "adjacent normal,tumour",
        "normal,pre",
        "healthy,NA",
        "baseline,day -7",
        "3 days before,1 day after",
        "3+5,4+3",
        "3/1/2020,12/2/2019",
        "I,IIa,IIb",
    ],
)
def test_stages_in_doubt_are_not_ordered(stages):
    with pytest.raises(InputError, match="--stages"):
        stage_ranks(sheet(stage=stages.split(",")))


def test_a_models_order_serves_until_a_study_has_other_stages():
    assert ordered_stages(sheet(stage=["B", "c"]), None, ["c", "a", "b"]) == ["c", "a", "B"]
    assert ordered_stages(sheet(stage=["d9", "d5", "d1"]), None, ["day 1", "day 9"]) == ["d1", "d5", "d9"]
    assert stage_ranks(sheet(stage=["non-healthy", "healthy"])).tolist() == [1, 0]
    with pytest.raises(InputError, match="--stages"):
        ordered_stages(sheet(stage=["1", "2", "3"]), None, ["3", "1"])


def test_plain_words_mark_controls():
    healthy = ["Sham operated", "", "IR control", "healthy controls", "control 2", "none"]
    ill = ["IR", "uncontrolled diabetes", "non-healthy", "abnormal"]
    assert controls(sheet(disease=healthy + ill)).tolist() == [True] * len(healthy) + [False] * len(ill)


@pytest.mark.parametrize("disease", ["normal diet", "poor control", "healthy weight", "NA", "positive control"])
def test_a_doubtful_word_does_not_mark_a_control(disease):
    with pytest.raises(InputError, match=f"whether '{disease}'"):
        controls(sheet(disease=["UUO", disease]))


def test_models_are_picked_by_disease_and_stage():
    members = [Member("", "day 0"), Member("IR", "day 3"), Member("UUO", "day 3"), Member("UUO", "day 7")]
    model = Segmenter(None, [], None, None, members)
    staged = sheet(disease=["uuo", "UUO", "IR", "Sham", "", "IR"], stage=["Day 3", "day 9", "3", "day 7", "day 3", "0"])
    assert model.choose(staged) == [2, 3, 1, 0, 0, 0]
    with pytest.raises(InputError, match="IR, UUO"):
        model.choose(sheet(stage=["day 3"]))
    assert Segmenter(None, [], None, None, members[:1] + members[2:]).choose(sheet(case=["a"])) == [2]


def test_adapt_run_and_evaluate(adapted, staged, tmp_path):
    used = adapted.table["model"].str.lower().tolist()
    assert used == ["source"] * 3 + ["uuo day 14", "uuo day 3"] * 2 + ["source"]
    assert read_table(adapted.path / "rounds.csv")["current_share"].tolist() == [0.35, 0.7] * 2
    assert len(set(weights(adapted).values())) == 4
    again = histoshift.segment_run(adapted.path, staged, tmp_path / "out", mpp=0.5)
    assert again.record["outputs"]["objects.csv"] == adapted.record["outputs"]["objects.csv"]
    assert sorted(read_table(adapted.path / "stages.csv")["cases"]) == [1, 2, 2, 3]
    scores = histoshift.evaluate(adapted.path, staged)
    assert scores.n == 5 and all(stage["dice"]["value"] > 0.8 for stage in scores.stages)
    assert scores.stages[0]["gain"]["value"] == pytest.approx(
        scores.stages[0]["dice"]["value"] - scores.stages[0]["dice_before"]["value"]
    )
    histoshift.evaluate(adapted.path, staged)
    assert (adapted.path / "report.html").read_text("utf-8").count("Agreement with your outlines") == 1
    json.dumps(scores.to_dict())


def test_later_masks_are_never_read_and_a_kill_changes_nothing(adapted, segmenter, staged, tmp_path, monkeypatch):
    folder = shutil.copytree(staged.parent, tmp_path / "study")
    for seed in range(3, 8):
        (folder / f"{seed}.geojson").write_text("not an annotation")
    real, calls = TRAINERS["teacher"], []

    class Killed:
        least_confidence, zooms = real.least_confidence, real.zooms

        def __call__(self, *arguments):
            real(*arguments)
            calls.append(1)
            if len(calls) in (1, 4):
                raise KeyboardInterrupt

    monkeypatch.setitem(TRAINERS, "teacher", Killed())
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            histoshift.segment_adapt(segmenter, folder / "s.csv", tmp_path / "out", **QUICK)
    assert weights(histoshift.segment_adapt(segmenter, folder / "s.csv", tmp_path / "out", **QUICK)) == weights(adapted)
    assert len(calls) == 6


@pytest.mark.parametrize("guarded", [True, False])
def test_the_guard_rolls_back_a_ruinous_step(segmenter, staged, tmp_path, guarded):
    def ruin(net, *_):
        with torch.no_grad():
            net.network.head[1].bias[0] += 100

    ruin.least_confidence, ruin.zooms = (0, 0), (1,)
    result = histoshift.segment_adapt(segmenter, staged, tmp_path, step=ruin, guard=guarded, **QUICK | {"rounds": 1})
    assert (result.table["objects"][3] > 0) == guarded
    assert ("No round was kept" in str(result)) or not guarded


def test_studies_that_cannot_be_adapted_to(adapted, segmenter, staged, tmp_path):
    def failure(model, images, *options):
        return error_of("segment", "adapt", model, images, "--out", tmp_path / "out", *options)

    assert "has no stages" in failure(segmenter, staged.parent)
    assert "already adapted" in failure(adapted.path, staged)
    assert "--stages lacks day 3" in failure(segmenter, staged, "--stages", "day 0,day 14")
    assert "between 0 and 1" in failure(segmenter, staged, "--source-share", "1")


def test_a_later_stage_never_stands_in_for_an_unreadable_source(segmenter, staged, tmp_path):
    rows = [f"gone.png,{staged.parent}/0.geojson,0"]
    rows += [f"{staged.parent}/{n}.png,{staged.parent}/{n}.geojson,{n}" for n in (1, 2)]
    (tmp_path / "s.csv").write_text("\n".join(["image,mask,stage", *rows]))
    with pytest.raises(InputError, match="lowest stage, '0'"):
        histoshift.segment_adapt(segmenter, tmp_path / "s.csv", tmp_path / "out", **QUICK)


def test_the_papers_preset(segmenter, staged, tmp_path):
    record = histoshift.segment_adapt(
        segmenter, staged, tmp_path, preset="paper", epochs=1, **QUICK | {"rounds": 1}
    ).record
    assert record["plan"].items() >= {"prior": "circle", "step": "plain", "guard": False}.items()
    assert record["plan"]["recipe"]["schedule"].items() >= {"optimiser": "adam", "rate": 1e-5, "batch": 1}.items()


def test_edges_count_but_wide_doubt_and_cracks_do_not():
    classes, confidence = np.zeros((40, 60), np.uint8), np.ones((40, 60))
    classes[:, 8:20] = classes[:, 22:30] = 1
    confidence[:, 5:8] = confidence[:, 20:22] = confidence[:, 40:55] = 0.7
    own = Guess(classes, classes > 0, confidence, np.zeros((0, 2)))
    status = own.window(np.zeros((40, 60, 3)), TRAINERS["teacher"].least_confidence).truth[20, :, STATUS]
    assert np.flatnonzero(status == LEFT_OUT).tolist() == [20, 21, *range(43, 52)]


class Darkness(PixelNetwork):
    """Finds what is dark, but nothing in a view of under ``least`` pixels."""

    margin = 0

    def __init__(self, least):
        super().__init__(torch.nn.Conv2d(1, 1, 1), [0.5] * 3, [0.5] * 3)
        self.least = least

    def forward(self, pixels):
        light = self.normalised(pixels)[:, :1] + 9 * (pixels.shape[1] < self.least)
        return torch.cat([light, -light, -light], dim=1)


@pytest.mark.parametrize(("flipped", "least"), [(False, 0), (True, 0), (False, 100)])
def test_views_are_laid_back_on_their_patch_and_a_blind_one_is_dropped(flipped, least):
    patch = np.full((160, 160, 3), 255, np.uint8)
    patch[20:60, 30:130] = patch[60:100, 30:50] = 0
    (found,) = guess(Darkness(least), [patch], 10, Device("cpu", "float32"), TRAINERS["teacher"].zooms, flipped)
    np.testing.assert_array_equal(found.classes, patch[..., 0] == 0)


def test_the_papers_search_never_scores_a_disease_on_itself():
    best = {"a": 1, "b": 1, "c": 2}
    assert search(
        lambda disease, setting: 9 * (disease == "c") * (setting == 2) + (setting == best[disease]), "abc", [1, 2]
    ) == {"a": 2, "b": 2, "c": 1}
