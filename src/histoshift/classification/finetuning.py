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
from histoshift.classification.image_batches import Pixels, labelled_feed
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
from histoshift.networks.training import Batch, Feed, Schedule, save_tensors, train
from histoshift.networks.weights import Encoder

log = logging.getLogger(__name__)

#: Section 5.2 of the UDALSP paper.
PAPER = Schedule(60, 32, "sgd", 0.001)
_DEFAULT = Schedule(20, 16, "adamw", 2e-4, "cosine", weight_decay=0.01, patience=5)
_HEAD = Schedule(40, 32, "adamw", 1e-3, "cosine", weight_decay=0.01, patience=10)
_TRANSFORMER_RATE, _UNNORMED_RATE = 1e-5, 3e-5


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

    def finetune(self, images: EmbeddedSet, *, paper: bool, freeze: bool = False, best: bool = False) -> Trained:
        """Fit the ``train`` rows of a surveyed and split set, watching its ``val`` rows.

        With ``freeze`` only the new head is trained. ``best`` makes the paper's schedule keep its best epoch.
        """
        training, validation = (images.subset(images.column("split") == part) for part in ("train", "val"))
        counts = np.array(list(class_counts(training).values()))
        if freeze:
            return self._fit_head(training, validation, counts.mean() / counts)

        def build(backbone: Backbone) -> tuple[Classifier, Schedule]:
            if paper:
                return Classifier(backbone, len(counts)), replace(PAPER, patience=PAPER.epochs if best else None)
            normed = any(isinstance(layer, torch.nn.BatchNorm2d) for layer in backbone.modules())
            rate = _DEFAULT.rate if normed else _TRANSFORMER_RATE if backbone.is_transformer else _UNNORMED_RATE
            return Classifier(backbone, len(counts), 1e-3 / rate, counts.mean() / counts), replace(_DEFAULT, rate=rate)

        return self._train("finetuned", build, training, validation=validation, rich=not paper)

    def _fit_head(self, training: EmbeddedSet, validation: EmbeddedSet, weights: np.ndarray) -> Trained:
        embedder, classes, schedule = (
            Embedder(self.encoder, self.hardware),
            list(class_counts(training)),
            self._changed(_HEAD),
        )
        sets = []
        for images in (embedder.embed(own, WHOLE) for own in (training, validation)):
            order = np.argsort(images.hashes, kind="stable")
            sets.append(
                {
                    "pixels": images.tiles.values[order],
                    "labels": np.searchsorted(classes, images.column("label")[order]),
                }
            )
        rows = sets[0]["pixels"]
        task, steps = LinearProbe(rows, len(classes), weights), -(-len(rows) // schedule.batch)

        def epoch(rng: np.random.Generator) -> list[Batch]:
            return [
                {k: v[own] for k, v in sets[0].items()} for own in np.array_split(rng.permutation(len(rows)), steps)
            ]

        with TemporaryDirectory() as folder:
            feed, device = Feed(steps, epoch, lambda: sets[1:]), choose_device("cpu", "float32")
            history = train(task, feed, schedule, device, self.seed, Path(folder) / "head")
        return Trained(self.encoder, _head(task, classes), schedule, pd.DataFrame(history))

    def _changed(self, schedule: Schedule) -> Schedule:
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
        device, classes = choose_device(self.hardware.device, self.hardware.precision), list(class_counts(training))
        backbone = load_backbone(self.encoder)
        torch.manual_seed(self.seed)
        task, schedule = build(backbone)
        schedule = self._changed(schedule)
        sets = training, validation, target
        content = [
            images and sorted(zip(images.hashes, images.column("label").tolist(), strict=True)) for images in sets
        ]
        job = data_hash(name, rich, self.encoder.spec.identity, asdict(schedule), asdict(device), self.seed, content)[
            :16
        ]
        held_out, unlabelled = (Pixels(images, self.encoder.spec) if images else None for images in sets[1:])
        pixels = Pixels(training, self.encoder.spec)
        feed: Feed = labelled_feed(pixels, classes, schedule.batch, rich=rich, validation=held_out, target=unlabelled)
        history = train(task, feed, schedule, device, self.seed, self.scratch / f"{job}.checkpoint")
        head = _head(task, classes)
        backbone, weights = task.exported_backbone(), self.scratch / f"{job}.safetensors"
        save_tensors(weights, backbone.network.state_dict())
        title = f"{backbone.spec.name.removesuffix(f' ({name})')} ({name})"
        spec = replace(backbone.spec, name=title, digest=file_hash(weights))
        return Trained(Encoder(spec, weights), head, schedule, pd.DataFrame(history))


def _head(task: Classifier, classes: list[str]) -> NetworkHead:
    arrays = {f"{n}_": torch.column_stack([v.weight, v.bias]).detach().numpy() for n, v in task.layers().items()}
    width = {"n_features_in_": np.array(task.backbone.width)}
    return NetworkHead.from_state({"params": {}, "classes": classes}, arrays | width)


def split_images(images: EmbeddedSet, seed: int, *, test: bool = True) -> tuple[EmbeddedSet, np.ndarray]:
    """A surveyed set with a full ``split`` column, and its groups of copies. No case or copy is in two parts."""
    (copies,) = copy_groups(images)
    labels, groups = images.column("label"), independent_groups(images.column("case"), copies)
    # Numbered by content, so that names and order do not change the split.
    groups = pd.Series(images.hashes).groupby(groups).transform("min").to_numpy(dtype=str)
    parts = split_groups(labels, groups, images.column("split"), seed)
    if not test:
        parts[parts == "test"] = "train"
        parts[np.isin(groups, groups[~np.isin(labels, labels[parts == "train"])])] = "train"
    if lacking := sorted(set(labels) - set(labels[parts == "train"])):
        raise InputError(f"{images.origin} leaves no training image of {some(lacking)}. Give more cases of each class.")
    if "val" not in parts or (test and "test" not in parts):
        raise InputError(
            f"{images.origin} has {counted(len(set(groups)), 'independent case')}, too few to hold some out. "
            "Give at least three cases, or distinct images, of each class."
        )
    log.info("Split by case and copy: %s.", ", ".join(f"{(parts == p).sum()} {p}" for p in ("train", "val", "test")))
    return replace(images, table=images.table.assign(split=parts)), copies
