"""Each word's part in an answer, which the page shows for a typed text."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request

from bert_tf.review.explaining import Occlusion
from bert_tf.server.schemas import Reply, example_for, input_types, inputs_in, limited_text, object_of, showing
from bert_tf.server.service import Service

_MOST_CHARACTERS = 5000  # A text is read up to 200 times.


def add_routes(router: APIRouter, service: Service) -> None:
    first, options = service.versions.current.model, service.options
    types = input_types(first.inputs | first.optional_inputs, limited_text(_MOST_CHARACTERS), options)
    example = object_of("Explained", first, types, in_graph=False)

    @router.post("/explain", response_model=list[dict[str, Any]], openapi_extra=showing(example_for(first, False)))
    async def explain(request: Request, body: Annotated[example, Body()]) -> Reply:  # type: ignore[valid-type]
        """The library's `explain`, for one example."""
        model, occlusion = service.versions.current.model, Occlusion(inputs_in(body))
        return Reply(occlusion.weighed(await service.answers(request, model, occlusion.variants), model.labels))
