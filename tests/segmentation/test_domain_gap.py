import numpy as np
import pytest

from histoshift.device import Device
from histoshift.networks.training import Schedule
from histoshift.segmentation import domain_gap as gap
from histoshift.segmentation.stage_patches import Sample


@pytest.mark.parametrize(
    ("accuracy", "expected"), [(0.5, [0.5, 0.8]), (0.8, [0.2, 0.4, 0.6, 0.8]), (1, [0.16, 0.32, 0.48, 0.64, 0.8])]
)
def test_a_larger_gap_takes_more_rounds(accuracy, expected):
    assert gap.target_portions(0.2, 1 - accuracy, 5) == pytest.approx(expected)


@pytest.mark.slow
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
