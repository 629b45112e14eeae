"""Keep an audit's scores with the run that it is of."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from histoshift.errors import InputError, some
from histoshift.evaluation.audit import LABELS, UNANSWERED, Audit, predictions_hash
from histoshift.evaluation.audit_scores import AuditResult, score_audit, verdict_after
from histoshift.io.files import read_json, write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.severity import Severity
from histoshift.runs.folder import amend_verdict
from histoshift.runs.records import ClassifierRecord, Record
from histoshift.runs.verdict_wording import Wording, worded

_SCORES = "audit-scores.json"


def score_sheet(
    run: Path,
    record: ClassifierRecord,
    audit: Audit,
    sheet: ImageSet,
    severity: Severity,
    renames: dict[str, str],
    seed: int,
) -> AuditResult:
    """Score the answers in an audit's sheet, and publish them."""
    answers = audit.answers(sheet, record.classes, record.renames | renames)
    if (answers == UNANSWERED).all():
        raise InputError(f"{sheet.origin} has no answers. Fill in its 'label' column with: {some(record.classes, 30)}.")

    result = score_audit(audit, answers, record, severity, seed)
    notes = [] if publish(result, run, record) else ["The report was left as it is."]
    return replace(result, notes=result.notes + notes, verdict=current_verdict(run, record, result))


def current_verdict(run: Path, record: Record, audit: AuditResult | None = None) -> Wording | None:
    """A run's verdict, counting its published audit and this ``audit``, which a read-only run could not take."""
    best = max(filter(None, [audit, published(run)]), key=_weight, default=None)
    verdict = verdict_after(best, record.verdict)
    return worded(verdict, record, run, best.finding if best else "") if verdict else None


def publish(result: AuditResult, run: Path, record: Record) -> bool:
    """Keep the scores, and the verdict that follows, unless a weightier audit is there. Say if the report took them."""
    from histoshift.report.page import add_to_report

    earlier = published(run)
    if earlier and _weight(earlier) > _weight(result):
        return False
    with suppress(OSError):  # The run is read-only.
        write_json(run / LABELS / _SCORES, result.to_dict() | {"run": predictions_hash(run)})

    wording = None
    if result.conclusive and (verdict := verdict_after(result, record.verdict)):
        amend_verdict(run, verdict)
        wording = worded(verdict, record, measured=result.finding)
    return add_to_report(run, "audit", verdict=wording, audit=result)


def published(run: Path) -> AuditResult | None:
    """The latest audit of the predictions that the run now holds."""
    file = run / LABELS / _SCORES
    saved = read_json(file) if file.is_file() else {}
    return AuditResult(**saved) if saved.pop("run", None) == predictions_hash(run) else None


def _weight(audit: AuditResult) -> tuple[bool, int]:
    """A conclusive audit outweighs one that is not, and then the larger the smaller."""
    return audit.conclusive, audit.n
