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
from histoshift.features.scale import SOURCE_TILES, lasting_tiling, target_tiling
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.hardware import Hardware
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath
from histoshift.io.image_sets import EmbeddedSet, ImageSet
from histoshift.io.inputs import class_counts, without_test_rows
from histoshift.io.tables.severity import Severity
from histoshift.networks.weights import Encoder
from histoshift.options import EncoderLike

if TYPE_CHECKING:
    from histoshift.classification.finetuning import Trained, Trainer


@dataclass(frozen=True)
class Encoding:
    """``--encoder``, ``--stain`` and ``--reference``, as the user gave them."""

    encoder: EncoderLike | None = None
    stain: str = "none"
    reference: StrPath | None = None

    def open(self, default: str) -> Encoder:
        return open_encoder(default if self.encoder is None else self.encoder, self.stain, self.reference)


@dataclass(frozen=True)
class Scales:
    """The microns a pixel that the user gave for each site."""

    source: float | None = None
    target: float | None = None

    @classmethod
    def of(cls, both: float | None, source: float | None, target: float | None) -> "Scales":
        return cls(both if source is None else source, both if target is None else target)


@dataclass(frozen=True)
class TrainingOptions:
    """For the ways that train a network. Its checkpoints go to ``scratch``."""

    scratch: Path
    seed: int
    epochs: int | None


@dataclass(frozen=True)
class EmbeddedSites:
    """Both sites as features of ``encoder``. If a network was ``trained``, ``split`` is the source as it was split.

    ``cut`` is the tiling of the target's images, if they were tiled here.
    """

    pair: SitePair
    encoder: Encoder | None
    trained: "Trained | None" = None
    split: EmbeddedSet | None = None
    estimated_scale: bool = False
    cut: Tiling | None = None

    def test_accuracy(self) -> float | None:
        """The fine-tuned network's accuracy on the source's test images."""
        if self.trained is None or self.split is None:
            return None
        test = self.split.subset(self.split.column("split") == "test")
        called, _ = classify(self.trained.head, test.tiles, Severity())
        return float(np.mean(called == test.column("label")))


@dataclass(frozen=True)
class SiteEmbedder:
    """Embeds one source and one target in any of the ways. Torch is imported only for work that needs it."""

    source: ImageSet
    target: ImageSet
    encoding: Encoding
    scales: Scales
    hardware: Hardware
    training: TrainingOptions

    def __post_init__(self) -> None:
        self.source.mpps(self.scales.source)
        self.target.mpps(self.scales.target)

    def frozen(self, default: str = DEFAULT_ENCODER, *, whole: bool = False) -> EmbeddedSites:
        """Embed with the encoder asked for, else that of an ``.npz`` among the inputs, else ``default``.

        With ``whole``, each image is squeezed into one tile.
        """
        stored = [images for images in (self.source, self.target) if isinstance(images, EmbeddedSet)]
        if len(stored) == 2 and self.encoding == Encoding():
            return self._paired(without_test_rows(stored[0]), stored[1], None)

        if stored and self.encoding.encoder is None:
            default = known_encoder(stored[0].tiles.encoder, str(stored[0].origin))
        encoder = self.encoding.open(default)
        for images in stored:
            check_same_encoder(images, encoder.spec.name, encoder.spec.identity, None, "this run")
        return self._whole(encoder) if whole else self._tiled(encoder)

    def finetuned(self) -> EmbeddedSites:
        """The first half of the paper's method: fine-tune on a 64/16/20 split of the source, then embed."""
        from histoshift.classification.finetuning import split_images

        source, _ = self._surveyed
        split, _ = split_images(source, self.training.seed)
        trained = self._trainer().finetune(split, paper=True)

        embedder = Embedder(trained.encoder, self.hardware)
        split = embedder.embed(split, WHOLE)
        # Adaptation takes the whole source, as the paper's does, but for rows that the user marked as test.
        pair = SitePair(without_test_rows(replace(split, table=source.table)), embedder.embed(self.target, WHOLE))
        return EmbeddedSites(pair, trained.encoder, trained, split)

    def deep(self, method: str) -> EmbeddedSites:
        """Train a deep baseline end to end, then embed."""
        trained = self.train_deep(method)
        return replace(self._whole(trained.encoder), trained=trained)

    def train_deep(self, method: str, repeat: int = 0) -> "Trained":
        """Each ``repeat`` has its own seed."""
        source, target = map(without_test_rows, self._surveyed)
        return self._trainer(repeat).adapt(method, source, target)

    @cached_property
    def _surveyed(self) -> tuple[EmbeddedSet, EmbeddedSet]:
        return survey_images(self.source), survey_images(self.target)

    def _trainer(self, repeat: int = 0) -> "Trainer":
        from histoshift.classification.finetuning import Trainer

        options = self.training
        start = self.encoding.open(PAPER_ENCODER)
        return Trainer(start, self.hardware, options.scratch, options.seed + repeat, options.epochs)

    def _whole(self, encoder: Encoder) -> EmbeddedSites:
        embedder = Embedder(encoder, self.hardware)
        source = embedder.embed(without_test_rows(self.source), WHOLE)
        class_counts(source)
        return EmbeddedSites(SitePair(source, embedder.embed(self.target, WHOLE)), encoder)

    def _tiled(self, encoder: Encoder) -> EmbeddedSites:
        embedder = Embedder(encoder, self.hardware)
        source = embedder.embed(without_test_rows(self.source), Tiling(mpp=self.scales.source, most=SOURCE_TILES))
        class_counts(source)

        target = hash_images(self.target)
        if not target.has_pixels:
            return self._paired(source, embedder.embed(target, WHOLE), encoder)
        tiling, estimated = target_tiling(source.tiles, self.scales.source, target, self.scales.target, embedder)
        return self._paired(source, embedder.embed(target, tiling), encoder, tiling, estimated)

    def _paired(
        self,
        source: EmbeddedSet,
        target: EmbeddedSet,
        encoder: Encoder | None,
        used: Tiling | None = None,
        estimated: bool = False,
    ) -> EmbeddedSites:
        """The two sites, with a tiling that will cut tomorrow's photos as the one ``used`` cut today's."""
        tiles = source.tiles
        check_same_encoder(target, tiles.encoder, tiles.identity, tiles.values.shape[1], str(source.origin))

        tiling = lasting_tiling(used, tiles, target.tiles, self.scales.target, estimated=estimated)
        pair = SitePair(source, target, tiling=tiling, source_mpp=self.scales.source)
        return EmbeddedSites(pair, encoder, estimated_scale=estimated, cut=used)
