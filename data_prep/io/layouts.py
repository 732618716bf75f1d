"""Adapters for files that are no tables. Each gives the records that a table would."""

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
    """From an object, a bare text, or spaCy's pair of a text and its annotations. None for anything else."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, str):
        return {"text": row}
    if not (
        isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], Mapping)
    ):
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
    """Of the entities' types. Three columns come before those of the span layers."""
    layers = [line.removeprefix("#T_SP=").split("|") for line in header if line.startswith("#T_SP=")]
    columns = [f"{layer.rpartition('.')[2]}.{feature}" for layer, *features in layers for feature in features or [""]]
    own = [at for at, column in enumerate(columns) if column == "NamedEntity.value"] or list(range(len(columns)))
    if len(own) != 1:
        raise InputError(
            f"{name} has the span features {some(columns, 6) or 'none'}, and no NamedEntity layer. "
            "Export one layer with one feature, or export CoNLL."
        )
    return 3 + own[0]


def _webanno_sentence(rows: list[list[str]], column: int) -> dict[str, Any]:
    """A span over several words has a number, as in PER[1]. A row for part of a word marks that word."""
    text, start, spans = "", 0, dict[object, list[Any]]()
    for place, cells in enumerate(rows):
        if "." not in cells[0]:
            start = len(text) + bool(text)
            text += " " * bool(text) + _WEBANNO_ESCAPE.sub(r"\1", cells[2])
        for mark in re.split(r"(?<!\\)\|", cells[column]) if cells[column] != "_" else []:
            label, number = re.findall(r"(.*?)(?:(?<!\\)\[(\d+)\])?$", mark)[0]
            kind = "ENTITY" if label == "*" else _WEBANNO_ESCAPE.sub(r"\1", label)
            spans.setdefault(number or (place, label), [start, 0, kind])[1] = len(text)
    return {"text": text, "spans": list(spans.values())}


def webanno_records(lines: Iterable[str], name: str) -> Numbered:
    """WebAnno TSV 3, which INCEpTION writes too. A sentence becomes its words, with one space between two."""
    header = []
    numbered = enumerate(chain(lines, [""]), 1)
    for are_words, block in groupby(numbered, lambda pair: bool(re.match(r"\d+-\d", pair[1]))):
        numbers, own = zip(*block, strict=True)
        if not are_words:
            header += [line.rstrip("\t") for line in own if line.startswith("#T_")]
            continue
        column, rows = _webanno_column(header, name), [[cell.strip() for cell in line.split("\t")] for line in own]
        if short := [number for number, cells in zip(numbers, rows, strict=True) if len(cells) <= column]:
            raise InputError(f"{name}, line {short[0]}: a column of its header is missing. Export the file again.")
        yield numbers[0], _webanno_sentence(rows, column)
