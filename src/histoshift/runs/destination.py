"""Whether a run may be written to a folder. Nothing that a person made or changed is ever replaced."""

from collections.abc import Iterable
from pathlib import Path

from histoshift.errors import RunError, some
from histoshift.io.files import TEMPORARY, file_hash, real_path
from histoshift.io.outputs import WORK, stored_record

_LITTER = (WORK, ".DS_Store", "Thumbs.db", "desktop.ini")


def check_destination(folder: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse a folder that holds an input, other files, or without ``overwrite`` a finished run."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RunError(f"{folder} is a file. Give --out a new or empty folder.")

    here = folder.resolve()
    for path in inputs:
        if real_path(path).is_relative_to(here):
            raise RunError(f"--out {folder} is or contains the input {path}. Choose a folder elsewhere.")

    others = (entry for entry in folder.iterdir() if entry.name not in _LITTER and not entry.name.startswith(TEMPORARY))
    if stored_record(folder) is None and any(others):
        raise RunError(f"{folder} holds files that are not a histoshift run. Give --out a new or empty folder.")

    check_not_finished(folder, overwrite)
    replaceable_files(folder)


def check_not_finished(folder: Path, overwrite: bool) -> None:
    if (stored_record(folder) or {}).get("complete") and not overwrite:
        raise RunError(f"{folder} already holds a run. Choose another --out, or add --overwrite to replace it.")


def replaceable_files(folder: Path) -> dict[str, str]:
    """The files, with their hashes, that an earlier run left here. It is an error if someone has changed one."""
    written = _written(folder)
    here = folder.resolve()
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


def _written(folder: Path) -> list[tuple[str, str]]:
    """The name and hash of each file of the folder's run, and of the run that it was interrupted in replacing."""
    stored = stored_record(folder) or {}
    lists = [stored.get("outputs"), stored.get("replacing")]
    return [pair for files in lists if isinstance(files, dict) for pair in files.items()]
