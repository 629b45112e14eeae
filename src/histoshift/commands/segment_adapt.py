"""``segment adapt``: carry a segmentation model through the stages of a disease, with no labels for them."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from histoshift.catalog import is_paper
from histoshift.declaration import plain_settings
from histoshift.device import Device, choose_device
from histoshift.errors import InputError, SettingError, counted, unknown
from histoshift.hardware import Hardware
from histoshift.io.annotations.studies import as_model_classes, load_study, read_study
from histoshift.io.contents import hash_images, short_hashes
from histoshift.io.files import StrPath, data_hash, file_hash
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import write_table
from histoshift.io.tables.stages import StageOrder
from histoshift.metrics.groups import group_codes
from histoshift.report.overlays import saved_outline_pictures
from histoshift.report.stages import patch_picture
from histoshift.results.outlines import write_outlines, write_segment_report
from histoshift.results.result import Result, finished
from histoshift.results.trends import write_trends
from histoshift.runs.folder import Run, new_run, read_run
from histoshift.runs.provenance import input_paths, record_inputs
from histoshift.segmentation.adaptation_control import PRIORS, ShapePrior
from histoshift.segmentation.chains import Chains, model_order, order_from_source, readable
from histoshift.segmentation.gradual import DEFAULT, PAPER, Adaptation, Plan, Stage
from histoshift.segmentation.held_out import Division, hold_out, record_division
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.self_training import STEPS, Step
from histoshift.segmentation.stage_patches import Sample, sample_patches
from histoshift.segmentation.windows import cut_windows

log = logging.getLogger(__name__)

_EXAMPLES, _MOST_SHOWN = 6, 16


def segment_adapt(
    run: StrPath,
    study: StrPath,
    out: StrPath,
    *,
    stages: StageOrder = None,
    preset: str | None = None,
    mpp: float | None = None,
    prior: str | ShapePrior | None = None,
    step: str | Step | None = None,
    direct: bool = False,
    rounds: int | None = None,
    control: bool = True,
    guard: bool | None = None,
    source_share: float | None = None,
    gap_weight: float | None = None,
    threshold: float | None = None,
    patches: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Adapt ``run``'s model stage by stage, then segment the whole ``study``. The result's ``table`` is ``slides.csv``.

    Only the lowest stage's masks are read. After an interruption, call it again.
    """
    settings = plain_settings(locals())
    plan, source_model, earlier = _plan(settings, prior, step), Segmenter.load(run), read_run(run)
    if len(source_model.members) > 1:
        raise InputError(f"{run} is already adapted. Give the run of 'segment train' that it started from.")
    plan, images = plan.for_network(source_model.encoder is None), read_study(study)
    order = order_from_source(images, stages, model_order(earlier))
    Chains(images, order)
    images.mpps(mpp)
    with new_run(out, "segment adapt", settings, input_paths(images, also=[run]), overwrite=overwrite) as output:
        chains = Chains(readable(hash_images(images), mpp, source_model.scale), order)
        for warning in chains.warnings():
            output.warn(warning)
        output.record |= {"renames": earlier["renames"], "stage_order": chains.order, "plan": asdict(plan)}
        machine = choose_device(device, precision)
        adaptation, source, division = _prepare(chains, source_model, earlier, plan, (prior, step), mpp, machine)
        record_division(output, source, division, earlier)
        model = replace(source_model, folder=output.draft / "model", members=chains.members)
        model.choose(chains.images)
        model.save(0, adaptation.original)
        masks = [file_hash(locate(source.root, mask)) for mask in source.column("mask")]
        job = data_hash(asdict(plan), mpp, seed, asdict(machine), file_hash(model.weights(0)), source.hashes, masks)
        shown = _follow(
            output, chains, model, adaptation, source, data_hash(job, source.table.to_dict("list")), settings
        )
        unlabelled = chains.without_masks(output.record["learnt_from"] + output.record["held_out"])
        unlabelled, table = write_outlines(
            output, model, unlabelled, mpp, Hardware(device, precision, cache), before=True
        )
        record_inputs(output, source=source, target=unlabelled)
        answer = _answer(output.record["stages"], table)
        overlays = _before_and_after(output, model, unlabelled, table)
        values = {"stages": shown[:_MOST_SHOWN], "trends": write_trends(output, unlabelled, table)}
        write_segment_report(output, model, "A model carried through the stages", answer, overlays, "gradual", **values)
        return finished(output, table, *answer)


def _plan(settings: dict[str, Any], prior: object, step: object) -> Plan:
    plan = PAPER if is_paper(settings["preset"]) else DEFAULT
    for kind, name, choices in (("shape prior", prior, PRIORS), ("step", step, STEPS)):
        if isinstance(name, str) and name not in choices:
            raise unknown(kind, name, choices)
    names = ("prior", "step", "rounds", "control", "guard", "source_share", "gap_weight", "threshold", "patches")
    changed = replace(plan, **{name: settings[name] for name in names if settings[name] is not None})
    numbers = changed.source_share, changed.gap_weight, changed.threshold
    if not (all(isinstance(n, int | float) and n > 0 for n in numbers) and changed.source_share < 1):
        raise SettingError("Give a --source-share between 0 and 1, and a --gap-weight and a --threshold above 0.")
    if changed.patches < 4 or (changed.rounds is not None and changed.rounds < 1):
        raise SettingError("Give --patches of at least 4, and --rounds of at least 1.")
    epochs = plan.recipe.schedule.epochs if settings["epochs"] is None else settings["epochs"]
    drawn = plan.recipe.patches * changed.patches // plan.patches
    return replace(
        changed, recipe=replace(plan.recipe, schedule=replace(plan.recipe.schedule, epochs=epochs), patches=drawn)
    )


def _prepare(
    chains: Chains, model: Segmenter, earlier: dict[str, Any], plan: Plan, own: tuple, mpp: float | None, device: Device
) -> tuple[Adaptation, ImageSet, Division]:
    """Read the source as training did, holding the same cases out. ``own`` is a caller's own prior and step, if any."""
    source, loaded = load_study(_without_old_masks(chains.source, earlier), mpp, earlier["settings"]["complete"])
    loaded = as_model_classes(loaded, model.classes, earlier["renames"], {}, source.origin)
    if not (outlines := [shape for one in loaded for _, shape in one.objects]):
        raise InputError(f"{source.origin} has no foreground in its lowest stage. Outline some objects there.")
    if (held := np.isin(short_hashes(source), earlier.get("held_out", []))).any() and not held.all():
        source = replace(source, table=source.table.assign(split=np.where(held, "val", "train")))
    division = hold_out(source, loaded, earlier["settings"]["seed"])
    windows, held_out = (
        cut_windows(parts, model.classes, model.scale, plan.recipe.side // 2, 0)
        for parts in (division.training, division.validation)
    )
    prior, step = (
        own[0] if callable(own[0]) else PRIORS[plan.prior](outlines),
        own[1] if callable(own[1]) else STEPS[plan.step],
    )
    adaptation = Adaptation.start(model.network(), windows, held_out, model.scale, plan, prior, step, device)
    return adaptation, source, division


def _without_old_masks(source: ImageSet, earlier: dict[str, Any]) -> ImageSet:
    """Skip the masks that a correction replaced in training, so that the model does not unlearn it."""
    corrections = earlier.get("corrected", {})
    reason = "the model learnt from a correction of its outlines; give that file as its mask"
    rows = enumerate(zip(short_hashes(source), source.column("mask"), strict=True))
    return source.skip(
        {
            row: reason
            for row, (image, mask) in rows
            if image in corrections and corrections[image] != file_hash(locate(source.root, mask))
        }
    )


def _follow(
    run: Run, chains: Chains, model: Segmenter, adaptation: Adaptation, source: ImageSet, job: str, settings: dict
) -> list[dict[str, Any]]:
    """Adapt along each chain, saving each stage's network. Return each stage's record, with pictures of its patches."""
    plan, shown = adaptation.plan, []

    def sample(images: ImageSet) -> Sample:
        jobs = list(zip(images.paths, images.mpps(settings["mpp"]), strict=True))
        cases = group_codes(images.column("case"))
        return sample_patches(jobs, cases, model.scale, (plan.patches, plan.side), settings["seed"])

    stage = start = Stage(adaptation.original, sample(source))
    key, run.record["stages"] = job, []
    for index, member in list(enumerate(model.members))[1:]:
        images = chains.of(index)
        if settings["direct"] or member.disease != model.members[index - 1].disease:
            stage, key = start, job
        key = data_hash(key, images.hashes, images.column("case").tolist(), images.column("mpp").tolist())
        log.info("Stage %s: %s.", model.name(index), counted(len(images), "image"))
        stage = adaptation.advance(stage, sample(images), settings["seed"] * 1000, run.scratch / key[:16])
        model.save(index, stage.net)
        assert stage.record and stage.judged
        run.record["stages"].append(
            {"name": model.name(index), "images": len(images)} | member._asdict() | stage.record
        )
        judged, examples = stage.judged, {}
        for title, rows in (("accepted", np.flatnonzero(judged.passed)), ("rejected", np.flatnonzero(~judged.passed))):
            rows = rows[np.argsort([len(judged.guesses[row].centres) == 0 for row in rows], kind="stable")]
            examples[title] = (
                len(rows),
                [
                    (patch_picture(judged.sample.pixels[row], judged.guesses[row].classes), judged.costs[row])
                    for row in rows[:_EXAMPLES]
                ],
            )
        shown.append(run.record["stages"][-1] | {"examples": examples})
    facts = ("disease", "stage", "accuracy")
    rounds = [{name: one[name] for name in facts} | row for one in shown for row in one["rounds"]]
    write_table(run.draft / "rounds.csv", pd.DataFrame(rounds).rename(columns={"accuracy": "gap_accuracy"}))
    return shown


def _before_and_after(run: Run, model: Segmenter, images: ImageSet, table: pd.DataFrame) -> list:
    rows, paths = table[table["model"] != "source"].drop_duplicates("model").head(_MOST_SHOWN), images.paths
    return [
        (
            f"Stage {row['model']}: {paths[index].name}",
            [
                saved_outline_pictures(paths[index], run.draft / row[name], model.classes)[0]
                for name in ("geojson_before", "geojson")
            ],
        )
        for index, row in rows.to_dict("index").items()
    ]


def _answer(stages: list[dict[str, Any]], table: pd.DataFrame) -> list[str]:
    rounds = [row for stage in stages for row in stage["rounds"]]
    undone = sum(bool(row["rolled_back"]) for row in rounds)
    stuck = [stage["name"] for stage in stages if all(row["rolled_back"] for row in stage["rounds"])]
    return [
        f"Adapted to {counted(len(stages), 'stage')}. Rounds kept: {len(rounds) - undone} of {len(rounds)}.",
        *([f"No round was kept at {', '.join(stuck)}, so the model did not change there."] if stuck else []),
        f"Found {counted(int(table['objects'].sum()), 'object')} in {counted(len(table), 'image')}. "
        "Missed objects look like lost ones: outline a few regions of each stage, and run 'histoshift evaluate'.",
    ]
