"""An image is its content: labels, audits, caches and the check of what a model learnt from follow the bytes."""

import os
import shutil
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import histoshift
from histoshift.errors import InputError, RunError
from histoshift.io.contents import image_hash
from histoshift.io.inputs import read_images
from histoshift.io.matching import Named, match_images
from histoshift.progress import listen
from histoshift.viewer.label_queues import Labelling
from histoshift.viewer.opened_run import OpenedRun
from tests.helpers import error_of, read_table, shifted_blobs, write_npz

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these file names")


@pytest.fixture
def twins(sites, tmp_path):
    """Folders ``a`` and ``b`` of different pictures under the same names."""
    for folder, label in (("a", "benign"), ("b", "malignant")):
        (tmp_path / folder).mkdir()
        for number, path in enumerate(sorted((sites / "target").iterdir())[folder == "b" :: 2][:6]):
            shutil.copy(path, tmp_path / folder / f"{number}.png")
        (tmp_path / f"{folder}.csv").write_text(f"image,label\n{folder}/0.png,{label}\n{folder}/1.png,{label}\n")
    return tmp_path


def test_images_match_by_path_then_by_unique_suffix():
    ours = Named(Path("/data/old"), ["a/1.png", "a/2.png", "b/2.png", "c/3.png"], [""] * 4)
    theirs = Named(Path("/data/new"), ["moved\\C\\3.png", "2.png", "../old/a/1.png"], [""] * 3)
    assert match_images(ours, theirs).tolist() == [2, -1, -1, 0]


def test_labels_of_other_pictures_with_the_same_names_are_refused(twins, run, sites, encoder):
    known = ("--known", twins / "b.csv", "--encoder", encoder)
    assert "not in the target" in error_of("adapt", sites / "source", twins / "a", "--out", twins / "out", *known)
    calls = histoshift.predict(run, twins / "a", twins / "calls").path
    assert "same pictures" in error_of("evaluate", calls, twins / "b.csv")


def test_labels_follow_pictures_that_were_moved_and_renamed(twins, run):
    calls = histoshift.predict(run, twins / "a", twins / "calls").path
    (twins / "a").rename(twins / "moved")
    assert histoshift.evaluate(calls, twins / "a.csv").n == 2
    (twins / "moved" / "3.png").rename(twins / "other name.png")
    (twins / "t.csv").write_text("image,label\nother name.png,benign\n")
    assert histoshift.evaluate(calls, twins / "t.csv").n == 1


def test_replaced_pictures_are_neither_audited_nor_scored(twins, run, sites, encoder):
    calls = histoshift.predict(run, twins / "a", twins / "calls").path
    labelling = Labelling(OpenedRun(calls, None), 1, 0)
    labelling.improve.answer(0, 0)
    shutil.copytree(twins / "b", twins / "a", dirs_exist_ok=True)

    assert "not the picture that the run saw" in error_of("view", calls, "--audit-sheet", twins / "audit")
    assert "different pictures" in error_of("evaluate", calls, twins / "a.csv")
    with pytest.raises(InputError, match="not the picture"):
        labelling.audit.answer(0, 0)
    known = ("--known", calls / "labels" / "known.csv", "--encoder", encoder)
    assert "different pictures" in error_of("adapt", sites / "source", twins / "a", "--out", twins / "out", *known)


def test_a_slide_that_is_a_folder_is_all_of_its_files(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / f"{name}.mrxs").write_bytes(b"stub")
        (tmp_path / name / "Data0000.dat").write_bytes(b"pixels")
    assert image_hash(tmp_path / "a.mrxs") == image_hash(tmp_path / "b.mrxs")
    (tmp_path / "b" / "Data0000.dat").write_bytes(b"others")
    assert image_hash(tmp_path / "a.mrxs") != image_hash(tmp_path / "b.mrxs")


def test_case_ids_that_may_or_may_not_be_one_patient_are_named(tmp_path):
    (tmp_path / "s.csv").write_text("image,case\na,aB\nb,Ab\nc,1\nd,1.\n")
    with pytest.raises(InputError, match=r"'aB' and 'Ab', '1' and '1\.'"):
        read_images(tmp_path / "s.csv")


def test_a_model_knows_its_source_as_pictures_and_as_features(run, sites, encoder, tmp_path):
    features = histoshift.embed(sites / "source", tmp_path / "s.npz", encoder=encoder).path
    assert "learnt from 40 images" in str(histoshift.predict(run, features, tmp_path / "a"))
    other = histoshift.adapt(features, sites / "target", tmp_path / "run", encoder=encoder).path
    assert "learnt from 40 images" in str(histoshift.predict(other, sites / "source", tmp_path / "b"))

    rows, labels, target, _ = shifted_blobs()
    source = write_npz(tmp_path / "foreign.npz", rows, labels)
    foreign = histoshift.adapt(source, write_npz(tmp_path / "t.npz", target), tmp_path / "foreign").path
    assert "learnt from 120 images" in str(histoshift.predict(foreign, source, tmp_path / "c"))


@pytest.mark.parametrize("command", ["embed", "nuclei"])
def test_a_file_replaced_during_a_run_does_not_poison_the_cache(command, twins, encoder, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE", str(twins / "cache"))
    original = shutil.copytree(twins / "a", twins / "original")

    def results(images, name, **options):
        if command == "nuclei":
            return histoshift.nuclei(images, twins / name, mpp=1, **options).table["area_px"].tolist()
        return np.load(histoshift.embed(images, twins / f"{name}.npz", encoder=encoder, **options).path)["features"]

    def replace_one(step, done, total):
        if step.startswith("Reading") and done == total:
            shutil.copy(twins / "b" / "0.png", twins / "a" / "0.png")

    with listen(replace_one):
        assert len(results(twins / "a", "first")) == 5
    np.testing.assert_array_equal(results(original, "second"), results(original, "third", cache=False))


def test_two_runs_cannot_write_one_file(twins, encoder):
    def second_run(step, done, total):
        if step.startswith("Reading") and done == total:
            with pytest.raises(RunError, match="Another histoshift"):
                histoshift.embed(twins / "b", twins / "f.npz", encoder=encoder)

    with listen(second_run):
        histoshift.embed(twins / "a", twins / "f.npz", encoder=encoder)
    assert not list(twins.glob(".*"))


@only_linux
def test_awkward_file_names_are_read_shown_and_scored(sites, encoder, tmp_path):
    names = [os.fsdecode(b"caf\xe9.png"), " lead.png", "back\\slash.png", "x" * 250 + ".png"]
    (tmp_path / "t" / "benign").mkdir(parents=True)
    for name, path in zip(names, sorted((sites / "target").iterdir()), strict=False):
        shutil.copy(path, tmp_path / "t" / "benign" / name)
    source = shutil.copytree(sites / "source", tmp_path / "s")
    (source / "malignant").rename(source / os.fsdecode(b"b\xe9nin"))

    result = histoshift.adapt(source, tmp_path / "t" / "benign", tmp_path / "run", encoder=encoder)
    assert result.record["classes"] == ["benign", "bénin"] and sorted(result.table["image"]) == sorted(names)
    assert histoshift.evaluate(result.path, tmp_path / "t").n == 4
    outlines = histoshift.nuclei(tmp_path / "t" / "benign", tmp_path / "nuclei", mpp=1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for folder in (result.path, outlines.path):
        with histoshift.view(folder, browser=False) as viewer:
            assert [opener.open(f"{viewer.url}thumbnail/image/{row}").status for row in range(4)] == [200] * 4


@only_linux
def test_a_link_to_itself_is_one_unusable_row(run, sites, tmp_path):
    (tmp_path / "loop.png").symlink_to("loop.png")
    (tmp_path / "t.csv").write_text(f"image,label\nloop.png,benign\n{sites}/target/synthetic-000.png,benign\n")
    assert histoshift.evaluate(run, tmp_path / "t.csv").n == 1
    histoshift.predict(run, tmp_path / "t.csv", tmp_path / "out")
    assert read_table(tmp_path / "out" / "skipped.csv")["image"].tolist() == ["loop.png"]
