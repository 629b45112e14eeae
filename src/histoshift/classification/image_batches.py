"""Batches of labelled images for the training loop."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.features.tiles import network_input, read_tile
from histoshift.histology.augment import jitter, turned
from histoshift.io.image_sets import HashedSet
from histoshift.io.images.opening import open_slide
from histoshift.networks.training import Batch, Feed
from histoshift.networks.weights import EncoderSpec

_KEPT_BYTES = 2 << 30
_STAIN_JITTER = 0.25


class Pixels:
    """A set's images at the network's size, in an order set by content. The first 2 GB are decoded only once."""

    def __init__(self, images: HashedSet, spec: EncoderSpec) -> None:
        order, paths = np.argsort(images.hashes, kind="stable"), images.paths
        self.paths: list[Path] = [paths[row] for row in order]
        self.labels = images.column("label")[order]
        self.spec = spec
        self._kept: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> np.ndarray:
        if row in self._kept:
            return self._kept[row]
        try:
            with open_slide(self.paths[row]) as slide:
                pixels = network_input(
                    read_tile(slide, np.array([0, 0, slide.width, slide.height]), self.spec.size), self.spec
                )
        except ImageError as error:
            raise InputError(f"{self.paths[row]} changed during training: {error}.") from error
        if row * pixels.nbytes < _KEPT_BYTES:
            self._kept[row] = pixels
        return pixels


def labelled_feed(
    training: Pixels, classes: list[str], size: int, *, rich: bool, validation: Pixels | None, target: Pixels | None
) -> Feed:
    """Shuffled, jittered batches of one ``size``; each has as many ``target`` images too, if those are given.

    ``rich`` adds turns, mirror images and changes of stain to the paper's brightness and contrast.
    """
    size = min(size, len(training))
    steps = -(-len(training) // size)

    def stream(images: Pixels, rng: np.random.Generator) -> np.ndarray:
        passes = [rng.permutation(len(images)) for _ in range(-(-steps * size // len(images)))]
        return np.concatenate(passes)[: steps * size].reshape(steps, size)

    def varied(images: Pixels, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        changed = (jitter(images[row], rng, _STAIN_JITTER * rich) for row in rows)
        return np.stack([turned(image, int(rng.integers(8)) * rich) for image in changed])

    def epoch(rng: np.random.Generator) -> Iterator[Batch]:
        rows, others = stream(training, rng), stream(target or training, rng)
        generators = rng.spawn(steps)

        def batch(step: int) -> Batch:
            labels = np.searchsorted(classes, training.labels[rows[step]])
            made = {"pixels": varied(training, rows[step], generators[step]), "labels": labels}
            return made | ({"target": varied(target, others[step], generators[step])} if target else {})

        return imap(batch, range(steps), ahead=4)

    def held_out() -> Iterator[Batch]:
        assert validation is not None

        def batch(rows: np.ndarray) -> Batch:
            labels = np.searchsorted(classes, validation.labels[rows])
            return {"pixels": np.stack([validation[row] for row in rows]), "labels": labels}

        return imap(batch, np.array_split(np.arange(len(validation)), -(-len(validation) // size)), ahead=4)

    return Feed(steps, epoch, held_out if validation else None)
