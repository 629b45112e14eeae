"""Tiny runs on synthetic images, saved in format 1. Every later release must open them and give the same answers."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import histoshift
from histoshift.runs.loading import load_record
from histoshift.viewer.opened_run import OpenedRun
from tests.helpers import read_table

RUNS = [
    "adapt",
    "udalsp",
    "finetune",
    "predict",
    "compare",
    "normalize",
    "nuclei",
    "segment-train",
    "segment-adapt",
    "segment-run",
]


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", RUNS)
def test_every_kind_of_run_opens_and_exports(name):
    assert load_record(name).format == 1
    results = OpenedRun(Path(name), None)
    assert results.kind == "report" or results.path(results.details(0)["row"]).exists()
    assert histoshift.export(name, "out").record["made_by"] == load_record(name).command


@pytest.mark.parametrize(
    ("model", "images", "then"),
    [
        ("adapt", "target", "adapt"),
        ("adapt", "features.npz", "adapt"),
        ("export", "target", "adapt"),
        ("udalsp", "target", "udalsp"),
        ("finetune", "target", "predict"),
    ],
)
def test_a_classifier_predicts_as_it_did(model, images, then):
    now = histoshift.predict(model, images, "out", precision="float32").table
    np.testing.assert_allclose(now["p_benign"], read_table(f"{then}/predictions.csv")["p_benign"], atol=0.01)


@pytest.mark.parametrize(("model", "then"), [("segment-train", "segment-run"), ("segment-adapt", "segment-adapt")])
def test_a_segmenter_outlines_as_it_did(model, then):
    now, before = (
        histoshift.segment_run(model, "study.csv", "out", mpp=0.5, precision="float32").table,
        read_table(f"{then}/slides.csv"),
    )
    assert now["model"].tolist() == before["model"].tolist() and before["objects"].all()
    np.testing.assert_allclose(now["objects_px"], before["objects_px"], rtol=0.02)


@pytest.mark.slow
def test_saved_runs_are_scored_and_built_on():
    assert histoshift.evaluate("adapt", "truth.csv").n == histoshift.evaluate("adapt", "audit/audit.csv").n == 6
    assert histoshift.evaluate("segment-run", "study.csv").n == 3
    assert len(histoshift.segment_adapt("segment-train", "study.csv", "out", mpp=0.5, patches=4, rounds=1).table) == 3
