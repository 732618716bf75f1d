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
            row, place: Its place among the data's rows, from 0, and as a message would name it.
            texts, cells: What the model read, and all of the row's own columns.
            label, predicted: The given answer and the model's.
            credit: From 0 to 1, where 1 is a right answer. Numbers have none.
            is_trained_on: None if the model does not record its training rows.
            probabilities: For a class or several labels.
            counts: For several labels or tags: those that are right, predicted and given.
            words, label_probabilities, predicted_probabilities: For tags, with an entry for each word.
    """

    kind: str
    metric: str
    labels: tuple[str, ...]
    rows: list[Record]


def graded_rows(reader: Reader, split: Split, answers: Iterable[Record]) -> list[Record]:
    """Adds what every task knows of its rows. `answers` has one for each example."""
    table, rows = split.table, []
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
