"""Refuse rows that a scikit-learn Pipeline hands on without transforming them."""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

from histoshift.errors import SettingError


def refuse_untransformed(**arguments: Any) -> None:
    """``arguments`` are those of a ``fit`` that hold rows, which must have been through the same transformers as ``X``.

    The rows cannot show this, since a shifted site looks like an untransformed one. So the Pipeline is asked.
    """
    given = {name: rows for name, rows in arguments.items() if rows is not None}
    for pipeline, parameters in _calling_pipelines():
        if not _has_transformers(pipeline):
            continue

        untouched = _untransformed_arguments(pipeline, parameters)
        for name, rows in given.items():
            if name in untouched or any(rows is other for other in untouched.values()):
                names = ", ".join(f'"{one}"' for one in given)
                requests = ", ".join(f"{one}=True" for one in given)
                raise SettingError(
                    f"The Pipeline transforms X but not {name}. Use Pipeline(transform_input=[{names}]), with "
                    f"sklearn.set_config(enable_metadata_routing=True) and the estimator's set_fit_request({requests})."
                )


def _has_transformers(pipeline: Pipeline) -> bool:
    transformers = [transformer for _, transformer in pipeline.steps[:-1]]
    return any(transformer not in (None, "passthrough") for transformer in transformers)


def _untransformed_arguments(pipeline: Pipeline, parameters: dict[str, Any]) -> dict[str, Any]:
    """The ``parameters`` of the Pipeline's ``fit`` that it hands on as they are, less any ``estimator__`` prefix."""
    transformed = pipeline.transform_input or []
    return {key.rpartition("__")[2]: rows for key, rows in parameters.items() if key not in transformed}


def _calling_pipelines() -> Iterator[tuple[Pipeline, dict[str, Any]]]:
    """Each Pipeline whose ``fit`` led here, with its keyword arguments. Only the call stack can tell them."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "fit":
            call = inspect.getargvalues(frame)
            if call.keywords and isinstance(call.locals.get("self"), Pipeline):
                yield call.locals["self"], call.locals[call.keywords]
        frame = frame.f_back
