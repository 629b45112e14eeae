"""``view``: look at a run in the browser, audit it, and label what would improve it."""

import webbrowser
from pathlib import Path

from histoshift.errors import InputError, RunError
from histoshift.io.files import StrPath
from histoshift.results.result import Result
from histoshift.viewer.label_queues import Labelling
from histoshift.viewer.opened_run import OpenedRun
from histoshift.viewer.pictures import Pictures
from histoshift.viewer.server import Viewer


def view(
    run: StrPath,
    *,
    port: int = 0,
    browser: bool = True,
    images: StrPath | None = None,
    audit_size: int = 50,
    audit_sheet: StrPath | None = None,
    seed: int = 0,
) -> Viewer | Result:
    """Start serving ``run`` on this machine alone. With ``audit_sheet``, write the audit to that folder instead."""
    moved = None if images is None else Path(images).expanduser().resolve()
    if moved and not moved.is_dir():
        raise InputError(f"{moved} is not a folder. Give --images the folder that the run's image names start from.")
    results = OpenedRun(Path(run).expanduser(), moved)
    labelling = Labelling(results, audit_size, seed) if results.kind == "classes" else None
    if audit_sheet is not None:
        if labelling is None:
            raise RunError(f"{run} has no classes to audit. Give a run of 'adapt' or 'predict'.")
        return labelling.write_sheet(audit_sheet, Pictures(results))
    viewer = Viewer(results, labelling, port)
    if browser:
        webbrowser.open(viewer.url)
    return viewer
