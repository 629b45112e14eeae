import json

import pytest

import histoshift
from tests.helpers import cli, error_of, read_table


def truth_sheet(sites, tmp_path, change):
    change(read_table(sites / "truth.csv")).to_csv(tmp_path / "truth.csv", index=False)
    return tmp_path / "truth.csv"


def test_json_agrees_with_the_tables(run, sites):
    scores = json.loads(cli("evaluate", run, sites / "truth.csv", "--json").stdout)
    truth, called = read_table(sites / "truth.csv")["label"], read_table(run / "predictions.csv")["label"]
    assert (scores["n"], scores["positive"]) == (20, "malignant")
    assert scores["metrics"]["accuracy"]["value"] == pytest.approx((truth == called).mean())
    assert scores["confusion"][0][1] == ((truth == "benign") & (called == "malignant")).sum()
    flipped = histoshift.evaluate(run, sites / "truth.csv", positive="Benign")
    assert flipped.metrics["sensitivity"] == scores["metrics"]["specificity"]
    assert "Positive class: benign" in str(flipped)


def test_strange_labels_are_an_error_that_lists_both_sets(run, sites, tmp_path):
    sheet = truth_sheet(sites, tmp_path, lambda table: table.replace("malignant", "tumour"))
    line = error_of("evaluate", run, sheet)
    assert "benign, tumour" in line and "benign, malignant" in line
    assert histoshift.evaluate(run, sheet, classes="tumour=malignant") == histoshift.evaluate(run, sites / "truth.csv")


def test_images_that_do_not_match_are_named(run, sites, tmp_path):
    sheet = truth_sheet(sites, tmp_path, lambda table: table.replace("target/synthetic-003.png", "lost.png"))
    result = histoshift.evaluate(run, sheet)
    assert result.n == 19 and "synthetic-003.png" in str(result) and "lost.png" in str(result)
    assert "No image" in error_of(
        "evaluate", run, truth_sheet(sites, tmp_path, lambda t: t.assign(image=t.image + "x"))
    )


def test_cases_are_used_where_known(run, sites, tmp_path):
    sheet = truth_sheet(sites, tmp_path, lambda table: table.assign(case=table.index // 4))
    assert histoshift.evaluate(run, sheet).resampled_by == "case"
