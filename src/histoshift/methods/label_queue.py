"""Which target rows are most worth a label."""

import numpy as np

from histoshift.methods.kernels import unit_rows

_CANDIDATES = 2000


def most_useful(rows: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    """Row numbers, best first: each is the one that best stands for the doubt that the earlier ones leave."""
    top = np.sort(probabilities, axis=1)
    doubt = 1 - top[:, -1] + top[:, -2]
    candidates = np.argsort(-doubt, kind="stable")[:_CANDIDATES]
    unit, doubt = (
        unit_rows(rows[candidates] - rows[candidates].mean(axis=0)),
        doubt[candidates].astype(np.float32) + 1e-6,
    )
    alike, covered = (unit @ unit.T).clip(0).astype(np.float32) ** 2, np.zeros(len(unit), np.float32)
    chosen: list[int] = []
    for _ in range(min(count, len(unit))):
        gains = (alike - covered).clip(0) @ doubt
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, alike[chosen[-1]])
    return candidates[chosen]
