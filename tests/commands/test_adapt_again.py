"""``adapt RUN TARGET``: a run or its export in place of the source. All data is synthetic."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

import histoshift
from histoshift.errors import HistoshiftError
from histoshift.features.embedding import Embedder
from tests.helpers import error_of, read_table, shifted_blobs, write_encoder, write_npz

NAMES = np.array(["benign", "malignant"])


@pytest.fixture
def blobs(tmp_path):
    """A source, a target, another target, and the first target's labels."""
    Xs, ys, Xt, yt = shifted_blobs(target=(80, 80))
    files = [write_npz(tmp_path / "s.npz", Xs, NAMES[ys]), write_npz(tmp_path / "t.npz", Xt[:100])]
    truth = pd.DataFrame({"image": [f"t-{row}.png" for row in range(100)], "label": NAMES[yt[:100]]})
    return *files, write_npz(tmp_path / "u.npz", Xt[100:] + 0.2), truth


@pytest.mark.parametrize("method", ["robust", "none", "udalsp"])
def test_a_run_and_its_export_give_the_answers_of_their_source(blobs, tmp_path, method):
    source, target, other, _ = blobs
    first = histoshift.adapt(source, target, tmp_path / "first", method=method)
    expected = histoshift.adapt(source, other, tmp_path / "expected", prevalence=0.3)
    exported = histoshift.export(first, tmp_path / "export")
    source.unlink()

    for name, model in (("a", first), ("b", exported.path)):
        again = histoshift.adapt(model, other, tmp_path / name, prevalence=0.3)
        pd.testing.assert_frame_equal(again.table, expected.table)
        assert again.record["source_counts"] == {"benign": 60, "malignant": 60}


def test_an_export_holds_no_row_of_the_source_and_no_site(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs()
    sources = [write_npz(tmp_path / f"hospital{part}.npz", Xs[part::2], ys[part::2]) for part in (0, 1)]
    run = histoshift.adapt(sources, write_npz(tmp_path / "t.npz", Xt), tmp_path / "run", method="none")
    folder = histoshift.export(run, tmp_path / "export").path

    assert not any(b"hospital0" in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    for file in folder.glob("model/*.safetensors"):
        for array in safetensors.numpy.load_file(file).values():
            if array.shape[-1:] == (20,):
                assert np.linalg.norm(array.reshape(-1, 1, 20) - Xs, axis=2).min() > 0.5


def test_rounds_of_labels_add_up_and_the_target_keeps_its_settings(blobs, tmp_path):
    source, target, other, truth = blobs
    aims = {"prevalence": "30%", "sensitivity": 0.9, "params": "C=0.1"}
    wrong = truth[:4].assign(label=["malignant" if truth["label"][0] == "benign" else "benign", *truth["label"][1:4]])
    first = histoshift.adapt(source, target, tmp_path / "1", known=wrong, **aims)
    second = histoshift.adapt(first, target, tmp_path / "2", known=truth.iloc[[0, 4, 5]])
    third = histoshift.adapt(second, target, tmp_path / "3", known=truth[6:10])

    expected = histoshift.adapt(source, target, tmp_path / "expected", known=truth[:10], **aims)
    pd.testing.assert_frame_equal(third.table, expected.table)
    assert third.record["learnt_from"] == expected.record["learnt_from"]

    assert histoshift.adapt(third, target, tmp_path / "4", prevalence=0.5).record["given_prevalence"] == {
        "malignant": 0.5
    }
    elsewhere = histoshift.adapt(third, other, tmp_path / "5")
    assert elsewhere.record["given_prevalence"] is None and set(elsewhere.table["known"]) == {""}


def test_the_same_images_are_cut_alike_and_not_embedded_again(sites, encoder, tmp_path, monkeypatch):
    target = tmp_path / "large"
    target.mkdir()
    for number, file in enumerate(sorted((sites / "target").iterdir())[:3]):
        Image.open(file).resize((1100, 300)).save(target / f"case{number // 2}_{number}.png")
    first = histoshift.adapt(sites / "source", target, tmp_path / "first", encoder=encoder, case_pattern="^[^_]+")
    assert first.record["scale_ratio"] and first.cases["case"].tolist() == ["case0", "case1"]

    from_export = histoshift.adapt(histoshift.export(first, tmp_path / "export"), target, tmp_path / "exported")
    assert from_export.record["scale_ratio"] and "nearest" not in from_export.tables

    monkeypatch.setattr(Embedder, "network", property(lambda self: pytest.fail("The network ran.")))
    again = histoshift.adapt(first, target, tmp_path / "again")
    for name in ("predictions", "tiles", "cases", "nearest"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(first, name))


def test_the_scale_of_the_source_cuts_a_new_target(sites, encoder, tmp_path):
    Image.open(sites / "target" / "synthetic-000.png").resize((384, 384)).save(tmp_path / "large.png")
    first = histoshift.adapt(sites / "source", sites / "target", tmp_path / "first", encoder=encoder, mpp=1)
    again = histoshift.adapt(first, tmp_path / "large.png", tmp_path / "again", mpp=0.5)
    assert set(again.tiles["width"]) == {192}
    assert histoshift.adapt(again, tmp_path / "large.png", tmp_path / "third").tiles.equals(again.tiles)


def test_images_of_the_source_are_still_recognised(run, sites, tmp_path):
    target = shutil.copytree(sites / "target", tmp_path / "target")
    shutil.copy(sites / "source" / "benign" / "synthetic-000.png", target / "old.png")
    assert "learnt from 1 image" in str(histoshift.adapt(run, target, tmp_path / "again"))


@pytest.mark.parametrize(
    "options",
    [
        ("--method", "udalsp"),
        ("--preset", "paper"),
        ("--stain", "macenko"),
        ("--source-mpp", 1),
        ("--classes", "benign=b"),
    ],
)
def test_options_that_need_the_source_are_refused(run, sites, tmp_path, options):
    line = error_of("adapt", run, sites / "target", "--out", tmp_path / "new", *options)
    assert options[0] in line and "the source in place of the run" in line


def test_another_encoder_is_refused(run, sites, tmp_path):
    write_encoder(tmp_path / "other", seed=1)
    line = error_of("adapt", run, sites / "target", "--out", tmp_path / "new", "--encoder", tmp_path / "other")
    assert "the same encoder" in line and not (tmp_path / "new").exists()


def test_a_run_with_no_summary_says_what_to_give(blobs, tmp_path):
    source, target, _, _ = blobs
    first = histoshift.adapt(source, target, tmp_path / "first")
    with pytest.raises(HistoshiftError, match=r"the run that has its model: .*first"):
        histoshift.adapt(histoshift.predict(first, target, tmp_path / "calls"), target, tmp_path / "new")
    with pytest.raises(HistoshiftError, match="cannot join other sources"):
        histoshift.adapt([first, source], target, tmp_path / "new")

    with tarfile.open(Path(__file__).parents[1] / "format1.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    old = [file.parent for file in (tmp_path / "old").rglob("run.json") if '"command": "adapt"' in file.read_text()]
    assert "Adapt from its source" in error_of("adapt", old[0], target, "--out", tmp_path / "new")


def test_a_case_pattern_serves_both_sites_and_predict(sites, encoder, tmp_path):
    pattern = r"-(\d\d)"
    run = histoshift.adapt(sites / "source", sites / "target", tmp_path / "run", encoder=encoder, case_pattern=pattern)
    new = histoshift.predict(run, sites / "target", tmp_path / "new", case_pattern=pattern)
    for result in (run, new):
        assert read_table(result.path / "cases.csv")[["case", "images"]].to_numpy().tolist() == [["00", 10], ["01", 10]]


@pytest.mark.slow
def test_a_trained_network_is_kept_and_still_sees_whole_images(sites, encoder, tmp_path):
    inputs = sites / "source", sites / "target"
    options = {"encoder": encoder, "preset": "paper", "method": "robust", "epochs": 1}
    first = histoshift.adapt(*inputs, tmp_path / "first", **options)
    again = histoshift.adapt(first, inputs[1], tmp_path / "again")
    pd.testing.assert_frame_equal(again.table, first.table)
    assert again.record["tiling"]["whole"]
