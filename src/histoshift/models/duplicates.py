"""Groups of near-duplicate images, within and across inputs."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.histology.copies import components, fingerprint, matching_pairs
from histoshift.io.inputs import ImageSet
from histoshift.io.slides import open_slide


def image_digests(images: ImageSet) -> np.ndarray:
    """``(images, 16)`` bytes that name each image by content: its file's hash, or else that of its features."""
    tiles = images.tiles
    if "digest" in tiles.extras:
        return tiles.extras["digest"][tiles.first]
    digests = b"".join(hashlib.sha256(row.tobytes()).digest()[:16] for row in tiles.values[tiles.first])
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)


def copy_groups(*sets: ImageSet) -> list[np.ndarray]:
    """A group number for each image of each set. Bare features carry no pixels, so only equal rows are found."""
    digests = np.vstack([image_digests(images) for images in sets])
    # Sorted by content, so that the groups do not depend on names or order.
    _, distinct, groups = np.unique(digests, axis=0, return_index=True, return_inverse=True)
    if all("rings" in images.tiles.extras for images in sets):
        rings, colours = (
            np.concatenate([images.tiles.extras[name][images.tiles.first] for images in sets])[distinct]
            for name in ("rings", "colours")
        )
        groups = components(len(distinct), matching_pairs(rings, colours))[groups]
    return np.split(groups, np.cumsum([len(images) for images in sets])[:-1])


def copy_groups_of_files(paths: list[Path]) -> np.ndarray:
    """A group number for each image or slide that has not been embedded, from an overview of it."""
    rings, colours = [], []
    for path in paths:
        try:
            with open_slide(path) as slide:
                found = fingerprint(slide.overview(512))
        except ImageError as error:
            raise InputError(f"{path}: {error}.") from error
        rings.append(found["rings"])
        colours.append(found["colours"])
    return components(len(paths), matching_pairs(np.stack(rings), np.stack(colours)))


def duplicates_table(sets: dict[str, ImageSet], groups: list[np.ndarray]) -> pd.DataFrame:
    """``duplicates.csv``: every image that has a copy, with its input and its group."""
    parts = [
        pd.DataFrame({"image": images.table["image"], "input": role, "group": numbers})
        for (role, images), numbers in zip(sets.items(), groups, strict=True)
    ]
    table = pd.concat(parts, ignore_index=True)
    table = table[table["group"].duplicated(keep=False)]
    return table.assign(group=pd.factorize(table["group"])[0] + 1).sort_values("group", kind="stable")
