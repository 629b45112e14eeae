"""Run folders. Outputs are drafted and moved in together, and ``run.json`` is marked complete last."""

import hashlib
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from histoshift import __version__
from histoshift.errors import RunError, some
from histoshift.io.files import (
    TEMPORARY,
    StrPath,
    file_hash,
    real_path,
    remove_leftovers,
    write_bytes,
    write_json,
)
from histoshift.io.outputs import WORK, stored_record
from histoshift.io.tables.severity import Severity
from histoshift.runs.format1 import stored_severity
from histoshift.runs.loading import typed_record
from histoshift.runs.records import FORMAT, Record

AnyRecord = TypeVar("AnyRecord", bound=Record)

_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_PARTS = {"command": str, "outputs": dict, "settings": dict, "versions": dict, "warnings": list}
LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch", "timm", "pillow")


@dataclass
class Run:
    """A run in progress.

    Write outputs under ``draft``, and add to ``record`` what ``run.json`` should say.
    Files under ``scratch`` outlive an interrupted run, so that the same command can resume from them.
    """

    folder: Path
    draft: Path
    scratch: Path
    record: dict[str, Any]

    @property
    def earlier(self) -> Record | None:
        """The record that this run will replace, if there is one. It need not have been finished."""
        stored = stored_record(self.folder)
        return None if stored is None else typed_record(stored, self.folder)

    def describe(self, record: AnyRecord) -> AnyRecord:
        """Take ``record`` as what ``run.json`` will say, and return it with what every run says filled in."""
        header = {name: self.record[name] for name in ("command", "started", "settings", "versions", "warnings")}
        header["versions"] = record.versions or header["versions"]
        described = replace(record, **header)
        self.record |= asdict(described) | header
        return described

    def warn(self, message: str) -> None:
        """Add a sentence that the summary and the report both show."""
        self.record["warnings"].append(message)


def recorded_severity(record: dict[str, Any]) -> Severity:
    """How the classes of a run compare."""
    if record["format"] == 1:
        return stored_severity(record["classes"], record["positive"], record["settings"])
    return Severity(record.get("ranks"), record["positive"])


def read_run(folder: StrPath) -> dict[str, Any]:
    """The ``run.json`` of a finished run."""
    path = Path(folder).expanduser()
    record = stored_record(path)
    if record is None and not (path / WORK).is_dir():
        raise RunError(f"{path} is not a run folder: it has no readable run.json. Give a folder that --out named.")
    if record is None or not record.get("complete"):
        raise RunError(f"{path} holds a run that did not finish. Run the same command again to complete it.")
    if record["format"] > FORMAT:
        raise RunError(f"{path} was written by a newer histoshift (format {record['format']}). Upgrade histoshift.")
    if not all(isinstance(record.get(name), kind) for name, kind in _PARTS.items()):
        raise RunError(f"{path / 'run.json'} is damaged. Copy the whole run folder again.")
    return record


@contextmanager
def new_run(
    out: StrPath, command: str, settings: dict[str, Any], inputs: Iterable[Path], *, overwrite: bool
) -> Iterator[Run]:
    """Open ``out`` for writing. If the block fails, whatever the folder held before is untouched."""
    folder = Path(out).expanduser()
    _check_destination(folder, inputs, overwrite)
    existed, work = folder.exists(), folder / WORK
    versions = {"histoshift": __version__, "python": platform.python_version()} | {n: version(n) for n in LIBRARIES}
    record = {"tool": "histoshift", "format": FORMAT, "command": command, "complete": False, "warnings": []}
    record |= {"started": datetime.now(UTC).isoformat(timespec="seconds"), "settings": settings, "versions": versions}
    run = Run(folder, work / "draft", work / "scratch", record)
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise RunError(f"Another histoshift is writing to {folder}. Wait for it, or choose another --out.") from error
    try:
        _check_not_finished(folder, overwrite)  # Another run may have ended since the first look.
        shutil.rmtree(run.draft, ignore_errors=True)
        remove_leftovers(folder / "run.json")
        run.draft.mkdir()
        yield run
        _commit(run)
        shutil.rmtree(run.scratch, ignore_errors=True)
    finally:
        shutil.rmtree(run.draft, ignore_errors=True)
        lock.release()
        if not run.scratch.exists():
            shutil.rmtree(work, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def amend(folder: Path, name: str, change: Callable[[bytes], bytes]) -> bool:
    """Rewrite one output of a finished run. Nothing is done if someone has edited it, or if the run is read-only."""
    record = read_run(folder)
    try:
        old = (folder / name).read_bytes()
        known = {name: hashlib.sha256(old).hexdigest()}
        if (folder / WORK).exists() or known[name] not in (
            record["outputs"].get(name),
            record.get("replacing", {}).get(name),
        ):
            return False
        new = change(old)
        record["outputs"][name] = hashlib.sha256(new).hexdigest()
        # Either content now counts as histoshift's own, wherever this is interrupted.
        write_json(folder / "run.json", record | {"replacing": known})
        write_bytes(folder / name, new)
    except OSError:
        return False
    return True


def _check_destination(folder: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RunError(f"{folder} is a file. Give --out a new or empty folder.")
    here = folder.resolve()
    for path in inputs:
        if real_path(path).is_relative_to(here):
            raise RunError(f"--out {folder} is or contains the input {path}. Choose a folder elsewhere.")
    record = stored_record(folder)
    if record is None and any(
        entry.name not in (WORK, *_LITTER) and not entry.name.startswith(TEMPORARY) for entry in folder.iterdir()
    ):
        raise RunError(f"{folder} holds files that are not a histoshift run. Give --out a new or empty folder.")
    _check_not_finished(folder, overwrite)
    _replaceable(folder)


def _check_not_finished(folder: Path, overwrite: bool) -> None:
    if (stored_record(folder) or {}).get("complete") and not overwrite:
        raise RunError(f"{folder} already holds a run. Choose another --out, or add --overwrite to replace it.")


def _replaceable(folder: Path) -> dict[str, str]:
    """The files, with their hashes, that an earlier run left here. It is an error if someone has changed one."""
    record, here = stored_record(folder) or {}, folder.resolve()
    written = [
        pair for part in ("outputs", "replacing") if isinstance(record.get(part), dict) for pair in record[part].items()
    ]
    present = {
        name: file_hash(folder / name)
        for name, _ in written
        if real_path(folder / name).is_relative_to(here) and (folder / name).is_file()
    }
    if changed := sorted(name for name, _ in set(present.items()) - set(written)):
        raise RunError(f"{some(changed)} in {folder} changed after the run. Move it away, or choose another --out.")
    for name in present:
        try:  # Windows would refuse to delete it only after others had gone.
            (folder / name).open("r+b").close()
        except PermissionError as error:
            raise RunError(f"{folder / name} is in use or read-only. Close it, or choose another --out.") from error
    return present


def _commit(run: Run) -> None:
    files = sorted(path for path in run.draft.rglob("*") if path.is_file())
    outputs = {path.relative_to(run.draft).as_posix(): file_hash(path) for path in files}
    old = _replaceable(run.folder)
    if foreign := [name for name in outputs if name not in old and (run.folder / name).exists()]:
        raise RunError(f"{run.folder} has {some(foreign)}, not written by histoshift. Move it, or change --out.")
    run.record["outputs"] = outputs
    write_json(run.folder / "run.json", run.record | {"replacing": old})
    for name in old:
        (run.folder / name).unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (run.folder / parent).rmdir()
    for name in outputs:
        (run.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (run.draft / name).replace(run.folder / name)
    run.record["complete"] = True
    write_json(run.folder / "run.json", run.record)
