"""The ways from two sets of images to features: a frozen encoder, the paper's fine-tuning, or a deep baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histoshift.catalog import DEFAULT_ENCODER, PAPER_ENCODER
from histoshift.classification.fitting import SitePair
from histoshift.classification.predictor import classify
from histoshift.features.embedding import Embedder, check_same_encoder, survey_images
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.features.scale import SOURCE_TILES, target_tiling, tiling_of
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.hardware import Hardware
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath
from histoshift.io.image_sets import ImageSet
from histoshift.io.inputs import class_counts, without_test_rows
from histoshift.io.tables.severity import Severity
from histoshift.networks.weights import Encoder

if TYPE_CHECKING:
    from histoshift.classification.finetuning import Trained, Trainer


@dataclass(frozen=True)
class Stage:
    """Both sites as features of ``encoder``. If a network was ``trained``, ``split`` is the source as it was split."""

    pair: SitePair
    encoder: Encoder | None
    trained: "Trained | None" = None
    split: ImageSet | None = None
    estimated_scale: bool = False

    def test_accuracy(self) -> float:
        """The trained network's accuracy on the source's test images."""
        assert self.trained and self.split
        test = self.split.subset(self.split.column("split") == "test")
        return float(np.mean(classify(self.trained.head, test.tiles, Severity())[0] == test.column("label")))


@dataclass(frozen=True)
class Stages:
    """``encoder`` is as the user gave it. Torch is imported only for work that needs it."""

    source: ImageSet
    target: ImageSet
    encoder: StrPath | None
    stain: str
    reference: StrPath | None
    hardware: Hardware
    scratch: Path
    seed: int
    epochs: int | None
    source_mpp: float | None = None
    target_mpp: float | None = None

    def __post_init__(self) -> None:
        self.source.mpps(self.source_mpp)
        self.target.mpps(self.target_mpp)

    def frozen(self, default: str = DEFAULT_ENCODER, *, whole: bool = False) -> Stage:
        """Embed with the encoder asked for, else that of an ``.npz`` among the inputs, else ``default``."""
        stored = [images for images in (self.source, self.target) if not images.has_pixels]
        if len(stored) == 2 and (self.encoder, self.stain, self.reference) == (None, "none", None):
            return self._embedded(None, whole)
        if stored and self.encoder is None:
            default = known_encoder(stored[0].tiles.encoder, str(stored[0].origin))
        encoder = self._open(default)
        for images in stored:
            check_same_encoder(images, encoder.spec.name, encoder.spec.identity, None, "this run")
        return self._embedded(encoder, whole)

    def finetuned(self) -> Stage:
        """The paper's first stage: fine-tune on a 64/16/20 split of the source, then embed."""
        from histoshift.classification.finetuning import split_images

        source, _ = self._surveyed
        split, _ = split_images(source, self.seed)
        trained = self._trainer(self.seed).finetune(split, paper=True)
        embedder = Embedder(trained.encoder, self.hardware)
        split = embedder.embed(split, WHOLE)
        # The second stage takes the whole source, as the paper does, but for rows that the user marked as test.
        pair = SitePair(without_test_rows(replace(split, table=source.table)), embedder.embed(self.target, WHOLE))
        return Stage(pair, trained.encoder, trained, split)

    def deep(self, method: str, repeat: int = 0, *, embed_source: bool = True) -> Stage:
        """Train a deep baseline end to end, then embed."""
        trained = self._trainer(self.seed + repeat).adapt(method, *map(without_test_rows, self._surveyed))
        if embed_source:
            return replace(self._embedded(trained.encoder, whole=True), trained=trained)
        target = Embedder(trained.encoder, self.hardware).embed(self.target, WHOLE)
        return Stage(SitePair(self.source, target), trained.encoder, trained)

    @cached_property
    def _surveyed(self) -> tuple[ImageSet, ImageSet]:
        return survey_images(self.source), survey_images(self.target)

    def _open(self, default: str) -> Encoder:
        return open_encoder(default if self.encoder is None else self.encoder, self.stain, self.reference)

    def _trainer(self, seed: int) -> "Trainer":
        from histoshift.classification.finetuning import Trainer

        return Trainer(self._open(PAPER_ENCODER), self.hardware, self.scratch, seed, self.epochs)

    def _embedded(self, encoder: Encoder | None, whole: bool) -> Stage:
        source, target, tiling, estimated = without_test_rows(self.source), self.target, WHOLE, False
        if encoder is not None:
            embedder = Embedder(encoder, self.hardware)
            source = embedder.embed(source, WHOLE if whole else Tiling(mpp=self.source_mpp, most=SOURCE_TILES))
            class_counts(source)
            if target.has_pixels and not whole:
                target = hash_images(target)
                tiling, estimated = target_tiling(source.tiles, self.source_mpp, target, self.target_mpp, embedder)
            target = embedder.embed(target, tiling)
        ours = source.tiles
        check_same_encoder(target, ours.encoder, ours.identity, ours.values.shape[1], str(source.origin))
        if not whole:
            # Tomorrow's photos are cut as today's were.
            cut = tiling_of(target.tiles, self.target_mpp)
            tiling = Tiling(
                tiling.microns or cut.microns,
                tiling.pixels or cut.pixels,
                self.target_mpp,
                assumed=len(target.tiles.owner) == len(target) and not estimated,
            )
        return Stage(SitePair(source, target, tiling=tiling), encoder, estimated_scale=estimated)
