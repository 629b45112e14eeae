"""How the default encoder views and cuts fields of any size. The images are synthetic, and the network is tiny."""

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import histoshift
from histoshift.features.crops import field_crops, standard_colour, without_glass
from tests.helpers import read_table

pytestmark = pytest.mark.usefixtures("tiny_defaults")


def texture(width, height, seed=0):
    """The same picture at any size of one shape."""
    coarse = np.random.default_rng(seed).integers(60, 220, (round(24 * height / width) or 1, 24, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def site(folder, width, height, seed=0, count=6):
    for number in range(count):
        path = folder / ("benign", "malignant")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(texture(width, height, 100 * seed + number)).save(path, quality=95)
    return folder


def tile_widths(result):
    path = result.path / "tiles.csv"
    return set(read_table(path)["width"]) if path.exists() else set()


@pytest.mark.parametrize(
    ("width", "height", "count"),
    [(160, 160, 1), (400, 300, 1), (900, 300, 3), (512, 512, 4), (700, 460, 6), (1536, 2048, 6), (2500, 400, 12)],
)
def test_a_field_is_covered_by_square_crops(width, height, count):
    assert [crop.shape for crop in field_crops(texture(width, height), 224, "bicubic")] == [(224, 224, 3)] * count


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (3, 2), (1, 4)])
def test_crops_are_the_parts_of_the_field(rows, columns):
    parts = [texture(224, 224, seed) for seed in range(rows * columns)]
    field = np.vstack([np.hstack(parts[row * columns : (row + 1) * columns]) for row in range(rows)])
    np.testing.assert_array_equal(field_crops(field, 224, "bicubic"), parts)


def test_glass_of_any_tint_is_left_out_unless_there_is_nothing_else():
    glass = np.random.default_rng(0).normal((215, 205, 180), 3, (224, 224, 3)).astype(np.uint8)
    edge = np.vstack([glass[:180], texture(224, 44)])
    np.testing.assert_array_equal(without_glass([glass, edge, glass]), [edge])
    assert len(without_glass([glass, glass])) == 2


def test_a_paler_and_tinted_crop_gets_nearly_the_same_colours():
    crop = texture(224, 224)
    pale = (crop * 0.7 + (70, 50, 60)).astype(np.uint8)
    assert np.abs(crop - pale.astype(float)).mean() > 15
    assert np.abs(standard_colour(crop) - standard_colour(pale).astype(float)).mean() < 4


def test_a_photo_is_one_row_whatever_its_resolution_unless_tiles_are_asked_for(tmp_path):
    def embedded(width, **options):
        folder = site(tmp_path / str(width), width, width * 3 // 4)
        return np.load(histoshift.embed(folder, tmp_path / "f.npz", overwrite=True, **options).path)

    assert embedded(1024)["encoder"] == "dinov2-tissue"
    small, large = embedded(1024)["features"], embedded(2048)["features"]
    assert np.abs(small - large).mean() < 0.2 * small.std(axis=0).mean()
    np.testing.assert_array_equal(embedded(2048, mpp=0.25)["features"], large)

    assert len(embedded(2048, tile_pixels=768)["features"]) == 6 * 6
    assert len(embedded(2048, tile_microns=192, mpp=0.25)["features"]) == 6 * 6
    assert len(embedded(2048, encoder="dinov2-small")["features"]) == 6 * 20


@pytest.mark.slow
@pytest.mark.parametrize("scales", [{}, {"source_mpp": 2}, {"target_mpp": 0.4}, {"source_mpp": 1, "target_mpp": 0.4}])
def test_photos_of_two_sizes_stay_whole_in_adapt_predict_and_files(tmp_path, scales):
    source, target = site(tmp_path / "a", 700, 460), site(tmp_path / "b", 2048, 1536, seed=1)
    result = histoshift.adapt(source, target, "run", method="none", **scales)
    assert not tile_widths(result) and "estimated" not in str(result)

    files = [histoshift.embed(folder, f"{folder.name}.npz").path for folder in (source, target)]
    from_files = histoshift.adapt(*files, "files", method="none", **scales)
    predicted = [histoshift.predict(run, target, f"{run}-again", cache=False) for run in ("run", "files")]
    for other in (from_files, *predicted):
        pd.testing.assert_series_equal(other.table["p_malignant"], result.table["p_malignant"])


@pytest.mark.slow
def test_a_much_larger_field_and_a_slide_are_cut_at_the_size_of_the_sources_crops(tmp_path, monkeypatch):
    source, target = site(tmp_path / "a", 700, 460), site(tmp_path / "b", 1380, 920, seed=1, count=2)
    result = histoshift.adapt(source, target, "run", method="none", source_mpp=0.5, target_mpp=1)
    assert tile_widths(result) == tile_widths(histoshift.predict("run", target, "again")) == {115}

    monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    tifffile.imwrite("slide.tif", texture(1380, 920), tile=(256, 256))
    assert tile_widths(histoshift.predict("run", "slide.tif", "slide", mpp=0.25)) == {460}


@pytest.mark.slow
def test_large_photos_are_cut_for_a_source_of_small_tiles(tmp_path):
    source, target = site(tmp_path / "a", 160, 160), site(tmp_path / "b", 2048, 1536, seed=1, count=2)
    result = histoshift.adapt(source, target, "run", method="none")
    assert "scale was estimated" in str(result)
    assert tile_widths(result) == tile_widths(histoshift.predict("run", target, "again")) != set()
