"""The routes. Every one lies under the secret token, and names an image by its number, never by a path."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from histoshift.errors import HistoshiftError, ImageError
from histoshift.evaluation.audit import CANNOT_TELL
from histoshift.io.annotations.reading import MAX_BYTES, read_outlines
from histoshift.io.files import write_bytes
from histoshift.io.images.opening import open_slide
from histoshift.runs.corrections import add_correction
from histoshift.runs.loading import inside
from histoshift.runs.verdict_wording import refit_command
from histoshift.viewer.guard import Guard
from histoshift.viewer.label_queues import NOT_USABLE, Conflict, Labelling, Queue, shown_verdict, typed_label
from histoshift.viewer.opened_run import OpenedRun
from histoshift.viewer.pictures import Pictures

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = ("page.js", "common.js", "zoom.js", "browse.js", "label.js", "verdict.js")
# Types are stated because Windows' registry often calls a script plain text.
_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "openseadragon.js": ("openseadragon/openseadragon.min.js", "text/javascript"),
    **{name: (name, "text/javascript") for name in _SCRIPTS},
}
_REPORT_POLICY = "sandbox allow-modals; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def build_app(opened: OpenedRun, pictures: Pictures, labelling: Labelling | None, token: str, port: int) -> ASGIApp:
    """The server's application. A run with no classes has no ``labelling``."""
    handlers = _Handlers(opened, pictures, labelling)
    routes = [_route(f"/{url}", partial(_static, *entry)) for url, entry in _FILES.items()]
    routes += [
        _route("/report", handlers.report),
        _route("/run", lambda request: opened.summary()),
        _route("/classes", lambda request: {"kind": opened.kind, "classes": opened.classes}),
        _route("/verdict", lambda request: shown_verdict(opened)),
        _route("/refit", lambda request: {"command": refit_command(opened.record, opened.folder)}),
        _route("/images/{page:int}", handlers.images),
        _route("/details/{row:int}", lambda request, row: opened.details(row)),
        _route("/size/{space}/{number:int}", handlers.size),
        _route("/thumbnail/{space}/{number:int}", handlers.thumbnail),
        _route("/tile/{space}/{number:int}/{layer}/{zoom:int}/{x:int}/{y:int}", handlers.tile),
        _route("/outlines/{row:int}", handlers.outlines),
        _route("/queue/{name}", handlers.queue_state),
        _route("/queue/{name}/{position:int}/{code}", handlers.answer, "POST"),
        _route("/undo/{name}", handlers.undo, "POST"),
        _route("/seal", handlers.seal, "POST"),
        Route("/correction/{row:int}", handlers.correct, methods=["POST"]),
    ]

    failures: dict[Any, Any] = dict.fromkeys((LookupError, Conflict, HistoshiftError, OSError), _failure)
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=failures), token, port)


@dataclass(frozen=True)
class _Handlers:
    """An image's ``number`` counts within a ``space``: ``image`` for the run's rows, ``source``, or a queue's name."""

    opened: OpenedRun
    pictures: Pictures
    labelling: Labelling | None

    def report(self, request: Request) -> Response:
        page = inside(self.opened.folder, "report.html").read_bytes()
        return Response(page, media_type="text/html", headers={"Content-Security-Policy": _REPORT_POLICY})

    def images(self, request: Request, page: int) -> dict[str, Any]:
        return self.opened.page({name: value for name, value in request.query_params.items() if value}, page)

    def size(self, request: Request, space: str, number: int) -> dict[str, float | None]:
        return self.pictures.size(self._row(space, number))

    def thumbnail(self, request: Request, space: str, number: int) -> Response:
        if space == "source" and self.opened.sources is not None:
            return _jpeg(self.pictures.thumbnail(Path(self.opened.sources["image"].iloc[number])))
        row = self._row(space, number)
        return _jpeg(self.pictures.thumbnail(self.opened.path(row), row))

    def tile(self, request: Request, space: str, number: int, layer: str, zoom: int, x: int, y: int) -> Response:
        """Nothing is drawn over an image that someone is to label."""
        shown = layer if space == "image" else "plain"
        return _jpeg(self.pictures.tile(self._row(space, number), shown, zoom, x, y))

    def outlines(self, request: Request, row: int) -> Response:
        file = inside(self.opened.folder, self.opened.table["geojson"].iloc[row])
        return FileResponse(self.opened.correction(row) or file, media_type="application/geo+json", filename=file.name)

    async def correct(self, request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BYTES + 1)) > MAX_BYTES:
            return PlainTextResponse(f"The file is over the limit of {MAX_BYTES // 10**6} MB.", 413)
        saved = await run_in_threadpool(_keep_correction, self.opened, request.path_params["row"], await request.body())
        return JSONResponse({"saved": str(saved)})

    def queue_state(self, request: Request, name: str) -> dict[str, Any]:
        return self._queue(name).state()

    def answer(self, request: Request, name: str, position: int, code: str) -> dict[str, Any]:
        """``code`` is a class's number, or ``unsure``.

        To improve the model it may also be ``unusable``, or ``other`` with the class as the query's ``label``.
        """
        labels = {str(number): label for number, label in enumerate(self.opened.classes)} | {"unsure": CANNOT_TELL}
        if name == "improve":
            labels["unusable"] = NOT_USABLE
            if code == "other":
                labels["other"] = typed_label(request.query_params.get("label", ""))

        queue = self._queue(name)
        queue.answer(position, labels[code])
        return queue.state()

    def undo(self, request: Request, name: str) -> dict[str, Any]:
        queue = self._queue(name)
        queue.undo()
        return queue.state()

    def seal(self, request: Request) -> dict[str, Any]:
        if self.labelling is None:
            raise KeyError("audit")
        self.labelling.audit.seal()
        return self.labelling.audit.state()

    def _queue(self, name: str) -> Queue:
        if self.labelling is None or name not in ("audit", "improve"):
            raise KeyError(name)
        return getattr(self.labelling, name)

    def _row(self, space: str, number: int) -> int:
        """An image's row in the run. It is an error if its file now holds another picture."""
        if space == "image":
            self.opened.shown_path(number)
            return number

        row = self._queue(space).rows[number]
        self.opened.checked_path(row)
        return row


def _route(path: str, handler: Callable[..., Any], method: str = "GET") -> Route:
    def endpoint(request: Request) -> Response:
        result = handler(request, **request.path_params)
        return result if isinstance(result, Response) else JSONResponse(result)

    return Route(path, endpoint, methods=[method])


def _static(file: str, kind: str, request: Request) -> Response:
    return FileResponse(_STATIC / file, media_type=kind)


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")


def _keep_correction(opened: OpenedRun, row: int, content: bytes) -> Path:
    """Check an uploaded file against its image, then save it under a new name."""
    geojson = inside(opened.folder, opened.table["geojson"].iloc[row])
    with tempfile.TemporaryDirectory() as folder, open_slide(opened.checked_path(row)) as slide:
        write_bytes(Path(folder) / geojson.name, content)
        read_outlines(Path(folder) / geojson.name, slide)
    return add_correction(opened.folder, opened.table["geojson"].iloc[row], content)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, ImageError):
        return PlainTextResponse(
            "This image cannot be opened. If the images have moved, start again with --images.", 404
        )
    if isinstance(error, Conflict):
        return PlainTextResponse("That image already has an answer, perhaps from another window.", 409)
    if isinstance(error, OSError):
        return PlainTextResponse(f"Not saved: {error.strerror}. Close the file elsewhere, or free some space.", 507)
    if isinstance(error, LookupError):
        return PlainTextResponse("Not found.", 404)
    return PlainTextResponse(str(error), 400)
