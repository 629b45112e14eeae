"""Names for the files that are made from each image."""

import os
import re
from collections import Counter
from pathlib import Path

from histoshift.io.image_sets import HashedSet

_LONGEST_NAME = 200


def output_names(images: HashedSet) -> list[str]:
    """Paths, with no ending, for files made from each image. Clashing ones gain a number."""
    paths = [Path(os.path.normpath(path)) for path in images.paths]
    base = images.root
    for folder in {path.parent for path in paths}:
        while not folder.is_relative_to(base) and base != base.parent:
            base = base.parent

    relative = [path.relative_to(base if path.is_relative_to(base) else path.anchor) for path in paths]
    names = [_portable(path.with_suffix("")) for path in relative]
    uses = Counter(map(str.casefold, names))
    return [
        name if uses[name.casefold()] == 1 else f"{_portable(relative[row])}.{row}" for row, name in enumerate(names)
    ]


def _portable(path: Path) -> str:
    """A path that a table can hold exactly, and whose parts leave room for an ending."""
    parts = (re.sub(r"[\\\x00-\x1f\ud800-\udfff]", "_", part).strip() or "_" for part in path.parts)
    return "/".join(part.encode()[:_LONGEST_NAME].decode(errors="ignore") for part in parts)


def outline_files(stems: list[str]) -> list[str]:
    """Where the outlines go of the images with these ``output_names``."""
    return [f"outlines/{stem}.geojson" for stem in stems]
