"""``finetune``: train a pretrained network on labelled images, in one step or stepwise."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.catalog import DEFAULT_ARCHITECTURE, is_paper
from histoshift.declaration import command, plain_settings
from histoshift.errors import SettingError
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def finetune(
    data: Annotated[
        o.ImagesLike, o.Option("Labelled images: a folder with a subfolder for each class, or a sheet.", Path, o.SHEET)
    ],
    out: o.Out,
    *,
    arch: Annotated[
        o.PathLike | None,
        o.Option("The weights to start from, as --encoder.", python="str, path or result", shown=DEFAULT_ARCHITECTURE),
    ] = None,
    weights: Annotated[
        o.PathLike | None, o.Option("A .pth or .safetensors file of pretrained weights for --arch.", Path)
    ] = None,
    via: Annotated[
        o.ImagesLike | Sequence[o.ImagesLike] | None,
        o.Option(
            "Train on this first: labelled images, or outlined ones. Repeat it for a chain.",
            list[Path],
            "path or DataFrame, or a list of them",
        ),
    ] = None,
    via_nuclei: Annotated[
        o.ImagesLike | None,
        o.Option("Then train on these unlabelled images, clustered by their nuclei.", Path, o.IMAGES),
    ] = None,
    via_epochs: Annotated[
        int | None, o.Option("The most epochs of each earlier step.", int, least=1, shown="as --epochs")
    ] = None,
    mpp: Annotated[float | None, o.Option("Microns a pixel of the images that patches are cut from.", float)] = None,
    test: Annotated[
        o.ImagesLike | None, o.Option("Labelled images to score on.", Path, o.SHEET, shown="cases set aside")
    ] = None,
    case_pattern: o.CasePattern = None,
    baseline: Annotated[bool, o.Option("Also train in one step, on the same split.", bool)] = False,
    freeze: Annotated[bool, o.Option("In the last step, train only a linear head.", bool)] = False,
    preset: o.Preset = None,
    epochs: o.Epochs = None,
    batch_size: Annotated[int | None, o.Option("Images a batch.", int, least=2)] = None,
    lr: Annotated[float | None, o.Option("The learning rate.", float)] = None,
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
) -> "Result":
    """Train a pretrained network on labelled images, for predict or as an encoder.

    It trains on each of ``via``, on ``via_nuclei`` and then on ``data``, and is scored on held-out cases. After an
    interruption, call it again to resume.

    Returns
    -------
    Result
        Its ``table`` is ``predictions.csv``, for the test images. It serves as a run and as an encoder.

    Examples
    --------
    >>> import histoshift
    >>> tuned = histoshift.finetune("histoshift-demo/data/source", "tuned", freeze=True, epochs=2)
    >>> tuned.record["classes"]
    ['benign', 'malignant']
    """
    settings = plain_settings(locals())

    from histoshift.classification.finetuned_model import Recipe, train_model
    from histoshift.classification.finetuning import Trainer
    from histoshift.classification.finetuning_inputs import announce_classes, read_data, split_data, starting_encoder
    from histoshift.classification.held_out_scores import score_model
    from histoshift.classification.stepwise import prepare, read_chain
    from histoshift.io.tables.labels import parse_renames
    from histoshift.io.tables.severity import Severity
    from histoshift.report.page import write_report
    from histoshift.results.finetuning import summary_lines, write_finetuned
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, seen_by

    recipe = Recipe(paper=is_paper(preset), freeze=freeze, baseline=baseline, via_epochs=via_epochs)
    hardware = Hardware(device, precision, cache)

    images = read_data(data, test, classes, case_pattern)
    chain = read_chain(via, via_nuclei, case_pattern)
    if baseline and not chain:
        raise SettingError("--baseline compares one stage with several. Add --via or --via-nuclei.")
    severity = Severity.of(announce_classes(images), positive, order)

    inputs = input_paths(images, *(step.images for step in chain), also=[arch, weights, reference, test])
    with new_run(out, "finetune", settings, inputs, overwrite=overwrite) as output:
        start = starting_encoder(arch, weights, stain, reference, paper=recipe.paper, scratch=output.scratch)
        split = split_data(images, seen_by(arch), seed)
        steps = [prepare(output, number, step, split.held_out, mpp, seed) for number, step in enumerate(chain, 1)]

        trainer = Trainer(start, hardware, output.scratch, seed, epochs, batch_size, lr)
        model = train_model(trainer, recipe, steps, split, severity)
        scores = score_model(model, split, hardware, seed)

        written = write_finetuned(output, model, split, scores)
        record = output.describe(replace(written.record, renames=parse_renames(classes)))
        write_report(output.draft, "finetune", run=record, **written.pictures)

    return finished(output, written.table, *summary_lines(record, len(written.table)))
