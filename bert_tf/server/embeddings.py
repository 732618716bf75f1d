"""The /v1/embeddings route, which follows OpenAI's API."""

import asyncio
import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, create_model

from bert_tf.predictor import Predictor
from bert_tf.server.schemas import Reply, Strict, list_of, one_of, with_example
from bert_tf.server.service import Service

PATH = "/v1/embeddings"
_COUNTED_AT_ONCE = 64


class _EmbeddingFields(Strict):
    model: str | None = Field(None, description="Any name. The server has one model.")
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class EmbeddingList(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: dict[str, int]


class OpenAIFailure(BaseModel):
    error: dict[str, str | None]


def _tokens_read(model: Predictor, texts: list[str]) -> int:
    parts = (texts[at : at + _COUNTED_AT_ONCE] for at in range(0, len(texts), _COUNTED_AT_ONCE))
    return sum(int(model.tokenize(part)["input_mask"].sum()) for part in parts)


def _reply(model: Predictor, name: str, texts: list[str], answers: list[Any], body: Any) -> Reply:
    vectors = np.array([answer["embedding"] for answer in answers], "<f4")
    if body.dimensions and body.dimensions < vectors.shape[1]:  # OpenAI scales a shortened vector to length 1.
        vectors = vectors[:, : int(body.dimensions)]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    is_base64 = body.encoding_format == "base64"
    values = [base64.b64encode(vector.tobytes()).decode() for vector in vectors] if is_base64 else vectors.tolist()
    data = [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(values)]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], _tokens_read(model, texts))
    return Reply({"object": "list", "data": data, "model": name, "usage": usage})


def add_routes(router: APIRouter, service: Service) -> None:
    options = service.options
    size = len(service.versions.current.sample["embedding"])
    body_type = create_model(
        "EmbeddingRequest",
        __base__=_EmbeddingFields,
        input=one_of(str, list_of(str, options, least=1)),
        dimensions=(Annotated[float, Field(ge=1, le=size, multiple_of=1)] | None, None),  # JSON may spell 8 as 8.0.
    )
    failures: Any = {status: {"model": OpenAIFailure} for status in (400, 401, 413, 503)}

    @router.post(
        PATH, response_model=EmbeddingList, responses=failures, openapi_extra=with_example({"input": ["A text."]})
    )
    async def embeddings(request: Request, body: body_type) -> Reply:  # type: ignore[valid-type]
        """OpenAI's embeddings call, for texts. Token ids are refused, since a client's would be another model's."""
        model = service.versions.current.model
        given = body.input  # type: ignore[attr-defined]
        texts = [given] if isinstance(given, str) else given
        answers = await service.answers(request, model, [{"text": text} for text in texts])
        return await asyncio.to_thread(_reply, model, options.model_name, texts, answers, body)
