"""Render one offline HTML page. Every value is escaped, and pictures are inside the file."""

import base64
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from histoshift.errors import ImageError, counted
from histoshift.io.files import write_bytes
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.runs.folder import amend
from histoshift.runs.records import Record
from histoshift.runs.verdict_wording import Wording, worded

MAX_BYTES = 9_000_000
_THUMBNAIL = 168
_SCORES = b"<!--scores-->"
_VERDICT = b"<!--verdict-->"


def write_report(folder: Path, template: str, *, run: Record, measured: str = "", **values: Any) -> None:
    """Write ``folder/report.html``, shrinking its pictures of tissue for as long as it is too large to send.

    It leads with the verdict of the ``run``, and with what an audit ``measured``.
    """
    verdict = worded(run.verdict, run, measured=measured) if run.verdict else None
    page = render(template, run=run, verdict=verdict, **values)
    for _ in range(5):
        page = page if len(page) < MAX_BYTES else re.sub(rb"(?<=data:image/jpeg;base64,)[\w+/=]+", _shrunk, page)
    write_bytes(folder / "report.html", page)


def _shrunk(found: re.Match[bytes]) -> bytes:
    with Image.open(io.BytesIO(base64.b64decode(found[0]))) as image:
        image.thumbnail((max(1, 0.7 * image.width), max(1, 0.7 * image.height)))
        return base64.b64encode(encode_image(np.asarray(image), "JPEG"))


def add_to_report(run: Path, template: str, *, verdict: Wording | None = None, **values: Any) -> bool:
    """Put scores against true labels into a finished run's report, in place of any earlier ones, if it is writable.

    A ``verdict`` takes the place of the report's own.
    """
    sections = {_SCORES: render(template, **values)}
    if verdict:
        sections[_VERDICT] = render("verdict", verdict=verdict)

    def with_sections(page: bytes) -> bytes:
        for marker, section in sections.items():
            page = (marker + section + marker).join(page.split(marker)[::2])
        return page

    return amend(run, "report.html", with_sections)


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("histoshift.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": lambda share: f"{share:.1%}", "counted": counted, "figure": _figure}
    return environment.get_template(f"{template}.html").render(**values).encode("utf-8", "backslashreplace")


def _figure(number: float) -> str:
    return "" if math.isnan(number) else f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(pixels: np.ndarray) -> str:
    return data_url(encode_image(pixels, "JPEG"), "jpeg")


def thumbnail(path: Path) -> str:
    """A small JPEG of an image as a data URL, or ``""`` if the file has gone."""
    try:
        with open_slide(path) as slide:
            pixels = slide.overview(_THUMBNAIL)
    except ImageError:
        return ""
    return jpeg(pixels)
