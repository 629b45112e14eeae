"""Inputs given in Python: DataFrames, lists and arrays. All images here are synthetic."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histoshift
from histoshift.errors import InputError
from histoshift.io.annotations.studies import load_study, read_study, read_unannotated
from histoshift.io.contents import hash_images
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import read_image
from histoshift.io.inputs import read_images, read_labelled, read_unlabelled
from histoshift.io.matching import Named, match_images
from histoshift.runs.folder import new_run
from histoshift.runs.provenance import input_paths

STACK = np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), dtype=np.uint8)
RGB = STACK[0]
GREY = RGB[..., :1].repeat(3, axis=2)
SQUARE = np.zeros((20, 30), bool)
SQUARE[5:10, 5:15] = True


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_frame_reads_as_the_sheet_that_it_stands_for(tmp_path):
    Path("sheet.csv").write_text(
        "image,label,case,mpp,split,Seen\nb.png,benign,7,0.1,val,2026-03-01\na.png,,,,,\nc.png,benign,12,2,train,\n"
    )
    frame = pd.DataFrame(
        {
            " Image": [Path("b.png"), "a.png", None, "c.png"],
            "LABEL": pd.Categorical(["benign", None, None, " benign"]),
            "case": [7.0, np.nan, np.nan, 12.0],
            "mpp": np.array([0.1, np.nan, np.nan, 2], np.float32),
            "split": pd.array(["Validation", pd.NA, pd.NA, "train"], dtype="string"),
            "Seen": pd.to_datetime(["2026-03-01", None, None, None]),
        },
        index=[5, 5, 2, 0],
    )
    before = frame.copy()

    images = read_images(frame)

    pd.testing.assert_frame_equal(images.table, read_images("sheet.csv").table)
    pd.testing.assert_frame_equal(frame, before)
    assert images.paths == [tmp_path / name for name in ("b.png", "a.png", "c.png")]
    assert len(read_labelled(frame)) == 2
    assert "label" not in read_unlabelled(frame).table


def test_long_case_numbers_keep_every_digit():
    frame = pd.DataFrame({"image": ["a", "b"], "case": pd.array([2**53 + 1, None], dtype="Int64")})
    assert read_images(frame).column("case").tolist() == ["9007199254740993", ""]


@pytest.mark.parametrize("index", [{"keys": "Image"}, {"keys": "Image", "drop": False}, {"keys": ["n", "Image"]}])
def test_an_index_may_name_the_images(index):
    frame = pd.DataFrame({"Image": ["b", "a"], "n": [1, 2], "label": ["x", "y"]}).set_index(**index)
    assert read_images(frame).table[["image", "label"]].to_numpy().tolist() == [["b", "x"], ["a", "y"]]


def test_a_list_keeps_its_order_and_uses_a_repeated_path_once(caplog):
    assert read_images(("b.png", Path("a.png"), "./b.png")).column("image").tolist() == ["b.png", "a.png"]
    assert "<list> repeats 1 row" in caplog.text


def test_any_path_like_is_a_path():
    class Written:
        def __fspath__(self):
            return "sheet.csv"

    Path("sheet.csv").write_text("image\na.png\n")
    assert read_images(Written()).column("image").tolist() == ["a.png"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (RGB, RGB),
        (RGB[::-1, :, ::-1], RGB[::-1, :, ::-1]),
        (RGB[..., 0], GREY),
        (RGB[..., :1], GREY),
        (RGB[..., 0] / 255, GREY),
        (RGB / 255, RGB),
        (RGB.astype(np.float32), RGB),
        (RGB.astype(np.int64), RGB),
        (RGB.astype(np.uint16) * 257, RGB),
        (np.round(RGB / 255 * 4095).astype(np.uint16), RGB),
        (np.dstack([RGB, SQUARE * np.uint8(255)]), np.where(SQUARE[..., None], RGB, 255)),
        (np.dstack([RGB / 255, SQUARE]), np.where(SQUARE[..., None], RGB, 255)),
        (SQUARE, np.dstack([SQUARE * 255] * 3)),
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(RGB[..., 0]).convert("P"), GREY),
    ],
)
def test_an_array_is_read_back_exactly(given, expected):
    (path,) = read_images(given).paths
    np.testing.assert_array_equal(read_image(path), expected)
    with open_slide(path) as slide:
        assert slide.mpp is None


def test_an_opened_photo_is_turned_as_its_file_is():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save("turned.png", exif=exif)
    with Image.open("turned.png") as photo:
        np.testing.assert_array_equal(read_image(read_images([photo]).paths[0]), np.rot90(RGB, -1))


def test_arrays_are_numbered_and_equal_ones_stay_apart():
    assert read_images(STACK).column("image").tolist() == ["0.png", "1.png", "2.png"]
    assert read_images([RGB, RGB, RGB / 255]).column("image").tolist() == ["0.png", "1.png", "2.tif"]


def test_paths_and_arrays_may_be_mixed():
    Image.fromarray(STACK[1]).save("a.png")
    np.testing.assert_array_equal([read_image(path) for path in read_images([RGB, "a.png"]).paths], STACK[:2])


def test_arrays_match_by_content_in_any_order():
    run = Named.of(hash_images(read_images(STACK)))
    truth = read_labelled(pd.DataFrame({"image": [STACK[2], STACK[0]], "label": ["x", "y"]}))
    assert match_images(run, Named.of(truth)).tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "<list> is empty"),
        (STACK[:0], "<array> is empty"),
        (None, "type NoneType"),
        ({"image": ["a"]}, "type dict"),
        (["a.png", None], "item 1 is of type NoneType"),
        (["a.png", " "], "item 1 is an empty path"),
        (RGB.transpose(2, 0, 1), r"\(3, 20, 30\).*channels last"),
        (STACK.transpose(0, 3, 1, 2), "image 0 has the shape"),
        ([RGB, RGB[:0]], "image 1 has the shape"),
        (np.array(["a.png"]), "not of numbers"),
        (pd.DataFrame({"file": ["a"]}), "<DataFrame> has no 'image' column"),
        (pd.DataFrame({"image": []}), "no rows"),
        (pd.DataFrame({"image": ["a"], "Image": ["b"]}), "more than one column"),
        (pd.DataFrame({"image": ["a", None], "label": ["x", "y"]}), "empty 'image' cell on row 1"),
        (pd.DataFrame({"image": ["a", "a"], "label": ["x", "y"]}), "more than once"),
        (pd.DataFrame({"image": ["a"], "label": [[0, 1]]}), "'label' on row 0 is of type list"),
        (pd.DataFrame({"image": ["a"], "complete": ["maybe"]}), "'maybe' for a"),
        (pd.DataFrame({"image": ["a"], "mask": [SQUARE * 0.7]}), "mask 0 must hold whole numbers"),
        (pd.DataFrame({"image": ["a"], "mask": [SQUARE * -1]}), "mask 0 must hold whole numbers"),
    ],
)
def test_anything_else_is_refused_in_one_line(given, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_study(given)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("image", [RGB, "a.png"], ids=["array", "path"])
@pytest.mark.parametrize(
    ("mask", "name"), [(SQUARE, "1"), (SQUARE * 2.0, "2"), (SQUARE * 300, "#00012c"), ("drawn.png", "255")]
)
def test_a_mask_keeps_its_values(image, mask, name):
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(SQUARE * np.uint8(255)).save("drawn.png")
    _, (loaded,) = load_study(read_study(pd.DataFrame({"image": [image], "mask": [mask]})), None)
    assert [(found.name, found.shape.bounds) for found in loaded.objects] == [(name, (5, 5, 15, 10))]


def test_masks_are_found_beside_listed_images(tmp_path):
    for name in ("a.jpg", "a.geojson", "b.jpg"):
        Path(name).touch()
    assert read_study(["a.jpg", "b.jpg"]).column("mask").tolist() == [str(tmp_path / "a.geojson"), ""]
    assert len(read_unannotated(["a.jpg", "b_mask.png"])) == 2


def test_the_working_directory_may_take_the_results_of_arrays(tmp_path):
    images = read_images(STACK)
    with new_run(tmp_path, "predict", {}, input_paths(images), overwrite=False):
        pass
    assert (tmp_path / "run.json").exists()
    assert str(images.origin.resolve()) == "<array>"


@pytest.mark.slow
def test_the_files_of_arrays_are_private_and_go_with_the_process(tmp_path):
    program = (
        "import numpy; from histoshift.io.inputs import read_images;"
        "print(read_images(numpy.ones((4, 4))).root.parent.stat().st_mode & 0o077)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "HISTOSHIFT_CACHE": str(tmp_path / "cache")}
    shared = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert shared.strip() == "0" or os.name == "nt"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_arrays_get_the_features_of_their_files(sites, encoder):
    files = read_images(sites / "target").paths[:4]
    histoshift.embed(files, "files.npz", encoder=encoder)
    written = histoshift.embed(np.stack([read_image(path) for path in files]), "arrays.npz", encoder=encoder)

    embedded = read_images(written)
    assert embedded.column("image").tolist() == ["0.png", "1.png", "2.png", "3.png"]
    np.testing.assert_allclose(embedded.tiles.values, read_images("files.npz").tiles.values, atol=1e-5)


@pytest.mark.slow
def test_arrays_are_classified_as_their_files_and_scored_in_any_order(sites, encoder):
    run = histoshift.adapt(sites / "source", sites / "source", "run", encoder=encoder)
    files = read_images(sites / "source").paths[::4]
    arrays = [read_image(path) for path in files]
    of_files = histoshift.predict(run, files, "files")
    of_arrays = histoshift.predict(run, arrays, "arrays")
    assert of_arrays.table["label"].tolist() == of_files.table["label"].tolist()
    assert of_arrays.table["label"].nunique() > 1

    truth = pd.DataFrame({"image": arrays, "label": of_files.table["label"]})[::-1]
    scores = histoshift.evaluate(of_arrays, truth)
    assert (scores.n, scores.metrics["accuracy"]["value"]) == (len(files), 1)
