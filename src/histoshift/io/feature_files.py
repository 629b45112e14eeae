"""Feature vectors with their origin, and the ``.npz`` file that holds them."""

import hashlib
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.errors import InputError, some
from histoshift.io.files import atomic

_TEXT_COLUMNS = ("image", "label", "case", "site", "split")
_EXTRA = "tile_"
_LOST = "skipped_"
# Format 1 kept a small picture of each image under this name.
_PICTURE = "tile_rings"
#: No encoder gives a number this large, and sums of its square would overflow.
_LARGEST_FEATURE = 1e12
_REMEDY = "Write it again with 'histoshift embed'."


@dataclass(frozen=True)
class Features:
    """One row a tile.

    ``values`` is ``(tiles, width)`` and ``owner`` is each tile's row in the table of images. ``extras`` holds
    further arrays with one row a tile, such as ``box`` (x, y, width, height in the image's pixels).
    ``encoder`` is a name for people. ``identity`` hashes the weights and preprocessing, and is empty if unknown.
    """

    values: np.ndarray
    owner: np.ndarray
    encoder: str
    identity: str = ""
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def first(self) -> np.ndarray:
        """The row of each image's first tile."""
        return np.unique(self.owner, return_index=True)[1]

    def by_image(self) -> list[np.ndarray]:
        """The rows of each image's tiles."""
        return np.split(np.argsort(self.owner, kind="stable"), np.cumsum(np.bincount(self.owner))[:-1])

    def image_hashes(self) -> list[str]:
        """What names each image by content: the start of its file's hash or, failing that, of its features'."""
        if "digest" in self.extras:
            return [digest.tobytes().hex() for digest in self.extras["digest"][self.first]]
        return [hashlib.sha256(self.values[row].tobytes()).digest()[:16].hex() for row in self.first]

    def of_images(self, keep: np.ndarray) -> "Features":
        """The tiles of the images marked in ``keep``, with owners renumbered to match."""
        if keep.all():
            return self
        tiles = keep[self.owner]
        extras = {name: array[tiles] for name, array in self.extras.items()}
        return replace(self, values=self.values[tiles], owner=(np.cumsum(keep) - 1)[self.owner[tiles]], extras=extras)


def unusable_images(features: Features) -> dict[int, str]:
    """The images that have a feature which no fit could take, and why."""
    sound = (features.values.max(axis=1) < _LARGEST_FEATURE) & (features.values.min(axis=1) > -_LARGEST_FEATURE)
    reason = "a feature is missing, infinite or absurdly large; embed it again, in float32"
    return dict.fromkeys(features.owner[~sound].tolist(), reason)


def write_features(path: Path, table: pd.DataFrame, features: Features, lost: pd.DataFrame) -> None:
    """Write an ``.npz`` with one row a tile. The ``lost`` images go with it, so that their cases can be marked."""
    arrays = {name: table[name].to_numpy(dtype=str)[features.owner] for name in _TEXT_COLUMNS if name in table}
    arrays |= {_EXTRA + name: array for name, array in features.extras.items()}
    arrays |= {_LOST + name: lost[name].to_numpy(dtype=str) for name in ("image", "case", "reason") if name in lost}
    arrays |= {"features": features.values, "encoder": np.array(features.encoder)}

    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, identity=np.array(features.identity), **arrays)


def read_features(path: Path) -> tuple[pd.DataFrame, Features, pd.DataFrame]:
    """The table of images, the features, and the table of lost images in an ``.npz``. Pickled content is refused."""
    arrays = _load_arrays(path)
    values = arrays["features"]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise InputError(f"{path}: 'features' must be numbers, one row an image. {_REMEDY}")

    columns = {name: arrays[name].astype(str) for name in _TEXT_COLUMNS if name in arrays}
    extras = {name.removeprefix(_EXTRA): array for name, array in arrays.items() if name.startswith(_EXTRA)}
    shapes = {name: array.shape for name, array in columns.items()}
    shapes |= {name: array.shape[:1] for name, array in extras.items()}
    if wrong := [name for name, shape in shapes.items() if shape != (len(values),)]:
        raise InputError(f"{path}: {some(wrong)} must have one entry for each of the {len(values)} rows. {_REMEDY}")

    rows = pd.DataFrame(columns, dtype=object)
    if "box" not in extras and len(twice := rows["image"][rows["image"].duplicated()].unique()):
        raise InputError(f"{path} has several rows for {some(twice)}. Give each row a name of its own in 'image'.")

    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    features = Features(
        values=values,
        owner=pd.factorize(rows["image"])[0],
        encoder=some(np.unique(arrays["encoder"])),
        identity=some(np.unique(arrays.get("identity", ""))),
        extras=extras,
    )
    return rows.drop_duplicates("image").reset_index(drop=True), features, _lost_rows(arrays)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in file if name != _PICTURE}
    except (ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or holds pickled objects. {_REMEDY}") from error

    if missing := [name for name in ("features", "image", "encoder") if name not in arrays]:
        raise InputError(f"{path} has no array named {some(missing)}. {_REMEDY}")
    return arrays


def _lost_rows(arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    columns = {name: pd.Series(arrays.get(_LOST + name, []), dtype=object) for name in ("image", "case", "reason")}
    return pd.DataFrame(columns).fillna("")
