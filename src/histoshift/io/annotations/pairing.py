"""Which files are masks, and which annotation file or mask lies beside an image. Every command asks here."""

import re
from pathlib import Path

from histoshift.errors import InputError, some
from histoshift.io.annotations.masks import looks_like_picture
from histoshift.io.annotations.reading import OUTLINE_SUFFIXES
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.suffixes import PICTURE_SUFFIXES, TIFF_SUFFIXES

_MASK_FOLDERS = ("masks", "mask", "annotations", "labels")
_MASK_ENDING = re.compile(r"[_.-](mask|labels?)$")


def mask_rows(images: ImageSet) -> dict[int, str]:
    """The rows of a folder that are masks, each with the reason. What a sheet lists is an image."""
    if not images.origin.is_dir():
        return {}
    paths = images.paths
    marked = [_is_marked_mask(path, images.root) for path in paths]

    not_png = {
        (path.parent, stem(path)): path
        for path, is_mask in zip(paths, marked, strict=True)
        if not is_mask and not _is_png(path)
    }

    reasons = {}
    for row, path in enumerate(paths):
        if marked[row]:
            reasons[row] = "taken for a mask, by its folder or its name"
        elif (image := not_png.get((path.parent, stem(path)))) and _is_png_mask(path, image):
            reasons[row] = f"taken for the mask of {image.name}"
    return reasons


def masks_beside(images: ImageSet) -> list[Path | None]:
    """Each image's annotation file or mask: the file of its name in its own folder, or in a folder of masks."""
    paths = images.paths
    nearby = {folder: _files_near(folder) for folder in {path.parent for path in paths}}
    return [_mask_of(path, nearby[path.parent].get(stem(path), [])) for path in paths]


def stem(path: Path) -> str:
    """What the names of an image and of its annotation file share."""
    return re.sub(r"(\.(ome|ndpi|svs|tiff?|geojson|png|jpe?g))*\.\w+$", "", path.name.lower())


def _files_near(folder: Path) -> dict[str, list[Path]]:
    folders = {folder, *(base / name for base in (folder, folder.parent) for name in _MASK_FOLDERS)}
    by_stem: dict[str, list[Path]] = {}
    for path in sorted(path for place in folders if place.is_dir() for path in place.iterdir()):
        by_stem.setdefault(_MASK_ENDING.sub("", stem(path)), []).append(path)
    return by_stem


def _mask_of(image: Path, alike: list[Path]) -> Path | None:
    alike = [path for path in alike if path != image]
    outlines = [path for path in alike if path.name.lower().endswith(OUTLINE_SUFFIXES)]

    # An archive may hold anything, so it is the last resort.
    found = (
        [path for path in outlines if path.suffix.lower() != ".zip"]
        or [path for path in alike if _is_marked_mask(path, image.parent)]
        or [path for path in alike if _is_png_mask(path, image)]
        or outlines
    )

    if len(found) > 1:
        names = some(path.name for path in found)
        raise InputError(f"{image} has several annotation files ({names}). Name one in a sheet.")
    return found[0] if found else None


def _is_marked_mask(path: Path, home: Path) -> bool:
    """``home`` is a folder of images, whatever it is called."""
    in_mask_folder = path.parent != home and path.parent.name.lower() in _MASK_FOLDERS
    marked = in_mask_folder or bool(_MASK_ENDING.search(stem(path)))
    return marked and path.suffix.lower() in PICTURE_SUFFIXES + TIFF_SUFFIXES


def _is_png(path: Path) -> bool:
    return path.suffix.lower() == ".png"


def _is_png_mask(path: Path, image: Path) -> bool:
    """Whether ``path``, which has the name of ``image``, is its mask."""
    return _is_png(path) and not _is_png(image) and not looks_like_picture(path)
