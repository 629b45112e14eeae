"""``segment run``: outline and measure the objects in images of any size."""

from histoshift.errors import counted
from histoshift.io.files import StrPath
from histoshift.io.runs import new_run, read_run
from histoshift.io.staging import Order, ordered_stages
from histoshift.io.studies import read_unannotated
from histoshift.models.embedding import Hardware, hash_images
from histoshift.models.segmenter import Segmenter
from histoshift.report.overlays import saved_outline_pictures
from histoshift.workflows.chains import model_order
from histoshift.workflows.common import Result, finished, input_paths, plain_settings, record_inputs
from histoshift.workflows.held_out import check_new_to_model
from histoshift.workflows.outlines import MOST_OVERLAYS, write_outlines, write_segment_report
from histoshift.workflows.trends import write_trends

_MOST_ROWS = 200


def segment_run(
    run: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    stages: Order = None,
    mpp: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    cluster: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Write GeoJSON, a mask and measurements for each image. The result's ``table`` is ``slides.csv``.

    Each image's outlines are cached as it ends, so an interrupted or enlarged study does not repeat it.
    """
    settings = plain_settings(locals())
    model, study, earlier = Segmenter.load(run), read_unannotated(images), read_run(run)
    study.mpps(mpp)
    model.choose(study)
    order = ordered_stages(study, stages, model_order(earlier))
    with new_run(out, "segment run", settings, input_paths(study, also=[run]), overwrite=overwrite) as output:
        study, table = write_outlines(
            output, model, hash_images(study), mpp, Hardware(device, precision, cache, cluster)
        )
        record_inputs(output, target=study)
        output.record |= {"renames": earlier.get("renames", {}), "stage_order": order}
        check_new_to_model(output, earlier, study)
        overlays = [
            (name, saved_outline_pictures(path, output.stage / file, model.classes))
            for name, path, file in zip(table["image"], study.paths[:MOST_OVERLAYS], table["geojson"], strict=False)
        ]
        answer = f"Found {counted(int(table['objects'].sum()), 'object')} in {counted(len(table), 'image')}."
        slides, trends = table.head(_MOST_ROWS).to_dict("records"), write_trends(output, study, table)
        write_segment_report(output, model, "Objects found", [answer], overlays, slides=slides, trends=trends)
        return finished(output, table, answer)
