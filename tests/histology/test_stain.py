import io
import shutil

import numpy as np
import pytest
from PIL import Image

import histoshift
from histoshift.histology.stain import STANDARD, estimate_stains, macenko
from histoshift.io.images.photos import encode_image, read_image
from tests.helpers import DATA, error_of, needs_data, read_table
from tests.oracles.macenko import normalise


def painted(amounts, vectors=STANDARD.vectors, noise=1.0):
    light = 240 * np.exp(-amounts @ vectors.T) - 1 + np.random.default_rng(1).normal(0, noise, (*amounts.shape[:2], 3))
    return light.round().clip(0, 255).astype(np.uint8)


AMOUNTS = np.random.default_rng(0).gamma(1.0, 0.5, (128, 128, 2))


def test_two_paintings_of_one_tissue_end_alike():
    other = np.array([[0.65, 0.3], [0.65, 0.85], [0.39, 0.43]])
    first, second = painted(AMOUNTS), painted(AMOUNTS * [0.7, 1.4], other)
    gap_before = np.median(np.abs(first - second.astype(int)))
    gap_after = np.median(np.abs(macenko(first) - macenko(second).astype(int)))
    assert gap_after <= 3 < gap_before


@needs_data
def test_equals_the_literal_method_on_real_tiles():
    tiles = [read_image(path) for path in sorted((DATA / "colon").glob("*/*/*"))[::200]]
    gaps = [np.median(np.abs(macenko(tile, estimate_stains(tiles[0])) - normalise(tile, tiles[0]))) for tile in tiles]
    assert np.median(gaps) <= 1.5 and max(gaps) <= 6


@pytest.mark.parametrize(
    "tile",
    [
        np.full((64, 64, 3), 255, np.uint8),
        np.zeros((64, 64, 3), np.uint8),
        np.full((1, 1, 3), (120, 60, 150), np.uint8),
        painted(0 * AMOUNTS, noise=3),
        painted(AMOUNTS)[..., [1, 1, 1]],
        painted(AMOUNTS * [1, 0]),
        painted(AMOUNTS * [0, 1]),
        painted(AMOUNTS * [1, 0], noise=3),
        painted(AMOUNTS * [0, 1], noise=3),
        np.asarray(Image.open(io.BytesIO(encode_image(painted(AMOUNTS * [0, 1]), "JPEG")))),
    ],
)
def test_blank_grey_and_one_stain_tiles_pass_through(tile):
    np.testing.assert_array_equal(macenko(tile), tile)


@pytest.mark.slow
def test_normalize_keeps_a_labelled_folder_and_loses_nothing(sites, tmp_path):
    source = shutil.copytree(sites / "source", tmp_path / "source")
    Image.new("RGB", (32, 32), "white").save(source / "benign" / "synthetic-000.bmp")
    (source / "benign" / "broken.jpg").touch()
    Image.fromarray(painted(AMOUNTS)).save(tmp_path / "reference.png")

    result = histoshift.normalize(source, tmp_path / "out", reference=tmp_path / "reference.png")
    assert len(list(result.path.glob("*/*.png"))) == 41
    assert result.table["normalised"][0] == "no"
    assert read_table(result.path / "skipped.csv")["image"].tolist() == ["benign/broken.jpg"]

    name = "malignant/synthetic-001.png"
    expected = macenko(read_image(source / name), estimate_stains(painted(AMOUNTS)))
    np.testing.assert_array_equal(read_image(result.path / name), expected)

    blank = source / "benign" / "synthetic-000.bmp"
    assert "blank, grey" in error_of("normalize", source, "--out", tmp_path / "x", "--reference", blank)


@pytest.mark.slow
def test_the_reference_is_saved_with_the_model(run, sites, encoder, tmp_path):
    Image.fromarray(painted(AMOUNTS)).save(tmp_path / "reference.png")
    options = {"encoder": encoder, "stain": "macenko", "reference": tmp_path / "reference.png"}
    fitted = histoshift.adapt(sites / "source", sites / "target", tmp_path / "run", **options).table
    (tmp_path / "reference.png").unlink()
    assert histoshift.predict(tmp_path / "run", sites / "target", tmp_path / "new", cache=False).table.equals(fitted)
    assert not np.allclose(fitted["p_benign"], read_table(run / "predictions.csv")["p_benign"], atol=1e-3)
