"""The running server."""

import secrets
import socket
import threading
from typing import Self

import uvicorn

from histoshift.errors import SettingError
from histoshift.viewer.app import build_app
from histoshift.viewer.label_queues import Labelling
from histoshift.viewer.opened_run import OpenedRun
from histoshift.viewer.pictures import Pictures


class Viewer:
    """A running server. Its ``url`` holds the token. It stops at ``close``, or at the end of a ``with`` block."""

    def __init__(self, opened: OpenedRun, labelling: Labelling | None, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise SettingError(f"Cannot listen on port {port}. Give another --port, or none.") from error

        port = listener.getsockname()[1]
        token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{port}/{token}/"

        app = build_app(opened, Pictures(opened), labelling, token, port)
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
        """Stop serving."""
        self._server.should_exit = True
        self._thread.join(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __str__(self) -> str:
        return self.url

    def _repr_html_(self) -> str:
        return f'<a href="{self.url}" target="_blank" rel="noreferrer">{self.url}</a>'
