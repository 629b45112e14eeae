import json
import shutil

import cv2
import numpy as np
import pytest
import shapely
import torch
from PIL import Image

import histoshift
from histoshift.device import Device
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline, paint
from histoshift.io.annotations.studies import load_annotated
from histoshift.io.images.slide import Picture
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.unet import OriginalUNet
from histoshift.segmentation import tiled_inference as finding
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.training import Segmentation, leave_out_unmarked, with_dice
from histoshift.segmentation.windows import KNOWN, LEFT_OUT, STATUS, UNSURE, Window, cut_windows
from tests.helpers import annotate, discs, error_of, field, read_table


class Dark(PixelNetwork):
    """Calls dark pixels an object, and their interior its core."""

    margin = 0

    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 3, 1), [0] * 3, [1] * 3)

    def forward(self, pixels):
        dark = (100 - pixels[:, None, ..., 1].float()).clamp(-5, 5)
        return torch.cat([0 * dark, dark, -torch.nn.functional.max_pool2d(-dark, 17, 1, 8)], dim=1)


@pytest.mark.parametrize("shift", [0, 13, 40])
def test_objects_across_seams_count_once_and_touching_ones_are_split(shift, monkeypatch):
    monkeypatch.setattr(finding, "_INNER", 64)
    shapes = [shapely.Point(xy).buffer(20) for xy in ((64, 64), (150, 120), (189, 120), (250, 200))]
    slide = Picture(field([*shapes, shapely.box(20, 200, 23, 203)]))
    found = finding.Finder(Dark(), Scale(None, 1, 40, 100), Device("cpu", "float32")).find(
        slide, find_tissue(slide), shift=shift
    )
    assert len(found) == 4
    assert all(max((one.shape & shape).area / (one.shape | shape).area for one in found) > 0.95 for shape in shapes)


def test_scores_equal_a_count_of_pixels():
    ours, theirs, region = discs(0), discs(1)[:5], shapely.box(0, 0, 320, 200)
    a, b = np.zeros((2, 800, 1280), np.uint8)
    paint(a, ours, 1, (0, 0), 0.25)
    paint(b, theirs, 1, (0, 0), 0.25)
    counts = overlap_counts(*([Outline("x", shape) for shape in side] for side in (ours, theirs)), region)
    scores = {name: score["value"] for name, score in segmentation_scores(counts[None], np.zeros(1, int)).items()}
    expected = {
        "dice": 2 * (a & b).sum() / (a.sum() + b.sum()),
        "recall": a[b > 0].mean(),
        "precision": b[a > 0].mean(),
    }
    expected["all_foreground_dice"] = 2 * b.mean() / (1 + b.mean())
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.002)


def test_an_object_within_one_of_another_class_counts_once():
    tile, gland = shapely.box(0, 0, 200, 200), shapely.box(50, 50, 146, 146)
    wanted = [Outline("Tumour", tile), Outline("Gland", gland)]

    def scores(found):
        counts = overlap_counts(found, wanted, tile)
        return {name: score["value"] for name, score in segmentation_scores(counts[None], np.zeros(1, int)).items()}

    assert set(scores([Outline("Tumour", tile - gland), Outline("Gland", gland)]).values()) == {1}
    assert scores([Outline("Tumour", tile)])["dice"] == pytest.approx(1 - 96**2 / 200**2)


def test_the_dice_of_training_counts_classes():
    class AllFirstClass(torch.nn.Module):
        def forward(self, pixels):
            return torch.tensor([0.0, 9, 0, 0])[None, :, None, None].expand(1, 4, 10, 10)

    truth = torch.zeros(1, 10, 10, 3, dtype=torch.uint8)
    truth[..., STATUS] = KNOWN
    truth[:, :2, :, 0] = 1
    truth[:, 2:6, :, 0] = 2
    outputs = Segmentation(AllFirstClass(), False, 1.0)({"pixels": None, "truth": truth}, 1.0)
    row = with_dice({f"val_{name}": float(value) for name, value in outputs.items()})
    assert list(row) == ["val_loss", "val_dice"]
    assert row["val_dice"] == pytest.approx(2 * 20 / (100 + 60))


def test_regions_decide_what_is_known(study, tmp_path):
    def status(*regions):
        annotate(tmp_path / "a.geojson", [("g", shapely.Point(50, 60).buffer(15)), *regions])
        one = load_annotated(study / "0.png", tmp_path / "a.geojson", None)
        (window,) = cut_windows([(one, one.region)], ["g"], Scale(None, 1, 30, 1), 0, 0)
        return window.truth[[60, 150, 150, 150], [50, 50, 120, 300], STATUS].tolist()

    assert status() == [KNOWN, UNSURE, UNSURE, UNSURE]
    regions = ("Annotated", shapely.box(0, 0, 200, 256)), ("Ignore*", shapely.box(100, 100, 150, 200))
    assert status(*regions) == [KNOWN, KNOWN, LEFT_OUT, LEFT_OUT]


@pytest.mark.parametrize(("status", "punished"), [(UNSURE, False), (KNOWN, True)])
def test_an_unmarked_object_is_not_learnt_as_background(status, punished):
    window = Window(field([shapely.Point(99, 99).buffer(20)]), np.zeros((256, 320, 3), np.uint8), None, None)
    window.truth[..., STATUS] = status
    leave_out_unmarked(finding.Finder(Dark(), Scale(None, 1, 40, 100), Device("cpu", "float32")), [window])
    batch = {"pixels": torch.tensor(window.pixels)[None], "truth": torch.tensor(window.truth)[None]}
    assert (Segmentation(Dark(), True, 1.0)(batch, 1.0)["loss"] > 0.05) == punished
    assert window.truth[200, 200, STATUS] == status


def test_train_run_and_evaluate(segmenter, study, tmp_path):
    images = shutil.copytree(study, tmp_path / "images")
    (images / "broken.svs").write_bytes(b"half copied")
    result = histoshift.segment_run(segmenter, images, tmp_path / "out", mpp=0.5)
    assert read_table(result.path / "skipped.csv")["image"].tolist() == ["broken.svs"]
    assert result.table["objects"].tolist() == [6, 6, 6]
    scores = histoshift.evaluate(result.path, study)
    assert scores.metrics["dice"]["value"] > 0.85 and scores.objects == {"matched": 18, "missed": 0, "false": 0}
    features = json.loads((result.path / result.table["geojson"][0]).read_text())["features"]
    shapes, objects = (
        [shapely.geometry.shape(one["geometry"]) for one in features],
        read_table(result.path / "objects.csv")[:6],
    )
    assert shapely.is_valid(shapely.set_precision(shapes, 0.01, mode="pointwise")).all()
    assert all(set(one["properties"]["classification"]) == {"name", "color"} for one in features)
    np.testing.assert_allclose(objects["area_um2"], shapely.area(shapes) / 4, rtol=1e-5)
    assert np.asarray(Image.open(result.path / result.table["mask"][0])).sum() == pytest.approx(
        objects["area_px"].sum(), rel=0.02
    )


def test_the_model_carries_its_resolution_and_finished_images_are_not_repeated(segmenter, tmp_path, monkeypatch):
    Image.fromarray(cv2.resize(field(discs(7)), None, fx=3, fy=3)).save(tmp_path / "fine.png")
    first = histoshift.segment_run(segmenter, tmp_path / "fine.png", tmp_path / "a", mpp=0.5 / 3)
    assert read_table(first.path / "objects.csv")["area_um2"].sum() == pytest.approx(
        shapely.area(discs(7)).sum() / 4, rel=0.2
    )
    monkeypatch.delattr(finding.Finder, "find")
    again = histoshift.segment_run(segmenter, tmp_path / "fine.png", tmp_path / "b", mpp=0.5 / 3)
    assert again.record["outputs"]["objects.csv"] == first.record["outputs"]["objects.csv"]


def test_only_the_lowest_stage_is_read(study, encoder, tmp_path):
    rows = [f"{study}/0.png,{study}/0.geojson,day 3", f"{study}/1.png,unreadable.geojson,day 14"]
    (tmp_path / "s.csv").write_text("\n".join(["image,mask,stage", *rows]))
    assert "lowest stage, 'day 3'" in str(
        histoshift.segment_train(tmp_path / "s.csv", tmp_path / "a", encoder=encoder, epochs=1, patches=8)
    )
    assert "unreadable.geojson" in error_of(
        "segment", "train", tmp_path / "s.csv", "--out", tmp_path / "b", "--all-stages"
    )


def test_studies_and_runs_of_the_wrong_kind(study, run, tmp_path):
    shutil.copy(study / "0.png", tmp_path)
    assert "no outlines" in error_of("segment", "train", tmp_path / "0.png", "--out", tmp_path / "out")
    annotate(tmp_path / "0.geojson", [("Annotated", shapely.box(0, 0, 99, 99))])
    assert "no foreground" in error_of("segment", "train", tmp_path / "0.png", "--out", tmp_path / "out")
    assert "'segment train'" in error_of("segment", "run", run, study, "--out", tmp_path / "out")


def test_the_papers_network(study, tmp_path):
    with torch.device("meta"):
        net = OriginalUNet(2)
        assert net(torch.zeros(1, 492, 492, 3)).shape == (1, 2, 308, 308)
    assert sum(parameter.numel() for parameter in net.parameters()) == 31_031_810
    trained = histoshift.segment_train(study / "0.png", tmp_path / "a", preset="paper", epochs=1, patches=1)
    assert trained.record["schedule"].items() >= {"optimiser": "adam", "rate": 1e-5, "batch": 1}.items()
    assert len(histoshift.segment_run(trained.path, study / "1.png", tmp_path / "b").table) == 1
