import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from PIL import Image

import histoshift
from histoshift.networks.unet import OriginalUNet
from histoshift.segmentation import tiled_inference
from tests.helpers import annotate, discs, error_of, field, read_table


@pytest.mark.slow
def test_train_run_and_evaluate(segmenter, study, tmp_path):
    images = shutil.copytree(study, tmp_path / "images")
    (images / "broken.svs").write_bytes(b"half copied")
    result = histoshift.segment_run(segmenter, images, tmp_path / "out", mpp=0.5)
    assert read_table(result.path / "skipped.csv")["image"].tolist() == ["broken.svs"]
    assert result.table["objects"].tolist() == [6, 6, 6]
    scores = histoshift.evaluate(result.path, study)
    assert scores.metrics["dice"]["value"] > 0.85 and scores.objects == {"matched": 18, "missed": 0, "false": 0}
    assert "<p>Objects, matched at an IoU over 0.5: 18 matched" in scores._repr_html_()

    features = json.loads((result.path / result.table["geojson"][0]).read_text())["features"]
    shapes, objects = (
        [shapely.geometry.shape(one["geometry"]) for one in features],
        read_table(result.path / "objects.csv")[:6],
    )
    assert shapely.is_valid(shapely.set_precision(shapes, 0.01, mode="pointwise")).all()
    assert all(set(one["properties"]["classification"]) == {"name", "color"} for one in features)
    np.testing.assert_allclose(objects["area_um2"], shapely.area(shapes) / 4, rtol=1e-5)
    assert np.asarray(Image.open(result.path / result.table["mask"][0])).sum() == pytest.approx(
        objects["area_px"].sum(), rel=0.02
    )


@pytest.mark.slow
def test_the_model_carries_its_resolution_and_finished_images_are_not_repeated(segmenter, tmp_path, monkeypatch):
    Image.fromarray(cv2.resize(field(discs(7)), None, fx=3, fy=3)).save(tmp_path / "fine.png")
    first = histoshift.segment_run(segmenter, tmp_path / "fine.png", tmp_path / "a", mpp=0.5 / 3)
    assert read_table(first.path / "objects.csv")["area_um2"].sum() == pytest.approx(
        shapely.area(discs(7)).sum() / 4, rel=0.2
    )
    monkeypatch.delattr(tiled_inference.Finder, "find")
    again = histoshift.segment_run(segmenter, tmp_path / "fine.png", tmp_path / "b", mpp=0.5 / 3)
    assert again.record["outputs"]["objects.csv"] == first.record["outputs"]["objects.csv"]


@pytest.mark.slow
def test_only_the_lowest_stage_is_read(study, encoder, tmp_path):
    rows = [f"{study}/0.png,{study}/0.geojson,day 3", f"{study}/1.png,unreadable.geojson,day 14"]
    (tmp_path / "s.csv").write_text("\n".join(["image,mask,stage", *rows]))
    assert "lowest stage, 'day 3'" in str(
        histoshift.segment_train(tmp_path / "s.csv", tmp_path / "a", encoder=encoder, epochs=1, patches=8)
    )
    assert "unreadable.geojson" in error_of(
        "segment", "train", tmp_path / "s.csv", "--out", tmp_path / "b", "--all-stages"
    )


@pytest.mark.slow
def test_studies_and_runs_of_the_wrong_kind(study, run, tmp_path):
    shutil.copy(study / "0.png", tmp_path)
    assert "no outlines" in error_of("segment", "train", tmp_path / "0.png", "--out", tmp_path / "out")
    annotate(tmp_path / "0.geojson", [("Annotated", shapely.box(0, 0, 99, 99))])
    assert "no foreground" in error_of("segment", "train", tmp_path / "0.png", "--out", tmp_path / "out")
    assert "'segment train'" in error_of("segment", "run", run, study, "--out", tmp_path / "out")


@pytest.mark.slow
def test_the_papers_network(study, tmp_path):
    with torch.device("meta"):
        net = OriginalUNet(2)
        assert net(torch.zeros(1, 492, 492, 3)).shape == (1, 2, 308, 308)
    assert sum(parameter.numel() for parameter in net.parameters()) == 31_031_810
    trained = histoshift.segment_train(study / "0.png", tmp_path / "a", preset="paper", epochs=1, patches=1)
    assert trained.record["schedule"].items() >= {"optimiser": "adam", "rate": 1e-5, "batch": 1}.items()
    assert len(histoshift.segment_run(trained.path, study / "1.png", tmp_path / "b").table) == 1


@pytest.mark.slow
def test_a_dataframe_serves_as_the_study_and_as_the_truth(study, encoder, tmp_path, caplog):
    table = pd.DataFrame({"image": [study / "0.png"], "mask": [study / "0.geojson"]})
    with caplog.at_level("INFO", "histoshift"):
        model = histoshift.segment_train(table, tmp_path / "model", encoder=encoder, epochs=1, patches=8)
    assert f"dice {model.table['dice'][0]:.3f}" in caplog.text
    assert "overlap" not in caplog.text

    found = histoshift.segment_run(model, [study / "0.png"], tmp_path / "found")
    objects = histoshift.evaluate(found, table).objects
    assert objects["matched"] + objects["missed"] == len(discs(0))
