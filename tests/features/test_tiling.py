import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import histoshift
from histoshift.classification.storage import load_predictor
from histoshift.metrics.pooling import pool_tiles
from histoshift.viewer.opened_run import OpenedRun
from tests.helpers import error_of, read_table

SICK = np.array([0, 1])


def pooled(p):
    return pool_tiles(np.column_stack([1 - p, p]), SICK)[1]


def test_a_small_focus_survives_and_many_tiles_do_not_make_one():
    assert pooled(np.r_[np.full(40, 0.01), 0.9995]) > 0.5 > pooled(np.full(41, 0.01))
    assert pooled(np.array([0.3])) == pytest.approx(0.3)
    assert pooled(np.r_[np.full(1960, 0.001), np.full(40, 0.99)]) > 0.5 and pooled(np.full(50, 0.001)) < 0.01
    healthy = 1 / (1 + np.exp(-np.random.default_rng(0).normal(-6, 2.5, (100, 10_000))))
    assert all(np.mean([pooled(p[:count]) > 0.5 for p in healthy]) < 0.1 for count in (10, 100, 1000, 10_000))
    assert (healthy.max(axis=1) > 0.5).all()


@pytest.fixture(scope="module")
def photos(sites, tmp_path_factory):
    """Mosaics of 4 x 3 of the source's 96 px drawings, at three times the size. One ends in malignant tiles."""
    folder = tmp_path_factory.mktemp("photos")
    tiles = {
        name: [np.asarray(Image.open(p).resize((288, 288))) for p in sorted((sites / "source" / name).iterdir())]
        for name in ("benign", "malignant")
    }
    for name, chosen in (("benign", tiles["benign"][:12]), ("focus", [*tiles["benign"][11:], *tiles["malignant"][:3]])):
        Image.fromarray(np.vstack([np.hstack(chosen[row * 4 : row * 4 + 4]) for row in range(3)])).save(
            folder / f"{name}.png"
        )
    return folder


@pytest.mark.slow
def test_photos_are_tiled_at_the_sources_scale(sites, photos, encoder, tmp_path):
    result = histoshift.adapt(
        sites / "source", photos, tmp_path / "run", encoder=encoder, source_mpp=1.5, target_mpp=0.5
    )
    tiles = read_table(result.path / "tiles.csv")
    assert len(result.table) == 2 and len(tiles) == 24 and set(tiles["width"]) == {288}
    assert tiles.loc[tiles["p_malignant"].idxmax(), ["image", "y"]].tolist() == ["focus.png", 576]
    assert result.table["p_malignant"].is_monotonic_increasing and (result.path / "heatmaps" / "focus.jpg").exists()
    features = json.loads((result.path / "tiles" / "focus.geojson").read_text())["features"]
    assert [one["properties"]["objectType"] for one in features] == ["tile"] * 12
    hottest = [own[:, -1].max() for own in OpenedRun(result.path, None).tiles]
    assert hottest == pytest.approx(tiles.groupby("image")["p_malignant"].max().tolist())
    sources = read_table(result.path / "sources.csv")["label"]
    assert sources[read_table(result.path / "nearest.csv")["source_1"] - 1].tolist() == ["benign", "malignant"]
    again = histoshift.predict(result.path, photos / "focus.png", tmp_path / "new", cache=False)
    assert again.table["p_malignant"][0] == result.table["p_malignant"][1]


@pytest.mark.slow
def test_an_estimated_scale_is_reported_and_saved(sites, photos, encoder, tmp_path):
    result = histoshift.adapt(sites / "source", photos, tmp_path / "run", encoder=encoder)
    assert "scale was estimated" in str(result) and "same scale" in (result.path / "report.html").read_text(
        encoding="utf-8"
    )
    again = histoshift.predict(result.path, photos, tmp_path / "new")
    assert read_table(again.path / "tiles.csv").equals(read_table(result.path / "tiles.csv"))


@pytest.mark.slow
def test_slides_need_a_scale_and_a_labelled_one_gives_a_capped_number_of_tiles(photos, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    for name in ("benign", "focus"):
        (tmp_path / "slides" / name).mkdir(parents=True)
        tifffile.imwrite(
            tmp_path / "slides" / name / "a.tif", np.asarray(Image.open(photos / f"{name}.png")), tile=(256, 256)
        )
    assert "give microns a pixel" in error_of(
        "embed", tmp_path / "slides", "--out", tmp_path / "f.npz", "--encoder", encoder
    )
    stored = np.load(histoshift.embed(tmp_path / "slides", tmp_path / "f.npz", encoder=encoder, mpp=4).path)
    assert len(stored["features"]) > 2 * 200 and set(stored["tile_box"][:, 2]) == {64}
    histoshift.adapt(tmp_path / "slides", photos, tmp_path / "run", encoder=encoder, mpp=4, method="udalsp")
    model = load_predictor(tmp_path / "run")
    assert len(model.classifier.support_) == 2 * 64 + len(stored["features"])


def test_a_model_with_no_scale_refuses_slides_and_warns_of_photos(run, photos, tmp_path, monkeypatch):
    assert "adapted to small images" in str(histoshift.predict(run, photos, tmp_path / "a"))
    monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    tifffile.imwrite(tmp_path / "slide.tif", np.asarray(Image.open(photos / "focus.png")), tile=(256, 256))
    assert "no scale for a slide" in error_of("predict", run, tmp_path / "slide.tif", "--out", tmp_path / "b")
