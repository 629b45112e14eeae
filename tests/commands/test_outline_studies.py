"""What becomes of each image, case, stage and correction of a synthetic study."""

import gzip
import shutil

import pandas as pd
import pytest

import histoshift
from histoshift.errors import InputError
from histoshift.io.files import file_hash
from tests.helpers import annotate, cli, discs, read_table


@pytest.fixture
def folder(staged, tmp_path):
    return shutil.copytree(staged.parent, tmp_path / "study")


@pytest.fixture
def train(encoder, tmp_path):
    def quickly(study, **options):
        return histoshift.segment_train(study, tmp_path / "model", encoder=encoder, epochs=1, patches=4, **options)

    return quickly


def write_sheet(folder, **columns):
    numbers = columns.pop("image")
    files = {"image": [f"{n}.png" for n in numbers], "mask": [f"{n}.geojson" for n in numbers]}
    pd.DataFrame(files | columns).to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


def corrected_run(segmenter, folder, number):
    run = histoshift.segment_run(segmenter, folder / f"{number}.png", folder.parent / f"found{number}", mpp=0.5).path
    annotate(run / "corrections" / f"{number}.geojson", [("Glomerulus", shape) for shape in discs(number)])
    return run


def hashes(folder, *numbers):
    return sorted(file_hash(folder / f"{number}.png")[:16] for number in numbers)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3])
def test_one_image_and_one_correction_are_both_trained_on(segmenter, folder, train, seed):
    record = train(folder / "0.png", corrections=corrected_run(segmenter, folder, 1), seed=seed).record
    assert record["learnt_from"] == hashes(folder, 0, 1)
    assert record["held_out"] == []


@pytest.mark.slow
def test_corrections_of_several_runs_are_learnt_whatever_their_rows_say(segmenter, folder, encoder, tmp_path):
    runs = [corrected_run(segmenter, folder, number) for number in (1, 2, 3)]
    plain = runs[0] / "corrections" / "1.geojson"
    plain.with_suffix(".geojson.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.rename(plain.with_name("misnamed.geojson"))
    shutil.copy(folder / "1.png", folder / "copy.png")
    sheet = write_sheet(folder, image=[0, "copy", 2, 3], split=["train", "val", "train", "test"], stage=[0, 0, 1, 0])

    options = [word for run in runs for word in ("--corrections", run)]
    quick = ["--encoder", encoder, "--epochs", 1, "--patches", 4]
    result = cli("segment", "train", sheet, "--out", tmp_path / "out", *options, *quick)
    assert "corrections of 2 images" in result.stdout and "misnamed.geojson" in result.stdout
    uses = read_table(tmp_path / "out" / "images.csv")[["image", "trained_on", "corrected"]]
    assert uses.values.tolist() == [["0.png", "yes", ""], ["copy.png", "yes", "yes"], ["2.png", "yes", "yes"]]
    assert read_table(tmp_path / "out" / "skipped.csv")["image"].tolist() == ["3.png"]


@pytest.mark.slow
def test_adapting_does_not_unlearn_a_correction(segmenter, folder, train, tmp_path):
    sheet = write_sheet(folder, image=[0, 1, 3], stage=[0, 0, 1])
    run = corrected_run(segmenter, folder, 1)
    annotate(folder / "1.geojson", [("Glomerulus", discs(1)[0])])
    model = train(sheet, corrections=[run]).path
    adapted = histoshift.segment_adapt(model, sheet, tmp_path / "out", patches=4, rounds=1)
    assert read_table(adapted.path / "skipped.csv")[["image", "input"]].values.tolist() == [["1.png", "source"]]


@pytest.mark.slow
def test_a_replaced_image_is_neither_scored_nor_learnt(segmenter, folder, train):
    run = corrected_run(segmenter, folder, 1)
    shutil.copy(folder / "2.png", folder / "1.png")
    with pytest.raises(InputError, match=r"1\.png.* (is not the image|changed between)"):
        histoshift.evaluate(run, folder / "1.geojson")
    with pytest.raises(InputError, match="is not the image"):
        train(folder / "0.png", corrections=run)


@pytest.mark.slow
def test_training_accounts_for_every_row_and_case(folder, train, tmp_path):
    sheet = write_sheet(
        folder,
        image=[0, 1, 2, 3, 4, "gone"],
        mask=["0.geojson", "1.geojson", "2.geojson", "3.geojson", "", "0.geojson"],
        split=["", "val", "test", "", "", ""],
        stage=[0, 0, 0, 1, 0, 0],
        case=list("abcdae"),
    )
    model = train(sheet)
    assert sorted(read_table(model.path / "skipped.csv")["image"]) == ["2.png", "3.png", "4.png", "gone.png"]
    assert read_table(model.path / "cases.csv")["incomplete"].tolist() == ["yes", "", "yes", "yes", "yes"]
    assert model.record["learnt_from"] == hashes(folder, 0)
    assert model.record["held_out"] == hashes(folder, 1)
    assert "model from 1 image" in (model.path / "report.html").read_text("utf-8")

    found = histoshift.segment_run(model.path, folder / "1.png", tmp_path / "found")
    scores = str(histoshift.evaluate(found.path, folder / "1.geojson"))
    assert "validated on 1 image" in scores and "learnt from" not in scores


@pytest.mark.slow
def test_a_score_on_a_case_that_was_trained_on_says_so(folder, train):
    assert "also trained on" in str(train(write_sheet(folder, image=[0, 1], split=["", "val"], case=["a", "a"])))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_only_case_of_a_class_is_not_held_out(folder, train, seed):
    annotate(folder / "1.geojson", [("Tubule", shape) for shape in discs(1)])
    assert hashes(folder, 1)[0] in train(write_sheet(folder, image=[0, 1, 2]), seed=seed).record["learnt_from"]


@pytest.mark.slow
def test_the_order_of_stages_travels_with_the_model(segmenter, folder, train, tmp_path):
    order = ["normal", "mild", "advanced"]
    sheet = write_sheet(folder, image=[0, 1, 2], stage=["advanced", "normal", "mild"])
    model = histoshift.export(train(sheet, stages=",".join(order)).path, tmp_path / "export").path
    found = histoshift.segment_run(model, sheet, tmp_path / "found")
    assert read_table(found.path / "stages.csv")["stage"].tolist() == order
    adapted = histoshift.segment_adapt(model, sheet, tmp_path / "adapted", patches=4, rounds=1)
    assert adapted.record["stage_order"] == order

    with pytest.raises(InputError, match="--stages"):
        histoshift.segment_run(segmenter, sheet, tmp_path / "other")
    told = histoshift.segment_run(segmenter, sheet, tmp_path / "other", stages=order[::-1])
    assert read_table(told.path / "stages.csv")["stage"].tolist() == order[::-1]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "staged run", "adapt", "nuclei"])
def test_a_case_that_lost_images_is_marked(command, segmenter, folder, tmp_path):
    (folder / "2.png").write_bytes(b"")
    stages = {"stage": [0, 1, 1, 2]} if command in ("staged run", "adapt") else {}
    sheet = write_sheet(folder, image=[0, 1, 2, "gone"], case=list("abbc"), **stages)
    if command == "nuclei":
        result = histoshift.nuclei(sheet, tmp_path / "out", mpp=0.5)
    elif command == "adapt":
        result = histoshift.segment_adapt(segmenter, sheet, tmp_path / "out", mpp=0.5, patches=4, rounds=1)
    else:
        result = histoshift.segment_run(segmenter, sheet, tmp_path / "out", mpp=0.5)

    cases = read_table(result.path / "cases.csv")
    marks = cases[["case", "images", "n_skipped", "incomplete"]].values.tolist()
    assert marks == [["a", 1, 0, ""], ["b", 1, 1, "yes"], ["c", 0, 1, "yes"]]
    count = "count" if command == "nuclei" else "objects"
    assert cases[count].tolist() == [*map(str, result.table[count]), ""]
