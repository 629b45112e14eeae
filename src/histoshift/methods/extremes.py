"""Feature values that no fit could bear: which to refuse, and which rows to keep out of it."""

import numpy as np

from histoshift.errors import SettingError, some

#: Rows are scored in float64, which holds the square of any float32.
LARGEST_SCORED = float(np.finfo(np.float32).max)
#: Fits sum squares in float32.
LARGEST_FITTED = 1e12
#: A source in which no feature varies by this much is constant.
_SMALLEST_RANGE = 1e-12
#: A source row is refused if its values are this many times the usual size.
_WILD_SOURCE_FACTOR = 1000
#: A target row is kept out of the fit if it lies this many times the usual distance from the source.
_WILD_TARGET_FACTOR = 10
_BLOCK = 4096


def magnitudes(rows: np.ndarray) -> np.ndarray:
    """Each row's largest absolute value, or NaN if it holds one."""
    return np.maximum(rows.max(axis=1), -rows.min(axis=1)).astype(np.float64)


def refuse_beyond(rows: np.ndarray, largest: float, name: str) -> None:
    """Refuse values that are not finite or are past ``largest``. ``name`` is what the message calls the rows."""
    sizes = magnitudes(rows)
    refuse_rows(~np.isfinite(sizes), name, "NaN or infinite values")
    refuse_rows(sizes > largest, name, f"values too large to compute with (over {largest:.0e})")


def refuse_rows(wrong: np.ndarray, name: str, fault: str) -> None:
    """Raise if any row is marked ``wrong``, naming the first few. The message says that ``name`` has the ``fault``."""
    if wrong.any():
        rows = some(np.flatnonzero(wrong))
        raise SettingError(f"The features of {name} have {fault}, in row {rows} (from 0). Mend or remove those rows.")


def check_source(source: np.ndarray, codes: np.ndarray) -> None:
    """Refuse a source that cannot be learnt from, or in which a few rows would drown the rest."""
    refuse_beyond(source, LARGEST_FITTED, "the source")
    if np.ptp(source, axis=0).max() < _SMALLEST_RANGE:
        raise SettingError("The source's features are constant, so they cannot tell classes apart. Embed it again.")

    sizes = magnitudes(source)
    usual = max(_lower_median(sizes[codes == code]) for code in np.unique(codes))
    if usual > 0:
        fault = f"values over {_WILD_SOURCE_FACTOR:,} times as large as the other rows'"
        refuse_rows(sizes > _WILD_SOURCE_FACTOR * usual, "the source", fault)


def ordinary_rows(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Mark the target rows that may shape a fit, which are at least half of them.

    The others lie many times farther from the source than both its own farthest row and the target's middle row.
    A shift of the whole site therefore leaves out nothing.
    """
    refuse_beyond(target, LARGEST_SCORED, "the target")
    centre = source.mean(axis=0, dtype=np.float64)
    distances = _distances(target, centre)
    usual = max(_distances(source, centre).max(), _lower_median(distances))
    ordinary = distances <= _WILD_TARGET_FACTOR * usual

    too_large = ordinary & (magnitudes(target) > LARGEST_FITTED)
    refuse_rows(too_large, "the target", f"values too large to compute with (over {LARGEST_FITTED:.0e})")
    return ordinary


def _distances(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    blocks = (rows[start : start + _BLOCK] - centre for start in range(0, len(rows), _BLOCK))
    return np.concatenate([np.linalg.norm(block, axis=1) for block in blocks])


def _lower_median(values: np.ndarray) -> float:
    """Of two values, the smaller: their mean would follow a wild one."""
    return float(np.quantile(values, 0.5, method="lower"))
