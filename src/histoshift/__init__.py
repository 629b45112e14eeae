"""Make a pathology model work on images unlike those it was trained on. For research, not diagnosis.

Each command is a function of the same name. These and the modules ``errors``, ``methods`` and ``progress`` are
imported on first use, so that ``import histoshift`` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "adapt",
    "compare",
    "demo",
    "doctor",
    "embed",
    "evaluate",
    "export",
    "finetune",
    "normalize",
    "nuclei",
    "predict",
    "segment_adapt",
    "segment_run",
    "segment_train",
    "view",
]
_MODULES = ("errors", "methods", "progress")

if TYPE_CHECKING:
    from histoshift import errors as errors
    from histoshift import methods as methods
    from histoshift import progress as progress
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
    from histoshift.viewer.view import view


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"histoshift.{name}")
    if name in __all__:
        return getattr(import_module(f"histoshift.{'viewer' if name == 'view' else 'commands'}.{name}"), name)
    raise AttributeError(f"module 'histoshift' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})
