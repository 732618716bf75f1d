"""Formats a model's answers as suggestions that Label Studio or doccano imports, for people to confirm or correct."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from bert_tf.inference.inputs import graph_names, with_nested_keys
from data_prep.datasets.cells import text_of
from data_prep.datasets.tags import is_outside, split_tag
from data_prep.io.console import InputError
from data_prep.io.delimited import column_key
from data_prep.io.sources import Record

TOOLS = ("label_studio", "doccano")
_CONTROL = "label"
_SPAN_OF_ANSWER = "answer"
# A column with one of these names would be read back in place of the annotators' labels.
_RESERVED = ("label", "labels", "spans", "entities", "cats", "annotations")


class Suggestion(NamedTuple):
    columns: Record
    inputs: Record
    answer: Record


def check_can_suggest(tool: str, sample: Record) -> None:
    """Refuses a model whose answers the tool cannot show. `sample` is any answer of that model."""
    kinds = {"label", "labels", "entities", "answer"} | ({"score"} if tool == "label_studio" else set())
    if not kinds & sample.keys():
        raise InputError(f"`output_format={tool}` has no place for this model's answers: {', '.join(sample)}.")


def _input_names(inputs: Sequence[str]) -> list[str]:
    """Returns plain names for the inputs, which Label Studio requires. The first input is the one that is annotated."""
    names = ["text"] if len(inputs) == 1 else graph_names(inputs)
    return [f"input_{name}" if name in _RESERVED else name for name in names]


def _data(row: Suggestion, names: Sequence[str]) -> Record:
    """Returns the inputs under these names, and the row's other columns."""
    others = {name: cell for name, cell in with_nested_keys(row.columns).items() if not isinstance(cell, dict)}
    for text in row.inputs.values():
        input_column = next((name for name, cell in others.items() if text in (cell, text_of(cell))), "")
        others.pop(input_column, None)
    data = dict(zip(names, row.inputs.values(), strict=True))
    for name, cell in others.items():
        while column_key(name) in (*map(column_key, data), *_RESERVED):
            name = f"input_{name}"
        data[name] = None if isinstance(cell, float) and cell != cell else cell  # JSON has no NaN.
    return data


def _classes(answer: Record) -> list[str]:
    return answer.get("labels") or ([answer["label"]] if answer.get("label") is not None else [])


def _spans(answer: Record) -> list[Record]:
    if answer.get("answer"):
        return [answer | {"type": _SPAN_OF_ANSWER, "text": answer["answer"]}]
    return answer.get("entities", [])


def _results(answer: Record) -> Iterator[tuple[str, Record]]:
    """Yields the type and the value of each control. Label Studio's offsets count code points, as Python's do."""
    for span in _spans(answer):
        yield "labels", {"start": span["start"], "end": span["end"], "text": span["text"], "labels": [span["type"]]}
    if classes := _classes(answer):
        yield "choices", {"choices": classes}
    if answer.get("score") is not None and "answer" not in answer:
        yield "number", {"number": answer["score"]}


def _label_studio_task(row: Suggestion) -> Record:
    names = _input_names(list(row.inputs))
    results = [
        {"id": f"r{at}", "from_name": _CONTROL, "to_name": names[0], "type": kind, "value": value}
        for at, (kind, value) in enumerate(_results(row.answer))
    ]
    lowest_span_score = min((span.get("score", 1.0) for span in _spans(row.answer)), default=None)
    score = row.answer.get("confidence", lowest_span_score)
    prediction = {"model_version": "bert-tf", "result": results} | ({} if score is None else {"score": score})
    return {"data": _data(row, names), "predictions": [prediction]}


def _utf16_offset(text: str, offset: int) -> int:
    """doccano's offsets count UTF-16 units, of which an emoji takes two."""
    return len(text[:offset].encode("utf-16-le")) // 2


def _doccano_example(row: Suggestion) -> Record:
    text, *_ = row.inputs.values()
    spans = [
        [_utf16_offset(text, span["start"]), _utf16_offset(text, span["end"]), span["type"]]
        for span in _spans(row.answer)
    ]
    others = [f"input_{name}" if name == "text" else name for name in _input_names(list(row.inputs))[1:]]
    return _data(row, ["text", *others]) | {"label": spans or _classes(row.answer)}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def suggestion_lines(tool: str, rows: Iterable[Suggestion]) -> Iterator[str]:
    """Yields the file's text: JSON Lines for doccano, and one JSON array for Label Studio."""
    if tool == "doccano":
        yield from (f"{_json(_doccano_example(row))}\n" for row in rows)
        return
    yield "["
    yield from (f"{',' if at else ''}\n{_json(_label_studio_task(row))}" for at, row in enumerate(rows))
    yield "\n]\n"


def label_studio_config(inputs: Sequence[str], labels: Sequence[str], sample: Record) -> str:
    """Returns the XML labelling interface of a project that shows these suggestions."""
    view = ElementTree.Element("View")
    names = _input_names(inputs)
    for name in names:
        ElementTree.SubElement(view, "Text", name=name, value=f"${name}")
    control = {"name": _CONTROL, "toName": names[0]}
    if sample.keys() & {"entities", "answer"}:
        parent = ElementTree.SubElement(view, "Labels", control)
        for kind in dict.fromkeys(split_tag(tag)[1] for tag in labels if not is_outside(tag)) or [_SPAN_OF_ANSWER]:
            ElementTree.SubElement(parent, "Label", value=kind)
    elif labels:
        parent = ElementTree.SubElement(view, "Choices", control, choice="multiple" if "labels" in sample else "single")
        for label in labels:
            ElementTree.SubElement(parent, "Choice", value=label)
    else:
        ElementTree.SubElement(view, "Number", control)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
