"""Batches of labelled images for the training loop."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap
from histoshift.features.tiles import network_input, read_tile
from histoshift.histology.augment import jitter, turned
from histoshift.io.image_sets import EmbeddedSet, HashedSet
from histoshift.io.images.opening import open_slide
from histoshift.networks.encoder_spec import EncoderSpec
from histoshift.networks.training import Batch, Feed

_KEPT_BYTES = 2 << 30
_STAIN_JITTER = 0.25
_BATCHES_AHEAD = 4


class Pixels:
    """A set's images at the network's size, in an order set by content. The first 2 GB are decoded only once."""

    def __init__(self, images: HashedSet, spec: EncoderSpec) -> None:
        order = np.argsort(images.hashes, kind="stable")
        self.paths: list[Path] = [images.paths[row] for row in order]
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
                whole = np.array([0, 0, slide.width, slide.height])
                pixels = network_input(read_tile(slide, whole, self.spec.size), self.spec)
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
    batches = -(-len(training) // size)

    def epoch(rng: np.random.Generator) -> Iterator[Batch]:
        rows = _shuffled_rows(len(training), batches, size, rng)
        target_rows = _shuffled_rows(len(target or training), batches, size, rng)
        generators = rng.spawn(batches)

        def batch(index: int) -> Batch:
            made = {
                "pixels": _augmented(training, rows[index], generators[index], rich),
                "labels": np.searchsorted(classes, training.labels[rows[index]]),
            }
            if target:
                made["target"] = _augmented(target, target_rows[index], generators[index], rich)
            return made

        return imap(batch, range(batches), ahead=_BATCHES_AHEAD)

    held_out = partial(_plain_batches, validation, classes, size) if validation else None
    return Feed(batches, epoch, held_out)


def labelled_features(images: EmbeddedSet, classes: list[str]) -> Batch:
    """A whole set as one batch, in an order set by content. Its features stand in for pixels."""
    order = np.argsort(images.hashes, kind="stable")
    return {"pixels": images.tiles.values[order], "labels": np.searchsorted(classes, images.column("label")[order])}


def feature_feed(training: Batch, validation: Batch, size: int) -> Feed:
    """Shuffled batches of at most ``size`` rows of ``labelled_features``."""
    count = len(training["labels"])
    batches = -(-count // size)

    def epoch(rng: np.random.Generator) -> list[Batch]:
        shuffled = np.array_split(rng.permutation(count), batches)
        return [{name: values[rows] for name, values in training.items()} for rows in shuffled]

    return Feed(batches, epoch, lambda: [validation])


def _shuffled_rows(count: int, batches: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of each batch, from as many shuffled passes over ``count`` images as that takes."""
    needed = batches * size
    passes = [rng.permutation(count) for _ in range(-(-needed // count))]
    return np.concatenate(passes)[:needed].reshape(batches, size)


def _augmented(images: Pixels, rows: np.ndarray, rng: np.random.Generator, rich: bool) -> np.ndarray:
    changed = []
    for row in rows:
        jittered = jitter(images[row], rng, _STAIN_JITTER if rich else 0.0)
        turn = int(rng.integers(8))
        changed.append(turned(jittered, turn if rich else 0))
    return np.stack(changed)


def _plain_batches(images: Pixels, classes: list[str], size: int) -> Iterator[Batch]:
    """Each image once, unchanged."""

    def batch(rows: np.ndarray) -> Batch:
        labels = np.searchsorted(classes, images.labels[rows])
        return {"pixels": np.stack([images[row] for row in rows]), "labels": labels}

    batches = np.array_split(np.arange(len(images)), -(-len(images) // size))
    return imap(batch, batches, ahead=_BATCHES_AHEAD)
