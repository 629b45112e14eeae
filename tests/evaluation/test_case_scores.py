"""Scores by case, on synthetic features whose calls are beyond doubt."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import histoshift
from tests.helpers import read_table, write_npz

CLASSES = {"b": "benign", "m": "malignant"}
# Each case's images: how they look, and what they truly are.
CASES = {"P1": ("bbb", "bbb"), "P2": ("bbb", "bmb"), "P3": ("mmm", "mbb"), "P4": ("mm", "bb"), "P5": ("mm", "mm")}
ROWS = pd.DataFrame(
    [
        (f"{case}_{number}.png", case, looks, CLASSES[truly])
        for case, images in CASES.items()
        for number, (looks, truly) in enumerate(zip(*images, strict=True))
    ],
    columns=["image", "case", "looks", "label"],
)


def adapted(folder, *, cases, names=("benign", "malignant"), **options):
    rng = np.random.default_rng(0)

    def features(codes):
        return 5 * np.eye(8)[codes] + rng.normal(0, 0.2, (len(codes), 8))

    codes = np.arange(60) % 2
    source = write_npz(folder / "source.npz", features(codes), np.array(names)[codes])
    columns = {name: ROWS[name].tolist() for name in ["image", "case"][: 1 + cases]}
    target = write_npz(folder / "target.npz", features((ROWS["looks"] == "m").to_numpy(int)), **columns)
    return histoshift.adapt(source, target, folder / "run", **{"method": "none"} | options)


def sheet(folder, rows, name="truth.csv"):
    rows.to_csv(folder / name, index=False)
    return folder / name


@pytest.mark.parametrize("where", ["run", "truth", "names"])
def test_a_case_is_truly_its_worst_image(where, tmp_path):
    run = adapted(tmp_path, cases=where == "run")
    truth = sheet(tmp_path, ROWS[["image", "label", *["case"] * (where == "truth")]])
    scores = histoshift.evaluate(run, truth, case_pattern=r"^P\d" if where == "names" else None)

    assert (scores.cases.n, scores.cases.confusion) == (5, [[1, 1], [1, 2]])
    assert scores.cases.metrics["sensitivity"]["value"] == pytest.approx(2 / 3)
    assert scores.cases.metrics.keys() == scores.metrics.keys() and "Scored 5 cases" in str(scores)


def test_the_command_line_scores_cases_without_the_heavy_libraries(tmp_path):
    run = adapted(tmp_path, cases=False)
    arguments = ["evaluate", run.path, sheet(tmp_path, ROWS), "--json"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "histoshift", *arguments], capture_output=True, text=True, check=True
    )
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "pandas" in modules and not modules & {"torch", "sklearn"}
    assert json.loads(done.stdout)["cases"]["n"] == 5


def test_cases_that_cannot_be_scored_are_named(tmp_path):
    known = sheet(tmp_path, ROWS[["image", "label"]][-1:], "known.csv")
    run = adapted(tmp_path, cases=False, method="robust", known=known)
    unseen = pd.DataFrame({"image": ["P1_9.png", "P6_0.png"], "case": ["P1", "P6"], "label": "malignant"})
    scores = histoshift.evaluate(run, sheet(tmp_path, pd.concat([ROWS, unseen])))

    assert scores.cases.n == 4 and sum(scores.cases.confusion[1]) == 3
    assert "1 case of which a label was given to the model: P5" in str(scores)
    assert "1 case with no call: P6" in str(scores)


def test_cases_that_lack_true_labels_are_named(tmp_path):
    scores = histoshift.evaluate(adapted(tmp_path, cases=True), sheet(tmp_path, ROWS[["image", "label"]][4:]))
    assert scores.cases.n == 4 and "1 case with no true label: P1" in str(scores) and "may be worse: P2" in str(scores)


def test_subtypes_go_by_the_commonest_and_an_unknown_order_is_not_guessed(tmp_path):
    run = adapted(tmp_path, cases=False, names=("ductal", "lobular"))
    rows = ROWS.replace({"benign": "ductal", "malignant": "lobular"})
    rows.loc[rows["image"] == "P4_0.png", "label"] = "lobular"
    truth = sheet(tmp_path, rows)

    unordered = histoshift.evaluate(run, truth)
    assert unordered.cases is None and "not known which class is worst" in str(unordered)
    subtypes = histoshift.evaluate(run, truth, order="none")
    assert subtypes.cases.confusion == [[2, 1], [0, 1]] and "tie: P4" in str(subtypes)


def test_an_edited_table_of_cases_is_not_scored(tmp_path):
    run = adapted(tmp_path, cases=True)
    read_table(run.path / "cases.csv").assign(label="benign").to_csv(run.path / "cases.csv", index=False)
    scores = histoshift.evaluate(run, sheet(tmp_path, ROWS))
    assert scores.cases is None and "was changed" in str(scores)
