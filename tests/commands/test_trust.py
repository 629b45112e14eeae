import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import histoshift
from histoshift.classification.cases import case_table
from histoshift.methods.familiarity import Familiarity
from histoshift.metrics.calibration import brier_score, calibration_error, prevalence_interval
from histoshift.metrics.groups import independent_groups
from tests.helpers import error_of, read_table, shifted_blobs, write_npz


def test_cases_and_copies_chain_into_one_group():
    groups = independent_groups(np.array(["a", "a", "b", "b", "", ""]), np.array([0, 1, 1, 2, 2, 3]))
    assert len(set(groups[:5])) == 1 and groups[5] != groups[0]


def test_calibration_measures_on_a_worked_example():
    p, truth = np.array([[0.05, 0.95]] * 4 + [[0.65, 0.35]] * 4), np.array([1, 1, 1, 0, 0, 0, 0, 0])
    assert calibration_error(truth, p) == pytest.approx((0.2 + 0.35) / 2)
    assert brier_score(truth, p) == pytest.approx(np.mean((p[:, 1] - truth) ** 2))
    share = prevalence_interval(p, np.arange(8))[1]
    assert share["low"] < share["value"] == 0.5 and share["high"] == 1


def test_a_cluster_of_strays_does_not_vouch_for_itself():
    Xs, _, Xt, _ = shifted_blobs(0, target=(150, 150), width=64)
    Xt[:15] += np.random.default_rng(1).normal(size=64)
    model = Familiarity.fit(Xs, Xt, np.arange(300), 1.0, 3.5)
    far = model.distances(Xt) > model.limit
    assert far[:15].all() and far[15:].mean() < 0.03


def test_one_malignant_image_decides_its_case():
    p = np.array([0.01] * 9 + [0.97, 0.02, 0.2])
    table = pd.DataFrame({"image": list("abcdefghijkl"), "case": ["007"] * 10 + ["8"] * 2, "flag": ""})
    table = table.assign(label=np.where(p > 0.5, "malignant", "benign"), p_benign=1 - p, p_malignant=p)
    cases = case_table(table, pd.DataFrame(), ["benign", "malignant"], np.array([0, 1]))[
        ["case", "label", "image", "images", "n_malignant"]
    ]
    assert cases.to_numpy().tolist() == [["007", "malignant", "j", 10, 1], ["8", "benign", "l", 2, 0]]


def test_a_run_flags_poor_fields_and_reports_shared_images_and_cases(sites, encoder, tmp_path):
    target = shutil.copytree(sites / "target", tmp_path / "target")
    Image.new("RGB", (96, 96), (240, 238, 235)).save(target / "blank.png")
    Image.open(target / "synthetic-000.png").filter(ImageFilter.GaussianBlur(3)).save(target / "blurred.png")
    Image.open(sites / "source" / "benign" / "synthetic-000.png").rotate(90).save(target / "shared.png")
    names = sorted(path.name for path in target.iterdir())
    pd.DataFrame({"image": names, "case": [f"{i // 4:03}" for i in range(23)]}).to_csv(target / "all.csv", index=False)
    result = histoshift.adapt(sites / "source", target / "all.csv", tmp_path / "run", encoder=encoder)
    assert result.table["flag"][:2].tolist() == ["unfamiliar"] * 2 and "unfamiliar" not in set(result.table["flag"][3:])
    assert "The source also has 1 target image, or a turned copy (shared.png)" in str(result)
    assert read_table(tmp_path / "run" / "cases.csv")["case"].tolist() == [f"{i:03}" for i in range(6)]


def test_predict_warns_of_drift_only_when_there_is_some(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs(target=(150, 150))
    histoshift.adapt(write_npz(tmp_path / "s.npz", Xs, ys), write_npz(tmp_path / "t.npz", Xt[:200]), tmp_path / "run")
    for name, shift in (("same", 0), ("moved", np.random.default_rng(0).normal(size=20))):
        result = histoshift.predict(tmp_path / "run", write_npz(tmp_path / "n.npz", Xt[200:] + shift), tmp_path / name)
        assert ("drifted" in str(result)) == (name == "moved")


@pytest.mark.slow
def test_known_labels_are_used_and_never_scored(sites, encoder, tmp_path):
    truth = read_table(sites / "truth.csv")
    truth[:6].to_csv(tmp_path / "known.csv", index=False)
    arguments = sites / "source", sites / "target"
    result = histoshift.adapt(*arguments, tmp_path / "run", encoder=encoder, known=tmp_path / "known.csv")
    assert result.table["label"][:6].tolist() == truth["label"][:6].tolist()
    again = histoshift.predict(tmp_path / "run", sites / "target", tmp_path / "new")
    assert [histoshift.evaluate(run.path, sites / "truth.csv").n for run in (result, again)] == [14, 14]
    assert "--known" in error_of("evaluate", result.path, tmp_path / "known.csv")
    options = "--out", tmp_path / "x", "--known", tmp_path / "known.csv"
    assert "need --method robust" in error_of("adapt", *arguments, *options, "--method", "udalsp")
    (tmp_path / "known.csv").write_text("image,label\nelsewhere.png,benign\n")
    assert "elsewhere.png" in error_of("adapt", *arguments, *options)


def test_prevalence_and_sensitivity_are_saved_with_the_model(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs(target=(180, 20), shift=0, noise=1.0)
    inputs = write_npz(tmp_path / "s.npz", Xs, np.array(["normal", "cancer"])[ys]), write_npz(tmp_path / "t.npz", Xt)
    fitted = histoshift.adapt(*inputs, tmp_path / "run", prevalence="10%", sensitivity=0.98)
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["given_prevalence"] == {"cancer": 0.1}
    assert record["prevalence"]["cancer"]["low"] < 0.1 < record["prevalence"]["cancer"]["high"]
    assert (
        (fitted.table["label"] == "cancer")
        == (fitted.table["p_cancer"] >= record["operating_point"]["threshold"] - 1e-6)
    ).all()
    assert "rests on" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert histoshift.predict(tmp_path / "run", inputs[1], tmp_path / "new").table.equals(fitted.table)
    assert "from 0 to 1" in error_of("adapt", *inputs, "--out", tmp_path / "x", "--prevalence", "10")
