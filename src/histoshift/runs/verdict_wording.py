"""A verdict in words. The terminal, the report, the viewer and an export all say it alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histoshift.runs.records import ExportRecord, Record, Verdict

_MEANINGS = {
    "audited": "The calls were scored on a blind random sample of these images.",
    "unchecked": "Nothing suspicious was found, and no blind audit has measured the calls.",
    "needs-labels": "The images alone do not settle the calls; a few labels would.",
    "do-not-use": "These images are unlike what the model knows.",
}
_NEXT_STEPS = {
    "audited": "Judge the calls by the audit's scores, good or bad.",
    "unchecked": "Measure their accuracy under Audit in the viewer:",
    "needs-labels": "Label the first ten images of queue.csv under Improve in the viewer, and then adapt again:",
    "do-not-use": "Do not rely on the calls. Check that the organ, the stain and the scale are those of the source.",
}
_FOR_AN_EXPORT = "This verdict is about the images of the exported run. Other images get their own, and need an audit."


@dataclass(frozen=True)
class Wording:
    """What is said of a verdict. The ``commands`` are those that the ``next_step`` calls for."""

    level: str
    title: str
    meaning: str
    reasons_title: str
    reasons: list[str]
    next_step: str
    commands: list[str]

    def to_stored(self) -> dict[str, Any]:
        """The verdict as ``run.json`` has it."""
        return {"level": self.level, "reasons": self.reasons}

    @property
    def findings(self) -> list[str]:
        """Lines of plain text that say the level and why."""
        reasons = [f"- {reason}" for reason in self.reasons]
        introduction = [f"{self.reasons_title}:"] if reasons and self.level == "audited" else []
        return [f"Verdict: {self.level}. {self.meaning}", *introduction, *reasons]

    @property
    def lines(self) -> list[str]:
        """The ``findings``, and what to do next."""
        return [*self.findings, self.next_step, *(f"  {command}" for command in self.commands)]


def worded(verdict: Verdict, record: Record, folder: Path | None = None, measured: str = "") -> Wording:
    """The ``verdict`` of a run.

    Its commands name real paths if the run's ``folder`` is given. ``measured`` is what an audit found, in a sentence.
    """
    level = verdict.level
    audited = level == "audited"
    exported = isinstance(record, ExportRecord)

    view = "histoshift view RUN" if folder is None else f'histoshift view "{folder}"'
    commands = {"unchecked": [view], "needs-labels": [view, refit_command(record, folder)]}
    return Wording(
        level=level,
        title=level.replace("-", " ").capitalize(),
        meaning=f"{_MEANINGS[level]} {measured}" if audited and measured else _MEANINGS[level],
        reasons_title="Noted before the audit" if audited else "Why",
        reasons=verdict.reasons,
        next_step=_FOR_AN_EXPORT if exported else _NEXT_STEPS[level],
        commands=[] if exported else commands.get(level, []),
    )


def refit_command(record: Record, folder: Path | None = None) -> str:
    """The command that learns from the labels given in the viewer. Without a ``folder``, it names no real path."""
    # A run of ``predict`` holds no model: it names the run that does.
    borrowed = record.command == "predict"
    if folder is None:
        return f"histoshift adapt {'MODEL' if borrowed else 'RUN'} TARGET --known RUN/labels/known.csv --out NEW"

    model = record.settings.get("run", "MODEL") if borrowed else folder
    target = record.inputs.get("target")
    images = f'"{target.path}"' if target and Path(target.path).exists() else "TARGET"
    return f'histoshift adapt "{model}" {images} --known "{folder / "labels" / "known.csv"}" --out NEW'
