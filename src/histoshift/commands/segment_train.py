"""``segment train``: learn to outline objects from a study."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from histoshift.catalog import DEFAULT_ARCHITECTURE, is_paper
from histoshift.declaration import plain_settings
from histoshift.device import choose_device
from histoshift.errors import InputError, SettingError, counted, listed
from histoshift.features.encoders import open_encoder
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.studies import Annotated, load_study, named_classes, read_study
from histoshift.io.contents import hash_images, short_hashes
from histoshift.io.files import StrPath, data_hash, file_hash
from histoshift.io.image_sets import ImageSet
from histoshift.io.images.opening import open_slide
from histoshift.io.inputs import without_test_rows
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import write_table
from histoshift.io.tables.stages import StageOrder, find_stage, ordered_stages, stage_ranks
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.networks.unet import OriginalUNet, UNet
from histoshift.report.figures import learning_curves
from histoshift.report.overlays import outline_pictures
from histoshift.results.case_totals import write_cases
from histoshift.results.outlines import MOST_OVERLAYS, write_segment_report
from histoshift.results.result import Result, finished
from histoshift.runs.folder import Run, new_run
from histoshift.runs.provenance import input_paths, record_inputs
from histoshift.segmentation import training as learning
from histoshift.segmentation.corrected import CORRECTED, with_corrections
from histoshift.segmentation.held_out import Division, hold_out, record_division
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.tiled_inference import Finder
from histoshift.segmentation.windows import cut_windows

log = logging.getLogger(__name__)

_MOST_CLASSES = 32


def segment_train(
    study: StrPath,
    out: StrPath,
    *,
    encoder: StrPath = DEFAULT_ARCHITECTURE,
    preset: str | None = None,
    mpp: float | None = None,
    working_mpp: float | None = None,
    complete: bool = False,
    corrections: StrPath | Sequence[StrPath] | None = None,
    stages: StageOrder = None,
    all_stages: bool = False,
    classes: Renames = None,
    epochs: int | None = None,
    patches: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> Result:
    """Train on ``study``'s outlines and write a model for ``segment_run``. The result's ``table`` is the history.

    ``corrections`` is a run of ``segment_run``, or several, whose corrected outlines are trained on too.
    """
    settings = plain_settings(locals())
    recipe = learning.PAPER if is_paper(preset) else learning.DEFAULT
    if patches is not None and patches < 1:
        raise SettingError("Give --patches of at least 1.")
    schedule = replace(recipe.schedule, epochs=recipe.schedule.epochs if epochs is None else epochs)
    recipe = replace(recipe, schedule=schedule, patches=patches or recipe.patches)

    images = read_study(study)
    order = _stage_order(without_test_rows(images), stages, all_stages)
    lowest = None if all_stages else _lowest_stage(without_test_rows(images), order)
    corrected_runs = _folders(corrections)
    inputs = input_paths(images, also=[encoder, *corrected_runs])
    with new_run(out, "segment train", settings, inputs, overwrite=overwrite) as run:
        if corrected_runs:
            images = with_corrections(run, hash_images(images), corrected_runs)
        images = images.skip(_not_for_training(images, order, lowest))
        images, loaded = load_study(hash_images(images), mpp, complete)
        loaded = named_classes(loaded, parse_renames(classes))
        names = _class_names(loaded, images)
        scale, machine = Scale.choose(loaded, working_mpp), choose_device(device, precision)
        division = hold_out(images, loaded, seed)
        notes = _describe(images, lowest, scale, loaded)
        log.info("%s", "\n".join(notes))
        record_inputs(run, study=images)
        record_division(run, images, division, {})
        _write_uses(run, images, division)

        start = None if is_paper(preset) else open_encoder(encoder)
        torch.manual_seed(seed)
        net = UNet(start.spec, len(names) + 2, start) if start else OriginalUNet(len(names) + 2)
        windows, held_out = (
            cut_windows(parts, names, scale, recipe.side // 2, seed)
            for parts in (division.training, division.validation)
        )
        masks = [file_hash(locate(images.root, mask)) for mask in images.column("mask")]
        corrected = zip(short_hashes(images), masks, images.column(CORRECTED), strict=True)
        run.record["corrected"] = {image: mask for image, mask, is_corrected in corrected if is_corrected}
        job = data_hash(settings, run.record["inputs"], masks, asdict(machine), start and start.spec.identity)[:16]
        rows = learning.train_segmenter(
            net, windows, held_out, scale, recipe, machine, seed, run.scratch / f"{job}.checkpoint"
        )
        model, history = Segmenter(run.draft / "model", names, scale, start.spec if start else None), pd.DataFrame(rows)
        model.save(0, net)
        write_table(run.draft / "history.csv", history)
        run.record |= {"schedule": asdict(schedule), "renames": parse_renames(classes), "stage_order": order}
        answer, overlays = _validate(run, model, Finder(net, scale, machine), division)
        for one, _ in division.training[:2]:
            with open_slide(one.path) as slide:
                overlays.append(
                    (f"The outlines given for {one.path.name}", outline_pictures(slide, one.objects, names))
                )
        title = f"A segmentation model from {counted(len(division.training), 'image')}"
        write_segment_report(run, model, title, answer + notes, overlays, curves=learning_curves(history))
        return finished(run, history, *answer, *notes)


def _folders(corrections: StrPath | Sequence[StrPath] | None) -> list[Path]:
    given = [corrections] if isinstance(corrections, str | Path) else corrections or []
    folders = [Path(folder).expanduser() for folder in given]
    return list({folder.resolve(): folder for folder in folders}.values())


def _stage_order(images: ImageSet, given: StageOrder, all_stages: bool) -> list[str]:
    """The order to keep with the model. Training on every stage needs none."""
    return [] if all_stages and given is None else ordered_stages(images, given)


def _lowest_stage(images: ImageSet, order: list[str]) -> str | None:
    stages = images.column("stage")
    return str(stages[stage_ranks(images, order).argmin()]) if any(stages) else None


def _not_for_training(images: ImageSet, order: list[str], lowest: str | None) -> dict[int, str]:
    """The test rows, and those of other stages than the ``lowest`` unless they were corrected, each with the reason."""
    reasons = {}
    rows = zip(images.column("split"), images.column("stage"), images.column(CORRECTED), strict=True)
    for row, (split, stage, corrected) in enumerate(rows):
        if split == "test":
            reasons[row] = "its split is 'test', which no fit uses"
        elif lowest and not corrected and find_stage(stage, order) != find_stage(lowest, order):
            reasons[row] = f"its stage is later than '{lowest}'; --all-stages trains on all"
    return reasons


def _write_uses(run: Run, images: ImageSet, division: Division) -> None:
    """Write ``images.csv``, which says what each image and its mask were used for, and ``cases.csv``."""
    uses = pd.DataFrame({"trained_on": division.trained, "validated_on": division.validated})
    write_cases(run, images, uses.astype(int))

    marks = uses.assign(corrected=images.column(CORRECTED) == "yes").map(lambda mark: "yes" if mark else "")
    write_table(run.draft / "images.csv", images.table.filter(["image", "mask", "case"]).join(marks))


def _class_names(loaded: list[Annotated], images: ImageSet) -> list[str]:
    counts = Counter(name for one in loaded for name, shape in one.objects if shape.intersects(one.region))
    if not counts:
        raise InputError(f"{images.origin} has no foreground. Outline some objects, inside any 'Annotated' region.")
    if len(counts) > _MOST_CLASSES:
        raise InputError(f"{images.origin} has {len(counts)} classes, over {_MOST_CLASSES}. Merge them by --classes.")
    log.info("Objects: %s.", listed(dict(sorted(counts.items()))))
    return sorted({name for one in loaded for name, _ in one.objects})


def _describe(images: ImageSet, lowest: str | None, scale: Scale, loaded: list[Annotated]) -> list[str]:
    notes = []
    if lowest:
        notes.append(f"Only the masks of the lowest stage, '{lowest}', were read. --all-stages trains on all.")
    if corrected := int(np.count_nonzero(images.column(CORRECTED))):
        notes.append(f"Learning from the corrections of {counted(corrected, 'image')} too.")
    size = f"{scale.mpp:.3g} microns a pixel" if scale.mpp else f"1/{scale.shrink:g} of the images' resolution"
    notes.append(f"Working at {size}, where the median object is {scale.diameter:.0f} pixels wide.")
    if partial := sum(not one.complete for one in loaded):
        notes.append(f"Outlines on {counted(partial, 'image')} count as partial: unmarked objects are not background.")
    return notes


def _validate(run: Run, model: Segmenter, finder: Finder, division: Division) -> tuple[list[str], list]:
    if not (parts := division.validation):
        return ["There were too few objects to hold any out, so the model has no score."], []
    counts = []
    overlays: list[tuple[str, list[str]]] = []
    for one, region in parts:
        with open_slide(one.path, one.mpp) as slide:
            found = [
                Outline(model.classes[f.code], f.shape) for f in finder.find(slide, find_tissue(slide), one.path.name)
            ]
            counts.append(overlap_counts(found, one.objects, region))
            if len(overlays) < MOST_OVERLAYS // 2:
                shown = [outline for outline in found if outline.shape.intersects(region)]
                overlays.append(
                    (f"Found in the held-out part of {one.path.name}", outline_pictures(slide, shown, model.classes))
                )
    scores = run.record["validation"] = segmentation_scores(np.array(counts), np.zeros(len(counts), int))
    dice, recall = (scores[name]["value"] or 0 for name in ("dice", "object_recall"))
    caveat = "" if all(one.complete for one, _ in parts) else " Any objects left unmarked there lower the Dice."
    if division.related:
        caveat += " It is of images or cases that were also trained on, so expect less on new cases."
    return [
        f"On held-out tissue the Dice is {dice:.3f}, and {recall:.0%} of the outlined objects were found.{caveat}"
    ], overlays
