"""From a command's Python signature to its command line."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from histoshift.cli.console import call
from histoshift.declaration import options_of
from histoshift.options import Option


def as_command_line(
    function: Callable[..., Any], show: Callable[..., None] = typer.echo, *extras: inspect.Parameter
) -> Callable[..., None]:
    """A function for typer, which calls ``function`` and hands its result to ``show``.

    ``extras`` are options that only the command line has. They go to ``show``.
    """

    def invoke(**arguments: Any) -> None:
        own = {extra.name: arguments.pop(extra.name) for extra in extras}
        show(call(function, arguments), **own)

    parameters = [_translated(parameter, option) for parameter, option in options_of(function)]
    invoke.__signature__ = inspect.Signature([*parameters, *extras])  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in [*parameters, *extras]}
    invoke.__doc__ = (function.__doc__ or "").partition("\n")[0]
    return invoke


def _translated(parameter: inspect.Parameter, option: Option) -> inspect.Parameter:
    """Inputs are positional, and ``out`` and all else are options. A switch that is off by default has no opposite."""
    if parameter.kind is not parameter.KEYWORD_ONLY and parameter.name != "out":
        return parameter.replace(annotation=Annotated[option.kind, typer.Argument(help=option.help)])

    flags = [f"--{parameter.name.replace('_', '-')}"] if parameter.default is False else []
    details = typer.Option(
        *flags,
        help=option.help,
        show_default=option.shown or True,
        min=option.least,
        max=option.most,
        rich_help_panel="Machine" if option.machine else None,
    )
    kind = option.kind | None if parameter.default is None else option.kind
    return parameter.replace(annotation=Annotated[kind, details])
