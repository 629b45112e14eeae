"""``view``: look at a run in the browser, audit it, and label what would improve it."""

import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command
from histoshift.errors import InputError, RunError

if TYPE_CHECKING:
    from histoshift.results.result import Result
    from histoshift.viewer.server import Viewer


@command
def view(
    run: o.Run,
    *,
    port: Annotated[int, o.Option("The port on this machine.", int, shown="any free one", least=0, most=65535)] = 0,
    browser: Annotated[bool, o.Option("Open the page.", bool)] = True,
    images: Annotated[o.PathLike | None, o.Option("Where the images are, if they have moved.", Path)] = None,
    audit_size: Annotated[int, o.Option("How many images the audit has.", int, least=1)] = 50,
    audit_sheet: Annotated[
        o.PathLike | None, o.Option("Serve nothing: write the audit's pictures and sheet to this folder.", Path)
    ] = None,
    seed: o.Seed = 0,
) -> "Viewer | Result":
    """Look at a run in the browser, and measure its accuracy by a blinded audit.

    The page is served to this machine alone.

    Returns
    -------
    Viewer or Result
        The running server, with its ``url``. It stops at ``close()``, or at the end of a ``with`` block.
        With ``audit_sheet``, a result whose ``table`` is the sheet to fill in.

    Examples
    --------
    >>> import histoshift
    >>> with histoshift.view("histoshift-demo/run", browser=False) as viewer:
    ...     viewer.url.startswith("http://127.0.0.1:")
    True
    """
    from histoshift.viewer.label_queues import Labelling
    from histoshift.viewer.opened_run import OpenedRun
    from histoshift.viewer.pictures import Pictures
    from histoshift.viewer.server import Viewer

    moved = None if images is None else Path(images).expanduser().resolve()
    if moved and not moved.is_dir():
        raise InputError(f"{moved} is not a folder. Give --images the folder that the run's image names start from.")

    opened = OpenedRun(Path(run).expanduser(), moved)
    labelling = Labelling(opened, audit_size, seed) if opened.kind == "classes" else None

    if audit_sheet is not None:
        if labelling is None:
            raise RunError(f"{opened.folder} has no classes to audit. Give a run of 'adapt' or 'predict'.")
        return labelling.write_sheet(audit_sheet, Pictures(opened))

    viewer = Viewer(opened, labelling, port)
    if browser:
        webbrowser.open(viewer.url)
    return viewer
