"""``segment run``: outline and measure the objects in images of any size."""

from histoshift.declaration import plain_settings
from histoshift.errors import counted
from histoshift.hardware import Hardware
from histoshift.io.annotations.studies import read_unannotated
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath
from histoshift.io.tables.stages import StageOrder, ordered_stages
from histoshift.report.overlays import saved_outline_pictures
from histoshift.results.outlines import MOST_OVERLAYS, write_outlines, write_segment_report
from histoshift.results.result import Result, finished
from histoshift.results.trends import write_trends
from histoshift.runs.folder import new_run, read_run
from histoshift.runs.provenance import input_paths, record_inputs
from histoshift.segmentation.chains import model_order
from histoshift.segmentation.held_out import check_new_to_model
from histoshift.segmentation.segmenter import Segmenter

_MOST_ROWS = 200


def segment_run(
    run: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    stages: StageOrder = None,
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
            (name, saved_outline_pictures(path, output.draft / file, model.classes))
            for name, path, file in zip(table["image"], study.paths[:MOST_OVERLAYS], table["geojson"], strict=False)
        ]
        answer = f"Found {counted(int(table['objects'].sum()), 'object')} in {counted(len(table), 'image')}."
        slides, trends = table.head(_MOST_ROWS).to_dict("records"), write_trends(output, study, table)
        write_segment_report(output, model, "Objects found", [answer], overlays, slides=slides, trends=trends)
        return finished(output, table, answer)
