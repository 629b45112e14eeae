import shutil

import numpy as np
import pytest
import safetensors.torch
from PIL import Image, PngImagePlugin

import histoshift
from histoshift.evaluation.audit import Audit
from histoshift.evaluation.audit_scores import score_audit
from histoshift.io.tables.severity import Severity
from histoshift.metrics.audit import draw_sample, stratified_counts, weighted_scores
from histoshift.report import page
from histoshift.runs.loading import load_record
from histoshift.runs.records import Record
from tests.helpers import cli, error_of, read_table


def test_each_image_of_a_class_is_as_likely_as_any_other_and_cases_are_spread():
    called, groups = np.repeat([0, 1], [90, 10]), np.r_[np.zeros(45, int), np.arange(55) // 3 + 1]
    samples = [draw_sample(called, groups, 30, seed) for seed in range(1500)]
    chances = np.bincount(np.concatenate(samples)) / len(samples)
    assert chances == pytest.approx(np.where(called, 1, 20 / 90), abs=0.04)
    assert {len(set(sample)) for sample in samples} == {30} and {(sample < 45).sum() for sample in samples} <= {
        9,
        10,
        11,
    }


def test_scores_are_weighted_back_as_by_hand():
    scores = weighted_scores(np.array([[24.0, 1], [5, 20]]), np.array([900, 100]), 1)
    expected = {"accuracy": 0.944, "sensitivity": 80 / 116, "specificity": 864 / 884, "precision": 0.8}
    assert {name: scores[name]["value"] for name in expected} == pytest.approx(expected)
    # Jeffreys' interval for 20 of 25, from Brown, Cai and DasGupta's formula.
    from scipy.stats import beta

    assert [scores["precision"][end] for end in ("low", "high")] == pytest.approx(
        beta.ppf([0.025, 0.975], 20.5, 5.5), abs=0.015
    )


@pytest.mark.parametrize("prevalence", [0.05, 0.5])
@pytest.mark.slow
def test_intervals_cover_the_truth(prevalence):
    rng, covered = np.random.default_rng(0), []
    for seed in range(200):
        groups = rng.integers(150, size=600)
        truth = (rng.random(150) < prevalence)[groups].astype(int)
        called = truth ^ (rng.random(600) < rng.beta(0.5, 5, 150)[groups])
        rows = draw_sample(called, groups, 50, seed)
        score = weighted_scores(stratified_counts(truth[rows], called[rows], groups[rows], 2), np.bincount(called), 1)[
            "accuracy"
        ]
        covered.append(score["low"] <= np.mean(truth == called) <= score["high"])
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("counts", [[[0, 6], [0, 0]], [[3, 3], [0, 0]], [[0, 0], [2, 4]], [[3, 0], [0, 3]]])
def test_no_interval_is_a_point_when_the_whole_run_is_labelled(counts):
    counts = np.array(counts)
    scores = weighted_scores(counts.astype(float), counts.sum(axis=1), 1)
    assert all(score["high"] - score["low"] > 0.2 for score in scores.values() if score["value"] is not None)


def test_accuracy_and_sensitivity_agree_when_every_image_is_a_missed_positive():
    scores = weighted_scores(np.array([[0.0, 6], [0, 0]]), np.array([6, 0]), 1)
    # Clopper and Pearson's bound for none of six is 0.46, and Jeffreys' is 0.33.
    assert 0.25 < scores["sensitivity"]["high"] <= scores["accuracy"]["high"] < 0.46


def test_the_intervals_of_a_wholly_labelled_run_cover_further_images():
    rng, covered = np.random.default_rng(0), []
    expected = {"accuracy": 0.8, "sensitivity": 0.5, "specificity": 13 / 14, "prevalence": 0.3}
    for _ in range(200):
        counts = rng.multinomial(30, [0.65, 0.15, 0.05, 0.15]).reshape(2, 2)
        scores = weighted_scores(counts.astype(float), counts.sum(axis=1), 1)
        covered.append([scores[name]["low"] <= value <= scores[name]["high"] for name, value in expected.items()])
    assert np.mean(covered, axis=0).min() >= 0.92


@pytest.mark.slow
def test_intervals_cover_with_many_classes():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        counts = np.array([rng.multinomial(6, np.where(np.arange(9) == own, 0.97, 0.03 / 8)) for own in range(9)])
        score = weighted_scores(counts, np.full(9, 100), None)["accuracy"]
        covered.append(score["low"] <= 0.97 <= score["high"])
    assert np.mean(covered) >= 0.93


def test_images_that_cannot_be_told_do_not_weigh():
    audit = Audit("a", [""] * 50, [0] * 25 + [1] * 25, list(range(50)), [500, 500])
    result = score_audit(audit, np.repeat([-1, 0, 0, 1], [20, 5, 10, 15]), Record(classes=["a", "b"]), Severity())
    assert result.metrics["accuracy"]["value"] == pytest.approx((100 + 300) / 600)


def test_a_rare_disease_needs_more_labels_and_the_audit_says_how_many():
    def scored(size):
        half = size // 2
        audit = Audit("a", [""] * size, [0] * half + [1] * (size - half), list(range(size)), [9500, 500])
        return score_audit(audit, np.array(audit.strata), Record(classes=["benign", "malignant"]), Severity())

    needed = scored(50).labels_for_sensitivity
    assert f"About {needed} labels" in str(scored(50)) and not scored(needed + 2).notes and scored(needed // 2).notes


def test_the_audit_as_a_sheet(run, sites, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    assert cli("view", run, "--audit-sheet", tmp_path / "sheet", "--audit-size", 20).exit_code == 0
    sheet, truth = tmp_path / "sheet" / "audit.csv", read_table(sites / "truth.csv")
    assert not any(
        word in path.read_bytes() for path in sheet.parent.iterdir() for word in (b"synthetic", b"benign", b"target")
    )
    assert "no answers" in error_of("evaluate", run, sheet)
    originals, table = (
        np.stack([np.asarray(Image.open(sites / name), float) for name in truth["image"]]),
        read_table(sheet),
    )
    found = [
        np.abs(originals - np.asarray(Image.open(sheet.parent / name))).mean(axis=(1, 2, 3)).argmin()
        for name in table["image"]
    ]
    table.assign(label=truth["label"][found].str.upper().tolist())[::-1].to_csv(sheet, sep=";", index=False)
    audit, whole = histoshift.evaluate(run, sheet), histoshift.evaluate(run, sites / "truth.csv")
    assert audit.confusion == whole.confusion
    assert audit.metrics["accuracy"]["value"] == pytest.approx(whole.metrics["accuracy"]["value"])
    assert "A blinded audit of 20" in (run / "report.html").read_text("utf-8")
    histoshift.export(run, tmp_path / "export")
    assert "A blinded audit of 20" in (tmp_path / "export" / "report.html").read_text("utf-8")
    histoshift.predict(tmp_path / "export", sites / "source", run, overwrite=True)
    assert "no longer holds" in error_of("evaluate", run, sheet)


def test_labels_that_the_model_was_given_are_not_audited(sites, encoder, tmp_path):
    known = read_table(sites / "truth.csv")[:6]
    known.assign(image=[sites / name for name in known["image"]]).to_csv(tmp_path / "known.csv", index=False)
    result = histoshift.adapt(
        sites / "source", sites / "target", tmp_path / "run", encoder=encoder, known=tmp_path / "known.csv"
    )
    audit = Audit.draw(load_record(result), result.table, np.arange(20), 50, 0)
    given = {name.removeprefix("target/") for name in known["image"]}
    assert len(audit.images) == 14 and not given & {*audit.images, *read_table(result.path / "queue.csv")["image"]}


@pytest.mark.slow
def test_no_exported_byte_holds_a_planted_name(sites, staged, encoder, tmp_path):
    name, home = "Zebedee", tmp_path / "Zebedee"
    weights, rows = shutil.copytree(encoder, home / f"resnet50 ({name})"), []
    state = safetensors.torch.load((weights / "model.safetensors").read_bytes())
    safetensors.torch.save_file(state, weights / "model.safetensors", {"owner": name})
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", name)
    for index, path in enumerate(sorted((sites / "source").glob("*/*.png"))):
        Image.open(path).save(home / f"{name}{index}.png", pnginfo=text)
        rows.append(f"{name}{index}.png,{path.parent.name if index else name},{name}{index // 2},{name}\n")
    for sheet, own in (("a", rows[::2]), ("b", [*rows[1::2], f"{name}-lost.png,benign,,\n"]), ("known", rows[1:2])):
        (home / f"{sheet}.csv").write_text(f"image,label,case,{name}\n" + "".join(own))
    study = shutil.copytree(staged.parent, home / "study") / "s.csv"
    study.write_text(study.read_text().replace("mouse", name))
    pair, renamed, quick = (home / "a.csv", home / "b.csv"), {"classes": f"{name}=benign"}, {"epochs": 1, "patches": 4}
    runs = [
        histoshift.adapt(*pair, home / "1", encoder=weights, known=home / "known.csv", **renamed),
        histoshift.compare(*pair, home / "2", encoder=weights, methods="none", truth=pair[1], **renamed),
        histoshift.finetune(
            pair[0], home / "3", arch=weights, via=sites / "source", epochs=1, case_pattern=rf"{name}\d+", **renamed
        ),
        histoshift.predict(home / "1", pair[1], home / "4"),
        histoshift.segment_train(study, home / "5", encoder=weights, **quick),
        histoshift.segment_adapt(home / "5", study, home / "6", rounds=1, **quick),
        histoshift.nuclei(pair[1], home / "7"),
        histoshift.normalize(pair[1], home / "8"),
    ]
    for index, run in enumerate(runs):
        result = histoshift.export(run.path, tmp_path / str(index), pictures=index == 3)
        content = b"".join(path.name.encode() + path.read_bytes() for path in result.path.rglob("*") if path.is_file())
        assert name.lower().encode() not in content.lower() and tmp_path.name.encode() not in content
        assert (b"data:image/jpeg" in content) == (index == 3) and b"research use only" in content
        assert ("It holds embeddings" in str(result)) == (index == 0)
    again = histoshift.predict(tmp_path / "0", pair[1], tmp_path / "again").table
    assert again["p_benign"][1:].tolist() == runs[3].table["p_benign"][1:].tolist()
    assert (
        histoshift.segment_run(tmp_path / "5", study, tmp_path / "found")
        .table["objects"]
        .equals(runs[5].table["objects"])
    )


def test_a_report_shrinks_its_pictures_to_stay_under_the_limit(sites, tmp_path, monkeypatch):
    whole = (histoshift.normalize(sites / "target", tmp_path / "a").path / "report.html").stat().st_size
    monkeypatch.setattr(page, "MAX_BYTES", whole // 2)
    shrunk = (histoshift.normalize(sites / "target", tmp_path / "b").path / "report.html").read_bytes()
    assert len(shrunk) < whole // 2 and shrunk.count(b"data:image/jpeg") == 20
