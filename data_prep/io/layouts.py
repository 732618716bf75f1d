"""Adapters for formats that are not tables: spaCy's pairs, fastText and WebAnno. Each gives records as a table does."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any

from data_prep.io.console import InputError, some

Numbered = Iterator[tuple[int, dict[str, Any]]]

FASTTEXT = re.compile(r"(?<![^\s,])__label__([^\s,]+),?")
WEBANNO = "#FORMAT=WebAnno TSV 3"
_WEBANNO_ESCAPE = re.compile(r"\\(.)")


def record_of(row: Any) -> Mapping[Any, Any] | None:
    """The record for a mapping, a bare text, or spaCy's pair of a text and its annotations, and otherwise None."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, str):
        return {"text": row}
    is_pair = isinstance(row, list | tuple) and len(row) == 2
    if not (is_pair and isinstance(row[0], str) and isinstance(row[1], Mapping)):
        return None
    record = {"text": row[0], **row[1]}
    if isinstance(record.get("cats"), Mapping):
        shares = record.pop("cats")
        chosen = [name for name, share in shares.items() if isinstance(share, int | float) and share >= 0.5]
        record["label"] = chosen or ([f"not {min(shares)}"] if len(shares) == 1 else [])
    return record


def fasttext_records(lines: Iterable[str]) -> Numbered:
    for number, line in enumerate(lines, 1):
        if line.strip():
            text = " ".join(FASTTEXT.sub("", line).split()).lstrip(", ")
            yield number, {"text": text, "label": FASTTEXT.findall(line) or None}


def _webanno_column(header: list[str], name: str) -> int:
    """The index of the column with the entity types. Three fixed columns come before those of the span layers."""
    layers = [line.removeprefix("#T_SP=").split("|") for line in header if line.startswith("#T_SP=")]
    columns = [f"{layer.rpartition('.')[2]}.{feature}" for layer, *features in layers for feature in features or [""]]
    named_entity = [at for at, column in enumerate(columns) if column == "NamedEntity.value"]
    candidates = named_entity or list(range(len(columns)))
    if len(candidates) != 1:
        raise InputError(
            f"{name} has the span features {some(columns, 6) or 'none'}, and no NamedEntity layer. "
            "Export one layer with one feature, or export CoNLL."
        )
    return 3 + candidates[0]


def _webanno_sentence(rows: list[list[str]], column: int) -> dict[str, Any]:
    """The text and the spans of one sentence.

    A span over several words has a number, as in PER[1]. An annotation of part of a word applies to the whole word.
    """
    text = ""
    start = 0
    spans: dict[object, list[Any]] = {}  # Each is [start, end, type].
    for index, cells in enumerate(rows):
        if "." not in cells[0]:  # A row for part of a word has an id such as 1-2.1.
            if text:
                text += " "
            start = len(text)
            text += _WEBANNO_ESCAPE.sub(r"\1", cells[2])
        if cells[column] == "_":
            continue
        for annotation in re.split(r"(?<!\\)\|", cells[column]):
            label, number = re.findall(r"(.*?)(?:(?<!\\)\[(\d+)\])?$", annotation)[0]
            kind = "ENTITY" if label == "*" else _WEBANNO_ESCAPE.sub(r"\1", label)
            span = spans.setdefault(number or (index, label), [start, 0, kind])
            span[1] = len(text)
    return {"text": text, "spans": list(spans.values())}


def webanno_records(lines: Iterable[str], name: str) -> Numbered:
    """Reads WebAnno TSV 3, which INCEpTION writes too. A sentence's text is its words, joined by single spaces."""
    header = []
    numbered = enumerate(chain(lines, [""]), 1)
    for are_words, block in groupby(numbered, lambda pair: bool(re.match(r"\d+-\d", pair[1]))):
        numbers, block_lines = zip(*block, strict=True)
        if not are_words:
            header += [line.rstrip("\t") for line in block_lines if line.startswith("#T_")]
            continue
        column = _webanno_column(header, name)
        rows = [[cell.strip() for cell in line.split("\t")] for line in block_lines]
        if short := [number for number, cells in zip(numbers, rows, strict=True) if len(cells) <= column]:
            raise InputError(f"{name}, line {short[0]}: a column of its header is missing. Export the file again.")
        yield numbers[0], _webanno_sentence(rows, column)
