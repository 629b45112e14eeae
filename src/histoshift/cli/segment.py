"""The ``segment`` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from histoshift.catalog import DEFAULT_ARCHITECTURE
from histoshift.cli import options as o
from histoshift.cli.console import call

segment = typer.Typer(no_args_is_help=True, help="Learn outlines, adapt them to a disease, and find them in slides.")


@segment.command("train")
def segment_train(
    study: Annotated[
        Path, Argument(help="A sheet with 'image' and 'mask', or a folder of images and annotation files.")
    ],
    out: o.Out,
    encoder: Annotated[str, Option(help="The U-Net's pretrained encoder: a name or a folder.")] = DEFAULT_ARCHITECTURE,
    preset: Annotated[str | None, Option(help="'paper' is the original U-Net with the paper's settings.")] = None,
    mpp: o.Mpp = None,
    working_mpp: Annotated[
        float | None, Option(help="Microns a pixel to work at.", show_default="by object size")
    ] = None,
    complete: Annotated[bool, Option("--complete", help="Every object in every image is outlined.")] = False,
    corrections: Annotated[
        list[Path] | None, Option(help="A run of 'segment run' whose corrected outlines to add. May repeat.")
    ] = None,
    stages: o.Stages = None,
    all_stages: Annotated[bool, Option("--all-stages", help="Train on every stage, not only the lowest.")] = False,
    classes: o.Classes = None,
    epochs: o.Epochs = None,
    patches: Annotated[int | None, Option(min=1, help="Patches an epoch.")] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Train a model on outlines or masks."""
    typer.echo(call("segment_train", locals()))


@segment.command("adapt")
def segment_adapt(
    run: Annotated[Path, Argument(help="A run of 'segment train'.")],
    study: Annotated[Path, Argument(help="A sheet with 'image', 'stage' and, for the lowest stage, 'mask'.")],
    out: o.Out,
    stages: o.Stages = None,
    preset: Annotated[str | None, Option(help="'paper' has the gradual adaptation paper's settings.")] = None,
    mpp: o.Mpp = None,
    prior: Annotated[
        str | None, Option(help="The objects' shape: source, circle or none.", show_default="source")
    ] = None,
    step: Annotated[
        str | None, Option(help="How a round trains: teacher, mixing or plain.", show_default="teacher")
    ] = None,
    direct: Annotated[bool, Option("--direct", help="Adapt to each stage straight from the source.")] = False,
    rounds: Annotated[int | None, Option(min=1, help="Rounds a stage.", show_default="by the gap")] = None,
    control: Annotated[bool, Option(help="Learn only from steady masks of a plausible shape.")] = True,
    guard: Annotated[
        bool | None, Option("--guard/--no-guard", help="Roll back a round that goes wrong.", show_default="on")
    ] = None,
    source_share: Annotated[
        float | None, Option(help="r_S: the source's share of a round.", show_default="0.3")
    ] = None,
    gap_weight: Annotated[float | None, Option(help="w_gap: more gives fewer rounds.", show_default="0.6")] = None,
    threshold: Annotated[float | None, Option(help="c_thresh: a patch's highest cost.", show_default="1")] = None,
    patches: Annotated[int | None, Option(min=4, help="Patches a stage.", show_default="160")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Epochs a round.", show_default="1")] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Carry a model through the stages of a disease, with outlines of the first stage only."""
    typer.echo(call("segment_adapt", locals()))


@segment.command("run")
def segment_run(
    run: o.Run,
    images: o.Images,
    out: o.Out,
    stages: o.Stages = None,
    mpp: o.Mpp = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Outline and measure objects, for QuPath and in tables."""
    typer.echo(call("segment_run", locals()))
