"""Helpers that `audit` and `compare` share, to open their inputs and to write graded rows as tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_tf.api import load
from bert_tf.arguments import Model
from bert_tf.predictor import Predictor
from bert_tf.tasks.grades import Grades
from data_prep.datasets.tags import entities_of
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.io.table_writing import unrounded, write_table
from data_prep.options import Data


def as_predictor(model: Model) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise InputError(f"A model is a name, a folder or what `load` returns, not {type(model).__name__}.")
    return model if isinstance(model, Predictor) else load(model)


def rereadable(table: Data) -> Data:
    """Turns an iterator into a list, since the table is read more than once."""
    return list(table) if isinstance(table, Iterator) else table


def knows_trained_rows(grades: Grades) -> bool:
    """Whether the model records its training rows. Exports, published models and those of earlier releases do not."""
    return grades.rows[0]["is_trained_on"] is not None


def format_answer(row: Record, answer: Any) -> str:
    """Formats this row's label or prediction as text."""
    if "words" in row:
        found = entities_of(answer)
        return " | ".join(f"{' '.join(row['words'][first:end])} ({kind})" for kind, first, end in found)
    parts = answer if isinstance(answer, list) else [answer]
    return "|".join(f"{part:.7g}" if isinstance(part, float) else str(part) for part in parts)


def text_in(row: Record) -> str:
    return "\n".join(row["texts"])


def write_rows(path: str, rows: Sequence[Record], added: Mapping[str, Sequence[Any]]) -> None:
    """Writes a CSV file with each row's index and place, the `added` columns, and then the row's own columns.

    A column of the row whose name is taken becomes input_NAME.
    """
    own_cells = [row["cells"] or {"text": text_in(row), "label": format_answer(row, row["label"])} for row in rows]
    header = ["row", "place", *added]
    if own_cells:
        for name in own_cells[0]:
            while name in header:
                name = f"input_{name}"
            header.append(name)
    lines = (
        [row["row"], row["place"], *added_cells, *unrounded(cells.values())]
        for row, cells, *added_cells in zip(rows, own_cells, *added.values(), strict=True)
    )
    write_table(path, header, lines, ",")
