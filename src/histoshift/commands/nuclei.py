"""``nuclei``: count and outline nuclei in tiles, photos and slides."""

from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def nuclei(
    images: o.Images,
    out: o.Out,
    *,
    mpp: o.Mpp = None,
    case_pattern: o.CasePattern = None,
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Count and outline nuclei, with no training.

    Each image's nuclei are written as GeoJSON for QuPath. No model or training is needed.

    Returns
    -------
    Result
        Its ``table`` is ``nuclei.csv``, with a row for each image.

    Examples
    --------
    >>> import histoshift
    >>> result = histoshift.nuclei("histoshift-demo/data/target/synthetic-000.png", "counted", mpp=0.5)
    >>> result.table["geojson"].tolist()
    ['outlines/synthetic-000.geojson']
    """
    settings = plain_settings(locals())

    from histoshift.io.annotations.studies import read_unannotated
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import with_cases
    from histoshift.results.nuclei import NUCLEUS, report_nuclei, warn_of_guessed_scale, write_nuclei
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, write_inputs
    from histoshift.runs.records import OutlinesRecord

    study = with_cases(read_unannotated(images), case_pattern)
    study.mpps(mpp)  # A wrong resolution is refused before any work.

    with new_run(out, "nuclei", settings, input_paths(study), overwrite=overwrite) as output:
        found = write_nuclei(output, hash_images(study), mpp, Hardware(cache=cache, cluster=cluster))
        inputs = write_inputs(output, target=found.images)
        warn_of_guessed_scale(output, found.table)

        record = output.describe(OutlinesRecord(inputs=inputs, classes=[NUCLEUS], drawn_on=found.drawn_on))
        answer = report_nuclei(output, record, found)
    return finished(output, found.table, answer)
