"""Every output leads with a run's verdict, and an audit replaces it."""

import json
import shutil
from dataclasses import replace

import pytest

import histoshift
from histoshift.runs import folder
from histoshift.runs.loading import load_record
from histoshift.runs.records import Verdict
from tests.helpers import cli

REASON = "The offset is in <doubt>."


@pytest.fixture(scope="module")
def judged(sites, encoder, tmp_path_factory):
    """A run that needs labels, whatever the rules would say of it."""
    describe = folder.Run.describe

    def with_verdict(run, record):
        return describe(run, replace(record, verdict=Verdict("needs-labels", [REASON])))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder.Run, "describe", with_verdict)
        return histoshift.adapt(sites / "source", sites / "target", tmp_path_factory.mktemp("judged"), encoder=encoder)


@pytest.fixture
def own_run(judged, tmp_path):
    return shutil.copytree(judged.path, tmp_path / "run")


def audit_sheet(run, labels, name="sheet"):
    result = histoshift.view(run, audit_sheet=run.parent / name, audit_size=len(labels))
    result.table.assign(label=labels).to_csv(result.path / "audit.csv", index=False)
    return result.path / "audit.csv"


def top_of_report(run):
    return (run / "report.html").read_text("utf-8").partition('<div class="answer">')[0]


def test_the_summary_the_report_and_the_scores_lead_with_it(judged, sites):
    assert judged.summary[0].startswith("Verdict: needs-labels.") and REASON in judged.summary[1]
    assert f'adapt "{judged.path}" "{sites / "target"}" --known' in str(judged)
    assert judged._repr_html_().split("<p>")[1].startswith("Verdict: needs-labels.")

    top = top_of_report(judged.path)
    assert "Verdict: Needs labels" in top and "in &lt;doubt&gt;." in top
    assert "histoshift adapt RUN TARGET --known RUN/labels/known.csv --out NEW" in top

    assert cli("evaluate", judged.path, sites / "truth.csv").stdout.startswith("Verdict: needs-labels.")
    scores = json.loads(cli("evaluate", judged.path, sites / "truth.csv", "--json").stdout)
    assert scores["verdict"] == judged.record["verdict"] == {"level": "needs-labels", "reasons": [REASON]}


def test_an_export_leads_with_it_and_names_no_path(judged, tmp_path):
    export = histoshift.export(judged, tmp_path / "export")

    assert export.summary[0].startswith("Verdict: needs-labels.") and str(judged.path) not in str(export)
    assert load_record(export).verdict == Verdict("needs-labels", [REASON])
    assert "Verdict: Needs labels" in top_of_report(export.path)


def test_a_run_that_makes_no_calls_has_none(sites, tmp_path):
    result = histoshift.nuclei(sites / "target" / "synthetic-000.png", tmp_path / "out", mpp=0.5)
    assert result.record["verdict"] is None and "Verdict" not in str(result) + top_of_report(result.path)


def test_a_complete_audit_replaces_the_level_even_if_its_scores_are_bad(own_run, tmp_path):
    scores = histoshift.evaluate(own_run, audit_sheet(own_run, ["benign"] * 12))
    export = histoshift.export(own_run, tmp_path / "export")

    assert str(scores).startswith("Verdict: audited.") and scores.finding in export.summary[0]
    for run in (own_run, export.path):
        assert load_record(run).verdict == Verdict("audited", [REASON])
        top = top_of_report(run)
        assert "Verdict: Audited" in top and scores.finding in top and "doubt" in top and "Needs labels" not in top

    # A larger audit that is not complete does not displace it.
    later = histoshift.evaluate(own_run, audit_sheet(own_run, ["benign"] * 19 + [""], "larger"))
    assert str(later).startswith("Verdict: audited.")
    assert "A blinded audit of 12" in (own_run / "report.html").read_text("utf-8")


@pytest.mark.parametrize("labels", [["benign"] * 4, ["benign"] * 15 + [""], ["benign"] * 9 + ["cannot tell"] * 7])
def test_a_small_or_unfinished_audit_leaves_it(labels, own_run):
    scores = histoshift.evaluate(own_run, audit_sheet(own_run, labels))

    assert str(scores).startswith("Verdict: needs-labels.") and "does not change the verdict" in str(scores)
    assert load_record(own_run).verdict.level == "needs-labels" and "Needs labels" in top_of_report(own_run)


def test_the_audit_of_a_read_only_run_still_shows_it(own_run, monkeypatch):
    sheet = audit_sheet(own_run, ["benign"] * 12)

    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(folder, "write_json", refuse)
    monkeypatch.setattr("histoshift.results.audit.write_json", refuse)
    assert str(histoshift.evaluate(own_run, sheet)).startswith("Verdict: audited.")
    assert load_record(own_run).verdict.level == "needs-labels"


@pytest.mark.slow
def test_a_fine_tuned_network_is_unchecked(sites, encoder, tmp_path):
    tuned = histoshift.finetune(sites / "source", tmp_path / "tuned", arch=encoder, freeze=True, epochs=1)
    assert tuned.summary[0].startswith("Verdict: unchecked.") and "Verdict: Unchecked" in top_of_report(tuned.path)
