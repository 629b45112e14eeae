"""``segment run``: outline and measure the objects in images of any size."""

from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def segment_run(
    run: o.Run,
    images: o.Images,
    out: o.Out,
    *,
    stages: o.Stages = None,
    mpp: o.Mpp = None,
    case_pattern: o.CasePattern = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Outline and measure objects, for QuPath and in tables.

    Each image gets GeoJSON and a mask. Its outlines are cached as it ends, so an interrupted or enlarged study does
    not repeat it.

    Returns
    -------
    Result
        Its ``table`` is ``slides.csv``, and its ``objects`` has a row for each object.

    Examples
    --------
    A moment's training on the nuclei of one synthetic image stands in for a real model.

    >>> import histoshift
    >>> import pandas as pd
    >>> image = "histoshift-demo/data/target/synthetic-000.png"
    >>> drawn = histoshift.nuclei(image, "run-outlines", mpp=0.5)
    >>> study = pd.DataFrame({"image": [image], "mask": ["run-outlines/" + drawn.table["geojson"][0]]})
    >>> model = histoshift.segment_train(study, "run-model", mpp=0.5, complete=True, epochs=1, patches=8)
    >>> result = histoshift.segment_run(model, "histoshift-demo/data/target/synthetic-001.png", "outlined", mpp=0.5)
    >>> result.table["geojson"].tolist()
    ['outlines/synthetic-001.geojson']
    """
    settings = plain_settings(locals())

    from histoshift.io.annotations.studies import read_unannotated
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import with_cases
    from histoshift.io.tables.stages import ordered_stages
    from histoshift.results.outlines import write_outlines
    from histoshift.results.result import finished
    from histoshift.results.segment_report import report_objects
    from histoshift.results.trends import write_trends
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, write_inputs
    from histoshift.runs.records import SegmentRecord
    from histoshift.segmentation.held_out import warn_if_known
    from histoshift.segmentation.segmenter import Segmenter
    from histoshift.segmentation.training_facts import TrainingFacts

    model = Segmenter.load(run)
    trained = TrainingFacts.load(run)
    study = with_cases(read_unannotated(images), case_pattern)

    # A wrong resolution, disease or stage is refused before any work.
    study.mpps(mpp)
    model.choose(study)
    order = ordered_stages(study, stages, trained.stage_order)

    with new_run(out, "segment run", settings, input_paths(study, also=[run]), overwrite=overwrite) as output:
        found = write_outlines(output, model, hash_images(study), mpp, Hardware(device, precision, cache, cluster))
        inputs = write_inputs(output, target=found.images)
        seen = warn_if_known(output, trained, found.images)
        trends = write_trends(output, found.images, found.table, order)

        record = output.describe(
            SegmentRecord(
                inputs=inputs,
                classes=model.classes,
                renames=trained.renames,
                encoder=model.encoder_facts,
                seen=seen,
                stage_order=order,
                drawn_on=found.drawn_on,
                scale=model.scale.to_stored(),
            )
        )
        answer = report_objects(output, record, found, trends)
    return finished(output, found.table, answer)
