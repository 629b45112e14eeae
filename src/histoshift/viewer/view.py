"""``view``: look at a run in the browser, audit it, and label what would improve it."""

import secrets
import socket
import threading
import webbrowser
from pathlib import Path
from typing import Self

import uvicorn

from histoshift.errors import InputError, RunError, SettingError
from histoshift.io.files import StrPath
from histoshift.results.result import Result
from histoshift.viewer.app import build_app
from histoshift.viewer.label_queues import Labelling
from histoshift.viewer.opened_run import Results
from histoshift.viewer.pictures import Pictures


class Viewer:
    """A running server. Its ``url`` holds the token. It stops at ``close``, or at the end of a ``with`` block."""

    def __init__(self, results: Results, labelling: Labelling | None, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise SettingError(f"Cannot listen on port {port}. Give another --port, or none.") from error
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{port}/{token}/"
        app = build_app(results, Pictures(results), labelling, token, port)
        quiet = {"log_config": None, "access_log": False, "proxy_headers": False, "server_header": False}
        self._server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", **quiet))  # type: ignore[arg-type]
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        try:
            while self._thread.is_alive():
                self._thread.join(0.2)  # Windows cannot interrupt a wait that has no end.
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __str__(self) -> str:
        return self.url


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
    results = Results(Path(run).expanduser(), moved)
    labelling = Labelling(results, audit_size, seed) if results.kind == "classes" else None
    if audit_sheet is not None:
        if labelling is None:
            raise RunError(f"{run} has no classes to audit. Give a run of 'adapt' or 'predict'.")
        return labelling.write_sheet(audit_sheet, Pictures(results))
    viewer = Viewer(results, labelling, port)
    if browser:
        webbrowser.open(viewer.url)
    return viewer
