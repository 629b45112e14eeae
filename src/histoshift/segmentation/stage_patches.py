"""A stage's unlabelled patches: seeded, on tissue, and spread evenly over its images."""

from dataclasses import dataclass

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.slide import Slide
from histoshift.metrics.groups import group_codes
from histoshift.progress import track
from histoshift.segmentation.scale import Scale


@dataclass(frozen=True)
class Sample:
    """Square patches at the working resolution, and each one's case as a number. Neighbours in the list lie near."""

    pixels: list[np.ndarray]
    cases: np.ndarray


def sample_patches(images: ImageSet, mpp: float | None, scale: Scale, *, count: int, side: int, seed: int) -> Sample:
    """``count`` patches of ``side`` working pixels. ``mpp`` is the user's, if any. Small images are mirrored out."""
    rng = np.random.default_rng(seed)
    mpps = images.mpps(mpp)
    shares = np.bincount(np.resize(rng.permutation(len(images)), count), minlength=len(images))
    generators = rng.spawn(len(images))

    def of_image(row: int) -> list[np.ndarray]:
        try:
            with open_slide(images.paths[row], mpps[row]) as slide:
                reach = side * scale.of_image(slide.mpp, slide.is_slide)
                corners = _corners(slide, reach, shares[row], generators[row])
                return [slide.read((x, y, reach, reach), (side, side), mirror=True) for x, y in corners]
        except ImageError as error:
            raise InputError(f"{images.paths[row]}: {error}.") from error

    rows = np.flatnonzero(shares).tolist()
    by_image = track(imap(of_image, rows), "Sampling patches", len(rows))
    pixels = [patch for patches in by_image for patch in patches]
    return Sample(pixels, np.repeat(group_codes(images.column("case")), shares))


def _corners(slide: Slide, reach: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """The corners of squares of ``reach`` pixels on tissue, in order along the image's longer side."""
    tissue = find_tissue(slide)
    spots = np.argwhere(tissue.mask if tissue.mask.any() else ~tissue.mask)[:, ::-1]
    centres = (rng.choice(spots, count) + rng.random((count, 2))) * tissue.scale

    size = np.array([slide.width, slide.height])
    corners = (centres - reach / 2).clip(0, (size - reach).clip(0))
    return corners[np.argsort(corners[:, size.argmax()], kind="stable")]
