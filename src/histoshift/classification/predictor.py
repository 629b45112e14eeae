"""A whole predictor: an encoder, the adapted classifier, the unadapted one to compare it with, and a screen."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from histoshift import methods
from histoshift.classification.unfamiliar import REASONS, Screen
from histoshift.features.copies import image_digests
from histoshift.features.encoders import load_encoder, save_encoder
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.arrays import pack
from histoshift.io.feature_files import Features
from histoshift.io.files import StrPath, read_json, write_bytes, write_json
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.severity import Severity
from histoshift.io.tables.sheets import with_passed_columns
from histoshift.methods.base import Adapter, group_means
from histoshift.metrics.pooling import pool_tiles
from histoshift.networks.weights import Encoder
from histoshift.runs.folder import read_run, recorded_severity
from histoshift.runs.model_folder import DESCRIPTION, opened_model

#: An image is ``uncertain`` if its class has a lower probability than this.
SURE = 0.9
_ESTIMATORS = ("classifier", "unadapted")
_PLAIN = ("method", "encoder_name", "identity", "known")
_DECIMALS = 6


@dataclass
class Predictor:
    """``encoder`` is ``None`` if the model was fitted on features; their ``encoder_name`` and ``identity`` remain.

    A network that was trained end to end has no ``unadapted`` classifier on its features.
    ``known`` gives, by content hash, the target images whose labels were supplied, and ``""`` for their copies.
    """

    method: str
    classifier: Adapter
    unadapted: Adapter | None
    screen: Screen
    severity: Severity
    encoder_name: str
    identity: str
    encoder: Encoder | None = None
    known: dict[str, str] = field(default_factory=dict)
    tiling: Tiling = WHOLE

    @property
    def classes(self) -> list[str]:
        return self.classifier.classes_.tolist()

    @property
    def levels(self) -> np.ndarray:
        return self.severity.levels(self.classes)

    def predict(self, images: EmbeddedSet) -> pd.DataFrame:
        """The table of ``predictions.csv`` for an embedded set. Each row depends on its own image alone."""
        tiles, names = images.tiles, self.classifier.classes_
        labels, adapted = classify(self.classifier, tiles, self.severity)
        told = [self.known.get(digest.tobytes().hex()) for digest in image_digests(images)]
        given = np.array([label or "" for label in told])
        labels, adapted = (
            np.where(given == "", labels, given),
            np.where(given[:, None] == "", adapted, given[:, None] == names),
        )
        reasons = group_means(self.screen.reasons(tiles).astype(float), tiles.owner) > 0.5
        unfamiliar, unsure = reasons.any(axis=1), adapted[labels[:, None] == names] < SURE
        table = pd.DataFrame({"image": images.table["image"], "label": labels})
        table[[f"p_{name}" for name in names]] = adapted.round(_DECIMALS)
        table["flag"] = np.select([unfamiliar, unsure], ["unfamiliar", "uncertain"], "")
        table["reason"] = np.select(list(reasons.T), REASONS, "")
        table["unadapted"] = classify(self.unadapted, tiles, self.severity)[0] if self.unadapted else ""
        table["known"] = ["" if label is None else "yes" if label else "copy" for label in told]
        return with_passed_columns(table, images.table)

    def save(self, run: Path) -> None:
        """Write ``run/model``."""
        folder = run / "model"
        description = (
            {name: getattr(self, name) for name in _PLAIN} | asdict(self.severity) | {"tiling": asdict(self.tiling)}
        )
        for role in filter(vars(self).get, _ESTIMATORS):
            estimator = getattr(self, role)
            plain, arrays = estimator.get_state()
            description[role] = {"estimator": type(estimator).__name__} | plain
            write_bytes(folder / f"{role}.safetensors", pack(arrays))
        write_bytes(folder / "screen.safetensors", pack(self.screen.arrays()))
        write_json(folder / DESCRIPTION, description)
        if self.encoder:
            save_encoder(folder, self.encoder)

    @classmethod
    def load(cls, run: StrPath) -> Self:
        """Open the model of a finished run. No code in it is run."""
        with opened_model(run) as folder:
            description = read_json(folder / DESCRIPTION)
            kinds = {name: getattr(methods, name) for name in methods.__all__}
            parts: dict = {name: description[name] for name in _PLAIN} | {
                "unadapted": None,
                "severity": recorded_severity(read_run(run)),
                "tiling": Tiling(**description["tiling"]),
            }
            for role in filter(description.get, _ESTIMATORS):
                parts[role] = kinds[description[role]["estimator"]].from_state(description[role], _arrays(folder, role))
            return cls(**parts, screen=Screen.from_arrays(_arrays(folder, "screen")), encoder=load_encoder(folder))


def classify(classifier: Adapter, tiles: Features, severity: Severity) -> tuple[np.ndarray, np.ndarray]:
    """Each image's label and probabilities."""
    probabilities, classes = classifier.predict_proba(tiles.values), classifier.classes_.tolist()
    if len(tiles.first) < len(probabilities):
        levels = severity.levels(classes)
        probabilities = np.array([pool_tiles(probabilities[rows], levels) for rows in tiles.by_image()])
    return classifier.decide(probabilities), probabilities


def _arrays(folder: Path, name: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load((folder / f"{name}.safetensors").read_bytes())
