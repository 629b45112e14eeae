import numpy as np
import pytest
import shapely
import torch

from histoshift.device import Device
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.studies import load_annotated
from histoshift.io.images.slide import Picture
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.segmentation import tiled_inference
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.training import Segmentation, leave_out_unmarked, with_dice
from histoshift.segmentation.windows import KNOWN, LEFT_OUT, STATUS, UNSURE, Window, cut_windows
from tests.helpers import annotate, field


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
    monkeypatch.setattr(tiled_inference, "_INNER", 64)
    shapes = [shapely.Point(xy).buffer(20) for xy in ((64, 64), (150, 120), (189, 120), (250, 200))]
    slide = Picture(field([*shapes, shapely.box(20, 200, 23, 203)]))
    found = tiled_inference.Finder(Dark(), Scale(None, 1, 40, 100), Device("cpu", "float32")).find(
        slide, find_tissue(slide), shift=shift
    )
    assert len(found) == 4
    assert all(max((one.shape & shape).area / (one.shape | shape).area for one in found) > 0.95 for shape in shapes)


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
    leave_out_unmarked(tiled_inference.Finder(Dark(), Scale(None, 1, 40, 100), Device("cpu", "float32")), [window])
    batch = {"pixels": torch.tensor(window.pixels)[None], "truth": torch.tensor(window.truth)[None]}
    assert (Segmentation(Dark(), True, 1.0)(batch, 1.0)["loss"] > 0.05) == punished
    assert window.truth[200, 200, STATUS] == status
