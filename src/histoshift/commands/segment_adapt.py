"""``segment adapt``: carry a segmentation model through the stages of a disease, with no labels for them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Union

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.errors import InputError
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result
    from histoshift.segmentation.adaptation_control import ShapePrior
    from histoshift.segmentation.self_training import RoundTrainer


@command
def segment_adapt(
    run: Annotated[o.PathLike, o.Option("A run of 'segment train'.", Path, "path or result")],
    study: Annotated[
        o.ImagesLike, o.Option("A sheet with 'image', 'stage' and, for the lowest stage, 'mask'.", Path, o.SHEET)
    ],
    out: o.Out,
    *,
    stages: o.Stages = None,
    case_pattern: o.CasePattern = None,
    preset: Annotated[str | None, o.Option("'paper' has the gradual adaptation paper's settings.")] = None,
    mpp: o.Mpp = None,
    prior: Annotated[
        Union[str, "ShapePrior", None],
        o.Option("The objects' shape: source, circle or none.", python="str or callable", shown="source"),
    ] = None,
    step: Annotated[
        Union[str, "RoundTrainer", None],
        o.Option("How a round trains: teacher, mixing or plain.", python="str or callable", shown="teacher"),
    ] = None,
    direct: Annotated[bool, o.Option("Adapt to each stage straight from the source.", bool)] = False,
    rounds: Annotated[int | None, o.Option("Rounds a stage.", int, least=1, shown="by the gap")] = None,
    control: Annotated[bool, o.Option("Learn only from steady masks of a plausible shape.", bool)] = True,
    guard: Annotated[bool | None, o.Option("Roll back a round that goes wrong.", bool, shown="on")] = None,
    source_share: Annotated[float | None, o.Option("r_S: the source's share of a round.", float, shown="0.3")] = None,
    gap_weight: Annotated[float | None, o.Option("w_gap: more gives fewer rounds.", float, shown="0.6")] = None,
    threshold: Annotated[float | None, o.Option("c_thresh: a patch's highest cost.", float, shown="1")] = None,
    patches: Annotated[int | None, o.Option("Patches a stage.", int, least=4, shown="160")] = None,
    epochs: Annotated[int | None, o.Option("Epochs a round.", int, least=1, shown="1")] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Carry a model through the stages of a disease, with outlines of the first stage only.

    The model is adapted stage by stage, and then segments the whole study. Later stages' masks are never read.
    After an interruption, call it again.

    Returns
    -------
    Result
        Its ``table`` is ``slides.csv``. Its ``rounds`` has each round's outcome, and its ``stages`` the counts and
        areas by stage.

    Examples
    --------
    Two synthetic images stand in for two stages, and the first one's nuclei for its outlines.

    >>> import histoshift
    >>> import pandas as pd
    >>> images = [f"histoshift-demo/data/target/synthetic-00{number}.png" for number in (0, 1)]
    >>> drawn = histoshift.nuclei(images[0], "adapt-outlines", mpp=0.5)
    >>> masks = ["adapt-outlines/" + drawn.table["geojson"][0], ""]
    >>> study = pd.DataFrame({"image": images, "mask": masks, "stage": ["day 0", "day 7"]})
    >>> healthy = histoshift.segment_train(study, "healthy", mpp=0.5, complete=True, epochs=1, patches=8)
    >>> result = histoshift.segment_adapt(healthy, study, "carried", mpp=0.5, rounds=1, patches=4)
    >>> result.table["model"].tolist()
    ['source', 'day 7']
    """
    settings = plain_settings(locals())

    from dataclasses import asdict, replace

    from histoshift.device import choose_device
    from histoshift.io.annotations.studies import read_study
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import with_cases
    from histoshift.results.outlines import write_outlines
    from histoshift.results.result import finished
    from histoshift.results.segment_adaptation import report_adaptation, write_rounds
    from histoshift.results.trends import write_trends
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, write_inputs
    from histoshift.runs.records import SegmentAdaptRecord
    from histoshift.segmentation.along_chains import adapt_along_chains
    from histoshift.segmentation.chains import Chains, order_from_source, readable
    from histoshift.segmentation.gradual import Adaptation
    from histoshift.segmentation.held_out import images_met
    from histoshift.segmentation.plan import chosen_plan
    from histoshift.segmentation.segmenter import Segmenter
    from histoshift.segmentation.training_facts import TrainingFacts
    from histoshift.segmentation.training_study import TrainingStudy

    plan = chosen_plan(
        preset,
        prior=prior,
        step=step,
        rounds=rounds,
        control=control,
        guard=guard,
        source_share=source_share,
        gap_weight=gap_weight,
        threshold=threshold,
        patches=patches,
        epochs=epochs,
    )
    healthy = Segmenter.load(run)
    trained = TrainingFacts.load(run)
    if len(healthy.members) > 1:
        raise InputError(f"{os.fspath(run)} is already adapted. Give the run of 'segment train' that it started from.")
    plan = plan.for_network(unpadded=healthy.encoder is None)

    listed = with_cases(read_study(study), case_pattern)
    order = order_from_source(listed, stages, trained.stage_order)
    # A study with no chain, or a wrong resolution, is refused before any work.
    Chains(listed, order)
    listed.mpps(mpp)

    with new_run(out, "segment adapt", settings, input_paths(listed, also=[run]), overwrite=overwrite) as output:
        chains = Chains(readable(hash_images(listed), mpp, healthy.scale), order)
        for warning in chains.warnings():
            output.warn(warning)
        machine = choose_device(device, precision)
        source = TrainingStudy.as_trained(chains.source, mpp, healthy, trained)
        adaptation = Adaptation.start(healthy.network(), source, plan, machine, prior=prior, trainer=step)

        model = replace(healthy, folder=output.draft / "model", members=chains.members)
        model.choose(chains.images)
        adapted = adapt_along_chains(
            model, chains, source.images, adaptation, output.scratch, mpp=mpp, seed=seed, direct=direct
        )
        stage_records, examples = write_rounds(output, adapted)

        met = images_met(source.images, source.division, trained)
        unlabelled = chains.without_masks(met.learnt_from + met.held_out)
        found = write_outlines(output, model, unlabelled, mpp, Hardware(device, precision, cache), before=True)
        inputs = write_inputs(output, source=source.images, target=found.images)
        trends = write_trends(output, found.images, found.table, order)

        record = output.describe(
            SegmentAdaptRecord(
                inputs=inputs,
                classes=model.classes,
                renames=trained.renames,
                encoder=model.encoder_facts,
                learnt_from=met.learnt_from,
                held_out=met.held_out,
                stage_order=order,
                drawn_on=found.drawn_on,
                scale=model.scale.to_stored(),
                plan=asdict(plan),
                stages=stage_records,
            )
        )
        answer = report_adaptation(output, record, found, trends, examples)
    return finished(output, found.table, *answer)
