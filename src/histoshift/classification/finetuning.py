"""Train a whole network on images, and hand it back as an encoder and a head."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from histoshift.catalog import METHODS
from histoshift.classification.image_batches import Pixels, feature_feed, labelled_features, labelled_feed
from histoshift.device import choose_device
from histoshift.errors import InputError, counted, some
from histoshift.features.copies import copy_groups
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import WHOLE
from histoshift.hardware import Hardware
from histoshift.io.files import data_hash, file_hash
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.inputs import class_counts
from histoshift.methods import NetworkHead
from histoshift.metrics.groups import independent_groups
from histoshift.metrics.splits import split_groups
from histoshift.networks import adaptation_baselines as baselines
from histoshift.networks.backbone import Backbone, load_backbone
from histoshift.networks.classifier import Classifier, LinearProbe
from histoshift.networks.dcan import DCAN
from histoshift.networks.encoder_spec import Encoder
from histoshift.networks.training import Schedule, save_tensors, train

log = logging.getLogger(__name__)

#: Section 5.2 of the UDALSP paper.
PAPER = Schedule(60, 32, "sgd", 0.001)
_DEFAULT = Schedule(20, 16, "adamw", 2e-4, "cosine", weight_decay=0.01, patience=5)
_HEAD = Schedule(40, 32, "adamw", 1e-3, "cosine", weight_decay=0.01, patience=10)
_TRANSFORMER_RATE = 1e-5
_UNNORMED_RATE = 3e-5


@dataclass(frozen=True)
class Trained:
    """A trained network, its schedule, and one row of ``history`` an epoch."""

    encoder: Encoder
    head: NetworkHead
    schedule: Schedule
    history: pd.DataFrame


@dataclass(frozen=True)
class Trainer:
    """Trains from one pretrained ``encoder``. Checkpoints go to ``scratch``, named by all that decides the result.

    ``epochs``, ``batch`` and ``rate`` replace the schedule's own where they are given.
    """

    encoder: Encoder
    hardware: Hardware
    scratch: Path
    seed: int = 0
    epochs: int | None = None
    batch: int | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        self.encoder.spec.require_plain_network("Training")

    def finetune(self, images: EmbeddedSet, *, paper: bool, freeze: bool = False, best: bool = False) -> Trained:
        """Fit the ``train`` rows of a surveyed and split set, watching its ``val`` rows.

        With ``freeze`` only the new head is trained. ``best`` makes the paper's schedule keep its best epoch.
        """
        training = images.subset(images.column("split") == "train")
        validation = images.subset(images.column("split") == "val")
        counts = np.array(list(class_counts(training).values()))
        class_weights = counts.mean() / counts
        if freeze:
            return self._fit_head(training, validation, class_weights)

        def build(backbone: Backbone) -> tuple[Classifier, Schedule]:
            if paper:
                return Classifier(backbone, len(counts)), replace(PAPER, patience=PAPER.epochs if best else None)
            rate = _default_rate(backbone)
            return Classifier(backbone, len(counts), _HEAD.rate / rate, class_weights), replace(_DEFAULT, rate=rate)

        return self._train("finetuned", build, training, validation=validation, rich=not paper)

    def _fit_head(self, training: EmbeddedSet, validation: EmbeddedSet, class_weights: np.ndarray) -> Trained:
        """Train a linear head on features that are computed once."""
        classes = list(class_counts(training))
        schedule = self._changed(_HEAD)

        embedder = Embedder(self.encoder, self.hardware)
        features = labelled_features(embedder.embed(training, WHOLE), classes)
        held_out = labelled_features(embedder.embed(validation, WHOLE), classes)

        task = LinearProbe(features["pixels"], len(classes), class_weights)
        feed = feature_feed(features, held_out, schedule.batch)
        with TemporaryDirectory() as folder:
            history = train(task, feed, schedule, choose_device("cpu", "float32"), self.seed, Path(folder) / "head")
        return Trained(self.encoder, _head(task, classes), schedule, pd.DataFrame(history))

    def _changed(self, schedule: Schedule) -> Schedule:
        """The schedule with the user's changes."""
        changes = {key: value for key in ("epochs", "batch", "rate") if (value := getattr(self, key)) is not None}
        return replace(schedule, **changes)

    def adapt(self, method: str, source: EmbeddedSet, target: EmbeddedSet) -> Trained:
        """Train a deep baseline on the whole source and the unlabelled target. The last epoch is kept."""
        kind = DCAN if method == "dcan" else getattr(baselines, METHODS[method].estimator)

        def build(backbone: Backbone) -> tuple[Classifier, Schedule]:
            return kind(backbone, len(class_counts(source))), kind.schedule

        return self._train(method, build, source, target=target if kind.adapts else None, rich=False)

    def _train(
        self,
        name: str,
        build: Callable[[Backbone], tuple[Classifier, Schedule]],
        training: EmbeddedSet,
        *,
        rich: bool,
        validation: EmbeddedSet | None = None,
        target: EmbeddedSet | None = None,
    ) -> Trained:
        """Train the network that ``build`` makes of the encoder. ``rich`` is as in ``labelled_feed``."""
        device = choose_device(self.hardware.device, self.hardware.precision)
        classes = list(class_counts(training))
        spec = self.encoder.spec

        backbone = load_backbone(self.encoder)
        torch.manual_seed(self.seed)
        task, schedule = build(backbone)
        schedule = self._changed(schedule)

        content = [_content(images) for images in (training, validation, target)]
        job = data_hash(name, rich, spec.identity, asdict(schedule), asdict(device), self.seed, content)[:16]

        feed = labelled_feed(
            Pixels(training, spec),
            classes,
            schedule.batch,
            rich=rich,
            validation=Pixels(validation, spec) if validation else None,
            target=Pixels(target, spec) if target else None,
        )
        history = train(task, feed, schedule, device, self.seed, self.scratch / f"{job}.checkpoint")

        head = _head(task, classes)
        encoder = _saved_encoder(task.exported_backbone(), name, self.scratch / f"{job}.safetensors")
        return Trained(encoder, head, schedule, pd.DataFrame(history))


def _default_rate(backbone: Backbone) -> float:
    """A network without batch normalisation needs a lower learning rate."""
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in backbone.modules()):
        return _DEFAULT.rate
    return _TRANSFORMER_RATE if backbone.is_transformer else _UNNORMED_RATE


def _content(images: EmbeddedSet | None) -> list[tuple[str, str]] | None:
    """Each image's hash and label, whatever their names and order."""
    if images is None:
        return None
    return sorted(zip(images.hashes, images.column("label").tolist(), strict=True))


def _saved_encoder(backbone: Backbone, method: str, weights: Path) -> Encoder:
    """Save a trained backbone as ``weights``. Its name says once which ``method`` trained it."""
    save_tensors(weights, backbone.network.state_dict())
    suffix = f" ({method})"
    name = backbone.spec.name.removesuffix(suffix) + suffix
    return Encoder(replace(backbone.spec, name=name, digest=file_hash(weights)), weights)


def _head(task: Classifier, classes: list[str]) -> NetworkHead:
    """The layers after the backbone, as an estimator."""
    arrays = {
        f"{name}_": torch.column_stack([layer.weight, layer.bias]).detach().numpy()
        for name, layer in task.layers().items()
    }
    arrays["n_features_in_"] = np.array(task.backbone.width)
    return NetworkHead.from_state({"params": {}, "classes": classes}, arrays)


def split_images(images: EmbeddedSet, seed: int, *, test: bool = True) -> tuple[EmbeddedSet, np.ndarray]:
    """A surveyed set with a full ``split`` column, and its groups of copies. No case or copy is in two parts.

    Without ``test``, what would be the test part is trained on, as is any class that would otherwise not be.
    """
    (copies,) = copy_groups(images)
    labels = images.column("label")
    groups = independent_groups(images.column("case"), copies)
    # Numbered by content, so that names and order do not change the split.
    groups = pd.Series(images.hashes).groupby(groups).transform("min").to_numpy(dtype=str)

    parts = split_groups(labels, groups, images.column("split"), seed)
    if not test:
        parts[parts == "test"] = "train"
        untrained = ~np.isin(labels, labels[parts == "train"])
        parts[np.isin(groups, groups[untrained])] = "train"

    if lacking := sorted(set(labels) - set(labels[parts == "train"])):
        raise InputError(f"{images.origin} leaves no training image of {some(lacking)}. Give more cases of each class.")
    if "val" not in parts or (test and "test" not in parts):
        raise InputError(
            f"{images.origin} has {counted(len(set(groups)), 'independent case')}, too few to hold some out. "
            "Give at least three cases, or distinct images, of each class."
        )

    sizes = [f"{(parts == part).sum()} {part}" for part in ("train", "val", "test")]
    log.info("Split by case and copy: %s.", ", ".join(sizes))
    return replace(images, table=images.table.assign(split=parts)), copies
