"""What `audit` and `compare` share: their inputs, and graded rows as the cells of a table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_tf.api import load
from bert_tf.arguments import Model
from bert_tf.predictor import Predictor
from bert_tf.tasks.grades import Grades
from data_prep.datasets.conll import entities_of
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.io.table_writing import unrounded, write_table
from data_prep.options import Data


def opened(model: Model) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise InputError(f"A model is a name, a folder or what `load` returns, not {type(model).__name__}.")
    return model if isinstance(model, Predictor) else load(model)


def rereadable(table: Data) -> Data:
    return list(table) if isinstance(table, Iterator) else table


def knows_trained_rows(grades: Grades) -> bool:
    """Exports, published models and those of earlier releases do not."""
    return grades.rows[0]["is_trained_on"] is not None


def in_words(row: Record, answer: Any) -> str:
    """A label or a prediction of this row."""
    if "words" in row:
        found = entities_of(answer)
        return " | ".join(f"{' '.join(row['words'][first:end])} ({kind})" for kind, first, end in found)
    parts = answer if isinstance(answer, list) else [answer]
    return "|".join(f"{part:.7g}" if isinstance(part, float) else str(part) for part in parts)


def text_in(row: Record) -> str:
    return "\n".join(row["texts"])


def write_rows(path: str, rows: Sequence[Record], added: Mapping[str, Sequence[Any]]) -> None:
    """Each row's place, then the `added` columns, and then its own. One of the same name becomes input_NAME."""
    own = [row["cells"] or {"text": text_in(row), "label": in_words(row, row["label"])} for row in rows]
    header = ["row", "place", *added]
    for name in own[0] if own else ():
        while name in header:
            name = f"input_{name}"
        header.append(name)
    lines = zip(rows, own, *added.values(), strict=True)
    write_table(
        path, header, ([row["row"], row["place"], *new, *unrounded(cells.values())] for row, cells, *new in lines), ","
    )
