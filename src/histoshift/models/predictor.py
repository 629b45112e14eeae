"""A whole predictor: an encoder, the adapted classifier, and the unadapted one to compare it with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from histoshift import methods
from histoshift.deep.weights import Encoder
from histoshift.io.cache import pack
from histoshift.io.features import Features
from histoshift.io.files import StrPath, read_json, write_bytes, write_json
from histoshift.io.inputs import ImageSet
from histoshift.methods import Adapter
from histoshift.models.store import DESCRIPTION, load_encoder, opened_model, save_encoder

_ESTIMATORS = ("classifier", "unadapted")
_DECIMALS = 6


@dataclass
class Predictor:
    """``encoder`` is ``None`` if the model was fitted on features; their ``encoder_name`` and ``identity`` remain."""

    method: str
    classifier: Adapter
    unadapted: Adapter
    encoder_name: str
    identity: str
    encoder: Encoder | None = None

    @property
    def classes(self) -> list[str]:
        return self.classifier.classes_.tolist()

    def predict(self, images: ImageSet) -> pd.DataFrame:
        """The table of ``predictions.csv`` for an embedded set. Each row depends on its own image alone."""
        adapted = per_image(self.classifier.predict_proba(images.tiles.values), images.tiles)
        plain = per_image(self.unadapted.predict_proba(images.tiles.values), images.tiles)
        names = self.classifier.classes_
        table = pd.DataFrame({"image": images.table["image"], "label": names[adapted.argmax(axis=1)]})
        table[[f"p_{name}" for name in names]] = adapted.round(_DECIMALS)
        table["flag"] = ""
        table["unadapted"] = names[plain.argmax(axis=1)]
        passed = images.table.drop(columns="image")
        return pd.concat(
            [table, passed.rename(columns=lambda name: f"input_{name}" if name in table else name)], axis=1
        )

    def save(self, run: Path) -> None:
        """Write ``run/model``."""
        folder = run / "model"
        description: dict = {"method": self.method, "encoder": self.encoder_name, "identity": self.identity}
        for role in _ESTIMATORS:
            estimator = getattr(self, role)
            plain, arrays = estimator.get_state()
            description[role] = {"estimator": type(estimator).__name__} | plain
            write_bytes(folder / f"{role}.safetensors", pack(arrays))
        write_json(folder / DESCRIPTION, description)
        if self.encoder:
            save_encoder(folder, self.encoder)

    @classmethod
    def load(cls, run: StrPath) -> Self:
        """Open the model of a finished run. No code in it is run."""
        with opened_model(run) as folder:
            description = read_json(folder / DESCRIPTION)
            known = {name: getattr(methods, name) for name in methods.__all__}
            classifier, unadapted = (
                known[description[role]["estimator"]].from_state(
                    description[role], safetensors.numpy.load((folder / f"{role}.safetensors").read_bytes())
                )
                for role in _ESTIMATORS
            )
            made_by = description["encoder"], description["identity"], load_encoder(folder)
            return cls(description["method"], classifier, unadapted, *made_by)


def per_image(values: np.ndarray, features: Features) -> np.ndarray:
    """Average one row a tile into one row an image."""
    return pd.DataFrame(values).groupby(features.owner).mean().to_numpy()
