import json

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

import histoshift
from histoshift.classification.intermediate_sets import two_clusters
from histoshift.features.nuclei import count_nuclei, nucleus_shapes
from histoshift.histology import nuclei
from histoshift.io.images.photos import read_image
from tests.helpers import DATA, cells, needs_data, read_table
from tests.oracles import nuclei as oracle


@pytest.mark.parametrize("seed", range(3))
def test_deconvolution_and_threshold_equal_the_equations(seed):
    rng = np.random.default_rng(seed)
    pixels = cv2.GaussianBlur(rng.integers(256, size=(40, 50, 3), dtype=np.uint8), (0, 0), 0.3 + seed)
    light = nuclei.haematoxylin(pixels)
    np.testing.assert_allclose(light, 255 * oracle.haematoxylin_light(pixels), atol=0.75)
    assert (nuclei.phansalkar(light, 6) == oracle.phansalkar(light / 255, 6)).all()


def test_touching_nuclei_are_parted_and_their_outlines_are_exact():
    steps = nuclei.separate(cells([(40, 40), (54, 40), (100, 90)], 8), 0.5)
    assert steps.labels.max() == 3
    areas = [shapely.Polygon(ring).area for ring in nuclei.contours(steps.labels)]
    assert areas == np.bincount(steps.labels.ravel())[1:].tolist()
    assert areas == pytest.approx([np.pi * 64] * 3, rel=0.2)


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_data)])
def test_results_do_not_depend_on_the_tiling(real, tmp_path):
    pixels = cells(np.random.default_rng(0).integers(600, size=(300, 2)), 13, 600)
    pixels = read_image(next((DATA / "nuclei").glob("*.jpg"))) if real else pixels
    Image.fromarray(pixels[:-1, :-3]).save(tmp_path / "a.png")
    whole, *tiled = (
        sorted(shapely.to_wkb(next(nucleus_shapes(count_nuclei((tmp_path / "a.png", 0.25), tile)))))
        for tile in (1024, 128, 77)
    )
    assert len(whole) > 100 and tiled == [whole, whole]


def test_the_command(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(cells([(30, 30), (90, 40), (60, 100)], 7)).save(tmp_path / "in" / "three.png")
    Image.new("RGB", (1, 1), "white").save(tmp_path / "in" / "blank.png")
    (tmp_path / "in" / "broken.png").touch()
    result = histoshift.nuclei(tmp_path / "in", tmp_path / "a", mpp=0.5)
    assert read_table(result.path / "nuclei.csv")[["image", "count"]].values.tolist() == [
        ["blank.png", 0],
        ["three.png", 3],
    ]
    features = json.loads((result.path / "outlines" / "three.geojson").read_text())["features"]
    assert sum(shapely.geometry.shape(one["geometry"]).area for one in features) == result.table["area_px"][1]
    guessed = histoshift.nuclei(tmp_path / "in" / "three.png", tmp_path / "b")
    assert guessed.table["count"][0] == 3 and guessed.table["area_um2"].isna().all() and "Give --mpp" in str(guessed)


def test_count_weighs_as_much_as_area_in_the_clusters():
    rng = np.random.default_rng(0)
    measures = np.column_stack([rng.uniform(0, 9000, 60), np.repeat([10, 20], 30) + rng.normal(size=60)])
    assert two_clusters(measures, 0).tolist() == ["fewer nuclei"] * 30 + ["more nuclei"] * 30
