"""The parts of requests and replies that all routes share."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Union

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, Tag, create_model, model_validator
from pydantic_core import to_json
from starlette.responses import JSONResponse

from bert_tf.inference.inputs import graph_names
from bert_tf.predictor import Predictor
from bert_tf.server.options import Limits

BRANCH = "|"  # This marks a union's branch in an error's location, so that messages can leave it out.
_MOST_UNKNOWN_FIELDS = 50
_READ_IN_FULL = ("entities", "question_answering")


class Strict(BaseModel):
    """Refuses unknown fields, since ignoring a misspelt one would silently change the answer."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, value: Any) -> Any:
        """Refuses a huge object at once, since an error for each of its fields would hold up every other request."""
        if isinstance(value, dict) and len(value) > len(cls.model_fields) + _MOST_UNKNOWN_FIELDS:
            raise ValueError("it has too many fields")
        return value


class Failure(BaseModel):
    error: str
    error_type: str


class Reply(JSONResponse):
    """A JSON response that skips FastAPI's slow encoding of the content, and writes NaN as TF Serving does."""

    def render(self, content: Any) -> bytes:
        return to_json(content)


def one_of(*kinds: Any) -> Any:
    """Returns a union with tagged branches. If a value fits none, the error is about the first that comes closest."""
    return Union[tuple(Annotated[kind, Tag(f"{BRANCH}{at}")] for at, kind in enumerate(kinds))]  # noqa: UP007


def _limit_in_words(schema: dict[str, Any]) -> None:
    """Moves a limit into the schema's description. A request past it is valid, and only too large for this server."""
    if most := schema.pop("maxItems", None) or schema.pop("maxLength", None):
        schema["description"] = f"A length of over {most:,} gets 413."


def list_of(kind: Any, limits: Limits, least: int = 0) -> Any:
    return Annotated[
        list[kind],
        Field(min_length=least, max_length=limits.max_texts, fail_fast=True, json_schema_extra=_limit_in_words),
    ]


def limited_text(most: int) -> Any:
    return Annotated[str, Field(max_length=most, json_schema_extra=_limit_in_words)]


def text_for(model: Predictor, limits: Limits, growth: float = 1) -> Any:
    """Returns the type of a text input. Its length is limited only for the tasks that read a text in full.

    `growth` raises the limit for an encoding that makes a text longer, such as base64.
    """
    return limited_text(math.ceil(limits.max_text_length * growth)) if model.task in _READ_IN_FULL else str


def input_types(inputs: Mapping[str, type], text: Any, limits: Limits) -> dict[str, Any]:
    return {name: list_of(text, limits, least=1) if kind is list else text for name, kind in inputs.items()}


def object_of(title: str, model: Predictor, types: Mapping[str, Any], in_graph: bool) -> Any:
    """Returns a Pydantic model with a field for each input.

    A field accepts both the input's own name and its name in the SavedModel. `in_graph` shows the latter in OpenAPI.
    As in `predict`, it also accepts the name of the column that the model was trained on.
    """
    fields: dict[str, Any] = {}
    plain_names = graph_names(list(types))
    # One column's SavedModel name can be another's own, as with "text_2" and "?". Then only one spelling is accepted.
    is_unambiguous = all(plain == name or plain not in types for name, plain in zip(types, plain_names, strict=True))
    for at, (name, plain) in enumerate(zip(types, plain_names, strict=True)):
        default: Any = ... if name in model.inputs else None
        # A user's column may have any name, so the names are aliases of numbered fields.
        shown, other = (plain, name) if in_graph else (name, plain)
        column = model.trained_columns.get(name)
        trained = [column] if column and column not in types else []
        keys = AliasChoices(shown, other, *trained) if is_unambiguous else shown
        fields[f"input_{at}"] = types[name], Field(default, validation_alias=keys, serialization_alias=name)
    return create_model(title, __base__=Strict, **fields)


def example_for(model: Predictor, in_graph: bool) -> dict[str, Any]:
    names = graph_names(list(model.inputs)) if in_graph else model.inputs
    kinds = zip(names, model.inputs.values(), strict=True)
    return {name: ["A text.", "Another."] if kind is list else "A text." for name, kind in kinds}


def with_example(body: Any) -> dict[str, Any]:
    """Returns a route's `openapi_extra` with an example body, which its error messages show too."""
    return {"requestBody": {"content": {"application/json": {"example": body}}}}


def example_of(route: Any) -> Any:
    return route.openapi_extra["requestBody"]["content"]["application/json"]["example"]


def inputs_in(example: BaseModel) -> dict[str, Any]:
    """Returns the values of an `object_of` instance, under the inputs' own names."""
    fields = type(example).model_fields
    return {str(fields[field].serialization_alias): value for field, value in example if value is not None}
