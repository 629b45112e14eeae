"""A stage's unlabelled patches: seeded, on tissue, and spread evenly over its images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.histology.tissue import find_tissue
from histoshift.io.images.opening import open_slide
from histoshift.progress import track
from histoshift.segmentation.scale import Scale


@dataclass(frozen=True)
class Sample:
    """Square patches at the working resolution, and each one's case as a number. Neighbours in the list lie near."""

    pixels: list[np.ndarray]
    cases: np.ndarray


def sample_patches(
    images: list[tuple[Path, float | None]], cases: np.ndarray, scale: Scale, shape: tuple[int, int], seed: int
) -> Sample:
    """``images`` are (path, mpp) pairs, and ``shape`` is (patches, side). Small images are mirrored out."""
    (count, side), rng = shape, np.random.default_rng(seed)
    shares = np.bincount(np.resize(rng.permutation(len(images)), count), minlength=len(images))
    jobs = [(row, own) for row, own in enumerate(rng.spawn(len(images))) if shares[row]]

    def of_image(job: tuple[int, np.random.Generator]) -> list[np.ndarray]:
        row, own = job
        try:
            with open_slide(*images[row]) as slide:
                tissue, reach = find_tissue(slide), side * scale.of_image(slide.mpp, slide.is_slide)
                spots = np.argwhere(tissue.mask if tissue.mask.any() else ~tissue.mask)[:, ::-1]
                size = np.array([slide.width, slide.height])
                centres = (own.choice(spots, shares[row]) + own.random((shares[row], 2))) * tissue.scale
                corners = (centres - reach / 2).clip(0, (size - reach).clip(0))
                corners = corners[np.argsort(corners[:, size.argmax()], kind="stable")]
                return [slide.read((x, y, reach, reach), (side, side), mirror=True) for x, y in corners]
        except ImageError as error:
            raise InputError(f"{images[row][0]}: {error}.") from error

    patches = [patch for own in track(imap(of_image, jobs), "Sampling patches", len(jobs)) for patch in own]
    return Sample(patches, np.repeat(cases, shares))
