"""Make a pathology model work on images unlike those it was trained on. For research, not diagnosis.

Each command of the command line is a function here, with the same defaults. Start with ``histoshift.demo()``.
The estimators on features are in ``histoshift.methods``.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from histoshift import errors, progress
from histoshift.commands.adapt import adapt
from histoshift.commands.compare import compare
from histoshift.commands.demo import demo
from histoshift.commands.doctor import doctor
from histoshift.commands.embed import embed
from histoshift.commands.evaluate import evaluate
from histoshift.commands.export import export
from histoshift.commands.finetune import finetune
from histoshift.commands.normalize import normalize
from histoshift.commands.nuclei import nuclei
from histoshift.commands.predict import predict
from histoshift.commands.segment_adapt import segment_adapt
from histoshift.commands.segment_run import segment_run
from histoshift.commands.segment_train import segment_train
from histoshift.version import __version__
from histoshift.viewer.view import view

if TYPE_CHECKING:
    from histoshift import methods as methods

__all__ = [
    "__version__",
    "adapt",
    "compare",
    "demo",
    "doctor",
    "embed",
    "errors",
    "evaluate",
    "export",
    "finetune",
    "normalize",
    "nuclei",
    "predict",
    "progress",
    "segment_adapt",
    "segment_run",
    "segment_train",
    "view",
]


def __getattr__(name: str) -> ModuleType:
    """``methods`` is imported on first use, since scikit-learn takes a second to load."""
    if name == "methods":
        return import_module("histoshift.methods")
    raise AttributeError(f"module 'histoshift' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "methods"])
