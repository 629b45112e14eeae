"""``--case-pattern`` in each command that knows of cases."""

import shutil

import numpy as np
import pytest

import histoshift
from tests.helpers import error_of, read_table


@pytest.fixture
def named(sites, tmp_path):
    """Two cases of two synthetic images each."""
    (tmp_path / "named").mkdir()
    for number in range(4):
        shutil.copy(sites / "target" / f"synthetic-00{number}.png", tmp_path / "named" / f"P{number // 2}_{number}.png")
    return tmp_path / "named"


def test_embed_keeps_the_cases(named, encoder, tmp_path):
    result = histoshift.embed(named, tmp_path / "a.npz", encoder=encoder, case_pattern=r"^P\d")
    assert np.load(result.path)["case"].tolist() == ["P0", "P0", "P1", "P1"]


def test_a_skipped_file_leaves_its_case_incomplete_but_a_mask_does_not(named, tmp_path):
    shutil.copy(named / "P0_0.png", named / "P0_0_mask.png")
    (named / "P1_9.odd").touch()
    histoshift.nuclei(named, tmp_path / "out", mpp=0.5, case_pattern=r"^P\d")

    cases = read_table(tmp_path / "out" / "cases.csv").set_index("case")
    assert cases["incomplete"].to_dict() == {"P0": "", "P1": "yes"}


def test_compare_needs_such_names_in_only_one_input(sites, encoder, tmp_path):
    inputs = sites / "source", shutil.copytree(sites / "target", tmp_path / "target")
    for path in inputs[1].iterdir():
        path.rename(path.with_name(f"P{path.stem[-2]}_{path.name}"))
    result = histoshift.compare(*inputs, tmp_path / "out", encoder=encoder, methods="none", case_pattern=r"^P\d")

    assert result.table["status"].tolist() == ["ok"]
    assert "no case in any name" in error_of("compare", *inputs, "--out", tmp_path / "no", "--case-pattern", "^Q")


@pytest.mark.slow
def test_the_segment_commands(staged, encoder, tmp_path):
    study = shutil.copytree(staged.parent, tmp_path / "study") / "s.csv"
    read_table(study).drop(columns="case").to_csv(study, index=False)
    options = {"mpp": 0.5, "case_pattern": r"^\d"}
    quick = {"epochs": 1, "patches": 4}

    model = histoshift.segment_train(study, tmp_path / "model", encoder=encoder, **quick, **options)
    assert set(model.images["case"]) >= {"0", "1", "2"}
    for result in (
        histoshift.segment_run(model, study, tmp_path / "found", **options),
        histoshift.segment_adapt(model, study, tmp_path / "adapted", rounds=1, **quick, **options),
    ):
        assert sorted(result.cases["case"]) == list("01234567")

    scores = histoshift.evaluate(tmp_path / "found", study, case_pattern="png")
    assert {stage["cases"] for stage in scores.stages} == {1}
