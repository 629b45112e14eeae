"""Labels that a person gives in the page: the blinded audit, and the queue that feeds ``--known``."""

import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.io.files import StrPath, write_bytes
from histoshift.io.inputs import read_images
from histoshift.io.runs import new_run
from histoshift.io.sheets import read_sheet, write_table
from histoshift.viewer.pictures import Pictures
from histoshift.viewer.results import Results
from histoshift.workflows.audit import CANNOT_TELL, LABELS, Audit, publish, score_audit
from histoshift.workflows.common import Result

_SHEET_SIDE = 6000


class Conflict(Exception):
    """The page's idea of what comes next is out of date."""


class Queue:
    """Images to label in turn. The sheet on disk is the only state, so a reload or a second window loses nothing."""

    def __init__(self, results: Results, rows: list[int], names: list[str], file: Path) -> None:
        self.results, self.rows, self.names, self.file = results, rows, names, file
        self._lock = threading.Lock()

    def state(self) -> dict[str, Any]:
        done = self._answered(self._read())
        position = next((index for index, own in enumerate(done) if not own), None)
        return {"total": len(self.rows), "done": sum(done), "position": position}

    def answer(self, position: int, code: int | None) -> None:
        """``code`` is a class's number, or ``None`` for "cannot tell"."""
        with self._lock:
            if position != self.state()["position"]:
                raise Conflict
            table, name = self._read(), self.names[position]
            row = {"image": name} | self._cells(None if code is None else self.results.classes[code])
            self._write(pd.concat([table[table["image"] != name], pd.DataFrame([row])]).fillna(""))

    def undo(self) -> None:
        with self._lock:
            table, position = self._read(), self.state()["position"]
            if last := self.names[:position][-1:]:
                self._write(table[table["image"] != last[0]])

    def _cells(self, label: str | None) -> dict[str, str]:
        return {"label": label or "", "note": "" if label else CANNOT_TELL}

    def _read(self) -> pd.DataFrame:
        return read_sheet(self.file) if self.file.exists() else pd.DataFrame(columns=["image", "label"], dtype=object)

    def _write(self, table: pd.DataFrame) -> None:
        write_table(self.file, table, durable=True)

    def _answered(self, table: pd.DataFrame) -> list[bool]:
        filled = set(table["image"][(table.drop(columns="image") != "").any(axis=1)])
        return [name in filled for name in self.names]


class AuditQueue(Queue):
    """Its sheet has only blind names, and its scores are shown only once every image has an answer."""

    def __init__(self, results: Results, size: int, seed: int) -> None:
        self.audit = audit = Audit.draw(results.record, results.table, results.groups, size, seed)
        rows = [results.rows_by_name[name] for name in audit.images]
        super().__init__(results, rows, audit.blind_names, results.folder / LABELS / f"{audit.name}.csv")

    def state(self) -> dict[str, Any]:
        state, results = super().state(), self.results
        if state["position"] is not None or not self.rows:
            return state
        codes = self.audit.answers(read_images(self.file), results.classes, {})
        scores = score_audit(self.audit, codes, results.classes, results.record["positive"])
        publish(scores, results.folder)
        return state | {"scores": {"heading": scores.heading, "rows": scores.rows, "notes": scores.notes}}

    def _cells(self, label: str | None) -> dict[str, str]:
        return {"label": label or CANNOT_TELL}

    def _write(self, table: pd.DataFrame) -> None:
        self.audit.save(self.results.folder)
        super()._write(table)


class Labelling:
    def __init__(self, results: Results, size: int, seed: int) -> None:
        self.results, self.audit = results, AuditQueue(results, size, seed)

    @cached_property
    def improve(self) -> Queue:
        """The run's queue, less the audit's images."""
        results, table = self.results, self.results.optional("queue.csv")
        rows = np.array([results.rows_by_name[name] for name in ([] if table is None else table["image"])], int)
        rows = rows[~np.isin(rows, self.audit.rows)].tolist()
        return Queue(results, rows, [str(results.path(row)) for row in rows], results.folder / LABELS / "known.csv")

    def write_sheet(self, out: StrPath, pictures: Pictures) -> Result:
        """The audit for someone with no browser: numbered pictures, and a sheet to fill in."""
        results, queue = self.results, self.audit

        def picture(row: int) -> bytes:
            try:
                return pictures.thumbnail(results.path(row), side=_SHEET_SIDE)
            except ImageError as error:
                raise InputError(f"{results.path(row)}: {error}. If the images have moved, give --images.") from error

        with new_run(out, "audit sheet", {}, [results.folder], overwrite=False) as run:
            for name, content in zip(queue.names, imap(picture, queue.rows), strict=True):
                write_bytes(run.stage / name, content)
            table = pd.DataFrame({"image": queue.names, "label": ""})
            write_table(run.stage / "audit.csv", table)
            queue.audit.save(results.folder)
        sheet, choices = run.folder / "audit.csv", ", ".join([*results.classes, CANNOT_TELL])
        summary = [f"Look at each picture in {run.folder}, and fill in its label in {sheet}: {choices}."]
        return Result(run.folder, table, [*summary, f'Then run: histoshift evaluate "{results.folder}" "{sheet}"'])
