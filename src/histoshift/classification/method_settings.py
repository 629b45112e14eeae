"""From what the user typed about a method to its estimator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from histoshift import methods
from histoshift.catalog import DEFAULT_METHOD, METHODS, is_paper, method_name
from histoshift.errors import SettingError, some, unknown
from histoshift.io.tables.labels import find_class
from histoshift.methods import Ability, Adapter

Parameters = str | Mapping[str, float] | None
Prevalence = float | str | Mapping[str, float] | None


@dataclass(frozen=True)
class Aims:
    """What the user knows of the target, or wants of it. Only a calibrated method can use these."""

    prevalence: Prevalence = None
    sensitivity: float | None = None
    has_known_labels: bool = False


@dataclass(frozen=True)
class ChosenMethod:
    """A method by its ``name`` in the catalogue. Under the ``paper``'s preset, the encoder is fine-tuned first."""

    name: str
    paper: bool
    estimator: Adapter

    @classmethod
    def of(cls, method: str | None, preset: str | None, params: Parameters, epochs: int | None) -> "ChosenMethod":
        paper = is_paper(preset)
        name = method_name(method or ("udalsp" if paper else DEFAULT_METHOD))
        deep = METHODS[name].deep
        if deep and params:
            raise SettingError(f"--params is for methods on features, not {name}. Use --epochs to shorten it.")
        if epochs is not None and not (deep or paper):
            raise SettingError(f"--epochs is for --preset paper and the deep methods. {name} trains no network.")
        return cls(name, paper, make_estimator("none" if deep else name, params))

    @property
    def deep(self) -> bool:
        """Whether it trains a network end to end, so that ``estimator`` goes unused."""
        return METHODS[self.name].deep

    def refuse_aims(self, aims: Aims) -> None:
        """Refuse any aim, unless the method is calibrated."""
        if Ability.CALIBRATION not in self.estimator.supports and aims != Aims():
            raise SettingError(f"--prevalence, --sensitivity and --known need --method robust, not {self.name}.")

    def aim(self, aims: Aims, classes: list[str], positive: str | None) -> None:
        """Set the estimator's parameters from ``aims``, or refuse those that it cannot meet."""
        self.refuse_aims(aims)
        if Ability.CALIBRATION not in self.estimator.supports:
            return

        if positive is None and aims.sensitivity is not None:
            raise SettingError(f"--sensitivity needs a class. Give --positive one of: {some(classes, 20)}.")
        shares = _shares(aims.prevalence, classes, positive)
        self.estimator.set_params(prevalence=shares, sensitivity=aims.sensitivity, positive=positive)
        self.estimator.check_settings(classes)


def make_estimator(method: str, params: Parameters = None) -> Adapter:
    """A method's estimator, with any of its numeric parameters set from ``name=value,...``."""
    estimator = getattr(methods, METHODS[method].estimator)()
    defaults = {name: value for name, value in estimator.get_params().items() if isinstance(value, int | float)}

    for typed, value in _pairs(params or {}):
        name = "lam" if typed == "lambda" else typed
        if name not in defaults:
            raise unknown(f"parameter of {method}", name, defaults)
        estimator.set_params(**{name: _number(name, value, type(defaults[name]))})
    return estimator


def _pairs(given: str | Mapping[str, float]) -> list[tuple[str, str]]:
    """The names and values of ``name=value,name=value``, or of a mapping."""
    if not isinstance(given, str):
        return [(name, str(value)) for name, value in given.items()]
    parts = (part.rpartition("=") if "=" in part else (part, "", "") for part in given.split(","))
    return [(name.strip(), value) for name, _, value in parts]


def _number(name: str, text: str, kind: type) -> float:
    try:
        value = float({"True": "1", "False": "0"}.get(text, text))
        if kind(value) != value or not 0 <= value < np.inf:
            raise ValueError(text)
    except (ValueError, OverflowError) as error:
        wanted = "a number" if kind is float else "a whole number"
        raise SettingError(f"'{text}' is not a value for {name}. Write {name}= and {wanted}, 0 or more.") from error
    return kind(value)


def _shares(prevalence: Prevalence, classes: list[str], positive: str | None) -> dict[str, float] | None:
    """Read ``0.1``, ``10%`` or ``name=0.1,name=0.3``."""
    if prevalence is None:
        return None
    if isinstance(prevalence, Mapping) or (isinstance(prevalence, str) and "=" in prevalence):
        pairs = _pairs(prevalence)
    elif positive is None:
        raise SettingError(f"--prevalence needs class names, as in {classes[0]}=0.1, or give --positive.")
    else:
        pairs = [(positive, str(prevalence))]
    return {find_class(name, classes, "--prevalence"): _share(text) for name, text in pairs}


def _share(text: str) -> float:
    try:
        number = float(text.replace("%", "").replace(",", "."))
    except ValueError as error:
        raise SettingError(f"Cannot read --prevalence '{text}'. Write it as 0.1, 10% or name=0.1.") from error
    return number / 100 if "%" in text else number
