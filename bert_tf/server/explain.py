"""The /explain route, with the word weights that the server's page shows for a typed text."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request

from bert_tf.review.explaining import Occlusion
from bert_tf.server.schemas import Reply, example_for, input_types, inputs_in, limited_text, object_of, with_example
from bert_tf.server.service import Service

_MOST_CHARACTERS = 5000  # The limit is low, because the model reads a text up to 200 times.


def add_routes(router: APIRouter, service: Service) -> None:
    initial = service.versions.current.model
    types = input_types(initial.inputs | initial.optional_inputs, limited_text(_MOST_CHARACTERS), service.options)
    example = object_of("Explained", initial, types, in_graph=False)

    @router.post(
        "/explain",
        response_model=list[dict[str, Any]],
        openapi_extra=with_example(example_for(initial, in_graph=False)),
    )
    async def explain(request: Request, body: Annotated[example, Body()]) -> Reply:  # type: ignore[valid-type]
        """The library's `explain`, for one example."""
        model = service.versions.current.model
        occlusion = Occlusion(inputs_in(body))
        answers = await service.answers(request, model, occlusion.variants)
        return Reply(occlusion.word_weights(answers, model.labels))
