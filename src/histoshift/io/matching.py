"""Match the images that one table names to those of another."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histoshift.io.inputs import locate


def match_images(names: Sequence[str], root: Path, others: Sequence[str], other_root: Path) -> np.ndarray:
    """For each of ``names``, its index in ``others``, or -1.

    Images match by resolved path. Those left over match if one's name ends the other's path, in any letter case,
    and neither has a second such partner. This finds images again after their folder has moved.
    """
    ours, theirs = ([_resolved(base, name) for name in group] for base, group in ((root, names), (other_root, others)))
    by_path = {path: index for index, path in enumerate(theirs)}
    found = np.array([by_path.get(path, -1) for path in ours], dtype=int)
    free = defaultdict(list)
    for index in sorted(set(range(len(others))) - set(found.tolist())):
        free[_tail(others[index]).rpartition("/")[2]].append(index)
    pairs = []
    for row in np.flatnonzero(found < 0).tolist():
        name, paths = _tail(names[row]), _tail(str(locate(root, names[row])))
        for index in free.get(name.rpartition("/")[2], []):
            if _tail(str(locate(other_root, others[index]))).endswith(name) or paths.endswith(_tail(others[index])):
                pairs.append((row, index))
    rows, indices = Counter(row for row, _ in pairs), Counter(index for _, index in pairs)
    for row, index in pairs:
        if rows[row] == 1 and indices[index] == 1:
            found[row] = index
    return found


def _resolved(root: Path, name: str) -> str:
    return os.path.normcase(locate(root, name).resolve())


def _tail(name: str) -> str:
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return "".join(f"/{part}" for part in parts if part not in ("", ".", ".."))
