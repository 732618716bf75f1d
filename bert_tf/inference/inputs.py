"""Converts the many forms in which a caller may pass examples to one list of rows."""

import contextlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from keyword import iskeyword
from typing import Any

import numpy as np

from data_prep.datasets.user_data import ColumnNames, find_columns
from data_prep.io.console import InputError
from data_prep.io.sources import Record, Source, rows_of
from data_prep.io.tables import Table

ColumnsFor = Callable[[tuple[str, ...]], dict[str, str]]


def with_nested_keys(row: Mapping[Any, Any]) -> Record:
    """Returns the row with each nested value added under a dotted name, such as data.sentence."""
    flat = {str(name): value for name, value in row.items()}
    for name, value in row.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": inner for key, inner in with_nested_keys(value).items()}
    return flat


def input_columns(names: Sequence[str], inputs: Collection[str], trained: Mapping[str, str]) -> dict[str, str]:
    """Maps each of the model's `inputs` to one of the column `names`.

    It prefers the columns that the model was `trained` on, then those that are named as the inputs are, and then
    those that training would detect.
    """
    table = Table(Source("The input"), list(names), [])

    def find(name: str) -> str | None:
        at = names.index(name) if name in names else table.find([name])
        return None if at is None else names[at]

    found = {name: column for name in (*inputs, "text_pair") if (column := find(name))}
    if trained and all(map(find, trained.values())):
        return found | {name: find(column) or column for name, column in trained.items()}
    if "text" in inputs and not found.keys() >= set(inputs):
        with contextlib.suppress(InputError):  # The caller reports the missing columns.
            usual = find_columns(table, ColumnNames(), labelled=False).given("text_column", "text_pair_column")
            return found | {option.removesuffix("_column"): column for option, column in usual.items()}
    return found


def graph_names(columns: Sequence[str]) -> list[str]:
    """Names the inputs of a SavedModel that joins these columns. TensorFlow accepts only plain identifiers."""
    names = [re.sub(r"[^a-z0-9]+", "_", column.lower()).strip("_") for column in columns]
    are_usable = len(set(names)) == len(names) and all(name.isidentifier() and not iskeyword(name) for name in names)
    return names if are_usable and "self" not in names else [f"text_{at + 1}" for at in range(len(names))]


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def _is_column(value: Any, takes_list: bool) -> bool:
    """Whether `value` holds many examples. For an input that `takes_list`, a list of texts is one example."""
    return np.iterable(value) and not _is_text(value) and not (takes_list and any(map(_is_text, value)))


def rows_of_columns(columns: Mapping[str, Any], list_inputs: Collection[str]) -> tuple[list[Record], bool]:
    """Returns the rows, and whether they were given as a batch. A single value is broadcast to every row."""
    lists = {name: list(value) for name, value in columns.items() if _is_column(value, name in list_inputs)}
    sizes = {len(values) for values in lists.values()}
    if len(sizes) > 1:
        raise InputError(f"{' and '.join(lists)} must have the same number of entries.")
    rows = [{**columns, **{name: values[at] for name, values in lists.items()}} for at in range(max(sizes, default=1))]
    return rows, bool(lists)


def _row(example: Any) -> Record:
    if isinstance(example, Mapping):
        return dict(example)
    if isinstance(example, tuple | list) and len(example) == 2:
        return {"text": example[0], "text_pair": example[1]}
    return {"text": example}


def rows_of_inputs(inputs: Any, columns_for: ColumnsFor, list_inputs: Collection[str]) -> tuple[list[Record], bool]:
    """Returns the rows, and whether they were given as a batch.

    `inputs` is a text, a dict, a data frame, or an iterable of texts, pairs or dicts.
    """
    if hasattr(inputs, "columns"):  # Iterating over a data frame would give its column names.
        rows = rows_of(inputs, "The data frame") if len(inputs) else []
        return rows, True
    if isinstance(inputs, Mapping):
        columns = with_nested_keys(inputs)
        used = {name: columns[name] for name in columns_for(tuple(columns)).values()}
        rows, many = rows_of_columns(used, list_inputs)
        # The unused names stay as keys, since they may have decided which column is the text.
        return [dict.fromkeys(columns) | row for row in rows], many
    if _is_text(inputs) or not np.iterable(inputs):
        return [_row(inputs)], False
    return list(map(_row, inputs)), True
