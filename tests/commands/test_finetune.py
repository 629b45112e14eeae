import logging
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import histoshift
from histoshift.device import Device
from histoshift.metrics.splits import split_groups
from histoshift.networks.training import Feed, Schedule, Task, train
from histoshift.progress import listen
from tests.helpers import error_of, read_table


class Line(Task):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(1))

    def forward(self, batch, progress):
        return {"loss": (self.slope - batch["wanted"]).square().mean()}


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    task, feed = Line(), Feed(1, lambda rng: [{"wanted": np.float32([10])}], lambda: [{"wanted": np.float32([0.3])}])
    history = train(task, feed, Schedule(50, 2, "adamw", 0.1, patience=2), Device("cpu", "float32"), 0, tmp_path / "c")
    assert [row["kept"] for row in history] == [False, False, True, False, False]
    assert task.slope.item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_splits_keep_groups_whole_and_classes_in_proportion(seed):
    groups = np.random.default_rng(seed).integers(150, size=600)
    labels = np.where(groups % 5 == 0, "rare", "common")
    parts = split_groups(labels, groups, np.full(600, ""), seed)
    assert all(len(set(parts[groups == group])) == 1 for group in groups)
    for label in ("rare", "common"):
        assert [np.mean(parts[labels == label] == p) for p in ("train", "val", "test")] == pytest.approx(
            [0.64, 0.16, 0.2], abs=0.06
        )


def test_a_given_split_stands_and_its_leaks_are_left_out():
    given = np.array(["test", "train", "val", "train", ""])
    assert split_groups(np.full(5, "a"), np.array([0, 0, 1, 2, 3]), given, 0).tolist() == [
        "test",
        "",
        "val",
        "train",
        "train",
    ]


@pytest.mark.slow
def test_a_run_learns_keeps_copies_together_and_serves_predict_and_adapt(sites, encoder, tmp_path):
    data = shutil.copytree(sites / "source", tmp_path / "data")
    for path in list(data.glob("*/*.png")):
        Image.open(path).rotate(90).save(path.with_suffix(".bmp"))
    result = histoshift.finetune(data, tmp_path / "run", arch=encoder, epochs=8, lr=1e-3, batch_size=8)
    split = read_table(result.path / "split.csv")
    assert split.groupby(split["image"].str[:-4])["split"].nunique().eq(1).all()
    assert set(result.table["image"]) == set(split["image"][split["split"] == "test"])
    accuracy = result.record["test"]["accuracy"]["value"]
    assert accuracy > 0.7 and histoshift.evaluate(result.path, data).metrics["accuracy"]["value"] == accuracy
    again = histoshift.predict(result.path, data / result.table["image"][0], tmp_path / "new", cache=False)
    assert again.table["p_benign"][0] == result.table["p_benign"][0]
    adapted = histoshift.adapt(sites / "source", sites / "target", tmp_path / "adapted", encoder=result.path)
    assert adapted.record["encoder"] == result.record["encoder"]


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(sites, encoder, tmp_path, caplog):
    def stop(step, done, total):
        if "epoch 3" in step and done == 1:
            raise KeyboardInterrupt

    options = {"arch": encoder, "epochs": 3, "batch_size": 8, "device": "cpu"}
    whole = histoshift.finetune(sites / "source", tmp_path / "whole", **options)
    for name, change in (("same", {}), ("changed", {"lr": 0.01})):
        with pytest.raises(KeyboardInterrupt), listen(stop):
            histoshift.finetune(sites / "source", tmp_path / name, **options)
        assert "did not finish" in error_of("predict", tmp_path / name, sites / "target", "--out", tmp_path / "x")
        caplog.clear()
        with caplog.at_level(logging.INFO, "histoshift"):
            resumed = histoshift.finetune(sites / "source", tmp_path / name, **options | change)
        assert ("Resuming after epoch 2." in caplog.messages) == (name == "same")
        assert (
            resumed.record["outputs"]["model/encoder.safetensors"]
            == whole.record["outputs"]["model/encoder.safetensors"]
        ) == (name == "same")


def test_the_paper_preset_fine_tunes_and_then_adapts(sites, encoder, tmp_path):
    record = histoshift.adapt(
        sites / "source", sites / "target", tmp_path, encoder=encoder, preset="paper", epochs=1
    ).record
    assert record["schedule"].items() >= {"optimiser": "sgd", "rate": 0.001, "batch": 32, "epochs": 1}.items()
    assert "UDALSP" in record["method_title"] and "own head" in record["unadapted_title"]
    assert record["split"]["test"] == 8 and record["source_counts"] == {"benign": 20, "malignant": 20}


@pytest.mark.slow
def test_dataframes_serve_as_data_and_as_a_step_and_a_result_as_starting_weights(sites, encoder, tmp_path):
    def frame(sheet):
        table = read_table(sheet)
        return table.assign(image=[str(sheet.parent / name) for name in table["image"]])

    paths = sorted((sites / "source").glob("*/*.png"))
    data = pd.DataFrame({"image": map(str, paths), "label": [path.parent.name for path in paths]})
    start = histoshift.finetune(sites / "source", tmp_path / "start", arch=encoder, freeze=True, epochs=1)

    files = histoshift.finetune(sites / "source", tmp_path / "a", arch=start.path, via=sites / "truth.csv", epochs=1)
    frames = histoshift.finetune(data, tmp_path / "b", arch=start, via=frame(sites / "truth.csv"), epochs=1)

    weights = "model/encoder.safetensors"
    assert frames.record["outputs"][weights] == files.record["outputs"][weights]
    assert frames.record["learnt_from"] == files.record["learnt_from"]
