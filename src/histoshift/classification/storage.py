"""A predictor's files in a run's ``model`` folder. The keys and file names here are the stored schema."""

import math
from pathlib import Path
from typing import Any

import safetensors.numpy

from histoshift import methods
from histoshift.classification.predictor import Predictor
from histoshift.classification.source_look import SourceLook
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.features.encoders import load_encoder, save_encoder
from histoshift.features.tiles import Tiling
from histoshift.io.arrays import Arrays, pack
from histoshift.io.files import StrPath, read_json, write_bytes, write_json
from histoshift.io.tables.severity import Severity
from histoshift.methods import Adapter
from histoshift.methods.source_summary import SourceSummary
from histoshift.runs import format1
from histoshift.runs.loading import load_record
from histoshift.runs.model_folder import DESCRIPTION, opened_model


def save_predictor(predictor: Predictor, run: Path) -> None:
    """Write ``run/model``."""
    folder = run / "model"
    description = {
        "method": predictor.method,
        "encoder_name": predictor.encoder_name,
        "identity": predictor.identity,
        "known": predictor.known,
        "ranks": predictor.severity.ranks,
        "positive": predictor.severity.positive,
        "tiling": predictor.tiling.to_stored(),
        "classifier": _save_estimator(predictor.classifier, folder, "classifier"),
    }
    if predictor.unadapted:
        description["unadapted"] = _save_estimator(predictor.unadapted, folder, "unadapted")
    if predictor.source and predictor.source_look:
        write_bytes(folder / "source.safetensors", pack(predictor.source.to_stored()))
        write_bytes(folder / "source_look.safetensors", pack(predictor.source_look.to_stored()))
        description["source"] = {
            "classes": predictor.source.classes.tolist(),
            "resemblance": None if math.isnan(predictor.resemblance) else predictor.resemblance,
            "vouching_labels": predictor.vouching_labels,
        }

    write_json(folder / DESCRIPTION, description)
    write_bytes(folder / "screen.safetensors", pack(predictor.unfamiliar.to_stored()))
    if predictor.encoder:
        save_encoder(folder, predictor.encoder)


def load_predictor(run: StrPath) -> Predictor:
    """Open the model of a finished run. No code in it is run."""
    record = load_record(run)
    with opened_model(run) as folder:
        description = read_json(folder / DESCRIPTION)
        if record.format == 1:
            description = format1.migrated_classifier(description, record.settings)

        return Predictor(
            method=description["method"],
            classifier=_load_estimator(description, folder, "classifier", record.format),
            unadapted=_load_estimator(description, folder, "unadapted", record.format)
            if "unadapted" in description
            else None,
            unfamiliar=UnfamiliarCheck.from_stored(_arrays(folder, "screen")),
            severity=Severity(description["ranks"], description["positive"]),
            encoder_name=description["encoder_name"],
            identity=description["identity"],
            encoder=load_encoder(folder),
            known=description["known"],
            tiling=Tiling.from_stored(description["tiling"]),
            **(_load_source(description["source"], folder) if "source" in description else {}),
        )


def _load_source(about: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The fields of a predictor that concern its source."""
    return {
        "source": SourceSummary.from_stored(_arrays(folder, "source"), about["classes"]),
        "source_look": SourceLook.from_stored(_arrays(folder, "source_look")),
        "resemblance": math.nan if about["resemblance"] is None else float(about["resemblance"]),
        "vouching_labels": int(about["vouching_labels"]),
    }


def _save_estimator(estimator: Adapter, folder: Path, role: str) -> dict[str, Any]:
    """Write its arrays, and return the rest of it."""
    plain, arrays = estimator.get_state()
    write_bytes(folder / f"{role}.safetensors", pack(arrays))
    return {"estimator": type(estimator).__name__} | plain


def _load_estimator(description: dict[str, Any], folder: Path, role: str, stored_format: int) -> Adapter:
    kinds = {name: getattr(methods, name) for name in methods.__all__}
    plain = description[role]
    arrays = _arrays(folder, role)
    if stored_format == 1 and plain["estimator"] == "RobustUDALSP":
        arrays = format1.migrated_robust(plain, arrays)
    return kinds[plain["estimator"]].from_state(plain, arrays)


def _arrays(folder: Path, name: str) -> Arrays:
    return safetensors.numpy.load((folder / f"{name}.safetensors").read_bytes())
