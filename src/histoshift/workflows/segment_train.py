"""``segment train``: learn to outline objects from a study."""

import logging
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from histoshift.catalog import DEFAULT_ARCHITECTURE, is_paper
from histoshift.deep.unet import OriginalUNet, UNet
from histoshift.device import choose_device
from histoshift.errors import InputError, RunError, SettingError, counted
from histoshift.histology.tissue import find_tissue
from histoshift.io.corrections import latest_corrections
from histoshift.io.files import StrPath, data_hash, file_hash
from histoshift.io.inputs import ImageSet, locate
from histoshift.io.labels import Renames, parse_renames
from histoshift.io.runs import Run, inside, new_run, read_run
from histoshift.io.shapes import Outline
from histoshift.io.sheets import read_sheet, write_table
from histoshift.io.slides import open_slide
from histoshift.io.staging import Order, stage_ranks
from histoshift.io.studies import Annotated, load_study, named_classes, read_study
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.models.embedding import hash_images
from histoshift.models.segmenter import Segmenter
from histoshift.models.store import open_encoder
from histoshift.report.figures import learning_curves
from histoshift.report.overlays import outline_pictures
from histoshift.segment import learning
from histoshift.segment.finding import Finder
from histoshift.segment.scale import Scale
from histoshift.segment.windows import cut_windows
from histoshift.workflows.common import (
    Result,
    finished,
    input_paths,
    listed,
    plain_settings,
    record_inputs,
    record_learnt,
    short_hashes,
)
from histoshift.workflows.held_out import Part, hold_out
from histoshift.workflows.outlines import MOST_OVERLAYS, write_segment_report
from histoshift.workflows.sites import without_test_rows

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
    corrections: StrPath | None = None,
    stages: Order = None,
    all_stages: bool = False,
    classes: Renames = None,
    epochs: int | None = None,
    patches: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> Result:
    """Train on ``study``'s outlines and write a model for ``segment_run``. The result's ``table`` is the history."""
    settings = plain_settings(locals())
    recipe, images = learning.PAPER if is_paper(preset) else learning.DEFAULT, without_test_rows(read_study(study))
    if patches is not None and patches < 1:
        raise SettingError("Give --patches of at least 1.")
    schedule = replace(recipe.schedule, epochs=recipe.schedule.epochs if epochs is None else epochs)
    recipe = replace(recipe, schedule=schedule, patches=patches or recipe.patches)
    with new_run(
        out, "segment train", settings, input_paths(images, also=[encoder, corrections]), overwrite=overwrite
    ) as run:
        images, notes = (images, []) if all_stages else _lowest_stage(images, stages)
        if corrections is not None:
            images = _with_corrections(images, Path(corrections).expanduser(), notes)
        images, loaded = load_study(hash_images(images), mpp, complete)
        loaded = named_classes(loaded, parse_renames(classes))
        names = _class_names(loaded, images)
        scale, machine = Scale.choose(loaded, working_mpp), choose_device(device, precision)
        notes += _describe(scale, loaded)
        log.info("%s", "\n".join(notes))
        training, validation = hold_out(images, loaded, seed)
        record_inputs(run, study=images)
        record_learnt(run, images)
        trained_on = {one.path for one, _ in training}
        run.record["held_out"] = [
            own for own, one in zip(short_hashes(images), loaded, strict=True) if one.path not in trained_on
        ]
        start = None if is_paper(preset) else open_encoder(encoder)
        torch.manual_seed(seed)
        net = UNet(start.spec, len(names) + 2, start) if start else OriginalUNet(len(names) + 2)
        windows, held_out = (
            cut_windows(parts, names, scale, recipe.side // 2, seed) for parts in (training, validation)
        )
        masks = [file_hash(locate(images.root, mask)) for mask in images.column("mask")]
        job = data_hash(settings, run.record["inputs"], masks, asdict(machine), start and start.spec.identity)[:16]
        rows = learning.train_segmenter(
            net, windows, held_out, scale, recipe, machine, seed, run.scratch / f"{job}.checkpoint"
        )
        model, history = Segmenter(run.stage / "model", names, scale, start.spec if start else None), pd.DataFrame(rows)
        model.save(0, net)
        write_table(run.stage / "history.csv", history)
        run.record |= {"schedule": asdict(schedule), "renames": parse_renames(classes)}
        answer, overlays = _validate(run, model, Finder(net, scale, machine), validation)
        for one in loaded[:2]:
            with open_slide(one.path) as slide:
                overlays.append(
                    (f"The outlines given for {one.path.name}", outline_pictures(slide, one.objects, names))
                )
        title = f"A segmentation model from {counted(len(loaded), 'image')}"
        write_segment_report(run, model, title, answer + notes, overlays, curves=learning_curves(history))
        return finished(run, history, *answer, *notes)


def _lowest_stage(images: ImageSet, order: Order) -> tuple[ImageSet, list[str]]:
    if not any(images.column("stage")):
        return images, []
    lowest = images.subset(stage_ranks(images, order) == 0)
    note = f"Only the masks of the lowest stage, '{lowest.column('stage')[0]}', were read. --all-stages trains on all."
    return lowest, [note]


def _with_corrections(images: ImageSet, run: Path, notes: list[str]) -> ImageSet:
    """Add the images that were corrected in a run of ``segment run``. A correction replaces an image's own mask."""
    record = read_run(run)
    if "slides.csv" not in record["outputs"]:
        raise RunError(f"{run} has no outlines to have corrected. Give --corrections a run of 'segment run'.")
    slides, root = read_sheet(inside(run, "slides.csv")), Path(record["inputs"]["target"]["root"])
    slides["mask"] = [
        str(file.resolve()) if file else "" for file in latest_corrections(run, slides["geojson"].tolist())
    ]
    slides = slides[(slides["mask"] != "") & (slides.get("split", "") != "test")].filter(
        ["image", "mask", "case", "mpp"]
    )
    if slides.empty:
        raise InputError(f"{run} has no corrections outside its test rows. Add them in 'histoshift view'.")
    slides = slides.assign(image=[str(locate(root, name).resolve()) for name in slides["image"]], complete="yes")
    kept = images.table[~np.isin([str(path.resolve()) for path in images.paths], slides["image"])]
    notes.append(f"Learning from the corrections of {counted(len(slides), 'image')} too.")
    return replace(images, table=pd.concat([kept, slides], ignore_index=True).fillna(""))


def _class_names(loaded: list[Annotated], images: ImageSet) -> list[str]:
    counts = Counter(name for one in loaded for name, shape in one.objects if shape.intersects(one.region))
    if not counts:
        raise InputError(f"{images.origin} has no foreground. Outline some objects, inside any 'Annotated' region.")
    if len(counts) > _MOST_CLASSES:
        raise InputError(f"{images.origin} has {len(counts)} classes, over {_MOST_CLASSES}. Merge them by --classes.")
    log.info("Objects: %s.", listed(dict(sorted(counts.items()))))
    return sorted({name for one in loaded for name, _ in one.objects})


def _describe(scale: Scale, loaded: list[Annotated]) -> list[str]:
    size = f"{scale.mpp:.3g} microns a pixel" if scale.mpp else f"1/{scale.shrink:g} of the images' resolution"
    notes = [f"Working at {size}, where the median object is {scale.diameter:.0f} pixels wide."]
    if partial := sum(not one.complete for one in loaded):
        notes.append(f"Outlines on {counted(partial, 'image')} count as partial: unmarked objects are not background.")
    return notes


def _validate(run: Run, model: Segmenter, finder: Finder, parts: list[Part]) -> tuple[list[str], list]:
    if not parts:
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
    return [
        f"On held-out tissue the Dice is {dice:.3f}, and {recall:.0%} of the outlined objects were found.{caveat}"
    ], overlays
