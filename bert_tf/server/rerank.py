"""The /rerank route, which follows the API of text-embeddings-inference."""

from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, create_model

from bert_tf.inference.answerer import sigmoid
from bert_tf.predictor import Predictor
from bert_tf.server.schemas import Reply, list_of, with_example
from bert_tf.server.service import Service
from bert_tf.server.versions import Served

_TINY = 1e-38  # A float32 sigmoid reaches 0 and 1, whose logits would be infinite.


class _RerankFields(BaseModel):
    model_config = ConfigDict(strict=True)  # The API ignores unknown fields, and clients send some.

    query: str = Field(pattern=r"\S")
    top_n: float | None = Field(None, ge=1, multiple_of=1, description="Keeps only this many of the best.")
    raw_scores: bool = False
    return_text: bool = False
    truncate: bool | None = Field(None, description="Unless it is false, a pair that is too long is cut.")
    truncation_direction: Literal["right", "Right"] = "right"


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


def can_rerank(served: Served) -> bool:
    return list(served.model.inputs) == ["text", "text_pair"] and "score" in served.sample


def _scores(model: Predictor, outputs: np.ndarray, as_logits: bool) -> np.ndarray:
    if model.activation == "sigmoid":
        return np.log(outputs.clip(_TINY) / (1 - outputs).clip(_TINY)) if as_logits else outputs
    return outputs if as_logits else sigmoid(outputs)


def add_routes(router: APIRouter, service: Service) -> None:
    body_type = create_model("RerankRequest", __base__=_RerankFields, texts=list_of(str, service.options, least=1))

    async def ranks(request: Request, body: Any) -> list[dict[str, Any]]:
        model = service.versions.current.model
        if body.truncate is False and not model.reports_truncation:
            raise HTTPException(400, "This export cannot tell whether it cuts a text. Set truncate to true.")
        answers = await service.answers(
            request, model, [{"text": body.query, "text_pair": each} for each in body.texts]
        )
        if body.truncate is False and (cut := [at for at, each in enumerate(answers) if "is_truncated" in each]):
            raise HTTPException(413, f"Text {cut[0]} and the query are too long for the model. Set truncate to true.")
        outputs = np.array([answer["score"] for answer in answers], np.float64)
        scores = _scores(model, outputs, body.raw_scores).tolist()
        found: list[dict[str, Any]] = [{"index": at, "score": score} for at, score in enumerate(scores)]
        if body.return_text:  # JSON can spell half of a surrogate pair, which UTF-8 cannot.
            found = [rank | {"text": body.texts[rank["index"]].encode(errors="replace").decode()} for rank in found]
        return [found[at] for at in np.argsort(-outputs, kind="stable")][: int(body.top_n or len(found))]

    @router.post(
        "/rerank", response_model=list[Rank], openapi_extra=with_example({"query": "A query.", "texts": ["A text."]})
    )
    async def rerank(request: Request, body: body_type) -> Reply:  # type: ignore[valid-type]
        """Scores each text against the query, best first. Scores pass through a sigmoid unless raw_scores is set."""
        return Reply(await ranks(request, body))
