"""Faults that users report in other tools. Those of stain, bounds, seams, splits and labels are in their own files."""

import json
import shutil
import sys
import tracemalloc

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import histoshift
from histoshift.errors import ImageError
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.reading import read_outlines
from histoshift.io.files import file_hash
from histoshift.io.images.opening import open_slide
from tests.helpers import error_of, field, read_table


def test_openslide_is_new_enough_for_large_ndpi_files():
    assert tuple(map(int, openslide.__library_version__.split(".")[:3])) >= (4, 0, 1)


@pytest.mark.parametrize("name", ["a.bif", "a.ndpi", "a.svs"])
def test_a_slide_that_its_reader_refuses_is_not_opened_as_a_picture(name, tmp_path):
    Image.fromarray(field([])).save(tmp_path / name, "TIFF")
    with pytest.raises(ImageError, match="slide that OpenSlide knows"), open_slide(tmp_path / name):
        pass


def test_an_image_and_its_mask_are_turned_alike(tmp_path):
    exif, mask = Image.Exif(), np.zeros((40, 60), np.uint8)
    exif[0x0112], mask[:10, :20] = 6, 255
    Image.fromarray(mask).save(tmp_path / "a.png", exif=exif)
    with open_slide(tmp_path / "a.png") as slide:
        ((_, shape),) = read_outlines(tmp_path / "a.png", slide)
        rows, columns = np.nonzero(slide.pixels[..., 0])
    assert shape.bounds == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (30, 0, 40, 20)


@pytest.fixture(scope="module")
def flat_slide(tmp_path_factory):
    """400 megapixels, or 1.2 GB, on one level, with tissue in one tile."""
    path, tissue = tmp_path_factory.mktemp("flat") / "flat.tif", field([], (1024, 1024))
    glass = np.full((1024, 1024, 3), 245, np.uint8)
    tiles = (tissue if index == 210 else glass for index in range(400))
    options = {"tile": (1024, 1024), "compression": "jpeg", "resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(path, tiles, shape=(20480, 20480, 3), dtype=np.uint8, **options)
    return path


@pytest.mark.slow
def test_a_large_flat_slide_is_segmented_in_bounded_memory_and_without_zarr(flat_slide, segmenter, tmp_path):
    tracemalloc.start()
    result = histoshift.segment_run(segmenter, flat_slide, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        peak < 800e6 and result.table["tissue_px"][0] == pytest.approx(1024**2, rel=0.2) and "zarr" not in sys.modules
    )


def test_tissue_stays_in_place_at_an_odd_pyramid_ratio(tmp_path):
    pixels = np.full((3001, 5003, 3), 245, np.uint8)
    pixels[2200:2800, 4100:4900] = field([], (800, 600))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for size in ((5003, 3001), (1471, 882)):
            level = np.asarray(Image.fromarray(pixels).resize(size))
            file.write(
                level,
                tile=(256, 256),
                subfiletype=int(size[0] < 5003),
                metadata=None,
                resolution=(1e4, 1e4),
                resolutionunit="centimeter",
            )
    with open_slide(tmp_path / "a.tif") as slide:
        tissue = find_tissue(slide)
    assert (np.argwhere(tissue.mask).mean(axis=0) + 0.5) * tissue.scale == pytest.approx([2500, 4500], abs=8)


@pytest.mark.slow
def test_a_model_says_when_it_is_scored_on_what_it_learnt_from(run, sites, segmenter, study, tmp_path):
    seen = histoshift.predict(run, sites / "source", tmp_path / "a")
    assert "learnt from 40 images" in str(histoshift.evaluate(seen.path, sites / "source"))
    assert "learnt from" not in str(histoshift.predict(run, sites / "target", tmp_path / "b"))
    assert "learnt from 2 images" in str(histoshift.segment_run(segmenter, study, tmp_path / "c", mpp=0.5))


def test_every_lossless_form_of_a_picture_gets_one_prediction(run, sites, tmp_path):
    folder = tmp_path / "images"
    image = Image.open(next((sites / "target").iterdir())).quantize(200)
    pixels, opaque = np.asarray(image.convert("RGB")), np.asarray(image.convert("RGBA"))
    (folder / "другая").mkdir(parents=True)
    for name in ("PALETTE.PNG", "palette.gif", "palette.tif", "другая/PALETTE.PNG", "组织.bmp"):
        image.save(folder / name)
    Image.fromarray(pixels).save(folder / "a.webp", lossless=True)
    Image.fromarray(pixels).save(folder / "a.jp2")
    tifffile.imwrite(folder / "alpha.tif", opaque, tile=(32, 32), extrasamples=["unassalpha"])
    tifffile.imwrite(folder / "turned.tif", pixels[::-1, ::-1], tile=(32, 32), extratags=[(274, "H", 1, 3)])
    tifffile.imwrite(
        folder / "planes.tif",
        np.moveaxis(pixels, 2, 0).astype(np.uint16) * 257,
        photometric="rgb",
        planarconfig="separate",
    )
    tifffile.imwrite(folder / "a.ome.tif", pixels)
    tifffile.imwrite(folder / "float.tif", pixels / np.float32(255), photometric="rgb")
    table = histoshift.predict(run, folder, tmp_path / "out").table
    assert len(table) == 12 and table["p_benign"].nunique() == 1
    for path in folder.rglob("*.*"):
        with open_slide(path) as slide:
            assert (slide.overview(96) == pixels).all(), path.name


def test_transparent_parts_of_a_pyramid_are_white(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for side in (512, 256):
            file.write(np.zeros((side, side, 4), np.uint8), tile=(64, 64), subfiletype=int(side < 512), metadata=None)
    with open_slide(tmp_path / "a.tif") as slide:
        assert (slide.overview(512) == 255).all()


def test_hostile_names_stay_text_and_still_match(run, sites, tmp_path):
    (tmp_path / "in").mkdir()
    names = ["=cmd().png", "@sum.png", "a&lt;b'.png", *(["<script>.png"] if sys.platform != "win32" else [])]
    for name, path in zip(names, sorted((sites / "target").iterdir()), strict=False):
        shutil.copy(path, tmp_path / "in" / name)
    (tmp_path / "in" / "s.csv").write_text(
        "image;label;case\n" + "".join(f'"{name}";benign;<script>\n' for name in names)
    )
    for result in (
        histoshift.predict(run, tmp_path / "in" / "s.csv", tmp_path / "a"),
        histoshift.nuclei(tmp_path / "in" / "s.csv", tmp_path / "b", mpp=0.5),
    ):
        assert "<script>" not in (result.path / "report.html").read_text("utf-8")
        assert not any(read_table(path).iloc[:, 0].str.match("[=@]").any() for path in result.path.glob("*.csv"))
    assert histoshift.evaluate(tmp_path / "a", tmp_path / "in" / "s.csv").n == len(names)


def test_a_model_from_someone_else_reaches_nothing_outside_its_folder(run, sites, tmp_path):
    def refusal(change):
        folder = shutil.copytree(run, tmp_path / str(len(list(tmp_path.iterdir()))))
        record = json.loads((folder / "run.json").read_text())
        change(folder, record)
        (folder / "run.json").write_text(json.dumps(record))
        return error_of("predict", folder, sites / "target", "--out", tmp_path / "out", "--no-cache")

    def respecified(**changes):
        def change(folder, record):
            spec = folder / "model" / "encoder.json"
            spec.write_text(json.dumps(json.loads(spec.read_text()) | changes))
            record["outputs"]["model/encoder.json"] = file_hash(spec)

        return change

    assert "outside" in refusal(lambda folder, record: record["outputs"].update({"model/../../secret": ""}))
    assert "newer histoshift" in refusal(lambda folder, record: record.update(format=99))
    assert "damaged" in refusal(lambda folder, record: record.update(outputs=[]))
    assert "no architecture" in refusal(respecified(architecture="local-dir:/etc"))
    assert "damaged" in refusal(respecified(size=10**6))
