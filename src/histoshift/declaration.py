"""A command is declared once, by its function's signature. Its docstring, its CLI and its saved settings follow."""

import inspect
import math
import numbers
import os
import textwrap
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from histoshift.notebook import showing_progress
from histoshift.options import Option

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_MOST_LISTED = 20
_KIND_NAMES = {Path: "path", list[Path]: "path or list of paths"}


def command(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make a function public: its docstring gains every parameter, and it shows progress in a notebook."""

    @wraps(function)
    def public(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        with showing_progress():
            return function(*arguments, **keywords)

    entries = [_documented(parameter, option) for parameter, option in options_of(function)]
    section = "\n".join(["Parameters", "----------", *entries, "", "Returns\n"])
    public.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("Returns\n", section, 1)

    # The docstring has the types in words, so help() need not spell them out.
    bare = [parameter.replace(annotation=parameter.empty) for parameter, _ in options_of(function)]
    public.__signature__ = inspect.Signature(bare)  # type: ignore[attr-defined]
    return public


def options_of(function: Callable[..., Any]) -> list[tuple[inspect.Parameter, Option]]:
    """Each parameter of a command, with its description."""
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    return [(parameter, parameter.annotation.__metadata__[0]) for parameter in parameters]


def plain_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments as ``run.json`` holds them. Give it ``locals()`` before anything else is named."""
    return {name: _plain(value) for name, value in arguments.items() if name not in ("out", "overwrite")}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value] if len(value) <= _MOST_LISTED else f"<{len(value)} items>"
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _documented(parameter: inspect.Parameter, option: Option) -> str:
    """One entry of a NumPy-style list of parameters."""
    kind = option.python or _KIND_NAMES.get(option.kind, option.kind.__name__)
    if parameter.default is None:
        kind += f", default: {option.shown}" if option.shown else ", optional"
    elif parameter.default is not parameter.empty:
        kind += f", default {parameter.default!r}"
    description = textwrap.fill(option.help, 100, initial_indent="    ", subsequent_indent="    ")
    return f"{parameter.name} : {kind}\n{description}"
