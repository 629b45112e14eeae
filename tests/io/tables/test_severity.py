"""No guess decides which class is the disease, or which of several is worse."""

import json

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, recall_score

import histoshift
from histoshift.errors import SettingError
from histoshift.io.tables.severity import Severity
from histoshift.metrics.pooling import pool_tiles
from histoshift.runs.format1 import stored_severity
from tests.helpers import cli, error_of, read_table, write_npz


@pytest.mark.parametrize(
    ("classes", "ranks", "positive"),
    [
        (["benign", "malignant"], [0, 1], "malignant"),
        (["Normal", "Tumour"], [0, 1], "Tumour"),
        (["adenocarcinoma", "healthy"], [1, 0], "adenocarcinoma"),
        (["cancer", "non-cancer"], [1, 0], "cancer"),
        (["abnormal", "normal"], [1, 0], "abnormal"),
        (["colon_aca", "colon_n"], [1, 0], "colon_aca"),
        (["benign", "malignant", "normal"], [1, 2, 0], "malignant"),
        (["0", "1"], [0, 1], "1"),
        (["0", "1", "10", "2"], [0, 1, 3, 2], None),
        (["benign", "grade I", "grade II", "grade IV"], [0, 1, 2, 3], None),
        (["non-Hodgkin lymphoma", "reactive"], None, None),
        (["CRC", "adenoma", "normal"], None, None),
        (["carcinoma", "dysplasia", "normal"], None, None),
        (["benign tumour", "normal"], None, None),
        (["non-small cell carcinoma", "small cell carcinoma"], None, None),
        (["triple negative", "luminal"], None, None),
        (["type 1", "type 2"], None, None),
        (["normal", "stroma"], None, None),
        (["cat", "dog"], None, None),
    ],
)
def test_names_decide_only_when_they_leave_no_doubt(classes, ranks, positive):
    assert Severity.of(classes) == Severity(ranks, positive)


def test_the_user_decides_the_rest():
    classes = ["CRC", "adenoma", "normal"]
    assert Severity.of(classes, order="Normal, adenoma, crc") == Severity([2, 1, 0], None)
    assert Severity.of(classes, order="normal,adenoma=CRC").ranks == [1, 1, 0]
    assert Severity.of(classes, positive="crc") == Severity([1, 0, 0], "CRC")
    assert Severity.of(classes, order="none") == Severity([0, 0, 0], None)
    for order, cause in (("normal,CRC", "lacks adenoma"), ("normal,normal,CRC", "twice"), ("a,b,c", "not a class")):
        with pytest.raises(SettingError, match=cause):
            Severity.of(classes, order=order)


def test_a_saved_guess_is_dropped_and_a_saved_choice_is_kept():
    classes = ["non-Hodgkin lymphoma", "reactive"]
    assert stored_severity(classes, "reactive", {}) == Severity()
    assert stored_severity(classes, "reactive", {"positive": "reactive"}).positive == "reactive"
    assert stored_severity(classes, classes[0], {}).positive == classes[0]


def clusters(tmp_path, classes, cases):
    """A synthetic source of well-parted classes, and a target that has these lists of classes as its cases."""
    rng = np.random.default_rng(0)

    def rows(labels):
        return 8 * np.eye(12)[[classes.index(name) for name in labels]] + rng.normal(size=(len(labels), 12))

    labels = [name for case in cases for name in case]
    ids = [f"case {number:02}" for number, case in enumerate(cases) for _ in case]
    source = write_npz(tmp_path / "s.npz", rows(classes * 30), classes * 30)
    return source, write_npz(tmp_path / "t.npz", rows(labels), labels, case=ids)


def test_a_case_of_several_images_stops_the_run_until_the_order_is_given(tmp_path):
    classes = ["non-Hodgkin lymphoma", "reactive"]
    sites = clusters(tmp_path, classes, [["reactive", "reactive", classes[0]]] * 4)
    line = error_of("adapt", *sites, "--out", tmp_path / "a")
    assert "--positive" in line and "--order" in line and not (tmp_path / "a").exists()

    histoshift.adapt(*sites, tmp_path / "b", positive=classes[0])
    assert set(read_table(tmp_path / "b" / "cases.csv")["label"]) == {classes[0]}
    histoshift.adapt(*sites, tmp_path / "c", order="none")
    cases = read_table(tmp_path / "c" / "cases.csv")
    assert set(cases["label"]) == {"reactive"} and set(cases["flag"]) == {"uncertain"}


def test_single_images_need_no_order_and_predict_can_be_given_one(tmp_path):
    classes = ["normal", "adenoma", "CRC"]
    run = histoshift.adapt(*clusters(tmp_path, classes, [[name] for name in classes * 10]), tmp_path / "run")
    assert run.record["positive"] is None and "revalence of" not in str(run)

    _, grouped = clusters(tmp_path, classes, [["normal", "normal", "CRC"], ["adenoma", "normal", "normal"]])
    assert "--order" in error_of("predict", run.path, grouped, "--out", tmp_path / "a")
    histoshift.predict(run.path, grouped, tmp_path / "a", order=classes)
    assert read_table(tmp_path / "a" / "cases.csv")["label"].tolist() == ["CRC", "adenoma"]


def test_a_case_takes_its_highest_grade_and_scores_match_scikit_learn(tmp_path):
    grades = list("01234")
    source, target = clusters(tmp_path, grades, [["0", "0", grade, "1"] for grade in "234" * 3])
    run = histoshift.adapt(source, target, tmp_path / "run")
    assert read_table(run.path / "cases.csv")["label"].tolist() == list("234" * 3)

    truth = np.where(np.arange(len(run.table)) % 5, run.table["label"], "3")
    run.table[["image"]].assign(label=truth).to_csv(tmp_path / "truth.csv", index=False)
    metrics = json.loads(cli("evaluate", run.path, tmp_path / "truth.csv", "--json").stdout)["metrics"]
    kappa = cohen_kappa_score(truth, run.table["label"], weights="quadratic")
    assert metrics["weighted_kappa"]["value"] == pytest.approx(kappa)
    assert metrics["weighted_kappa"]["low"] < kappa < metrics["weighted_kappa"]["high"]
    recalls = [metrics[f"recall_{grade}"]["value"] for grade in grades]
    assert recalls == pytest.approx(recall_score(truth, run.table["label"], average=None))


def test_a_slide_takes_the_worst_grade_that_a_focus_shows():
    tiles = np.repeat(np.eye(3), [10, 30, 2], axis=0) * 0.997 + 0.001
    assert pool_tiles(tiles, np.array([0, 1, 2])).argmax() == 2
    assert pool_tiles(tiles, np.array([0, 0, 0])).argmax() == 1
    assert pool_tiles(tiles, np.array([0, 1, 2])).sum() == pytest.approx(1)


def test_a_class_found_only_in_test_rows_is_not_a_class(tmp_path):
    labels = ["benign", "malignant"] * 20 + ["adenoma"] * 4
    rows = np.random.default_rng(0).normal(size=(44, 8)) + 5 * (np.array(labels) == "malignant")[:, None]
    source = write_npz(tmp_path / "s.npz", rows, labels, split=["train"] * 40 + ["test"] * 4)
    target = write_npz(tmp_path / "t.npz", rows[:20] + 0.1, labels[:20])
    table = histoshift.compare(source, target, tmp_path / "out", truth=target, methods="none").table
    assert table["accuracy"].tolist() == [1]
