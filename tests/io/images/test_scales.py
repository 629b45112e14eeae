"""Pixels are square, and a level of a pyramid is read where it lies and as sharp as it is."""

import cv2
import numpy as np
import openslide
import pytest
import tifffile

from histoshift.errors import ImageError
from histoshift.io.images.opening import open_slide
from tests.helpers import DATA, needs_data

NOISE = np.random.default_rng(0).integers(0, 256, (300, 1500, 3), dtype=np.uint8)


def write_svs(path, factor):
    """A synthetic slide whose second level is ``NOISE``, cropped from a size that ``factor`` does not divide."""
    full = np.pad(NOISE.repeat(factor, 0).repeat(factor, 1), ((0, factor - 1), (0, 0), (0, 0)))
    with tifffile.TiffWriter(path) as file:
        for level in (full, NOISE):
            file.write(level, tile=(256, 256), description="Aperio Image Library\n|MPP = 0.25", metadata=None)


SCALES = {
    "tags": lambda x, y: {"resolution": (1e4 / x, 1e4 / y), "resolutionunit": "centimeter"},
    "imagej": lambda x, y: {"imagej": True, "resolution": (1 / x, 1 / y), "metadata": {"unit": "um"}},
    "ome": lambda x, y: {
        "ome": True,
        "metadata": {"PhysicalSizeX": x, "PhysicalSizeY": 1000 * y, "PhysicalSizeYUnit": "nm"},
    },
}


@pytest.mark.parametrize("source", SCALES)
def test_oblong_pixels_are_refused_even_with_the_users_scale(source, tmp_path):
    tifffile.imwrite(tmp_path / "near.tif", NOISE[:32, :32], **SCALES[source](0.25, 0.252))
    with open_slide(tmp_path / "near.tif") as slide:
        assert slide.mpp == pytest.approx(0.25)

    tifffile.imwrite(tmp_path / "oblong.tif", NOISE[:32, :32], **SCALES[source](0.25, 0.5))
    for mpp in (None, 0.25):
        with pytest.raises(ImageError, match=r"not square \(0.25 by 0.5"), open_slide(tmp_path / "oblong.tif", mpp):
            pass


def test_a_scanners_oblong_pixels_are_refused(tmp_path, monkeypatch):
    write_svs(tmp_path / "a.svs", 2)
    monkeypatch.setattr(openslide.OpenSlide, "properties", {"openslide.mpp-x": "0.5", "openslide.mpp-y": "0.25"})
    with pytest.raises(ImageError, match="not square"), open_slide(tmp_path / "a.svs"):
        pass


@pytest.mark.parametrize("factor", [2, 4])
def test_a_level_gives_its_stored_pixels_everywhere(factor, tmp_path):
    write_svs(tmp_path / "a.svs", factor)
    assert not openslide.OpenSlide(tmp_path / "a.svs").level_downsamples[1].is_integer()
    with open_slide(tmp_path / "a.svs") as slide:
        for x, y in [(0, 0), (3, 2), (150, 160), (401, 77), (777, 140), (1380, 190)]:
            pixels = slide.read((x * factor, y * factor, 100 * factor, 100 * factor), (100, 100))
            error = np.abs(pixels - NOISE[y : y + 100, x : x + 100].astype(int))
            assert error.mean() < 1.2 and error.max() <= 6


def test_a_box_between_a_levels_pixels_is_not_stretched_by_one(tmp_path):
    write_svs(tmp_path / "a.svs", 2)
    with open_slide(tmp_path / "a.svs") as slide:
        pixels = slide.read((1, 1, 202, 202), (101, 101))
    np.testing.assert_array_equal(pixels, NOISE[:101, :101])


@needs_data
def test_a_real_level_is_as_sharp_as_it_is_stored():
    path = DATA / "formats" / "svs" / "tcga-cr-7395-01a-01-ts1.svs"
    stored = tifffile.imread(path, level=1)[400:624, 400:624]
    with open_slide(path) as slide:
        pixels = slide.read((800, 800, 448, 448), (224, 224))
    assert cv2.Laplacian(pixels, cv2.CV_32F).var() == pytest.approx(cv2.Laplacian(stored, cv2.CV_32F).var(), rel=0.05)
    assert np.abs(pixels - stored.astype(int)).mean() < 1
