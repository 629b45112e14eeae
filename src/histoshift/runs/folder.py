"""Write a run folder. Outputs are drafted and moved in together, and ``run.json`` is marked complete last."""

import hashlib
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from histoshift.errors import RunError, some
from histoshift.io.files import StrPath, file_hash, remove_leftovers, write_bytes, write_json
from histoshift.io.outputs import WORK, stored_record
from histoshift.runs.destination import check_destination, check_not_finished, replaceable_files
from histoshift.runs.loading import load_record, typed_record
from histoshift.runs.records import Record, Verdict
from histoshift.version import __version__

LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch", "timm", "pillow")
AnyRecord = TypeVar("AnyRecord", bound=Record)


class Run:
    """A run in progress.

    Attributes
    ----------
    folder : Path
        Where the run will be.
    draft : Path
        Where to write its outputs until then.
    scratch : Path
        For files that outlive an interruption, so that the same command can resume from them.
    record : Record
        What ``run.json`` will say.
    """

    def __init__(self, folder: Path, command: str, settings: dict[str, Any]) -> None:
        self.folder = folder
        self.draft = folder / WORK / "draft"
        self.scratch = folder / WORK / "scratch"

        versions = {"histoshift": __version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in LIBRARIES}
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.record = Record(command=command, started=started, settings=settings, versions=versions)

    @property
    def earlier(self) -> Record | None:
        """The record that this run will replace, if there is one. It need not have been finished."""
        stored = stored_record(self.folder)
        return None if stored is None else typed_record(stored, self.folder)

    def describe(self, record: AnyRecord) -> AnyRecord:
        """Take ``record`` as what ``run.json`` will say, and return it with what every run says filled in.

        Later warnings reach it too.
        """
        self.record = described = replace(
            record,
            command=self.record.command,
            started=self.record.started,
            settings=self.record.settings,
            versions=record.versions or self.record.versions,
            warnings=self.record.warnings,
        )
        return described

    def warn(self, message: str) -> None:
        """Add a sentence that the summary and the report both show."""
        self.record.warnings.append(message)


@contextmanager
def new_run(
    out: StrPath, command: str, settings: dict[str, Any], inputs: Iterable[Path], *, overwrite: bool
) -> Iterator[Run]:
    """Open ``out`` for writing. If the block fails, whatever the folder held before is untouched.

    It is an error if ``out`` holds any of the ``inputs``.
    """
    folder = Path(out).expanduser()
    check_destination(folder, inputs, overwrite)
    existed = folder.exists()
    run = Run(folder, command, settings)

    lock = _locked(folder)
    try:
        check_not_finished(folder, overwrite)  # Another run may have ended since the first look.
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
            shutil.rmtree(folder / WORK, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def amend(folder: Path, name: str, change: Callable[[bytes], bytes]) -> bool:
    """Rewrite one output of a finished run. Nothing is done if someone has edited it, or if the run is read-only."""
    load_record(folder)
    # It is changed as it is stored, so that the record of an older format stays of that format.
    stored = stored_record(folder) or {}
    try:
        old = (folder / name).read_bytes()
        old_hash = hashlib.sha256(old).hexdigest()
        ours = stored["outputs"].get(name), stored.get("replacing", {}).get(name)
        if (folder / WORK).exists() or old_hash not in ours:
            return False

        new = change(old)
        stored["outputs"][name] = hashlib.sha256(new).hexdigest()
        # Either content now counts as histoshift's own, wherever this is interrupted.
        write_json(folder / "run.json", stored | {"replacing": {name: old_hash}})
        write_bytes(folder / name, new)
    except OSError:
        return False
    return True


def amend_verdict(folder: Path, verdict: Verdict) -> None:
    """Replace a finished run's verdict. Nothing is done if the run is being replaced, or is read-only."""
    if load_record(folder).verdict == verdict or (folder / WORK).exists():
        return
    stored = stored_record(folder) or {}
    with suppress(OSError):
        write_json(folder / "run.json", stored | {"verdict": asdict(verdict)})


def _locked(folder: Path) -> FileLock:
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / WORK / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise RunError(f"Another histoshift is writing to {folder}. Wait for it, or choose another --out.") from error
    return lock


def _commit(run: Run) -> None:
    """Replace the earlier run's files by the drafts. At every moment ``run.json`` lists each file that is ours."""
    drafts = sorted(path for path in run.draft.rglob("*") if path.is_file())
    outputs = {path.relative_to(run.draft).as_posix(): file_hash(path) for path in drafts}
    old = replaceable_files(run.folder)
    if foreign := [name for name in outputs if name not in old and (run.folder / name).exists()]:
        raise RunError(f"{run.folder} has {some(foreign)}, not written by histoshift. Move it, or change --out.")

    run.record = replace(run.record, outputs=outputs)
    write_json(run.folder / "run.json", asdict(run.record) | {"replacing": old})

    for name in old:
        _delete_with_empty_parents(run.folder, name)
    for name in outputs:
        (run.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (run.draft / name).replace(run.folder / name)

    run.record = replace(run.record, complete=True)
    write_json(run.folder / "run.json", asdict(run.record))


def _delete_with_empty_parents(folder: Path, name: str) -> None:
    (folder / name).unlink()
    for parent in Path(name).parents[:-1]:
        with suppress(OSError):
            (folder / parent).rmdir()
