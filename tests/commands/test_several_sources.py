"""Several sources, or one with a ``site`` column. All data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import histoshift
from histoshift.classification.several_sources import SourceSites
from tests.helpers import cli, error_of, shifted_blobs, write_npz


@pytest.fixture
def listing(sites):
    files = sorted((sites / "source").rglob("*.png"))
    return pd.DataFrame({"image": list(map(str, files)), "label": [file.parent.name for file in files]})


def test_a_site_that_contradicts_the_others_shows_when_it_is_left_out(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs(source=(110, 110), noise=0.3)
    parts = {"a": (Xs[:100], ys[:100]), "b": (Xs[100:200], ys[100:200]), "odd": (Xs[200:], 1 - ys[200:])}
    files = [write_npz(tmp_path / f"{name}.npz", *rows) for name, rows in parts.items()]
    target = write_npz(tmp_path / "t.npz", Xt)

    result = cli("adapt", *files, target, "--out", tmp_path / "run")
    assert "left out" in result.stdout and "(odd 0.0%, " in result.stdout

    left_out = histoshift.adapt(tmp_path / "run", target, tmp_path / "again").record["left_out_sites"]
    assert left_out["odd"] == 0 and min(left_out["a"], left_out["b"]) > 0.9


def test_a_site_column_and_separate_sources_give_one_model(listing, sites, encoder, tmp_path):
    options = {"target": sites / "target", "encoder": encoder}
    column = histoshift.adapt(listing.assign(site=["source 1", "source 2"] * 20), out=tmp_path / "a", **options)
    apart = histoshift.adapt([listing[::2], listing[1::2]], out=tmp_path / "b", **options)
    features = histoshift.embed(listing[::2], tmp_path / "source 1.npz", encoder=encoder)
    mixed = histoshift.adapt([features, listing[1::2].assign(site="source 2")], out=tmp_path / "c", **options)

    assert list(column.record["left_out_sites"]) == ["source 1", "source 2"]
    for result in (apart, mixed):
        assert result.record["left_out_sites"] == column.record["left_out_sites"]
        np.testing.assert_allclose(result.table["p_benign"], column.table["p_benign"], atol=1e-4)


def test_names_and_cases_of_different_sources_stay_apart(tmp_path):
    files = []
    for folder, labels in (("one", ["a", "b"]), ("two", ["A", "b"])):
        (tmp_path / folder).mkdir()
        files.append(write_npz(tmp_path / folder / "s.npz", np.eye(2), labels, case=["7", ""]))

    table = SourceSites.read(files, {}, set()).listed.table
    assert table["site"].tolist() == ["s 1", "s 1", "s 2", "s 2"]
    assert table["case"].tolist() == ["s 1/7", "", "s 2/7", ""]
    assert table["image"].is_unique and table["label"].nunique() == 2


def test_sources_that_cannot_be_joined_are_refused(listing, tmp_path):
    Xs, ys, Xt, _ = shifted_blobs()
    source = write_npz(tmp_path / "s.npz", Xs, ys)
    rest = write_npz(tmp_path / "t.npz", Xt), "--out", tmp_path / "run"
    assert "given twice" in error_of("adapt", source, source, *rest)
    assert "same encoder" in error_of("adapt", source, write_npz(tmp_path / "o.npz", Xs, ys, encoder="other"), *rest)

    listing[:30].to_csv(tmp_path / "a.csv", index=False)
    listing[10:].to_csv(tmp_path / "b.csv", index=False)
    assert "Give each image once" in error_of("adapt", tmp_path / "a.csv", tmp_path / "b.csv", *rest)
