"""Labelled rows beside a model's answers, in one form for every task."""

from collections.abc import Iterable
from typing import NamedTuple

from bert_tf.tasks.overview import place_of
from bert_tf.tasks.reader import Reader, Split
from data_prep.io.sources import Record


class Grades(NamedTuple):
    """What `Predictor.grade` returns.

    Attributes:
        kind: "class", "labels", "numbers", "tags", or "text" for any other answer.
        metric: The score that sums the rows up.
        labels: The model's labels, and then any that only the data has.
        rows: A dict for each example:
            row: The example's index among the data's rows, from 0.
            place: The example's location as a message names it, such as "line 4".
            texts, cells: What the model read, and all of the row's own columns.
            label, predicted: The given answer and the model's.
            credit: A value from 0 to 1, where 1 is a right answer. Regression has none.
            is_trained_on: Whether the model was trained on the row, or None if it does not record its training rows.
            probabilities: Each label's probability, for the kinds "class" and "labels".
            counts: How many labels or tags are right, predicted and given, for the kinds "labels" and "tags".
            words, label_probabilities, predicted_probabilities: For tags, with an entry for each word.
    """

    kind: str
    metric: str
    labels: tuple[str, ...]
    rows: list[Record]


def graded_rows(reader: Reader, split: Split, answers: Iterable[Record]) -> list[Record]:
    """Adds the fields that all tasks share to `answers`, which has a dict for each example."""
    table = split.table
    rows = []
    seen = set(reader.seen(split, reader.trained_rows))
    for at, (example, answer) in enumerate(zip(split.examples, answers, strict=True)):
        number, cells = table.rows[at] if table else (at, [])
        row = {
            "row": reader.row_places.get(number, at),
            "place": place_of(split, at),
            "texts": list(next(iter(reader.items(example))).texts),
            "cells": dict(zip(table.columns if table else (), cells, strict=False)),
            "is_trained_on": at in seen if reader.trained_rows else None,
        }
        rows.append(row | answer)
    return rows
