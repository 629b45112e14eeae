"""The migration from format 1. It works in memory, and leaves the files as they are."""

import re
from dataclasses import asdict
from typing import Any

import numpy as np

from histoshift.io.arrays import Arrays
from histoshift.io.tables.labels import fold
from histoshift.io.tables.severity import Severity

# Format 1 stored a positive class without saying whether it was the user's, or this guess.
_GUESSED_DISEASE = re.compile(
    r"malign|cancer|tumou?r|(?<!str)oma|metasta|dysplas|disease|abnormal|positiv|_(aca|scc)$|^(pos|yes|true|1)$"
)
_GUESSED_HEALTH = re.compile(
    r"benign|(?<!ab)normal|healthy|negativ|control|^non|^not?\b|^not?_|free$|_n$|^(neg|false|0)$"
)


def migrated_record(stored: dict[str, Any]) -> dict[str, Any]:
    """A ``run.json``. Its ``format`` stays 1, since the other files in its folder do."""
    record = dict(stored)
    settings = stored["settings"]

    if stored["command"] == "finetune":
        # Its positive class was the one that it was scored on, even if that was only the last of two.
        record["scored_class"] = stored["positive"]
        record |= asdict(Severity.of(stored["classes"], settings.get("positive")))
    elif "method_title" in stored:
        record |= asdict(stored_severity(stored["classes"], stored["positive"], settings))

    if stored["command"] == "segment train":
        # It listed the images that it only validated on as learnt from, and left a given order in its settings.
        record["learnt_from"] = sorted(set(stored["learnt_from"]) - set(stored.get("held_out", [])))
        order = settings.get("stages") or []
        record["stage_order"] = [name.strip() for name in order.split(",")] if isinstance(order, str) else order
    return record


def migrated_classifier(stored: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A ``model.json``, of a run that had these ``settings``."""
    return stored | asdict(stored_severity(stored["classifier"]["classes"], stored["positive"], settings))


def migrated_robust(plain: dict[str, Any], arrays: Arrays) -> Arrays:
    """The arrays of a ``RobustUDALSP`` that ``plain`` describes.

    It had one boundary and no draws, a fixed ``anchor`` and ``edge``, and no correction near labelled rows.
    """
    classes, width = arrays["coef_"].shape
    return arrays | {
        "slopes_": arrays["scale_"].reshape(1),
        "biases_": arrays["log_prior_"].reshape(1, classes),
        "anchor_": np.asarray(float(plain["params"]["anchor"])),
        "edge_rate_": np.asarray(float(plain["params"]["edge"])),
        "target_mean_": np.zeros(width),
        "known_rows_": np.zeros((0, width)),
        "known_weights_": np.zeros((0, classes)),
        "resemblance_": np.asarray(np.nan),
        "borne_out_": np.asarray(False),
        "contradicted_": np.asarray(0.0),
    }


def stored_severity(classes: list[str], positive: str | None, settings: dict[str, Any]) -> Severity:
    """The user's positive class stands. One that was guessed gives way to what is beyond doubt."""
    chosen = settings.get("positive") is not None or positive != _guessed_positive(classes)
    return Severity.of(classes, positive if chosen else None)


def _guessed_positive(classes: list[str]) -> str | None:
    unwell = [name for name in classes if not _GUESSED_HEALTH.search(fold(name))]
    diseased = [name for name in unwell if _GUESSED_DISEASE.search(fold(name))]
    return next((names[0] for names in (diseased, unwell) if len(names) == 1), None)
