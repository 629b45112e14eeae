import json
import shutil

import pytest
import torch

import histoshift
from benchmarks.chains import search
from histoshift.errors import InputError
from histoshift.segmentation.self_training import TRAINERS
from tests.helpers import error_of, read_table

QUICK = {"patches": 8, "rounds": 2, "mpp": 0.5}


@pytest.fixture(scope="module")
def adapted(staged, segmenter, tmp_path_factory):
    return histoshift.segment_adapt(segmenter, staged, tmp_path_factory.mktemp("adapted"), **QUICK)


def weights(result):
    return {name: digest for name, digest in result.record["outputs"].items() if name.startswith("model/")}


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("guarded", [True, False])
def test_the_guard_rolls_back_a_ruinous_step(segmenter, staged, tmp_path, guarded):
    def ruin(net, *_):
        with torch.no_grad():
            net.network.head[1].bias[0] += 100

    ruin.least_confidence, ruin.zooms = (0, 0), (1,)
    result = histoshift.segment_adapt(segmenter, staged, tmp_path, step=ruin, guard=guarded, **QUICK | {"rounds": 1})
    assert (result.table["objects"][3] > 0) == guarded
    assert ("No round was kept" in str(result)) or not guarded


@pytest.mark.slow
def test_studies_that_cannot_be_adapted_to(adapted, segmenter, staged, tmp_path):
    def failure(model, images, *options):
        return error_of("segment", "adapt", model, images, "--out", tmp_path / "out", *options)

    assert "has no stages" in failure(segmenter, staged.parent)
    assert "already adapted" in failure(adapted.path, staged)
    assert "--stages lacks day 3" in failure(segmenter, staged, "--stages", "day 0,day 14")
    assert "between 0 and 1" in failure(segmenter, staged, "--source-share", "1")


@pytest.mark.slow
def test_a_later_stage_never_stands_in_for_an_unreadable_source(segmenter, staged, tmp_path):
    rows = [f"gone.png,{staged.parent}/0.geojson,0"]
    rows += [f"{staged.parent}/{n}.png,{staged.parent}/{n}.geojson,{n}" for n in (1, 2)]
    (tmp_path / "s.csv").write_text("\n".join(["image,mask,stage", *rows]))
    with pytest.raises(InputError, match="lowest stage, '0'"):
        histoshift.segment_adapt(segmenter, tmp_path / "s.csv", tmp_path / "out", **QUICK)


@pytest.mark.slow
def test_the_papers_preset(segmenter, staged, tmp_path):
    record = histoshift.segment_adapt(
        segmenter, staged, tmp_path, preset="paper", epochs=1, **QUICK | {"rounds": 1}
    ).record
    assert record["plan"].items() >= {"prior": "circle", "step": "plain", "guard": False}.items()
    assert record["plan"]["recipe"]["schedule"].items() >= {"optimiser": "adam", "rate": 1e-5, "batch": 1}.items()


def test_the_papers_search_never_scores_a_disease_on_itself():
    best = {"a": 1, "b": 1, "c": 2}
    assert search(
        lambda disease, setting: 9 * (disease == "c") * (setting == 2) + (setting == best[disease]), "abc", [1, 2]
    ) == {"a": 2, "b": 2, "c": 1}
