import json
import re
import shutil

import numpy as np
import pytest

import histoshift
from tests.helpers import cli, error_of, read_table, shifted_blobs, write_encoder, write_npz

ANSWERS = ["label", "p_benign", "p_malignant", "flag"]


def test_a_run_has_predictions_a_model_and_an_offline_report(run, sites):
    table = read_table(run / "predictions.csv")
    assert table["image"].tolist() == sorted(path.name for path in (sites / "target").iterdir())
    np.testing.assert_allclose(table["p_benign"] + table["p_malignant"], 1, atol=1e-5)
    assert (table["label"] == np.where(table["p_malignant"] > 0.5, "malignant", "benign")).all()
    assert {path.suffix for path in (run / "model").iterdir()} == {".json", ".safetensors"}
    assert not any(sites.name.encode() in path.read_bytes() for path in (run / "model").iterdir())
    links = re.findall(r'(?:src|href)="(.{5})', (run / "report.html").read_text(encoding="utf-8"))
    assert len(links) > 10 and set(links) == {"data:"}


@pytest.mark.parametrize("method", ["robust", "udalsp", "none"])
@pytest.mark.slow
def test_renaming_reordering_and_mislabelling_the_target_changes_nothing(method, sites, encoder, tmp_path):
    options = {"encoder": encoder, "method": method, "cache": False}
    before = histoshift.adapt(sites / "source", sites / "target", tmp_path / "a", **options).table
    order = np.random.default_rng(0).permutation(len(before))
    names = [f"{('benign', 'malignant')[place % 2]}/{place:02}.png" for place in range(len(order))]
    for name, row in zip(names, order, strict=True):
        (tmp_path / "target" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sites / "target" / before["image"][row], tmp_path / "target" / name)
    after = histoshift.adapt(sites / "source", tmp_path / "target", tmp_path / "b", **options).table
    assert (
        after.set_index("image").loc[names, ANSWERS].to_numpy().tolist()
        == before.loc[order, ANSWERS].to_numpy().tolist()
    )


def test_a_moved_model_predicts_one_image_without_source_or_weights(sites, tmp_path):
    write_encoder(tmp_path / "weights", seed=3)
    source = shutil.copytree(sites / "source", tmp_path / "source")
    fitted = histoshift.adapt(source, sites / "target", tmp_path / "run", encoder=tmp_path / "weights").table
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "weights")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    one = histoshift.predict(moved, sites / "target" / "synthetic-004.png", tmp_path / "new", cache=False).table
    assert one.loc[0, ["image", *ANSWERS]].tolist() == fitted.loc[4, ["image", *ANSWERS]].tolist()


def test_npz_inputs_give_what_folders_give(run, sites, encoder, tmp_path):
    source, target = (
        histoshift.embed(sites / n, tmp_path / f"{n}.npz", encoder=encoder).path for n in ("source", "target")
    )
    expected = read_table(run / "predictions.csv")
    assert read_table(histoshift.adapt(source, target, tmp_path / "a").path / "predictions.csv").equals(expected)
    assert read_table(histoshift.predict(run, target, tmp_path / "b").path / "predictions.csv").equals(expected)
    again = histoshift.predict(tmp_path / "a", sites / "target", tmp_path / "c", encoder=encoder)
    assert read_table(again.path / "predictions.csv").equals(expected)
    other = write_npz(tmp_path / "other.npz", np.load(target)["features"])
    assert "same encoder" in error_of("adapt", source, other, "--out", tmp_path / "d")
    assert "same encoder" in error_of("predict", run, other, "--out", tmp_path / "d")


def test_many_classes_can_be_merged_and_scored(tmp_path):
    Xs, ys, Xt, yt = shifted_blobs(0, (30,) * 4, (20,) * 4, shift=0.3)
    names = np.array(["a", "b", "c", "d"])
    source, target = write_npz(tmp_path / "s.npz", Xs, names[ys]), write_npz(tmp_path / "t.npz", Xt, names[yt])
    result = cli("adapt", source, target, "--out", tmp_path / "run", "--classes", "c=cd,d=cd")
    assert "Source: 30 a, 30 b, 60 cd." in result.stderr
    scores = json.loads(cli("evaluate", tmp_path / "run", target, "--json").stdout)
    assert (scores["n"], scores["positive"], np.sum(scores["confusion"], axis=1).tolist()) == (80, None, [20, 20, 40])
    assert scores["metrics"]["accuracy"]["value"] > 0.9


def test_test_rows_do_not_reach_the_fit(tmp_path):
    Xs, ys, Xt, _ = shifted_blobs()
    split = np.where(np.arange(len(Xt)) < 60, "train", "test")
    source = write_npz(tmp_path / "s.npz", Xs, ys)
    tables = [
        histoshift.adapt(source, write_npz(tmp_path / "t.npz", rows, split=split), tmp_path / name).table[:60]
        for name, rows in (("a", Xt), ("b", np.vstack([Xt[:60], Xt[60:] + 5])))
    ]
    assert tables[0].equals(tables[1])


def test_unreadable_images_are_listed_and_odd_names_stay_text(sites, encoder, tmp_path):
    target = shutil.copytree(sites / "target", tmp_path / "target")
    (target / "a-broken.jpg").write_bytes(b"not a picture")
    (target / "z-empty.png").touch()
    (target / "synthetic-000.png").rename(target / "=cmd()&lt;b.png")
    result = cli("adapt", sites / "source", target, "--out", tmp_path / "run", "--encoder", encoder)
    assert result.exit_code == 0 and "Skipped 2 images" in result.stdout
    assert read_table(tmp_path / "run" / "skipped.csv")["image"].tolist() == ["a-broken.jpg", "z-empty.png"]
    table = read_table(tmp_path / "run" / "predictions.csv")
    assert len(table) == 20 and table["image"][0] == "'=cmd()&lt;b.png"
    assert "&lt;b.png" not in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    (tmp_path / "truth.csv").write_text("image,label\ntarget/=cmd()&lt;b.png,benign\n")
    assert histoshift.evaluate(tmp_path / "run", tmp_path / "truth.csv").n == 1


def test_bad_input_gets_one_line_and_writes_nothing(run, sites, encoder, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copytree(sites / "source" / "benign", tmp_path / "one" / "benign")
    source, target, out = sites / "source", sites / "target", ("--out", tmp_path / "out")
    assert "empty has no images" in error_of("adapt", source, tmp_path / "empty", *out)
    assert "only one class (benign)" in error_of("adapt", tmp_path / "one", target, *out)
    assert "no encoder weights" in error_of("adapt", source, target, *out, "--encoder", tmp_path / "nowhere")
    assert "Did you mean 'resnet50'" in error_of("adapt", source, target, *out, "--encoder", "resnt50")
    assert "Did you mean 'udalsp'" in error_of("adapt", source, target, *out, "--method", "udlsp")
    assert "not a run folder" in error_of("predict", source, target, *out)
    assert not (tmp_path / "out").exists()
    assert "--overwrite" in error_of("adapt", source, target, "--out", run, "--encoder", encoder)


@pytest.mark.parametrize("name", ["model.json", "classifier.safetensors", "encoder.safetensors"])
def test_a_damaged_model_is_named(name, run, sites, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "model" / name).write_bytes((copy / "model" / name).read_bytes()[:50])
    assert "is damaged" in error_of("predict", copy, sites / "target", "--out", tmp_path / "out")
