"""Groups of near-duplicate images, within and across inputs."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.errors import ImageError, InputError
from histoshift.histology.copies import SIGNATURE_BYTES, components, fingerprint, matching_pairs
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.images.opening import open_slide


def image_digests(images: EmbeddedSet) -> np.ndarray:
    """``(images, 16)`` bytes that name each image by content: its file's hash, or else that of its features."""
    tiles = images.tiles
    if "digest" in tiles.extras:
        return tiles.extras["digest"][tiles.first]
    digests = b"".join(hashlib.sha256(row.tobytes()).digest()[:16] for row in tiles.values[tiles.first])
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)


def copy_groups(*sets: EmbeddedSet) -> list[np.ndarray]:
    """A group number for each image of each set. No image file is read.

    Features that have no signatures match only by ``image_digests``.
    """
    digests = np.vstack([image_digests(images) for images in sets])
    # Numbered by content, so that the groups do not depend on names or order.
    distinct, contents = np.unique(digests, axis=0, return_inverse=True)
    of_sets = np.split(contents, np.cumsum([len(images) for images in sets])[:-1])

    signed = [(own, *prints) for own, images in zip(of_sets, sets, strict=True) if (prints := _fingerprints(images))]
    if not signed:
        return of_sets
    contents, signatures, colours = map(np.concatenate, zip(*signed, strict=True))
    contents, once = np.unique(contents, return_index=True)
    groups = components(len(distinct), contents[matching_pairs(signatures[once], colours[once])])
    return [groups[own] for own in of_sets]


def _fingerprints(images: EmbeddedSet) -> tuple[np.ndarray, np.ndarray] | None:
    """Each image's signature and colours, if the set has them."""
    extras, first = images.tiles.extras, images.tiles.first
    if "signature" not in extras or "colours" not in extras:
        return None
    if extras["signature"].shape[1:] != (SIGNATURE_BYTES,) or extras["signature"].dtype != np.uint8:
        raise InputError(
            f"{images.origin}: 'tile_signature' is not histoshift's. Write it again with 'histoshift embed'."
        )
    return extras["signature"][first], extras["colours"][first]


def copy_groups_of_files(paths: list[Path]) -> np.ndarray:
    """A group number for each image or slide that has not been embedded, from an overview of it."""
    signatures, colours = [], []
    for path in paths:
        try:
            with open_slide(path) as slide:
                found = fingerprint(slide.overview(512))
        except ImageError as error:
            raise InputError(f"{path}: {error}.") from error
        signatures.append(found["signature"])
        colours.append(found["colours"])
    return components(len(paths), matching_pairs(np.stack(signatures), np.stack(colours)))


def duplicates_table(sets: dict[str, EmbeddedSet], groups: list[np.ndarray]) -> pd.DataFrame:
    """``duplicates.csv``: every image that has a copy, with its input and its group."""
    parts = [
        pd.DataFrame({"image": images.table["image"], "input": role, "group": numbers})
        for (role, images), numbers in zip(sets.items(), groups, strict=True)
    ]
    table = pd.concat(parts, ignore_index=True)
    table = table[table["group"].duplicated(keep=False)]
    return table.assign(group=pd.factorize(table["group"])[0] + 1).sort_values("group", kind="stable")
