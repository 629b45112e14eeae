"""Which files make up an image. MRXS, VMS, VMU and DICOM slides have several."""

from pathlib import Path

from histoshift.io.images.dicom import series_files

_HAMAMATSU_KEYS = ("ImageFile", "MapFile", "OptimisationFile", "MacroImage")


def files_of(path: Path) -> list[Path]:
    """Every file whose bytes make up the image at ``path``.

    The file itself is first. The order of the rest does not depend on where the slide lies or what it is called.
    Nothing is raised, and a missing companion is left out: the reader says what is wrong with such a slide.
    """
    find = {".mrxs": _mirax_files, ".vms": _hamamatsu_files, ".vmu": _hamamatsu_files, ".dcm": series_files}
    if (suffix := path.suffix.lower()) not in find:
        return [path]
    try:
        return list(dict.fromkeys([path, *find[suffix](path)]))
    except (OSError, ValueError):
        return [path]


def _mirax_files(path: Path) -> list[Path]:
    """The scanner's files in the folder of the slide's name. Their own names are fixed by the format."""
    return [
        file
        for file in sorted(path.with_suffix("").iterdir(), key=lambda file: file.name)
        if file.suffix.lower() in (".dat", ".ini") and not file.name.startswith(".") and file.is_file()
    ]


def _hamamatsu_files(path: Path) -> list[Path]:
    """The files that the index names, in the order of its keys."""
    lines = path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    entries = sorted(line.strip().partition("=") for line in lines)
    named = [path.parent / name.strip() for key, _, name in entries if key.startswith(_HAMAMATSU_KEYS)]
    return [file for file in named if file.is_file()]
