"""The verdicts of real runs, on synthetic features."""

import numpy as np
import pandas as pd
import pytest

import histoshift
from tests.helpers import shifted_blobs

NAMES = np.array(["benign", "malignant"])


@pytest.fixture
def site(tmp_path):
    """``site(name, sick, offset, size)`` writes a target's features, and returns the file and its true labels."""
    Xs, ys, _, _ = shifted_blobs(0, (150, 150))
    np.savez(
        tmp_path / "source.npz",
        encoder="synthetic",
        features=Xs,
        label=NAMES[ys],
        image=[f"s{row}" for row in range(300)],
    )

    def write(name, sick, offset=0.0, size=200):
        _, _, Xt, yt = shifted_blobs(0, (150, 150), (size - sick, sick), shift=0)
        Xt = Xt + offset * (Xs[ys == 1].mean(0) - Xs[ys == 0].mean(0)) / 2
        np.savez(tmp_path / f"{name}.npz", encoder="synthetic", features=Xt, image=[f"t{row}" for row in range(size)])
        return tmp_path / f"{name}.npz", pd.Series(NAMES[yt], [f"t{row}" for row in range(size)])

    return write


def adapt(target, **options):
    return histoshift.adapt(target.with_name("source.npz"), target, target.with_suffix(""), **options)


def test_a_plain_target_is_unchecked_and_has_a_prevalence(site):
    run = adapt(site("plain", 80)[0])
    assert run.record["verdict"] == {"level": "unchecked", "reasons": []}
    assert run.record["prevalence"]["malignant"]["value"] == pytest.approx(0.4, abs=0.02)


def test_an_offset_that_cannot_be_told_needs_labels_and_the_queue_settles_it(site, tmp_path):
    target, truth = site("moved", 0, offset=1.1)
    run = adapt(target)
    assert run.record["verdict"]["level"] == "needs-labels"
    assert "mix of classes" in run.record["verdict"]["reasons"][0]
    assert run.record["prevalence"] is None and "Estimated prevalence" not in str(run)

    later = histoshift.predict(run, site("later", 40, size=100)[0], tmp_path / "later")
    assert later.record["verdict"]["level"] == "needs-labels"

    known = run.queue.head(10).assign(label=lambda queue: truth[queue["image"]].to_numpy())
    again = histoshift.adapt(run, target, tmp_path / "again", known=known)
    assert (again.table["label"] == "benign").mean() > 0.97
    assert not any("mix of classes" in reason for reason in again.record["verdict"]["reasons"])


def test_a_handful_of_images_cannot_vouch_for_themselves(site):
    verdict = adapt(site("few", 3, size=6)[0]).record["verdict"]
    assert verdict["level"] == "needs-labels" and "too few" in verdict["reasons"][0]
