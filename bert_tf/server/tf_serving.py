"""The routes of TF Serving's REST API. They return the same tensors as our SavedModel does in TF Serving."""

import base64
import math
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, HTTPException, Request
from pydantic import BaseModel, Field, create_model

from bert_tf.inference.options import TEXT_SIGNATURE
from bert_tf.predictor import Predictor
from bert_tf.server.schemas import (
    Reply,
    Strict,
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
from bert_tf.server.versions import Served
from data_prep.io.console import InputError
from data_prep.io.sources import Record

_NO_ENTITY = {"type": "", "text": "", "start": -1, "end": -1, "score": -1.0}
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class Predictions(BaseModel):
    predictions: list[Any]


class ColumnarPredictions(BaseModel):
    outputs: list[Any] | dict[str, list[Any]]


def _padded(rows: list[list[Any]], filler: Any) -> list[list[Any]]:
    width = max([1, *map(len, rows)])
    return [row + [filler] * (width - len(row)) for row in rows]


def tensors_of(answers: list[Record], served: Served) -> dict[str, list[Any]]:
    """Returns each output of the SavedModel, with a row for each answer. A tensor is not ragged, and holds no None."""
    model, sample = served.model, served.sample
    tensors = {name: [answer[name] for answer in answers] for name in sample if name != "is_truncated"}
    if "entities" in tensors:
        rows = _padded(tensors["entities"], _NO_ENTITY)
        names = [name for name in _NO_ENTITY if all(name in entity for row in rows for entity in row)]
        return {name: [[entity[name] for entity in row] for row in rows] for name in names}
    if "tokens" in tensors:
        top = len(sample["tokens"][0])
        return {name: _padded(tensors[name], [blank] * top) for name, blank in (("tokens", ""), ("probabilities", 0.0))}
    if "labels" in tensors:
        tensors["labels"] = [[name if name in row else "" for name in model.labels] for row in tensors["labels"]]
    for name, blank_value in (("label", ""), ("score", math.nan), ("scores", [math.nan] * len(model.labels))):
        if name in tensors:
            tensors[name] = [blank_value if value is None else value for value in tensors[name]]
    if model.task == "classification" and model.reports_truncation and len(tensors) > 1:
        tensors["is_truncated"] = ["is_truncated" in answer for answer in answers]
    return tensors


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value if isinstance(value, str) else base64.b64decode(value.b64).decode(errors="replace")


def _request_type(service: Service) -> Any:
    model = service.versions.current.model
    limits = service.options
    plain = text_for(model, limits)
    encoded = create_model("Base64Text", __base__=Strict, b64=(text_for(model, limits, 4 / 3), Field(pattern=_BASE64)))
    types = input_types(model.inputs, one_of(plain, encoded), limits)
    instance = object_of("Instance", model, types, in_graph=True)
    columns = object_of("Columns", model, {name: list_of(kind, limits) for name, kind in types.items()}, in_graph=True)
    if len(model.inputs) == 1:  # A lone input may come without its name.
        instance = one_of(plain, instance, encoded)
        columns = one_of(columns, list_of(one_of(plain, encoded), limits))
    signature: Any = Literal[TEXT_SIGNATURE, ""], TEXT_SIGNATURE
    return one_of(
        create_model("RowForm", __base__=Strict, instances=list_of(instance, limits), signature_name=signature),
        create_model("ColumnForm", __base__=Strict, inputs=columns, signature_name=signature),
    )


def _named(value: Any, model: Predictor) -> Record:
    """Returns the decoded inputs by name, from one instance or from the column form's `inputs`."""
    has_names = isinstance(value, BaseModel) and not hasattr(value, "b64")
    inputs = inputs_in(value) if has_names else {next(iter(model.inputs)): value}
    return {name: _decoded(each) for name, each in inputs.items()}


def _rows(body: Any, model: Predictor) -> list[Record]:
    if hasattr(body, "instances"):
        return [_named(instance, model) for instance in body.instances]
    columns = _named(body.inputs, model)
    if len(set(map(len, columns.values()))) > 1:
        raise InputError(f"{' and '.join(columns)} must have the same number of rows.")
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def add_routes(router: APIRouter, service: Service) -> None:
    path = f"/v1/models/{service.options.model_name}"
    body_type = _request_type(service)
    example = with_example({"instances": [example_for(service.versions.current.model, in_graph=True)]})

    async def answer(request: Request, body: Any, served: Served) -> Reply:
        tensors = tensors_of(await service.answers(request, served.model, _rows(body, served.model)), served)
        # TF Serving sends a single output without its name.
        only_output = next(iter(tensors.values())) if len(tensors) == 1 else None
        if not hasattr(body, "instances"):
            return Reply({"outputs": tensors if only_output is None else only_output})
        rows = [dict(zip(tensors, row, strict=True)) for row in zip(*tensors.values(), strict=True)]
        return Reply({"predictions": rows if only_output is None else only_output})

    @router.post(f"{path}:predict", response_model=Predictions | ColumnarPredictions, openapi_extra=example)
    async def tf_serving_predict(request: Request, body: Annotated[body_type, Body()]) -> Reply:  # type: ignore[valid-type]
        """TF Serving's predict call, in its row form or its column form."""
        return await answer(request, body, service.versions.current)

    @router.post(
        f"{path}/versions/{{version}}:predict", response_model=Predictions | ColumnarPredictions, openapi_extra=example
    )
    async def tf_serving_predict_version(
        request: Request,
        version: str,
        body: Annotated[body_type, Body()],  # type: ignore[valid-type]
    ) -> Reply:
        """The same, if this version is the one that is served."""
        served = service.versions.current
        if version != str(served.version):
            raise HTTPException(404, f"Only version {served.version} is served.")
        return await answer(request, body, served)

    @router.get(path)
    async def tf_serving_status() -> dict[str, Any]:
        """TF Serving's status call."""
        status = {"error_code": "OK", "error_message": ""}
        version = str(service.versions.current.version)
        return {"model_version_status": [{"version": version, "state": "AVAILABLE", "status": status}]}
