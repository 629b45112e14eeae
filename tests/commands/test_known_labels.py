"""Supplied labels that are no class of the source. All data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import histoshift
from histoshift.classification.new_classes import severity_for
from histoshift.errors import InputError
from histoshift.io.tables.severity import Severity
from histoshift.viewer.label_queues import KnownQueue
from histoshift.viewer.opened_run import OpenedRun
from tests.helpers import shifted_blobs, write_npz

NAMES = np.array(["benign", "malignant", "necrosis"])


def sheet(labels):
    return pd.DataFrame({"image": [f"t-{row}.png" for row in labels], "label": list(labels.values())})


@pytest.fixture
def three(tmp_path):
    """A source of two classes, a target that has a third as well, and the target's labels."""
    Xs, ys, Xt, yt = shifted_blobs(source=(60, 60, 1), target=(40, 40, 30), shift=0.3, noise=0.4)
    source = write_npz(tmp_path / "s.npz", Xs[ys < 2], NAMES[ys[ys < 2]])
    return source, write_npz(tmp_path / "t.npz", Xt), NAMES[yt]


def test_an_unusable_image_and_its_copy_stay_out_of_the_fit(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs()
    source = write_npz(tmp_path / "s.npz", Xs, NAMES[ys])
    without = histoshift.adapt(source, write_npz(tmp_path / "u.npz", Xt[1:]), tmp_path / "without")
    target = write_npz(tmp_path / "t.npz", np.vstack([Xt, Xt[:1]]))
    run = histoshift.adapt(source, target, tmp_path / "run", known=sheet({0: "Not Usable"}))

    calls = ["label", "p_benign", "p_malignant"]
    assert run.table[calls].equals(histoshift.predict(without, target, tmp_path / "new").table[calls])
    marked = run.table.iloc[[0, -1]][["flag", "reason", "known"]]
    assert marked.to_numpy().tolist() == [["unfamiliar", "not usable", "not usable"]] * 2
    assert histoshift.adapt(run, target, tmp_path / "again").table.equals(run.table)


def test_the_viewer_keeps_unusable_labels_for_the_next_round(run, sites, tmp_path):
    known = pd.DataFrame({"image": ["synthetic-000.png", "synthetic-001.png"], "label": ["not usable", "benign"]})
    again = histoshift.adapt(run, sites / "target", tmp_path / "again", known=known)
    KnownQueue(OpenedRun(again.path, None), [2], tmp_path / "known.csv").answer(0, "malignant")
    assert pd.read_csv(tmp_path / "known.csv")["label"].tolist() == ["not usable", "benign", "malignant"]


def test_a_label_adds_a_class(three, tmp_path):
    source, target, truth = three
    first = histoshift.adapt(source, target, tmp_path / "first")
    run = histoshift.adapt(first, target, tmp_path / "run", known=sheet(dict(enumerate(truth[:15]))))

    assert np.mean(run.table["label"] == truth) > 0.9 and "p_necrosis" in run.table
    assert run.table["unadapted"].equals(first.table["unadapted"])
    assert run.record["source_counts"]["necrosis"] == 0 and run.record["positive"] == "malignant"
    assert "The source has no necrosis" in str(run) and "benign,necrosis,malignant" in str(run)

    exported = histoshift.export(run, tmp_path / "export")
    assert histoshift.predict(exported, target, tmp_path / "new").table["label"][15:].equals(run.table["label"][15:])
    assert histoshift.adapt(run, target, tmp_path / "again").table.equals(run.table)
    assert histoshift.adapt(exported, target, tmp_path / "fresh").table.equals(first.table)


@pytest.mark.parametrize("label", ["malignent", "Tumor", "mal", "normal", "cannot tell", "unusable"])
def test_a_likely_slip_is_refused_until_it_is_renamed_or_confirmed(three, tmp_path, label):
    source, target, _ = three
    known = sheet({0: "benign", 1: label})
    with pytest.raises(InputError, match=f'--classes "?{label}={label}'):
        histoshift.adapt(source, target, tmp_path / "run", known=known)

    for meant in (label, "malignant"):
        run = histoshift.adapt(source, target, tmp_path / meant, known=known, classes=f"{label}={meant}")
        assert run.table["label"][1] == meant


def test_a_sheet_with_no_class_of_the_source_is_refused(three, tmp_path):
    source, target, _ = three
    with pytest.raises(InputError, match="--classes 0=0"):
        histoshift.adapt(source, target, tmp_path / "run", known=sheet({0: "0", 1: "1"}))


@pytest.mark.parametrize(
    ("source", "ranks", "classes", "expected"),
    [
        (["benign", "malignant"], [0, 1], ["adenoma", "benign", "malignant"], [1, 0, 2]),
        (["benign", "malignant"], [0, 1], ["benign", "malignant", "normal"], [1, 2, 0]),
        (["G1", "G2"], [0, 1], ["G1", "G2", "G3"], [0, 1, 2]),
        (["a", "b"], [0, 0], ["a", "b", "c"], [0, 0, 0]),
        (["a", "b", "c"], [0, 1, 2], ["a", "c"], [0, 1]),
    ],
)
def test_where_a_new_class_ranks(source, ranks, classes, expected):
    assert severity_for(classes, Severity(ranks), source).ranks == expected
