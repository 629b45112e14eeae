"""The commands. Each hands its arguments, by name, to the function of the same name."""

import atexit
import gc
import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from histoshift import __version__
from histoshift.catalog import DEFAULT_ARCHITECTURE, DEFAULT_ENCODER
from histoshift.cli import options as o
from histoshift.cli.console import call
from histoshift.cli.segment import segment

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(segment, name="segment")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"histoshift {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make a pathology model work on images unlike those it was trained on. For research, not diagnosis."""


@app.command()
def demo(
    out: o.Out = Path("histoshift-demo"),
    encoder: o.Encoder = DEFAULT_ENCODER,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Run the main job on a small synthetic pair of sites."""
    typer.echo(call("demo", locals()))


@app.command()
def adapt(
    source: o.Source,
    target: o.Target,
    out: o.Out,
    method: o.Method = None,
    encoder: o.AnyEncoder = None,
    preset: o.Preset = None,
    stain: o.Stain = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    source_mpp: o.SourceMpp = None,
    target_mpp: o.TargetMpp = None,
    epochs: o.Epochs = None,
    classes: o.Classes = None,
    positive: o.Positive = None,
    order: o.Order = None,
    prevalence: Annotated[str | None, Option(help="The target's known mix: 0.1, 10% or name=0.1,name=0.3.")] = None,
    sensitivity: Annotated[float | None, Option(help="The share of positives to find, such as 0.98.")] = None,
    known: Annotated[
        Path | None, Option(help="A sheet that labels a few target images. They are never scored.")
    ] = None,
    params: o.Params = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Classify one site's images from another site's labels."""
    typer.echo(call("adapt", locals()))


@app.command()
def predict(
    run: o.Run,
    images: o.Target,
    out: o.Out,
    encoder: Annotated[str | None, Option(help="The weights, for a model that was fitted on .npz features.")] = None,
    mpp: o.Mpp = None,
    positive: o.Positive = None,
    order: o.Order = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Classify new images with a saved model."""
    typer.echo(call("predict", locals()))


@app.command()
def evaluate(
    run: o.Run,
    truth: Annotated[
        Path, Argument(help="True labels (a labelled folder, a sheet or an .npz), or a study with outlines.")
    ],
    positive: o.Positive = None,
    order: o.Order = None,
    classes: o.Classes = None,
    seed: o.Seed = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a run's predictions against true labels."""
    result = call("evaluate", {name: value for name, value in locals().items() if name != "as_json"})
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else result)


@app.command()
def embed(
    images: o.Images,
    out: Annotated[Path, Option(help="The .npz file to write.")],
    encoder: o.Encoder = DEFAULT_ENCODER,
    stain: o.Stain = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    tile_microns: Annotated[
        float | None, Option(min=1, help="A tile's side where the scale is known.", show_default="256")
    ] = None,
    tile_pixels: Annotated[
        int | None, Option(min=16, help="A tile's side in large images with no scale.", show_default="448")
    ] = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write images' features to a file that adapt and predict also take."""
    typer.echo(call("embed", locals()))


@app.command()
def compare(
    source: o.Source,
    target: o.Target,
    out: o.Out,
    truth: Annotated[Path | None, Option(help="The target's true labels, used only to score.")] = None,
    methods: Annotated[str | None, Option(help="A,B,... or all.", show_default="all that work on features")] = None,
    encoder: o.AnyEncoder = None,
    preset: o.Preset = None,
    stain: Annotated[str, Option(help="none, macenko or both.")] = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    source_mpp: o.SourceMpp = None,
    target_mpp: o.TargetMpp = None,
    sweep: Annotated[bool, Option("--sweep", help="Also vary UDALSP's p, alpha, beta and lambda.")] = False,
    repeats: Annotated[int, Option(min=1, help="How often to train each deep method.")] = 3,
    epochs: o.Epochs = None,
    classes: o.Classes = None,
    positive: o.Positive = None,
    order: o.Order = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Run several methods on one pair of sites."""
    typer.echo(call("compare", locals()))


@app.command()
def finetune(
    data: Annotated[Path, Argument(help="Labelled images: a folder with a subfolder for each class, or a sheet.")],
    out: o.Out,
    arch: Annotated[
        str | None, Option(help="The weights to start from, as --encoder.", show_default=DEFAULT_ARCHITECTURE)
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A .pth or .safetensors file of pretrained weights for --arch.")
    ] = None,
    via: Annotated[
        list[Path] | None, Option(help="Train on this first: labelled images, or outlined ones. Repeat it for a chain.")
    ] = None,
    via_nuclei: Annotated[
        Path | None, Option(help="Then train on these unlabelled images, clustered by their nuclei.")
    ] = None,
    via_epochs: Annotated[
        int | None, Option(min=1, help="The most epochs of each earlier step.", show_default="as --epochs")
    ] = None,
    mpp: Annotated[float | None, Option(help="Microns a pixel of the images that patches are cut from.")] = None,
    test: Annotated[Path | None, Option(help="Labelled images to score on.", show_default="cases set aside")] = None,
    case_pattern: Annotated[
        str | None, Option(help="A regular expression that finds the case in a file's name.")
    ] = None,
    baseline: Annotated[bool, Option("--baseline", help="Also train in one stage, on the same split.")] = False,
    freeze: Annotated[bool, Option("--freeze", help="In the last step, train only a linear head.")] = False,
    preset: o.Preset = None,
    epochs: o.Epochs = None,
    batch_size: Annotated[int | None, Option(min=2, help="Images a step.")] = None,
    lr: Annotated[float | None, Option(help="The learning rate.")] = None,
    stain: o.Stain = "none",
    reference: o.Reference = None,
    classes: o.Classes = None,
    positive: o.Positive = None,
    order: o.Order = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Train a pretrained network on labelled images, for predict or as an encoder."""
    typer.echo(call("finetune", locals()))


@app.command()
def normalize(images: o.Images, out: o.Out, reference: o.Reference = None, overwrite: o.Overwrite = False) -> None:
    """Repaint images in one stain, by Macenko's method."""
    typer.echo(call("normalize", locals()))


@app.command()
def nuclei(
    images: o.Images,
    out: o.Out,
    mpp: o.Mpp = None,
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Count and outline nuclei, with no training."""
    typer.echo(call("nuclei", locals()))


@app.command()
def view(
    run: o.Run,
    port: Annotated[int, Option(min=0, max=65535, help="The port on this machine.", show_default="any free one")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    images: Annotated[Path | None, Option(help="Where the images are, if they have moved.")] = None,
    audit_size: Annotated[int, Option(min=1, help="How many images the audit has.")] = 50,
    audit_sheet: Annotated[
        Path | None, Option(help="Serve nothing: write the audit's pictures and sheet to this folder.")
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Look at a run in the browser, and measure its accuracy by a blinded audit."""
    result = call("view", locals())
    typer.echo(result)
    if audit_sheet is None:
        typer.echo("Open that address in a browser on this machine. Ctrl-C stops it.", err=True)
        result.wait()


@app.command()
def export(
    run: o.Run,
    out: o.Out,
    pictures: Annotated[bool, Option("--pictures", help="Add a few pictures of tissue.")] = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a model and a report that name no file, case or patient."""
    typer.echo(call("export", locals()))


@app.command()
def doctor(
    carry: Annotated[
        Path | None, Option(help="Put the default weights in this folder, for a machine with no internet.")
    ] = None,
    clear_cache: Annotated[bool, Option("--clear-cache", help="Delete the cached features and outlines.")] = False,
) -> None:
    """Check this machine: versions, device, cache, slide formats and weights."""
    typer.echo(call("doctor", locals()))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every file name.
    # Importing the libraries makes a million objects, and searching them for cycles is a quarter of the start-up.
    gc.set_threshold(200_000, 20, 50)
    atexit.register(gc.freeze)
    app()
