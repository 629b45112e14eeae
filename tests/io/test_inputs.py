import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

from histoshift.errors import InputError
from histoshift.io.inputs import read_images, read_labelled, read_unlabelled, with_cases, with_cases_where_found
from histoshift.io.tables.sheets import read_sheet, write_table

CLEAN = "image,label,case\na/1.png,benign,007\na/2.png,benign,007\nb/é.png,malignant,12\n"
ROWS = [["a/1.png", "benign", "007"], ["a/2.png", "benign", "007"], ["b/é.png", "malignant", "12"]]
MESSY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "old line ends": CLEAN.replace("\n", "\r"),
    "title": "Colon study, 2026\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "spaces and capitals": CLEAN.replace("image,label", " Image , LABEL").replace("2.png,benign", "2.png, Benign "),
    "empty column": CLEAN.replace("\n", ",\n"),
    "repeated row": CLEAN + "a/1.png,benign,007\n",
}


def sheet(tmp_path, text):
    (tmp_path / "sheet.csv").write_bytes(text.encode())
    return tmp_path / "sheet.csv"


@pytest.mark.parametrize("form", MESSY)
def test_a_messy_sheet_reads_as_the_clean_one(form, tmp_path):
    assert read_images(sheet(tmp_path, MESSY[form])).table.to_numpy().tolist() == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_from_windows_reads_as_the_clean_one(encoding, tmp_path):
    (tmp_path / "sheet.csv").write_text("sep=;\n" + CLEAN.replace(",", ";"), encoding)
    assert read_images(tmp_path / "sheet.csv").table.to_numpy().tolist() == ROWS


def test_a_workbook_keeps_the_zeros_that_excel_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Study"], [], ["Image", "Label", "Case"], *[[a, b, int(c)] for a, b, c in ROWS]]:
        book.active.append(row)
    book.active["C4"].number_format = book.active["C5"].number_format = "000"
    book.save(tmp_path / "sheet.xlsx")
    assert read_images(tmp_path / "sheet.xlsx").table.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\na,b\n", "no 'image' column"),
        ("image,label\n", "no rows"),
        (CLEAN + "a\\1.png,malignant,007\n", "more than once"),
        (CLEAN + ",benign,1\n", "line 5"),
        (CLEAN + "c,d.png,benign,1\n", "more cells"),
        ("image,label,Label\na,b,c\n", "more than one column"),
        ("image,split\na,holdout\n", "holdout"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_images(sheet(tmp_path, text))


def test_labels_are_renamed_merged_or_reported_as_missing(tmp_path):
    images = read_labelled(sheet(tmp_path, "image,label\na,normal\nb,polyp\nc,\nd,cancer\n"), "Normal=ok, polyp=ok")
    assert images.column("label").tolist() == ["ok", "ok", "cancer"]
    assert [name for name, _ in images.skipped] == ["c"]


def test_a_target_loses_its_labels_on_reading(tmp_path):
    assert list(read_unlabelled(sheet(tmp_path, "image,Label,mask,case\na,b,c,d\n")).table) == ["image", "case"]


def test_a_folder_is_searched_without_litter_or_earlier_outputs(tmp_path):
    for name in ("a/deep/x.JPG", "b/x.JPG", "b/._x.JPG", "b/Thumbs.db", "run/picture.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "run" / "run.json").write_text('{"tool": "histoshift", "format": 1}')
    assert read_images(tmp_path).table.to_numpy().tolist() == [["a/deep/x.JPG", "a"], ["b/x.JPG", "b"]]


def test_a_pickle_in_an_npz_is_refused(tmp_path):
    np.savez(tmp_path / "f.npz", features=np.ones((1, 2)), image=np.array(["a"], dtype=object), encoder="e")
    with pytest.raises(InputError, match="pickled"):
        read_images(tmp_path / "f.npz")


def test_formulas_stay_text_and_read_back(tmp_path):
    names = ["=cmd()", "@a", "-a.png", "+x", "'=b", "naïve, really"]
    write_table(tmp_path / "t.csv", pd.DataFrame({"image": names}))
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not any(row[0][0] in "=+-@" for row in csv.reader(file))
    assert read_sheet(tmp_path / "t.csv")["image"].tolist() == names


def test_spaces_around_a_class_folders_name_are_no_part_of_the_class(tmp_path):
    (tmp_path / " benign").mkdir()
    (tmp_path / " benign" / "a.png").touch()
    assert read_labelled(tmp_path).column("label").tolist() == ["benign"]


def listed(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    return read_images(folder)


def test_a_case_pattern_reaches_the_rows_that_were_skipped(tmp_path):
    images = with_cases(listed(tmp_path / "a", "P1_a.png", "P2_a.png", "P2_b.odd", "notes.odd"), r"^(P\d)_")

    assert images.column("case").tolist() == ["P1", "P2"]
    assert dict(zip(images.lost["image"], images.lost["case"], strict=True)) == {"P2_b.odd": "P2", "notes.odd": ""}


def test_a_case_pattern_may_suit_only_some_inputs(tmp_path):
    named = listed(tmp_path / "named", "P1_a.png", "P2_a.png")
    plain = listed(tmp_path / "plain", "a.png", "b.png")
    mixed = listed(tmp_path / "mixed", "P1_a.png", "b.png")
    sheet = read_images(pd.DataFrame({"image": named.paths, "case": ["x", "y"]}))

    found = with_cases_where_found(r"^P\d", named, plain, sheet)
    assert [images.column("case").tolist() for images in found] == [["P1", "P2"], ["", ""], ["x", "y"]]
    with pytest.raises(InputError, match="no case in any name"):
        with_cases_where_found("^Q", named, plain)
    with pytest.raises(InputError, match=r"no case in b\.png"):
        with_cases_where_found(r"^P\d", named, mixed)
