"""Where the boundary between classes lies at the target, and how far that is in doubt.

A new site moves every score by some offset, and has its own mix of classes. Two clear bumps of scores tell the two
apart, and so do a few labels. One bump does not, and then the probabilities must carry the doubt.

Margins are in units that put the source's two classes at -1 and +1. The target's are modelled as two heavy-tailed
bumps of unknown offset, separation, spread and mix, and the posterior is computed on a grid of all four.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from scipy.special import logit

DRAWS = 64

# The grid. Offsets and bins are measured from the target's median margin.
_OFFSETS = np.linspace(-2.4, 2.4, 61)
_SEPARATIONS = np.geomspace(0.15, 1.4, 8)
_SPREADS = np.geomspace(0.1, 0.9, 7)
_MIXES = np.array([0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995])
_BINS = np.linspace(-3.5, 3.5, 71)

# The priors: Student's t for the offset, and log-normal, by median and deviation, for the other two.
_OFFSET_SCALE, _OFFSET_FREEDOM = 0.37, 4
_SEPARATION_PRIOR = 0.75, 0.6
_SPREAD_PRIOR = 0.4, 0.6
#: The deviation, in log-odds, of the true mix about one that the user gave.
_GIVEN_MIX_DEVIATION = 0.7
_BUMP_FREEDOM = 6
#: Real bumps are not of the assumed shape, so any number of unlabelled rows counts as no more than this.
_EFFECTIVE_ROWS = 15
#: The chance that a supplied label says nothing of the offset.
_ODD_LABELS = 0.03
#: A boundary gains nothing by making a label likelier than this. Labels of a common class would push it ever further.
_EXPLAINED = 0.5


@dataclass(frozen=True)
class Boundary:
    """Equally likely draws, by rising offset, in each of which the log-odds are ``slope * (margin - offset)``.

    ``separation`` is the expected distance from the boundary to either class's middle.
    """

    offsets: np.ndarray
    slopes: np.ndarray
    separation: float


def boundary(
    margins: np.ndarray, known_margins: np.ndarray, known_above: np.ndarray, noise: float, mix: float | None = None
) -> Boundary:
    """The posterior of one boundary.

    Parameters
    ----------
    margins
        Those of the target's rows.
    known_margins, known_above
        Those of its labelled rows, and whether each is of the upper class.
    noise
        The variance that smoothing took out of the margins. It still limits how sure one row can be.
    mix
        The upper class's share, if the user knows it.
    """
    middle = float(np.median(margins)) if len(margins) else 0.0
    log_density, chance_above = _tables()

    counts = np.bincount(_binned(margins - middle), minlength=len(_BINS))
    evidence = counts * min(1, _EFFECTIVE_ROWS / max(len(margins), 1))
    log_posterior = log_density @ evidence.astype(np.float32) + _log_prior(middle, mix)

    known_bins = _binned(known_margins - middle)
    for above in (False, True):
        bins, repeats = np.unique(known_bins[known_above == above], return_counts=True)
        chances = chance_above[..., bins] if above else 1 - chance_above[..., bins]
        log_posterior += np.log(_ODD_LABELS + chances.clip(max=_EXPLAINED)) @ repeats

    posterior = np.exp(log_posterior - log_posterior.max()).sum(axis=0) + 1e-12
    posterior /= posterior.sum()
    by_offset = posterior.sum(axis=(1, 2))
    log_slopes = np.log(2 * _SEPARATIONS[:, None] / (_SPREADS**2 + noise))
    slopes = np.exp((posterior * log_slopes).sum(axis=(1, 2)) / by_offset)

    levels = (np.arange(DRAWS) + 0.5) / DRAWS
    offsets = np.interp(levels, by_offset.cumsum() - by_offset / 2, _OFFSETS)
    separation = posterior.sum(axis=(0, 2)) @ _SEPARATIONS
    return Boundary(middle + offsets, np.interp(offsets, _OFFSETS, slopes), float(separation))


@dataclass(frozen=True)
class Calibration:
    """Equally likely draws, in each of which the logits are ``slope * (scores - offsets)``.

    ``slopes`` is ``(draws,)`` and ``offsets`` is ``(draws, classes)``. ``separation`` is as in a ``Boundary``.
    """

    slopes: np.ndarray
    offsets: np.ndarray
    separation: float


def calibrate(
    scores: np.ndarray, gaps: np.ndarray, known_codes: np.ndarray, noise: float, shares: np.ndarray | None
) -> Calibration:
    """Find each class's boundary with its nearest rivals, and join these.

    The last rows of ``scores`` have the ``known_codes``. ``gaps[j, k]`` is the margin of class ``j`` over ``k`` at the
    source's mean of ``j``. ``noise`` is as for ``boundary``, in the units of the scores, and ``shares`` is the mix
    of classes if the user knows it.
    """
    rows, classes = scores.shape
    known = np.arange(rows - len(known_codes), rows)
    offsets = np.empty((DRAWS, classes))
    log_slopes = np.empty((DRAWS, classes))
    separations = np.empty(classes)
    counts = np.empty(classes)

    second_best = np.partition(scores, -2, axis=1)[:, -2]
    for code in range(classes):
        lead, rivals = lead_over_rival(scores, np.full(rows, code))
        margins = lead / gaps[code, rivals]
        contested = scores[:, code] >= second_best
        gap = gaps[code, rivals[contested] if contested.any() else rivals].mean()

        mix = shares[code] if shares is not None and classes == 2 else None
        found = boundary(margins[contested], margins[known], known_codes == code, noise / gap**2, mix)
        order = _draw_order(code)
        # The rival's own boundary gives the other half.
        offsets[:, code] = found.offsets[order] * gap / 2
        log_slopes[:, code] = np.log(found.slopes[order] / gap)
        separations[code] = found.separation
        counts[code] = contested.sum()

    weights = counts / counts.sum()
    return Calibration(np.exp(log_slopes @ weights), offsets, float(separations @ weights))


def lead_over_rival(scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each row's score for its class in ``codes`` is above the best of the others, and which that is."""
    rows = np.arange(len(scores))
    others = scores.copy()
    others[rows, codes] = -np.inf
    rivals = others.argmax(axis=1)
    return scores[rows, codes] - scores[rows, rivals], rivals


def _draw_order(code: int) -> np.ndarray:
    """Two classes share one boundary, so their draws mirror each other. Further classes draw independently."""
    rising = np.arange(DRAWS)
    return np.random.default_rng(code).permutation(rising) if code > 1 else rising[::-1] if code else rising


def _log_prior(middle: float, mix: float | None) -> np.ndarray:
    """By mix, offset, separation and spread."""
    offsets = -(_OFFSET_FREEDOM + 1) / 2 * np.log1p(((middle + _OFFSETS) / _OFFSET_SCALE) ** 2 / _OFFSET_FREEDOM)
    separations = -((np.log(_SEPARATIONS / _SEPARATION_PRIOR[0]) / _SEPARATION_PRIOR[1]) ** 2) / 2
    spreads = -((np.log(_SPREADS / _SPREAD_PRIOR[0]) / _SPREAD_PRIOR[1]) ** 2) / 2

    if mix is None:
        mixes = np.log(_MIXES * (1 - _MIXES)) / 4
    else:
        mixes = -(((logit(_MIXES) - logit(np.clip(mix, _MIXES[0], _MIXES[-1]))) / _GIVEN_MIX_DEVIATION) ** 2) / 2
    return reduce(np.add.outer, (mixes, offsets, separations, spreads))


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """By mix, offset, separation, spread and bin: the log density, and the chance of the upper class."""
    axes = (axis.astype(np.float32) for axis in (_MIXES, _OFFSETS, _SEPARATIONS, _SPREADS, _BINS))
    mix, offset, separation, spread, margin = np.ix_(*axes)

    def bump(middle: np.ndarray) -> np.ndarray:
        return (1 + ((margin - middle) / spread) ** 2 / _BUMP_FREEDOM) ** (-(_BUMP_FREEDOM + 1) / 2) / spread

    above = mix * bump(offset + separation)
    density = above + (1 - mix) * bump(offset - separation)
    return np.log(density), above / density


def _binned(margins: np.ndarray) -> np.ndarray:
    return np.searchsorted((_BINS[1:] + _BINS[:-1]) / 2, margins)
