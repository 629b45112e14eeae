import shutil

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import histoshift
from histoshift.errors import ImageError
from histoshift.histology.tissue import find_tissue, tissue_mask
from histoshift.io.images import slide as slides
from histoshift.io.images.opening import open_slide
from histoshift.io.inputs import read_images
from tests.helpers import DATA, needs_data

PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8), (701, 503))
PLANES = np.moveaxis(PIXELS, 2, 0)
SVS = DATA / "formats" / "svs" / "cmu-1-small-region.svs"


def pyramid(path, ome):
    with tifffile.TiffWriter(path, ome=ome) as file:
        options = {"tile": (128, 128), "photometric": "rgb", "compression": "zlib"}
        first = (
            {"subifds": 1, "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}} if ome else {"metadata": None}
        )
        file.write(PIXELS, **options, **first)
        file.write(
            cv2.resize(PIXELS, (234, 168), interpolation=cv2.INTER_AREA), subfiletype=1, metadata=None, **options
        )


LAYOUTS = {
    "strips": lambda path: tifffile.imwrite(path, PIXELS, rowsperstrip=37),
    "tiles": lambda path: tifffile.imwrite(path, PIXELS, tile=(64, 128), compression="lzw"),
    "planes": lambda path: tifffile.imwrite(path, PLANES, tile=(64, 64), photometric="rgb", planarconfig="separate"),
    "12 bits": lambda path: tifffile.imwrite(path, np.round(PIXELS * (4095 / 255)).astype(np.uint16), tile=(64, 64)),
    "channels": lambda path: tifffile.imwrite(
        path, PLANES, ome=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "pyramid": lambda path: pyramid(path, False),
    "ome pyramid": lambda path: pyramid(path, True),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tiff_layout_reads_alike(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    monkeypatch.setattr(slides, "_BAND_PIXELS", 20_000)
    LAYOUTS[layout](tmp_path / "a.tif")
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == (0.5 if layout == "ome pyramid" else None)
        edge = slide.read((600, 100, 200, 300), (200, 300))
        np.testing.assert_array_equal(edge[:, :101], PIXELS[100:400, 600:])
        assert (edge[:, 101:] == 255).all()
        expected = cv2.resize(PIXELS[90:450, 120:660], (90, 60), interpolation=cv2.INTER_AREA)
        assert np.abs(slide.read((120, 90, 540, 360), (90, 60)) - expected.astype(int)).mean() < 4


@pytest.mark.parametrize(("dpi", "expected"), [(72, None), (300, None), (25.4, None), (50_800, 0.5)])
def test_only_a_plausible_resolution_is_read_and_the_users_wins(dpi, expected, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", dpi=(dpi, dpi))
    with open_slide(tmp_path / "a.tif") as own, open_slide(tmp_path / "a.tif", 0.25) as given:
        assert (own.mpp, given.mpp) == (expected, 0.25)


def test_damaged_slides_name_their_cause(tmp_path):
    (tmp_path / "a.mrxs").write_bytes(b"no data folder")
    with pytest.raises(ImageError, match="folder or files of the same name"), open_slide(tmp_path / "a.mrxs"):
        pass
    LAYOUTS["tiles"](tmp_path / "a.tif")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:50_000])
    with pytest.raises(ImageError, match="cut short"), open_slide(tmp_path / "a.tif") as slide:
        slide.overview(100)


@needs_data
@pytest.mark.parametrize("path", [SVS, DATA / "kidney" / "hubmap-test.tif"])
def test_real_slides_read_as_openslide_reads_them(path):
    expected = np.asarray(openslide.OpenSlide(path).read_region((1000, 700), 0, (300, 200)).convert("RGB"))
    with open_slide(path) as slide:
        assert np.abs(slide.read((1000, 700, 300, 200), (300, 200)) - expected.astype(int)).mean() < 1.5


@needs_data
def test_bounds_move_the_origin(monkeypatch):
    real = openslide.OpenSlide(SVS)
    bounds = {f"openslide.bounds-{k}": v for k, v in {"x": "900", "y": "600", "width": "500", "height": "400"}.items()}
    monkeypatch.setattr(openslide.OpenSlide, "properties", bounds)
    with open_slide(SVS) as slide:
        np.testing.assert_array_equal(
            slide.overview(500), np.asarray(real.read_region((900, 600), 0, (500, 400)))[..., :3]
        )


@needs_data
def test_a_dicom_slide_is_listed_once_and_fluorescence_is_refused(tmp_path):
    assert len(read_images(shutil.copytree(DATA / "formats" / "dicom-wsi", tmp_path / "d"))) == 1
    with (
        open_slide(next((DATA / "formats" / "ndpi").iterdir())) as slide,
        pytest.raises(ImageError, match="fluorescence"),
    ):
        find_tissue(slide)


@needs_data
@pytest.mark.parametrize("path", [SVS, DATA / "kidney" / "hubmap-train.tif"])
def test_tissue_is_found_even_when_five_times_paler(path):
    with open_slide(path) as slide:
        image = slide.overview(600)
    stained = cv2.blur(image, (5, 5))[..., 1] < 190
    for picture in (image, (255 * (image / 255) ** 0.2).astype(np.uint8)):
        found = tissue_mask(picture)
        assert found[stained].mean() > 0.95 and stained[found].mean() > 0.8


@pytest.mark.parametrize("glass", [(255, 255, 255), (232, 222, 205), (180, 182, 185)])
def test_glass_of_any_tint_is_not_tissue(glass):
    assert not tissue_mask(np.full((100, 100, 3), glass, np.uint8)).any()


def test_a_label_on_the_first_page_is_not_taken_for_the_tissue(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.zeros((50, 80, 3), np.uint8), description="label", metadata=None)
        file.write(PIXELS, metadata=None)
    assert Image.open(histoshift.normalize(tmp_path / "a.tif", tmp_path / "out").path / "a.png").size == (701, 503)
