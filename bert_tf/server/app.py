"""The ASGI application: its general routes, and the middleware around every request."""

import base64
import hashlib
import re
import secrets
import time
from importlib import resources
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Request
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bert_tf import __version__
from bert_tf.review.explaining import EXPLAINED_TASKS
from bert_tf.server import embeddings, errors, explain, rerank, search, tf_serving
from bert_tf.server.options import is_loopback
from bert_tf.server.schemas import (
    Failure,
    Reply,
    example_for,
    input_types,
    inputs_in,
    list_of,
    object_of,
    one_of,
    text_for,
    with_example,
)
from bert_tf.server.service import Service

_FAILURES = {
    400: "The request is not valid. The message names the cause.",
    401: "The API key is missing or wrong.",
    404: "There is no such version.",
    413: "The body, a list or a text is over its limit.",
    503: "The queue is full.",
}
_KEYLESS_PATHS = ("/", "/health", "/openapi.json")
_NO_KEY = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
_FOREIGN_HOST = (
    "Without a key, this server answers only under localhost. Start it with a key, or allow it to have none."
)


class _RequestMiddleware:
    """Middleware that checks each request's host, key and size, and counts and times it.

    It also catches unexpected errors, whose messages could put a client's text into the log.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service = app, service

    def _refusal(self, request: Request) -> Response | None:
        options = self.service.options
        # This stops DNS rebinding: a web page could point its own host name at 127.0.0.1, and read the answers.
        if options.is_local_only and not is_loopback(request.url.hostname or ""):
            return errors.failure(request, 400, _FOREIGN_HOST)
        if options.key and request.scope["path"] not in _KEYLESS_PATHS:  # No part of the body has been read yet.
            _, given = get_authorization_scheme_param(request.headers.get("authorization"))
            if not secrets.compare_digest(given.encode(), options.key.encode()):
                return errors.failure(request, 401, _NO_KEY, {"WWW-Authenticate": "Bearer"})
        if int(request.headers.get("content-length", 0)) > options.max_body_bytes:  # Starlette's refusal is not JSON.
            return errors.failure(request, 413, errors.too_large(options.max_body_bytes))
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        started = time.perf_counter()
        status = 500
        # TF Serving reads any body as JSON, and curl labels a body as a form by default.
        MutableHeaders(scope=scope)["content-type"] = "application/json"

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(request) or self.app)(scope, receive, send_and_record)
        except Exception as error:
            await errors.unexpected(request, error)(scope, receive, send_and_record)
        route = getattr(scope.get("route"), "path", "other")
        self.service.requests.labels(route, status).inc()
        self.service.seconds.labels(route).observe(time.perf_counter() - started)


def _add_own_routes(router: APIRouter, service: Service, searcher: search.Searcher | None) -> None:
    model = service.versions.current.model
    options = service.options
    types = input_types(model.inputs | model.optional_inputs, text_for(model, options), options)
    example = object_of("Example", model, types, in_graph=False)
    body_type = one_of(example, list_of(example, options))

    @router.post(
        "/predict",
        response_model=dict[str, Any] | list[dict[str, Any]],
        openapi_extra=with_example(example_for(model, in_graph=False)),
    )
    async def predict(request: Request, body: Annotated[body_type, Body()]) -> Reply:  # type: ignore[valid-type]
        """The library's own answers: an object for one example, and a list for a list."""
        rows = list(map(inputs_in, body if isinstance(body, list) else [body]))
        answers = await service.answers(request, service.versions.current.model, rows)
        return Reply(answers if isinstance(body, list) else answers[0])

    @router.get("/info")
    async def info() -> dict[str, Any]:
        """The model's task, its inputs, its labels in the order of the probabilities, its version, and its index."""
        model, version, _ = service.versions.current
        inputs = [
            {"name": name, "is_list": kind is list, "is_required": name in model.inputs}
            for name, kind in (model.inputs | model.optional_inputs).items()
        ]
        about = {"task": model.task, "inputs": inputs, "labels": model.labels, "version": version}
        if searcher:
            about["index"] = {"documents": searcher.documents, "has_reader": bool(searcher.reader)}
        return about

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)


def _add_keyless_routes(app: FastAPI) -> None:
    page = (resources.files("bert_tf.server") / "templates/page.html").read_text("utf-8")
    (script,) = re.findall(r"<script>(.*)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{digest}'"

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The server listens only once its model is warm, so any answer means that it is ready."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def try_it() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})


def create_app(service: Service, searcher: search.Searcher | None = None) -> FastAPI:
    options = service.options
    served = service.versions.current
    app = FastAPI(
        title="bert-tf",
        version=__version__,
        # FastAPI's documentation pages load scripts from elsewhere, and its telemetry can hold requests' contents.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    failures: Any = {status: {"model": Failure, "description": text} for status, text in _FAILURES.items()}
    # FastAPI lists a 422 of its own unless some 4XX is described.
    failures["4XX"] = {"description": "Any other fault of the request."}
    # The dependency only declares the key in OpenAPI. The middleware has already checked it.
    router = APIRouter(dependencies=[Depends(HTTPBearer())] if options.key else [], responses=failures)
    if searcher:
        search.add_routes(router, searcher)
    _add_own_routes(router, service, searcher)
    tf_serving.add_routes(router, service)
    if "embedding" in served.sample:
        embeddings.add_routes(router, service)
    if served.model.task in EXPLAINED_TASKS:
        explain.add_routes(router, service)
    if rerank.can_rerank(served):
        rerank.add_routes(router, service)
    app.include_router(router)
    _add_keyless_routes(app)
    post_paths = [route.path for route in router.routes if isinstance(route, APIRoute) and route.methods == {"POST"}]
    errors.add_handlers(app, options.max_body_bytes, [path for path in post_paths if "{" not in path])
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=options.max_body_bytes)
    app.add_middleware(_RequestMiddleware, service=service)
    return app
