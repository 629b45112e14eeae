import numpy as np
import pytest
import torch

from histoshift.device import Device
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.segmentation.pseudo_labels import Guess, guess
from histoshift.segmentation.self_training import TRAINERS
from histoshift.segmentation.windows import LEFT_OUT, STATUS


def test_edges_count_but_wide_doubt_and_cracks_do_not():
    classes, confidence = np.zeros((40, 60), np.uint8), np.ones((40, 60))
    classes[:, 8:20] = classes[:, 22:30] = 1
    confidence[:, 5:8] = confidence[:, 20:22] = confidence[:, 40:55] = 0.7
    mask = Guess(classes, classes > 0, confidence, np.zeros((0, 2)))
    status = mask.window(np.zeros((40, 60, 3)), TRAINERS["teacher"].least_confidence).truth[20, :, STATUS]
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
