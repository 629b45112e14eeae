"""The routes. Every one lies under the secret token, and names an image by its number, never by a path."""

import secrets
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from histoshift.errors import HistoshiftError, ImageError
from histoshift.io.annotations.reading import MAX_BYTES, read_outlines
from histoshift.io.files import write_bytes
from histoshift.io.images.opening import open_slide
from histoshift.runs.corrections import add_correction
from histoshift.runs.loading import inside
from histoshift.viewer.label_queues import Conflict, Labelling, Queue
from histoshift.viewer.opened_run import OpenedRun
from histoshift.viewer.pictures import Pictures

_STATIC = Path(__file__).with_name("static")
# Types are stated because Windows' registry often calls a script plain text.
_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "openseadragon.js": ("openseadragon/openseadragon.min.js", "text/javascript"),
    **{name: (name, "text/javascript") for name in ("page.js", "common.js", "zoom.js", "browse.js", "label.js")},
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "worker-src blob:; frame-ancestors 'self'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_REPORT_POLICY = "sandbox allow-modals; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Guard:
    """Refuses a request with no token, for another host's name, or from another site's page."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self.app, self.token = app, token.encode()
        self.hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        host, given = headers.get("host"), f"{scope['path']}/".split("/")[1].encode()
        allowed = host in self.hosts and headers.get("origin", f"http://{host}") == f"http://{host}"
        refusal = PlainTextResponse("Open the whole address that 'histoshift view' printed.", 403)
        await (self.app if allowed and secrets.compare_digest(given, self.token) else refusal)(
            scope, receive, with_headers
        )


def build_app(results: OpenedRun, pictures: Pictures, labelling: Labelling | None, token: str, port: int) -> ASGIApp:
    def queue(name: str) -> Queue:
        if labelling is None or name not in ("audit", "improve"):
            raise KeyError(name)
        return getattr(labelling, name)

    def row_of(space: str, number: int) -> int:
        if space == "image":
            results.shown_path(number)
            return number
        row = queue(space).rows[number]
        results.checked_path(row)
        return row

    def thumbnail(request: Request, space: str, number: int) -> Response:
        if space == "source" and results.sources is not None:
            return _jpeg(pictures.thumbnail(Path(results.sources["image"].iloc[number])))
        row = row_of(space, number)
        return _jpeg(pictures.thumbnail(results.path(row), row))

    def tile(request: Request, space: str, number: int, layer: str, zoom: int, x: int, y: int) -> Response:
        return _jpeg(pictures.tile(row_of(space, number), layer if space == "image" else "plain", zoom, x, y))

    def answer(request: Request, name: str, position: int, code: str) -> dict[str, Any]:
        queue(name).answer(
            position, None if code == "unsure" else {str(i): i for i in range(len(results.classes))}[code]
        )
        return queue(name).state()

    def undo(request: Request, name: str) -> dict[str, Any]:
        queue(name).undo()
        return queue(name).state()

    def seal(request: Request) -> dict[str, Any]:
        queue("audit").seal()  # type: ignore[attr-defined]
        return queue("audit").state()

    def report(request: Request) -> Response:
        page = inside(results.folder, "report.html").read_bytes()
        return Response(page, media_type="text/html", headers={"Content-Security-Policy": _REPORT_POLICY})

    def images(request: Request, page: int) -> dict[str, Any]:
        return results.page({name: value for name, value in request.query_params.items() if value}, page)

    def outlines(request: Request, row: int) -> Response:
        file = inside(results.folder, results.table["geojson"].iloc[row])
        return FileResponse(results.correction(row) or file, media_type="application/geo+json", filename=file.name)

    async def correct(request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BYTES + 1)) > MAX_BYTES:
            return PlainTextResponse(f"The file is over the limit of {MAX_BYTES // 10**6} MB.", 413)
        saved = await run_in_threadpool(_keep_correction, results, request.path_params["row"], await request.body())
        return JSONResponse({"saved": str(saved)})

    routes = [_route(f"/{url}", partial(_static, *entry)) for url, entry in _FILES.items()]
    routes += [
        _route("/report", report),
        _route("/run", lambda request: results.summary()),
        _route("/classes", lambda request: {"kind": results.kind, "classes": results.classes}),
        _route("/images/{page:int}", images),
        _route("/details/{row:int}", lambda request, row: results.details(row)),
        _route("/size/{space}/{number:int}", lambda request, space, number: pictures.size(row_of(space, number))),
        _route("/thumbnail/{space}/{number:int}", thumbnail),
        _route("/tile/{space}/{number:int}/{layer}/{zoom:int}/{x:int}/{y:int}", tile),
        _route("/outlines/{row:int}", outlines),
        _route("/queue/{name}", lambda request, name: queue(name).state()),
        _route("/queue/{name}/{position:int}/{code}", answer, "POST"),
        _route("/undo/{name}", undo, "POST"),
        _route("/seal", seal, "POST"),
        Route("/correction/{row:int}", correct, methods=["POST"]),
    ]
    failures: dict[Any, Any] = dict.fromkeys((LookupError, Conflict, HistoshiftError, OSError), _failure)
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=failures), token, port)


def _route(path: str, handler: Callable[..., Any], method: str = "GET") -> Route:
    def endpoint(request: Request) -> Response:
        result = handler(request, **request.path_params)
        return result if isinstance(result, Response) else JSONResponse(result)

    return Route(path, endpoint, methods=[method])


def _static(file: str, kind: str, request: Request) -> Response:
    return FileResponse(_STATIC / file, media_type=kind)


def _jpeg(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")


def _keep_correction(results: OpenedRun, row: int, content: bytes) -> Path:
    """Check an uploaded file against its image, then save it under a new name."""
    geojson = inside(results.folder, results.table["geojson"].iloc[row])
    with tempfile.TemporaryDirectory() as folder, open_slide(results.checked_path(row)) as slide:
        write_bytes(Path(folder) / geojson.name, content)
        read_outlines(Path(folder) / geojson.name, slide)
    return add_correction(results.folder, results.table["geojson"].iloc[row], content)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, ImageError):
        return PlainTextResponse(
            "This image cannot be opened. If the images have moved, start again with --images.", 404
        )
    if isinstance(error, Conflict):
        return PlainTextResponse("That image already has an answer, perhaps from another window.", 409)
    if isinstance(error, OSError):
        return PlainTextResponse(f"Not saved: {error.strerror}. Close the file elsewhere, or free some space.", 507)
    return PlainTextResponse(*(("Not found.", 404) if isinstance(error, LookupError) else (str(error), 400)))
