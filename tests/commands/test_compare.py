import shutil

import numpy as np
import pytest

import histoshift
from benchmarks.imageclef import table_1
from histoshift.methods import JDA
from tests.helpers import cli, read_table, shifted_blobs, write_npz


@pytest.fixture
def pair(tmp_path):
    Xs, ys, Xt, yt = shifted_blobs()
    return write_npz(tmp_path / "s.npz", Xs, ys), write_npz(tmp_path / "t.npz", Xt, yt)


@pytest.mark.slow
def test_scores_equal_those_of_adapt_and_evaluate(pair, tmp_path):
    result = histoshift.compare(*pair, tmp_path / "out", truth=pair[1], sweep=True)
    table = result.table.set_index("method")
    assert len(table) == 11 and (table["status"] == "ok").all()
    for method in table.index:
        run = histoshift.adapt(*pair, tmp_path / method, method=method).path
        assert histoshift.evaluate(run, pair[1]).metrics["accuracy"]["value"] == pytest.approx(
            table["accuracy"][method]
        )
    sweep = read_table(result.path / "sweep.csv").set_index(["parameter", "value"])
    assert sweep["accuracy"]["alpha", 10] == pytest.approx(table["accuracy"]["udalsp"]) and sweep["agreement"].min() < 1


def test_without_truth_no_accuracy_is_claimed_and_a_failure_loses_nothing(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(JDA, "_fit", lambda *arguments: np.linalg.cholesky(-np.eye(2)))
    result = cli("compare", *pair, "--out", tmp_path / "out", "--methods", "none,JDA,dan,MDDA")
    table = read_table(tmp_path / "out" / "compare.csv")
    assert result.exit_code == 0 and "no accuracy is claimed" in result.stdout
    assert table["status"].tolist() == ["ok", "failed", "failed", "ok"] and set(table["accuracy"]) == {""}
    labels = read_table(tmp_path / "out" / "labels.csv")
    assert float(table["agreement"][0]) == pytest.approx((labels["none"] == labels["meda"]).mean())


@pytest.mark.slow
def test_the_papers_study(sites, encoder, tmp_path):
    options = {"encoder": encoder, "preset": "paper", "epochs": 1}
    inputs = sites / "source", sites / "target"
    result = histoshift.compare(
        *inputs,
        tmp_path / "out",
        truth=sites / "truth.csv",
        methods="none,udalsp,dan",
        stain="both",
        repeats=2,
        **options,
    )
    assert result.table[["stain", "repeats"]].to_numpy().tolist() == [
        [s, n] for s in ("none", "macenko") for n in (1, 1, 2)
    ]
    assert set(result.record["source_test_accuracy"]) == {"none", "macenko"}
    adapted, labels = (
        histoshift.adapt(*inputs, tmp_path / "run", **options).table,
        read_table(result.path / "labels.csv"),
    )
    assert labels[["none", "udalsp"]].to_numpy().tolist() == adapted[["unadapted", "label"]].to_numpy().tolist()


@pytest.mark.slow
def test_the_imageclef_script_on_a_made_up_folder(sites, encoder, tmp_path):
    images = sorted((sites / "source").glob("*/*.png"), key=lambda path: path.name)
    (tmp_path / "list").mkdir()
    for start, domain in enumerate("ipc"):
        (tmp_path / domain).mkdir()
        own = [shutil.copy(path, tmp_path / domain) and path for path in images[start::3]]
        lines = [f"/elsewhere/{domain}/{path.name} {int(path.parent.name == 'benign')}" for path in own]
        (tmp_path / "list" / f"{domain}List.txt").write_text("\n".join(lines))
    table = table_1(tmp_path, tmp_path / "out", methods="tca,udalsp", encoder=encoder, epochs=1)
    assert table.index.tolist() == ["I>P", "P>I", "I>C", "C>I", "C>P", "P>C", "Average"]
    assert table.loc["I>P", "tca"] == pytest.approx(
        100 * read_table(tmp_path / "out" / "i-p" / "compare.csv")["accuracy"][0]
    )
