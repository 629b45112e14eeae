"""The command line. Each command's arguments, defaults and help come from its function's signature."""

import atexit
import gc
import inspect
import io
import json
import os
import sys
from typing import Annotated, Any

import typer

import histoshift
from histoshift.cli.translation import as_command_line

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
segment = typer.Typer(no_args_is_help=True, help="Learn outlines, adapt them to a disease, and find them in slides.")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"histoshift {histoshift.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make a pathology model work on images unlike those it was trained on. For research, not diagnosis."""


def _show_scores(scores: Any, as_json: bool) -> None:
    typer.echo(json.dumps(scores.to_dict(), indent=2) if as_json else scores)


def _serve(viewer: Any) -> None:
    """``view`` gives a running server, unless it was only asked for the audit's sheet."""
    typer.echo(viewer)
    if hasattr(viewer, "wait"):
        typer.echo("Open that address in a browser on this machine. Ctrl-C stops it.", err=True)
        viewer.wait()


_AS_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print JSON.")],
)

app.command("demo")(as_command_line(histoshift.demo))
app.command("adapt")(as_command_line(histoshift.adapt))
app.command("predict")(as_command_line(histoshift.predict))
app.command("evaluate")(as_command_line(histoshift.evaluate, _show_scores, _AS_JSON))
app.command("embed")(as_command_line(histoshift.embed))
app.command("compare")(as_command_line(histoshift.compare))
app.command("finetune")(as_command_line(histoshift.finetune))
app.command("normalize")(as_command_line(histoshift.normalize))
app.command("nuclei")(as_command_line(histoshift.nuclei))
app.command("view")(as_command_line(histoshift.view, _serve))
app.command("export")(as_command_line(histoshift.export))
app.command("doctor")(as_command_line(histoshift.doctor))

segment.command("train")(as_command_line(histoshift.segment_train))
segment.command("adapt")(as_command_line(histoshift.segment_adapt))
segment.command("run")(as_command_line(histoshift.segment_run))
app.add_typer(segment, name="segment")


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every file name.

    # Importing the libraries makes a million objects, and searching them for cycles is a quarter of the start-up.
    gc.set_threshold(200_000, 20, 50)
    atexit.register(gc.freeze)
    app()
