"""``export``: what may leave the hospital."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command
from histoshift.errors import RunError

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def export(
    run: o.Run,
    out: o.Out,
    *,
    pictures: Annotated[bool, o.Option("Add a few pictures of tissue.", bool)] = False,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Write a model and a report that name no file, case or patient.

    A run is exported whatever its verdict, and the export leads with that.

    Returns
    -------
    Result
        It serves as a run for ``predict`` and ``adapt``. Its ``table`` counts the images of each class.

    Examples
    --------
    >>> import histoshift
    >>> histoshift.export("histoshift-demo/run", "shared").table["class"].tolist()
    ['benign', 'malignant']
    """
    from histoshift.results.audit import published
    from histoshift.results.exported_model import write_exported_model
    from histoshift.results.exported_report import exported_record, shareable_settings, write_exported_report
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.loading import load_record

    folder = Path(run).expanduser()
    original = load_record(folder)
    if original.command in ("export", "demo", "audit sheet"):
        raise RunError(f"{folder} was written by '{original.command}', and has nothing to export. Give a run.")

    audit = published(folder)
    with new_run(out, "export", shareable_settings(original), [folder], overwrite=overwrite) as output:
        about_model, holds_embeddings = write_exported_model(folder, original, output)
        record = output.describe(exported_record(original, holds_embeddings, audit))
        counts, summary = write_exported_report(output, record, folder, original, about_model, pictures, audit)
    return finished(output, counts, *summary, measured=audit.finding if audit else "")
