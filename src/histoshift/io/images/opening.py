"""Open any image with the reader for its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from histoshift.io.images.causes import check_file, unreadable
from histoshift.io.images.photos import picture_size, read_image
from histoshift.io.images.slide import Picture, Slide
from histoshift.io.images.suffixes import SLIDE_SUFFIXES, TIFF_SUFFIXES

_SMALL_SIDE = 2048


@contextmanager
def open_slide(path: Path, mpp: float | None = None) -> Iterator[Slide]:
    """Open any image. ``mpp``, the user's microns a pixel, wins over the file's. Reading is safe from threads."""
    try:
        slide = _open(path)
    except OSError as error:
        raise unreadable(error) from error
    slide.mpp = mpp or slide.mpp
    try:
        yield slide
    finally:
        slide.close()


def is_small(job: tuple) -> bool:
    """Whether the image at ``job[0]`` is too small to be worth cutting up between cores."""
    size = None if job[0].suffix.lower() in SLIDE_SUFFIXES else picture_size(job[0])
    return size is not None and max(size) <= _SMALL_SIDE


def _open(path: Path) -> Slide:
    suffix = path.suffix.lower()
    if suffix not in SLIDE_SUFFIXES + TIFF_SUFFIXES:
        return Picture(read_image(path))

    import openslide

    from histoshift.io.images.scanners import Scanned
    from histoshift.io.images.tiffs import open_tiff

    check_file(path)
    # A scanner's TIFF must not be opened as a plain one: its first page may be a label or a thumbnail.
    is_plain = suffix in TIFF_SUFFIXES and openslide.OpenSlide.detect_format(path) in (None, "generic-tiff")
    return open_tiff(path) if is_plain else Scanned(path)
