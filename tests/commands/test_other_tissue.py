"""A target or a batch that is unlike the source. Each synthetic tissue varies along axes of its own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import histoshift
from histoshift.classification.storage import load_predictor
from histoshift.methods.resemblance import DOUBTFUL, FOREIGN
from tests.helpers import write_npz

WIDTH = 128


def tissue(kind, count, seed):
    """Rows of one kind of tissue, and their classes."""
    axes = np.random.default_rng(kind).normal(size=(6, WIDTH))
    rng = np.random.default_rng([kind, seed])
    codes = np.arange(count) % 2
    rows = rng.normal(size=(count, 5)) @ axes[1:] + 2 * codes[:, None] * axes[0] + 0.5 * rng.normal(size=(count, WIDTH))
    return rows, np.array(["benign", "malignant"])[codes]


@pytest.fixture
def source(tmp_path):
    return write_npz(tmp_path / "s.npz", *tissue(0, 200, seed=0))


@pytest.fixture
def adapted(source, tmp_path):
    return histoshift.adapt(source, write_npz(tmp_path / "own.npz", tissue(0, 200, seed=1)[0]), tmp_path / "adapted")


@pytest.mark.parametrize("method", ["robust", "none"])
def test_adapting_again_does_not_make_other_tissue_familiar(source, tmp_path, method):
    rows, labels = tissue(1, 100, seed=0)
    target = write_npz(tmp_path / "t.npz", rows)
    run = histoshift.adapt(source, target, tmp_path / "run", method=method)
    later = histoshift.predict(histoshift.export(run, tmp_path / "export"), target, tmp_path / "later")
    for result in (run, later):
        assert set(result.table["reason"]) == {"unlike the source"} and set(result.table["flag"]) == {"unfamiliar"}

    known = pd.DataFrame({"image": run.table["image"], "label": labels})[:20]
    again = histoshift.adapt(run, target, tmp_path / "again", known=known)
    assert set(again.table["reason"][20:]) == {"unlike the source"}
    assert "unlike the source" not in set(again.table["reason"][:20])


def test_ten_labels_vouch_only_for_a_doubtful_target(source, tmp_path):
    rows, labels = tissue(0, 100, seed=1)
    known = pd.DataFrame({"image": [f"t-{row}.png" for row in range(11)], "label": [*labels[:10], "not usable"]})
    run = histoshift.adapt(source, write_npz(tmp_path / "t.npz", rows), tmp_path / "run", known=known)
    model = load_predictor(histoshift.export(run, tmp_path / "export"))
    assert model.vouching_labels == 10 and not model.unlike_source

    doubtful = replace(model, resemblance=(FOREIGN + DOUBTFUL) / 2)
    assert not doubtful.unlike_source
    assert replace(doubtful, vouching_labels=9).unlike_source
    assert replace(doubtful, resemblance=FOREIGN / 2).unlike_source


def test_a_batch_of_other_tissue_is_not_told_to_adapt(adapted, tmp_path):
    own = tissue(0, 40, seed=2)[0]
    batch = np.vstack([own[:2], tissue(1, 60, seed=0)[0]])
    result = histoshift.predict(adapted, write_npz(tmp_path / "n.npz", batch), tmp_path / "other")
    (warning,) = [warning for warning in result.record["warnings"] if "other tissue" in warning]
    assert "histoshift adapt" not in warning and "drifted" not in str(result)

    usual = histoshift.predict(adapted, write_npz(tmp_path / "n.npz", own), tmp_path / "usual")
    assert result.table[:2].equals(usual.table[:2]) and "other tissue" not in str(usual)


@pytest.mark.parametrize(("cases", "drifts"), [(["7"] * 30, False), (list(map(str, range(30))), True)])
def test_one_case_is_no_drift_however_many_images_it_has(adapted, tmp_path, cases, drifts):
    rows = tissue(0, 30, seed=2)[0] + 2 * np.random.default_rng(5).normal(size=WIDTH)
    result = histoshift.predict(adapted, write_npz(tmp_path / "n.npz", rows, case=cases), tmp_path / "new")
    assert ("drifted" in str(result)) == drifts


def test_one_case_of_the_adapted_site_is_not_other_tissue(adapted, tmp_path):
    rows = tissue(0, 1, seed=2)[0] + 0.3 * np.random.default_rng(0).normal(size=(30, 2)) @ np.eye(2, WIDTH)
    assert load_predictor(adapted).source.resemblance(rows) < DOUBTFUL
    result = histoshift.predict(adapted, write_npz(tmp_path / "n.npz", rows, case=["7"] * 30), tmp_path / "new")
    assert "other tissue" not in str(result)


@pytest.mark.parametrize("labels", [["malignant"] * 12, ["benign", "benign", "malignant", "malignant"] * 3])
def test_labels_that_do_not_bear_the_model_out_vouch_for_nothing(source, tmp_path, labels):
    known = pd.DataFrame({"image": [f"t-{row}.png" for row in range(12)], "label": labels})
    target = write_npz(tmp_path / "t.npz", tissue(0, 100, seed=1)[0])
    run = histoshift.adapt(source, target, tmp_path / "run", known=known)

    assert replace(load_predictor(run), resemblance=(FOREIGN + DOUBTFUL) / 2).unlike_source
    assert any("contradicted" in reason for reason in run.record["verdict"]["reasons"])
