"""Files to features: hash, look in the cache, then decode and embed what is left."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from histoshift.errors import ImageError, InputError
from histoshift.executor import imap, run_jobs
from histoshift.features.cache import Cache
from histoshift.features.tiles import WHOLE, ImageFile, Tiling, image_files, load_tiles
from histoshift.hardware import Hardware
from histoshift.io.arrays import Arrays
from histoshift.io.contents import hash_images, replaced_since_hashing
from histoshift.io.feature_files import Features
from histoshift.io.files import data_hash
from histoshift.io.image_sets import EmbeddedSet, HashedSet, ImageSet
from histoshift.networks.weights import Encoder, public_name
from histoshift.progress import track

if TYPE_CHECKING:
    from histoshift.device import Device
    from histoshift.networks.inference import FastNetwork

log = logging.getLogger(__name__)

# Raise this whenever the same file and encoder would give other arrays, so that old cache entries are passed over.
_PIPELINE = 5


class Embedder:
    """Embeds sets of images with one encoder. The network is built only if the cache lacks an image."""

    def __init__(self, encoder: Encoder, hardware: Hardware) -> None:
        if hardware.cluster and encoder.module is not None:
            encoder.spec.require_plain_network("--cluster")
        self.encoder = encoder
        self.hardware = hardware
        self.cache = Cache(hardware.cache)

    @property
    def identity(self) -> str:
        return self.encoder.spec.identity

    @cached_property
    def device(self) -> "Device":
        from histoshift.device import choose_device

        return choose_device(
            self.hardware.own_device, self.hardware.precision, integers=True, remote=bool(self.hardware.cluster)
        )

    @cached_property
    def network(self) -> "FastNetwork":
        from histoshift.networks.dinov2 import DINOv2
        from histoshift.networks.inference import FastNetwork

        spec = self.encoder.spec
        shape = (spec.size, spec.size, 3)
        if lean := DINOv2.of(self.encoder):
            return FastNetwork(lean, self.device, shape)

        from histoshift.networks.backbone import load_backbone

        return FastNetwork(load_backbone(self.encoder), self.device, shape)

    def __reduce__(self) -> tuple:
        """A cluster's worker builds its own network, in this machine's precision."""
        encoder = replace(self.encoder, weights=self.encoder.weights.absolute())
        return Embedder, (encoder, Hardware(self.hardware.device, self.device.precision, cache=False))

    def embed(self, images: ImageSet, tiling: Tiling) -> EmbeddedSet:
        """The same set with ``features`` and ``hashes``. Unreadable images move to ``skipped``."""
        if isinstance(images, EmbeddedSet) and not images.has_pixels:
            return images
        images = hash_images(images)
        spec = self.encoder.spec
        tiling = tiling.for_encoder(spec)
        files = image_files(images, tiling.mpp)

        # The cache holds the network's outputs, before any fixed map.
        settings = data_hash(_PIPELINE, spec.unmapped_identity, self.device.precision)
        cuts = imap(tiling.describe, files)
        keys = [data_hash(settings, digest, cut) for digest, cut in zip(images.hashes, cuts, strict=True)]

        def compute(rows: list[int]) -> Iterator[Arrays | ImageError]:
            results = run_jobs(partial(self._worker, tiling), [files[row] for row in rows], self.hardware.cluster)
            tracked = track(results, f"Embedding {images.origin.name}", len(rows)) if rows else ()
            for result, row in zip(tracked, rows, strict=True):
                yield replaced_since_hashing(images, row) or result
            log.info("%s: %d embedded, %d from the cache.", images.origin.name, len(rows), len(keys) - len(rows))

        found = dict(self.cache.through(keys, compute))
        entries = [self._mapped(found[row]) for row in range(len(keys))]
        return _assembled(images, entries, spec.name, self.identity)

    def _mapped(self, entry: Arrays | ImageError) -> Arrays | ImageError:
        """Each image is mapped by itself, so that not even its rounding depends on the others."""
        if isinstance(entry, ImageError):
            return entry
        return entry | {"values": self.encoder.spec.mapped(entry["values"])}

    def _worker(self, tiling: Tiling) -> Callable[[list], Iterator[Arrays | ImageError]]:
        return partial(self._compute, tiling=tiling)

    def _compute(self, files: list[ImageFile], tiling: Tiling) -> Iterator[Arrays | ImageError]:
        """Yield each image's arrays, in order."""
        tiles = self._embedded_tiles(files, tiling)
        for _ in files:
            yield _stacked(iter(tiles.__next__, None))
        next(tiles, None)  # This lets the threads end.

    def _embedded_tiles(self, files: list[ImageFile], tiling: Tiling) -> Iterator[Arrays | ImageError | None]:
        """Yield each tile with its ``values``, and ``None`` after each image.

        One set of threads decodes while another runs the network. What has been decoded waits for its outputs.
        """
        waiting: deque[Arrays | ImageError | None] = deque()

        def inputs() -> Iterator[np.ndarray]:
            for tiles in imap(partial(load_tiles, tiling=tiling, spec=self.encoder.spec), files):
                for tile in tiles:
                    waiting.append(tile)
                    if not isinstance(tile, ImageError):
                        yield from tile["inputs"]
                waiting.append(None)

        outputs = self.network.map(inputs())
        for first in outputs:
            while not isinstance(tile := waiting.popleft(), dict):
                yield tile
            others = islice(outputs, len(tile["inputs"]) - 1)
            values = np.mean([first, *others], axis=0)
            del tile["inputs"]
            yield tile | {"values": values}
        yield from waiting


def survey_images(images: ImageSet) -> EmbeddedSet:
    """Decode and measure every image as one tile, but run no network: the features have no width."""
    if not images.has_pixels:
        raise InputError(f"{images.origin} holds features, but training a network needs the images. Give those.")
    images = hash_images(images)
    rows = imap(lambda path: _stacked(load_tiles(ImageFile(path, None), WHOLE, None)), images.paths)
    return _assembled(images, list(track(rows, f"Checking {images.origin.name}", len(images))), "", "")


def _stacked(tiles: Iterable[Any]) -> Arrays | ImageError:
    """One image's tiles as arrays with a row for each, or the error that ended them."""
    rows = list(tiles)
    if isinstance(rows[-1], ImageError):
        return rows[-1]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _assembled(images: HashedSet, rows: list[Arrays | ImageError], encoder: str, identity: str) -> EmbeddedSet:
    """Join each image's arrays into the set's features. Images with an error are skipped."""
    images = images.skip({row: str(result) for row, result in enumerate(rows) if isinstance(result, ImageError)})
    entries = [entry for entry in rows if not isinstance(entry, ImageError)]

    arrays = {name: np.concatenate([entry[name] for entry in entries]) for name in entries[0]}
    owner = np.repeat(np.arange(len(entries)), [len(entry["box"]) for entry in entries])
    digests = b"".join(bytes.fromhex(digest)[:16] for digest in images.hashes)
    arrays["digest"] = np.frombuffer(digests, np.uint8).reshape(-1, 16)[owner]

    values = arrays.pop("values", np.zeros((len(owner), 0), np.float32))
    return images.embedded(Features(values, owner, encoder, identity, arrays))


def check_same_encoder(images: EmbeddedSet, encoder: str, identity: str, width: int | None, other: str) -> None:
    """Refuse features that another encoder made. Names are compared only where an identity is unknown."""
    ours = images.tiles
    if ours.identity and identity:
        same = ours.identity == identity
    else:
        same = encoder in (ours.encoder, public_name(ours.encoder))

    if not same or width not in (None, ours.values.shape[1]):
        detail = " with other weights or settings" if ours.encoder == encoder else ""
        raise InputError(
            f"{images.origin} has features of the encoder '{ours.encoder}', but {other} uses '{encoder}'{detail}. "
            "Embed both with the same encoder."
        )
