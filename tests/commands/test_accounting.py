"""Nothing vanishes: each file or row ends in a result or in ``skipped.csv``, and each case in ``cases.csv``."""

import shutil

import numpy as np
import pandas as pd
import pytest

import histoshift
from tests.helpers import error_of, read_table, shifted_blobs, write_npz

MISHAPS = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:200]),
    "missing": lambda path: path.unlink(),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}


def spoilt(sheet, folder, seed, among):
    """A copy of a sheet and its files, in which some of the rows ``among`` these have met a mishap."""
    rng = np.random.default_rng(seed)
    shutil.copytree(sheet.parent, folder)
    table = read_table(sheet)
    if "case" not in table:
        table["case"] = [f"case {number}" for number in rng.integers(8, size=len(table))]

    broken = rng.choice(table["image"][among], 2, replace=False)
    for name in broken:
        MISHAPS[rng.choice(list(MISHAPS))](folder / name)
    table.to_csv(folder / "given.csv", index=False)
    return folder / "given.csv", table, set(broken)


def check_cases(result, given, broken):
    cases = read_table(result.path / "cases.csv").set_index("case")
    assert set(cases.index) == set(given["case"])
    assert set(cases.index[cases["incomplete"] == "yes"]) == set(given["case"][given["image"].isin(broken)])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("command", ["adapt", "predict", "compare", "embed", "normalize", "nuclei", "finetune"])
@pytest.mark.slow
def test_every_row_of_a_sheet_is_accounted_for(command, seed, sites, run, encoder, tmp_path):
    sheet, given, broken = spoilt(sites / "truth.csv", tmp_path / "in", seed, slice(None))
    out = tmp_path / "out"
    calls = {
        "adapt": lambda: histoshift.adapt(sites / "source", sheet, out, encoder=encoder),
        "predict": lambda: histoshift.predict(run, sheet, out),
        "compare": lambda: histoshift.compare(sites / "source", sheet, out, encoder=encoder, methods="none"),
        "embed": lambda: histoshift.embed(sheet, tmp_path / "out.npz", encoder=encoder),
        "normalize": lambda: histoshift.normalize(sheet, out),
        "nuclei": lambda: histoshift.nuclei(sheet, out, mpp=1),
        "finetune": lambda: histoshift.finetune(sheet, out, arch=encoder, freeze=True, epochs=1),
    }
    result = calls[command]()

    own_tables = {"compare": "labels.csv", "finetune": "split.csv"}
    results = read_table(out / own_tables[command]) if command in own_tables else result.table
    skipped = read_table(tmp_path / "out.skipped.csv" if command == "embed" else out / "skipped.csv")
    assert set(skipped["image"]) == broken and all(skipped["reason"])
    assert sorted([*results.get("original", results["image"]), *skipped["image"]]) == sorted(given["image"])
    if command == "embed":
        check_cases(histoshift.predict(run, result.path, out), given, broken)
    elif command in ("adapt", "predict"):
        check_cases(result, given, broken)


@pytest.mark.parametrize("command", ["train", "adapt", "run"])
@pytest.mark.slow
def test_every_row_of_a_study_is_accounted_for(command, staged, segmenter, encoder, tmp_path):
    sheet, given, broken = spoilt(staged, tmp_path / "in", 1, slice(3, None))
    out, short = tmp_path / "out", {"mpp": 0.5, "patches": 4, "epochs": 1}
    if command == "train":
        histoshift.segment_train(sheet, out, encoder=encoder, **short)
        assert set(read_table(out / "skipped.csv")["image"]) == set(given["image"][3:])
        return

    if command == "adapt":
        result = histoshift.segment_adapt(segmenter, sheet, out, rounds=1, **short)
    else:
        result = histoshift.segment_run(segmenter, sheet, out, mpp=0.5)
    assert set(read_table(out / "skipped.csv")["image"]) == broken
    assert set(result.table["image"]) == set(given["image"]) - broken
    check_cases(result, given, broken)


def test_a_case_that_lost_an_image_is_marked_and_one_that_lost_all_is_not_called(run, sites, tmp_path):
    (tmp_path / "empty.png").touch()
    rows = [(sites / "target" / "synthetic-000.png", "A"), ("empty.png", "A"), ("gone.png", "B")]
    pd.DataFrame(rows, columns=["image", "case"]).to_csv(tmp_path / "t.csv", index=False)
    result = histoshift.predict(run, tmp_path / "t.csv", tmp_path / "out")

    cases = read_table(tmp_path / "out" / "cases.csv")
    assert cases[["case", "label", "flag", "images", "n_skipped"]].to_numpy().tolist() == [
        ["A", result.table["label"][0], "incomplete", 1, 1],
        ["B", "", "incomplete", 0, 1],
    ]
    assert "2 cases (A, B)" in str(result)


def test_files_that_a_folder_listing_passes_over_are_named(run, sites, tmp_path):
    target = shutil.copytree(sites / "target", tmp_path / "t")
    histoshift.normalize(sites / "target" / "synthetic-000.png", target / "new")
    histoshift.nuclei(sites / "target" / "synthetic-000.png", target / "results", mpp=1)
    for name in ("scan.xyz", "notes.txt", "Thumbs.db"):
        (target / name).touch()
    histoshift.predict(run, target, tmp_path / "out")
    assert read_table(tmp_path / "out" / "skipped.csv")["image"].tolist() == ["new/synthetic-000.png", "scan.xyz"]


def test_a_class_that_loses_every_image_stops_the_run(sites, encoder, tmp_path):
    source = shutil.copytree(sites / "source", tmp_path / "s")
    (source / "adenoma").mkdir()
    (source / "adenoma" / "a.png").touch()
    line = error_of("adapt", source, sites / "target", "--out", tmp_path / "out", "--encoder", encoder)
    assert "no usable image of adenoma" in line


@pytest.mark.parametrize("value", [1e30, np.nan, -np.inf])
def test_one_wild_row_of_features_is_skipped_by_name(value, tmp_path):
    rows, labels, target, _ = shifted_blobs()
    target[3, 0] = value
    sites = write_npz(tmp_path / "s.npz", rows, labels), write_npz(tmp_path / "t.npz", target)
    assert len(histoshift.adapt(*sites, tmp_path / "out").table) == len(target) - 1
    assert read_table(tmp_path / "out" / "skipped.csv")["image"].tolist() == ["t-3.png"]
