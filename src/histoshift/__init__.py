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
    from histoshift.viewer.view import view
    from histoshift.workflows.adapt import adapt
    from histoshift.workflows.compare import compare
    from histoshift.workflows.demo import demo
    from histoshift.workflows.doctor import doctor
    from histoshift.workflows.embed import embed
    from histoshift.workflows.evaluate import evaluate
    from histoshift.workflows.export import export
    from histoshift.workflows.finetune import finetune
    from histoshift.workflows.normalize import normalize
    from histoshift.workflows.nuclei import nuclei
    from histoshift.workflows.predict import predict
    from histoshift.workflows.segment_adapt import segment_adapt
    from histoshift.workflows.segment_run import segment_run
    from histoshift.workflows.segment_train import segment_train


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"histoshift.{name}")
    if name in __all__:
        return getattr(import_module(f"histoshift.{'viewer' if name == 'view' else 'workflows'}.{name}"), name)
    raise AttributeError(f"module 'histoshift' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})
