"""Render one offline HTML page. Every value is escaped, and pictures are inside the file."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from histoshift.errors import ImageError, counted
from histoshift.io.files import write_bytes
from histoshift.io.images import encode_image
from histoshift.io.slides import open_slide

_THUMBNAIL = 168


def write_report(folder: Path, template: str, **values: Any) -> None:
    """Write ``folder/report.html``."""
    environment = Environment(
        loader=PackageLoader("histoshift.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": lambda share: f"{share:.1%}", "counted": counted}
    page = environment.get_template(f"{template}.html").render(**values)
    write_bytes(folder / "report.html", page.encode("utf-8", "backslashreplace"))


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(path: Path) -> str:
    """A small JPEG of an image as a data URL, or ``""`` if the file has gone."""
    try:
        with open_slide(path) as slide:
            pixels = slide.overview(_THUMBNAIL)
    except ImageError:
        return ""
    return data_url(encode_image(pixels, "JPEG"), "jpeg")
