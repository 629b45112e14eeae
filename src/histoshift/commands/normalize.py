"""``normalize``: repaint images in one reference stain."""

from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.errors import InputError

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def normalize(
    images: o.Images, out: o.Out, *, reference: o.Reference = None, overwrite: o.Overwrite = False
) -> "Result":
    """Repaint images in one stain, by Macenko's method.

    Each is written as a PNG. Subfolders are kept, so a labelled folder stays one.

    Returns
    -------
    Result
        Its ``table`` is ``images.csv``: the new files, with the input's columns.

    Examples
    --------
    >>> import histoshift
    >>> result = histoshift.normalize("histoshift-demo/data/target/synthetic-000.png", "normalised")
    >>> result.table["image"].tolist()
    ['synthetic-000.png']
    """
    settings = plain_settings(locals())

    from histoshift.features.encoders import reference_stains
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import read_images
    from histoshift.results.normalised import report_normalised, write_normalised
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, write_inputs
    from histoshift.runs.records import NormalizeRecord

    given = read_images(images)
    stains = reference_stains(reference)
    if not given.has_pixels:
        raise InputError(f"{given.origin} holds features, not images. Give images, a folder or a sheet.")

    with new_run(out, "normalize", settings, input_paths(given, also=[reference]), overwrite=overwrite) as run:
        readable, table = write_normalised(run, hash_images(given), stains)
        record = NormalizeRecord(inputs=write_inputs(run, images=readable), reference=stains.to_list())
        answer = report_normalised(run, run.describe(record), readable, table)
    return finished(run, table, answer)
