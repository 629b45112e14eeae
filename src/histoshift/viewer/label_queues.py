"""Labels that a person gives in the page: the blinded audit, and the queue that feeds ``--known``."""

import threading
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.evaluation.audit import CANNOT_TELL, LABELS, Audit
from histoshift.evaluation.audit_scores import AuditResult, score_audit
from histoshift.executor import imap
from histoshift.io.files import StrPath, write_bytes
from histoshift.io.inputs import read_images
from histoshift.io.matching import HASH_COLUMN
from histoshift.io.tables.labels import fold
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import plain_cell, read_sheet, write_table
from histoshift.results.audit import current_verdict, publish
from histoshift.results.result import Result
from histoshift.runs.folder import new_run
from histoshift.runs.records import Record
from histoshift.viewer.opened_run import OpenedRun
from histoshift.viewer.pictures import Pictures

NOT_USABLE = "not usable"
_LONGEST_LABEL = 100
_LABELS_TO_SETTLE = 10
_SHEET_SIDE = 6000


class Conflict(Exception):
    """The page's idea of what comes next is out of date."""


def typed_label(text: str) -> str:
    """The name of a class that the source lacks, as a person typed it."""
    label = plain_cell(text)
    if not label or len(label) > _LONGEST_LABEL or len(label.splitlines()) > 1:
        raise InputError(f"Type the class's name on one line, in at most {_LONGEST_LABEL} characters.")
    return CANNOT_TELL if fold(label) == CANNOT_TELL else label


class Queue:
    """Images to label in turn. The sheet on disk is the only state, so a reload or a second window loses nothing."""

    def __init__(self, opened: OpenedRun, rows: list[int], file: Path) -> None:
        self.opened = opened
        self.rows = rows
        self.file = file
        self.names = opened.table["image"].iloc[rows].tolist()
        self._lock = threading.RLock()

    def state(self) -> dict[str, Any]:
        with self._lock:
            answers = self._read()
        position = next((index for index, name in enumerate(self.names) if name not in answers), None)
        return {"total": len(self.rows), "done": sum(name in answers for name in self.names), "position": position}

    def answer(self, position: int, label: str) -> None:
        with self._lock:
            if position != self.state()["position"]:
                raise Conflict
            self.opened.checked_path(self.rows[position])
            self._write(self._read() | {self.names[position]: label})

    def undo(self) -> None:
        with self._lock:
            last = self.names[: self.state()["position"]][-1:]
            self._write({name: label for name, label in self._read().items() if name not in last})

    def _read(self) -> dict[str, str]:
        """Answers, by the run's names for the images."""
        raise NotImplementedError

    def _write(self, answers: dict[str, str]) -> None:
        raise NotImplementedError

    def _save(self, table: pd.DataFrame) -> None:
        """Columns that a person has added to the sheet stay with their images."""
        if self.file.exists():
            earlier = read_sheet(self.file).drop_duplicates("image", keep="last").set_index("image")
            table = table.join(earlier.drop(columns=table.columns, errors="ignore"), on="image")
        write_table(self.file, table, durable=True)


class KnownQueue(Queue):
    """Its sheet is for ``--known``, and starts with the labels that this run was given."""

    def _read(self) -> dict[str, str]:
        if not self.file.exists():
            table = self.opened.table
            given = table[table["known"].isin(["yes", NOT_USABLE])]
            labels = given["label"].where(given["known"] == "yes", NOT_USABLE)
            return dict(zip(given["image"], labels, strict=True))
        return {name or path: label or CANNOT_TELL for path, label, name in self._rows()}

    def _write(self, answers: dict[str, str]) -> None:
        typed = {name or path: (path, name) for path, _, name in self._rows()} if self.file.exists() else {}
        rows = []
        for image, label in answers.items():
            path, name = typed.get(image) or (str(locate(self.opened.root, image)), image)
            rows.append((path, "" if label == CANNOT_TELL else label, name))
        table = pd.DataFrame(rows, columns=["image", "label", "name"])

        # A label belongs to the picture that was shown, whatever later lies at its path.
        hashes = self.opened.hashes | self._noted_hashes()
        self._save(table.assign(**{HASH_COLUMN: [hashes.get(name, "") for name in table["name"]]}))

    def _noted_hashes(self) -> dict[str, str]:
        if not self.file.exists():
            return {}
        noted = read_sheet(self.file).reindex(columns=["name", HASH_COLUMN], fill_value="")
        return {name: digest for name, digest in noted.to_numpy().tolist() if name and digest}

    def _rows(self) -> list[list[str]]:
        """A row that a person has typed has no ``name``."""
        return read_sheet(self.file).reindex(columns=["image", "label", "name"], fill_value="").to_numpy().tolist()


class AuditQueue(Queue):
    """Its sheet has only blind names. The scores are shown once it is sealed, and no answer can change after that."""

    def __init__(self, opened: OpenedRun, size: int, seed: int) -> None:
        self.audit = Audit.draw(opened.classifier, opened.table, opened.groups, size, seed)
        rows = [opened.rows_by_name[name] for name in self.audit.images]
        super().__init__(opened, rows, opened.folder / LABELS / f"{self.audit.name}.csv")
        self._seal = self.file.with_suffix(".sealed")

    def state(self) -> dict[str, Any]:
        state = super().state()
        if state["position"] is not None or not self._seal.exists():
            return state

        opened = self.opened
        codes = self.audit.answers(read_images(self.file), opened.classes, {})
        scores = score_audit(self.audit, codes, opened.classifier, opened.severity)
        shown: dict[str, Any] = {"heading": scores.heading, "rows": scores.rows, "notes": scores.notes}
        shown["reported"] = publish(scores, opened.folder, opened.record)
        return state | {"scores": shown, "verdict": shown_verdict(opened, scores)}

    def seal(self) -> None:
        with self._lock:
            if super().state()["position"] is not None or not self.rows:
                raise Conflict
            self._write(self._read())
            write_bytes(self._seal, b"")

    def undo(self) -> None:
        if self._seal.exists():
            raise Conflict
        super().undo()

    def _read(self) -> dict[str, str]:
        """A new audit starts with what earlier ones of the same images have answered."""
        if self.file.exists():
            return _audit_answers(self.audit, self.file)

        answers: dict[str, str] = {}
        for sheet in sorted(self.file.parent.glob("audit-*.csv")):
            key = sheet.with_suffix(".key.json")
            if key.exists() and (earlier := Audit.load(key)).target == self.audit.target:
                answers |= _audit_answers(earlier, sheet)
        return answers

    def _write(self, answers: dict[str, str]) -> None:
        self.audit.save(self.opened.folder)
        rows = [
            (blind, answers[name])
            for blind, name in zip(self.audit.blind_names, self.names, strict=True)
            if name in answers
        ]
        self._save(pd.DataFrame(rows, columns=["image", "label"]))


def _audit_answers(audit: Audit, sheet: Path) -> dict[str, str]:
    """The labels in an audit's sheet, by the run's names for the images."""
    real_names = dict(zip(audit.blind_names, audit.images, strict=True))
    table = read_sheet(sheet)
    return {real_names[blind]: label for blind, label in zip(table["image"], table["label"], strict=True) if label}


def shown_verdict(opened: OpenedRun, audit: AuditResult | None = None) -> dict[str, Any] | None:
    """The run's verdict for the page. Whoever reads that needs no command to open the viewer."""
    verdict = current_verdict(opened.folder, opened.record, audit)
    if verdict is None:
        return None
    commands = [command for command in verdict.commands if not command.startswith("histoshift view")]
    return asdict(verdict) | {"commands": commands}


class Labelling:
    """A run's two queues. The audit has ``size`` images, drawn by ``seed``."""

    def __init__(self, opened: OpenedRun, size: int, seed: int) -> None:
        self.opened = opened
        self.audit = AuditQueue(opened, size, seed)

    @cached_property
    def improve(self) -> Queue:
        """The run's queue, less the audit's images.

        If that leaves too few for a run that needs labels, those follow. Only a later run learns from them, and its
        audit leaves them out.
        """
        table = self.opened.optional("queue.csv")
        queued = [] if table is None else [self.opened.rows_by_name[name] for name in table["image"]]
        audited = set(self.audit.rows)
        rows = [row for row in queued if row not in audited]

        verdict = self.opened.record.verdict
        if verdict and verdict.level == "needs-labels" and len(rows) < _LABELS_TO_SETTLE:
            rows += [row for row in queued if row in audited]
        return KnownQueue(self.opened, rows, self.opened.folder / LABELS / "known.csv")

    def write_sheet(self, out: StrPath, pictures: Pictures) -> Result:
        """The audit for someone with no browser: numbered pictures, and a sheet to fill in."""
        opened = self.opened
        queue = self.audit

        def picture(row: int) -> bytes:
            try:
                return pictures.thumbnail(opened.checked_path(row), side=_SHEET_SIDE)
            except ImageError as error:
                raise InputError(f"{opened.path(row)}: {error}. If the images have moved, give --images.") from error

        with new_run(out, "audit sheet", {}, [opened.folder], overwrite=False) as run:
            for name, content in zip(queue.audit.blind_names, imap(picture, queue.rows), strict=True):
                write_bytes(run.draft / name, content)
            table = pd.DataFrame({"image": queue.audit.blind_names, "label": ""})
            write_table(run.draft / "audit.csv", table)
            queue.audit.save(opened.folder)
            run.describe(Record())

        sheet = run.folder / "audit.csv"
        choices = ", ".join([*opened.classes, CANNOT_TELL])
        summary = [
            f"Look at each picture in {run.folder}, and fill in its label in {sheet}: {choices}.",
            f'Then run: histoshift evaluate "{opened.folder}" "{sheet}"',
        ]
        return Result(run.folder, table, summary)
