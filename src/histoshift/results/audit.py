"""Keep an audit's scores with the run that it is of."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from histoshift.errors import InputError, some
from histoshift.evaluation.audit import LABELS, UNANSWERED, Audit, predictions_hash
from histoshift.evaluation.audit_scores import AuditResult, score_audit
from histoshift.io.files import read_json, write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.severity import Severity
from histoshift.runs.records import ClassifierRecord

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
    if publish(result, run):
        return result
    return replace(result, notes=[*result.notes, "The report was left as it is."])


def publish(result: AuditResult, run: Path) -> bool:
    """Keep the scores for ``export`` and the report, unless a larger audit is there. Say if the report took them."""
    from histoshift.report.page import add_to_report

    earlier = published(run)
    if earlier and earlier.n > result.n:
        return False
    with suppress(OSError):  # The run is read-only.
        write_json(run / LABELS / _SCORES, result.to_dict() | {"run": predictions_hash(run)})
    return add_to_report(run, "audit", audit=result)


def published(run: Path) -> AuditResult | None:
    """The latest audit of the predictions that the run now holds."""
    file = run / LABELS / _SCORES
    saved = read_json(file) if file.is_file() else {}
    return AuditResult(**saved) if saved.pop("run", None) == predictions_hash(run) else None
