"""Outlines that a person has corrected, in the folder of the run that drew them."""

from pathlib import Path

from filelock import FileLock

from histoshift.errors import RunError, some
from histoshift.io.annotations.reading import GEOJSON_SUFFIXES, unpacked
from histoshift.io.contents import short_hashes
from histoshift.io.files import file_hash, write_bytes
from histoshift.io.image_sets import HashedSet
from histoshift.runs.folder import Run
from histoshift.runs.loading import inside, load_record
from histoshift.runs.records import OutlinesRecord

FOLDER = "corrections"


def add_correction(run: Path, geojson: str, content: bytes) -> Path:
    """Save a correction of one of a run's outline files, as the next of ``corrections/NAME.versions/N.geojson``."""
    folder = _correction_name(run, geojson).with_suffix(".versions")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        last = max((int(path.stem) for path in _versions(run, geojson)), default=0)
        file = folder / f"{last + 1}.geojson"
        write_bytes(file, unpacked(content), durable=True)
    return file


def claim_names(run: Run, files: list[str], images: HashedSet) -> dict[str, str]:
    """The record's ``drawn_on``, for a run that will write the outlines of ``images`` to ``files``.

    It keeps the corrected files of the run that is being replaced. It is an error if one of them is of another image.
    """
    earlier = run.earlier if (run.folder / FOLDER).is_dir() else None
    drawn_before = earlier.drawn_on if isinstance(earlier, OutlinesRecord) else {}
    corrected = {
        name: digest for name, digest in drawn_before.items() if _saved(run.folder, name) or _versions(run.folder, name)
    }

    drawn_now = dict(zip(files, short_hashes(images), strict=True))
    if other := [name for name, digest in corrected.items() if drawn_now.get(name, digest) != digest]:
        raise RunError(
            f"{run.folder / FOLDER} has corrections of other images by the same names ({some(other, 3)}). "
            "Choose another --out."
        )
    return corrected | drawn_now


def edited(run: Path, files: list[str]) -> list[bool]:
    """Which of a run's files have been saved over since it wrote them."""
    written = load_record(run).outputs
    return [file_hash(inside(run, name)) != written.get(name) for name in files]


def latest_corrections(run: Path, files: list[str]) -> list[Path | None]:
    """For each outline file, the newest of its last version, ``corrections/NAME.geojson``, and itself if edited."""

    def latest(name: str, changed: bool) -> Path | None:
        found = [*_versions(run, name)[-1:], *_saved(run, name)]
        if changed:
            found.append(run / name)
        checked = [inside(run, str(path.relative_to(run))) for path in found]
        return max(checked, key=lambda path: path.stat().st_mtime, default=None)

    return list(map(latest, files, edited(run, files)))


def stray_corrections(run: Path, files: list[str]) -> list[Path]:
    """Annotation files among a run's corrections that are named like none of its outline ``files``."""
    present = {path for path in (run / FOLDER).rglob("*") if path.name.lower().endswith(GEOJSON_SUFFIXES)}
    claimed = {path for name in files for path in (*_versions(run, name), *_saved(run, name))}
    return sorted(present - claimed)


def _saved(run: Path, geojson: str) -> list[Path]:
    """The corrections that a person has put in the folder under an outline file's name, compressed or not."""
    name = _correction_name(run, geojson)
    return [path for suffix in GEOJSON_SUFFIXES if (path := name.with_suffix(suffix)).is_file()]


def _versions(run: Path, geojson: str) -> list[Path]:
    files = _correction_name(run, geojson).with_suffix(".versions").glob("*.geojson")
    return sorted((path for path in files if path.stem.isdecimal()), key=lambda path: int(path.stem))


def _correction_name(run: Path, geojson: str) -> Path:
    """``corrections/NAME.geojson`` for ``outlines/NAME.geojson``."""
    file = (run / geojson).resolve()
    if not file.is_relative_to(run.resolve()):
        raise RunError(f"{run} is damaged: {geojson} lies outside it. Copy the whole run folder again.")
    return run.joinpath(FOLDER, *file.relative_to(run.resolve()).parts[1:])
