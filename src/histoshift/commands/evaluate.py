"""``evaluate``: score a run against true labels or outlines."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command
from histoshift.errors import RunError, SettingError

if TYPE_CHECKING:
    from histoshift.evaluation.audit_scores import AuditResult
    from histoshift.evaluation.calls import Evaluation
    from histoshift.evaluation.outlines import OutlineEvaluation


@command
def evaluate(
    run: o.Run,
    truth: Annotated[
        o.ImagesLike,
        o.Option("True labels (a labelled folder, a sheet or an .npz), or a study with outlines.", Path, o.SHEET),
    ],
    *,
    positive: o.Positive = None,
    order: o.Order = None,
    classes: o.Classes = None,
    case_pattern: o.CasePattern = None,
    seed: o.Seed = 0,
) -> "Evaluation | AuditResult | OutlineEvaluation":
    """Score a run's predictions against true labels.

    ``truth`` may also be an audit's sheet. An audit's scores, and Dice by stage, are added to the run's report, and
    a complete audit makes its verdict ``audited``. Nothing else in the run changes.

    If the run or the truth has cases, they are scored too. A case's true class is the worst of its images'.

    Returns
    -------
    Evaluation, AuditResult or OutlineEvaluation
        Each has ``n``, ``metrics`` with a ``value``, ``low`` and ``high`` for each score, and ``to_dict()``.

    Examples
    --------
    >>> import histoshift
    >>> scores = histoshift.evaluate("histoshift-demo/run", "histoshift-demo/data/truth.csv")
    >>> scores.n, list(scores.metrics["accuracy"])
    (100, ['value', 'low', 'high'])
    """
    from dataclasses import replace

    from histoshift.evaluation.audit import Audit
    from histoshift.evaluation.calls import score_calls
    from histoshift.io.inputs import labelled_rows, read_images, with_cases
    from histoshift.io.tables.labels import parse_renames
    from histoshift.io.tables.severity import Severity
    from histoshift.results.audit import current_verdict, score_sheet
    from histoshift.runs.loading import load_record
    from histoshift.runs.records import ClassifierRecord, OutlinesRecord

    folder = Path(run).expanduser()
    record = load_record(folder)
    if isinstance(record, OutlinesRecord) and "target" in record.inputs:
        from histoshift.results.outline_scores import score_outlines

        return score_outlines(folder, record, truth, classes, case_pattern, seed)
    if not isinstance(record, ClassifierRecord):
        raise RunError(f"{folder} was written by '{record.command}' and has no predictions. Apply its model first.")

    severity = Severity(record.ranks, record.positive).changed(record.classes, positive, order)
    sheet = read_images(truth)
    if audit := Audit.behind(sheet, folder):
        if case_pattern is not None:
            raise SettingError(f"{sheet.origin} is an audit, whose names hold no cases. Leave out --case-pattern.")
        return score_sheet(folder, record, audit, sheet, severity, parse_renames(classes), seed)

    labelled = with_cases(labelled_rows(sheet, classes), case_pattern)
    scores = score_calls(folder, record, labelled, severity, seed)
    return replace(scores, verdict=current_verdict(folder, record))
