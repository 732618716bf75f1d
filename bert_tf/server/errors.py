"""Turns each error into an HTTP status and a short message. No message or log line holds a client's text."""

import json
import traceback
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from bert_tf.server import embeddings
from bert_tf.server.batching import Overloaded, TooMuchText
from bert_tf.server.schemas import BRANCH, example_of
from data_prep.io.console import InputError, listed, warn

_TYPES = {401: "unauthorized", 404: "not_found", 500: "backend", 503: "overloaded"}
_MOST_FAULTS = 100
_HUNG_UP = 499  # This is nginx's status for a client that has hung up. It shows only in the metrics.


def failure(request: Request, status: int, message: str, headers: Any = None) -> Response:
    """Builds an error response. In TF Serving and text-embeddings-inference `error` is a text, in OpenAI an object."""
    kind = _TYPES.get(status, "validation")
    content: dict[str, Any] = {"error": message, "error_type": kind}
    if request.scope["path"] == embeddings.PATH:
        content = {"error": {"message": message, "type": kind, "param": None, "code": None}}
    return Response(json.dumps(content), status, headers, "application/json")


def too_large(max_body_bytes: int) -> str:
    return f"The body is over the limit of {max_body_bytes:,} bytes. Split the request."


def _status_and_cause(error: RequestValidationError) -> tuple[int, str]:
    """Reports one validation error: that of the union branch which the body came closest to matching."""
    faults = error.errors()[:_MOST_FAULTS]

    def place(fault: Any) -> list[str]:
        return [str(part)[:40] for part in fault["loc"][1:] if not str(part).startswith(BRANCH)]

    def is_too_long(fault: Any) -> bool:
        return fault["type"].endswith("too_long")

    def closeness(fault: Any) -> tuple[bool, int, int, bool]:
        """Prefers an exceeded limit, then a deep location, then a branch with few errors, then a right type."""
        branch = fault["loc"][:-1] if fault["type"] in ("missing", "extra_forbidden") else fault["loc"]
        siblings = sum(other["loc"][: len(branch)] == branch for other in faults)
        return is_too_long(fault), len(place(fault)), -siblings, not fault["type"].endswith("_type")

    fault = max(faults, key=closeness)
    if fault["type"] == "json_invalid":
        return 400, f"The body is not JSON: {fault['ctx']['error']}, at character {fault['loc'][-1]}."
    return 413 if is_too_long(fault) else 400, f"{'.'.join(place(fault)) or 'The body'}: {fault['msg']}."


def unexpected(request: Request, error: Exception) -> Response:
    """Answers with 500. The error's message may quote a client's text, so only its type and location are logged."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    warn(f"A request failed with {type(error).__name__} in {frame.filename}, line {frame.lineno}.")
    return failure(request, 500, f"The model failed with {type(error).__name__}.")


def add_handlers(app: FastAPI, max_body_bytes: int, post_paths: list[str]) -> None:
    """Adds a handler for each kind of error. A 404 lists the `post_paths`."""

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        status, cause = _status_and_cause(error)
        example = json.dumps(example_of(request.scope["route"]), ensure_ascii=False)
        return failure(request, status, f"{cause} A body looks like {example}" if status == 400 else cause)

    @app.exception_handler(InputError)
    async def refused(request: Request, error: InputError) -> Response:
        return failure(request, 400, str(error))

    @app.exception_handler(TooMuchText)
    async def too_much(request: Request, error: TooMuchText) -> Response:
        message = (
            f"With a shared text counted for each use, the request is over {2 * max_body_bytes:,} bytes. Split it."
        )
        return failure(request, 413, message)

    @app.exception_handler(Overloaded)
    async def overloaded(request: Request, error: Overloaded) -> Response:
        return failure(request, 503, "The queue has no room for this request. Try again.", {"Retry-After": "1"})

    @app.exception_handler(ClientDisconnect)
    async def hung_up(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=_HUNG_UP)

    @app.exception_handler(HTTPException)
    async def other(request: Request, error: HTTPException) -> Response:
        messages = {
            "Not Found": f"This model has no such path. It answers a POST to {listed(post_paths)}.",
            "Method Not Allowed": f"This path takes only {(error.headers or {}).get('Allow')}.",
            "Content Too Large": too_large(max_body_bytes),
        }
        return failure(request, error.status_code, messages.get(error.detail, error.detail), error.headers)
