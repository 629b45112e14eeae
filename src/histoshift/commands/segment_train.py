"""``segment train``: learn to outline objects from a study."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.catalog import DEFAULT_ARCHITECTURE, is_paper
from histoshift.declaration import command, plain_settings

if TYPE_CHECKING:
    from histoshift.results.result import Result

log = logging.getLogger(__name__)


@command
def segment_train(
    study: Annotated[
        o.ImagesLike,
        o.Option("A sheet with 'image' and 'mask', or a folder of images and annotation files.", Path, o.SHEET),
    ],
    out: o.Out,
    *,
    encoder: Annotated[
        o.PathLike, o.Option("The U-Net's pretrained encoder: a name or a folder.", python="str, path or result")
    ] = DEFAULT_ARCHITECTURE,
    preset: Annotated[str | None, o.Option("'paper' is the original U-Net with the paper's settings.")] = None,
    mpp: o.Mpp = None,
    working_mpp: Annotated[float | None, o.Option("Microns a pixel to work at.", float, shown="by object size")] = None,
    complete: Annotated[bool, o.Option("Every object in every image is outlined.", bool)] = False,
    corrections: Annotated[
        o.PathLike | Sequence[o.PathLike] | None,
        o.Option(
            "A run of 'segment run' whose corrected outlines to add. May repeat.",
            list[Path],
            "path or result, or a list of them",
        ),
    ] = None,
    stages: o.Stages = None,
    case_pattern: o.CasePattern = None,
    all_stages: Annotated[bool, o.Option("Train on every stage, not only the lowest.", bool)] = False,
    classes: o.Classes = None,
    epochs: o.Epochs = None,
    patches: Annotated[int | None, o.Option("Patches an epoch.", int, least=1)] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    overwrite: o.Overwrite = False,
) -> "Result":
    """Train a model on outlines or masks.

    The run holds a model for ``segment_run`` and ``segment_adapt``. After an interruption, call it again.

    Returns
    -------
    Result
        Its ``table`` is ``history.csv``, and its ``images`` says what each image was used for.

    Examples
    --------
    The nuclei of a synthetic image serve as outlines. Real training needs the default epochs and patches.

    >>> import histoshift
    >>> import pandas as pd
    >>> image = "histoshift-demo/data/target/synthetic-000.png"
    >>> drawn = histoshift.nuclei(image, "train-outlines", mpp=0.5)
    >>> study = pd.DataFrame({"image": [image], "mask": ["train-outlines/" + drawn.table["geojson"][0]]})
    >>> model = histoshift.segment_train(study, "segmenter", mpp=0.5, complete=True, epochs=1, patches=8)
    >>> model.record["classes"]
    ['Nucleus']
    """
    settings = plain_settings(locals())

    from dataclasses import asdict

    from histoshift.device import choose_device
    from histoshift.features.encoders import open_encoder
    from histoshift.io.annotations.studies import read_study
    from histoshift.io.contents import hash_images
    from histoshift.io.files import data_hash
    from histoshift.io.inputs import with_cases
    from histoshift.io.tables.labels import parse_renames
    from histoshift.results.result import finished
    from histoshift.results.segment_training import report_training, training_notes, write_history, write_uses
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, write_inputs
    from histoshift.runs.records import SegmentTrainRecord
    from histoshift.segmentation.corrected import corrected_hashes, distinct_folders, mask_hashes, with_corrections
    from histoshift.segmentation.held_out import images_met
    from histoshift.segmentation.segmenter import Segmenter
    from histoshift.segmentation.training import chosen_recipe, new_network, train_on_study
    from histoshift.segmentation.training_study import StageChoice, TrainingStudy
    from histoshift.segmentation.validation import validate

    recipe = chosen_recipe(preset, epochs, patches)
    listed = with_cases(read_study(study), case_pattern)
    choice = StageChoice.of(listed, stages, all_stages)
    corrected_runs = distinct_folders(corrections)

    read_from = input_paths(listed, also=[encoder, *corrected_runs])
    with new_run(out, "segment train", settings, read_from, overwrite=overwrite) as output:
        if corrected_runs:
            listed = with_corrections(output, hash_images(listed), corrected_runs)
        renames = parse_renames(classes)
        outlined = TrainingStudy.load(
            choice.for_training(listed), mpp=mpp, working_mpp=working_mpp, complete=complete, renames=renames, seed=seed
        )
        machine = choose_device(device, precision)

        notes = training_notes(outlined, choice.lowest)
        log.info("%s", "\n".join(notes))
        inputs = write_inputs(output, study=outlined.images)
        write_uses(output, outlined)

        start = None if is_paper(preset) else open_encoder(encoder)
        model = Segmenter(output.draft / "model", outlined.classes, outlined.scale, start.spec if start else None)
        net = new_network(start, outlined.classes, seed)
        content = asdict(inputs["study"]), mask_hashes(outlined.images)
        job = data_hash(settings, content, asdict(machine), start and start.spec.identity)
        rows = train_on_study(net, outlined, recipe, machine, seed, output.scratch / f"{job[:16]}.checkpoint")
        model.save(0, net)
        history = write_history(output, rows)

        validation = validate(net, outlined, machine)
        met = images_met(outlined.images, outlined.division)
        record = output.describe(
            SegmentTrainRecord(
                inputs=inputs,
                classes=model.classes,
                renames=renames,
                encoder=model.encoder_facts,
                learnt_from=met.learnt_from,
                held_out=met.held_out,
                stage_order=choice.order,
                scale=model.scale.to_stored(),
                schedule=asdict(recipe.schedule),
                validation=validation.scores,
                corrected=corrected_hashes(outlined.images),
            )
        )
        answer = report_training(output, record, outlined, validation, history, notes)
    return finished(output, history, *answer)
