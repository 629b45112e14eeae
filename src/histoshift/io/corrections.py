"""Outlines that a person has corrected, in the folder of the run that drew them."""

from pathlib import Path

from histoshift.io.files import file_hash
from histoshift.io.runs import inside, read_run

FOLDER = "corrections"


def correction_files(run: Path, geojson: str) -> list[Path]:
    """The saved corrections of one of a run's outline files, oldest first: ``NAME.geojson``, ``NAME.2.geojson`` ..."""
    files: list[Path] = []
    while (run / _name(geojson, len(files) + 1)).is_file():
        files.append(inside(run, _name(geojson, len(files) + 1)))
    return files


def next_correction(run: Path, geojson: str) -> Path:
    """A name that is not yet taken."""
    inside(run, geojson)
    return run / _name(geojson, len(correction_files(run, geojson)) + 1)


def edited(run: Path, files: list[str]) -> list[bool]:
    """Which of a run's files have been saved over since it wrote them."""
    written = read_run(run)["outputs"]
    return [file_hash(inside(run, name)) != written.get(name) for name in files]


def latest_corrections(run: Path, files: list[str]) -> list[Path | None]:
    """For each outline file, its last saved correction, else the file itself if it has been saved over."""
    return [
        [run / name if changed else None, *correction_files(run, name)][-1]
        for name, changed in zip(files, edited(run, files), strict=True)
    ]


def _name(geojson: str, version: int) -> str:
    stem = Path(geojson).as_posix().partition("/")[2].removesuffix(".geojson").replace("..", "__")
    return f"{FOLDER}/{stem}{f'.{version}' if version > 1 else ''}.geojson"
