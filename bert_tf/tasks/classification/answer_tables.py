"""Writes the user's own table with a classifier's answers as more columns."""

import os
from typing import Any

import numpy as np

from bert_tf.tasks.classification.answerer import EMPTY_TEXT_FIELDS, with_optional_fields_last
from bert_tf.tasks.classification.targets import Categorical, Columns, Target
from bert_tf.tasks.reader import Split
from data_prep.io.console import note
from data_prep.io.table_writing import unrounded, write_table
from data_prep.io.tables import Table
from data_prep.text.sequences import Features

_FEW_LABELS = 10
_LIKELIEST = 3  # How many labels a mistake shows, where there are more than `_FEW_LABELS`.
_MISTAKES = "mistakes.csv"
_EXTENSIONS = {None: "jsonl", "\t": "tsv"}


def _unused_names(names: list[str], table: Table) -> list[str]:
    while set(names) & set(table.columns):  # The input may be an earlier run's predictions.
        names = [f"new_{name}" for name in names]
    return names


def _with_answers(table: Table, answers: Columns) -> tuple[list[str], list[list[Any]]]:
    """Returns the table's header and rows, with the model's answers as more columns."""
    answers = with_optional_fields_last(answers)
    header = [*table.columns, *_unused_names(list(answers), table)]
    rows = zip(table.rows, *answers.values(), strict=True)
    return header, [[*unrounded(cells), *new] for (_, cells), *new in rows]


def _answer_columns(target: Target, outputs: Features) -> Columns:
    """As in `predict`, an unfamiliar text is never sure."""
    answers = target.answer_columns(outputs["logits"])
    if "is_familiar" in outputs:
        answers["is_familiar"] = outputs["is_familiar"].tolist()
        if "is_sure" in answers:
            answers["is_sure"] = np.logical_and(answers["is_sure"], outputs["is_familiar"]).tolist()
    return answers


def write_mistakes(folder: str, target: Categorical, table: Table, outputs: Features) -> None:
    confidence = target.mistake_sizes(outputs["targets"], outputs["logits"])
    surest_first = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence)]
    outputs = {name: values[surest_first] for name, values in outputs.items()}
    answers = _answer_columns(target, outputs)
    if len(target.names) > _FEW_LABELS:
        answers = {name: each for name, each in answers.items() if not name.startswith("probability_")}
        answers |= target.likeliest_columns(outputs["logits"], _LIKELIEST)
    wrong = table._replace(rows=[table.rows[at] for at in surest_first])
    write_table(os.path.join(folder, _MISTAKES), *_with_answers(wrong, answers), ",")


def write_answers(folder: str, target: Target, split: Split, outputs: Features, is_cut: np.ndarray) -> None:
    """As in `predict`, an empty text gets no answer, and one that was cut is never sure."""
    assert split.table
    answers = _answer_columns(target, outputs)
    is_empty = [not "".join(each.texts).strip() for each in split.examples]
    empty_text_fields = {name: None for name in answers if name.startswith("predicted_")} | EMPTY_TEXT_FIELDS
    for name in answers.keys() & empty_text_fields.keys():
        cells = zip(answers[name], is_empty, strict=True)
        answers[name] = [empty_text_fields[name] if is_blank else cell for cell, is_blank in cells]
    if is_cut.any():
        answers["is_truncated"] = is_cut.tolist()
        if "is_sure" in answers:
            answers["is_sure"] = np.logical_and(answers["is_sure"], ~is_cut).tolist()
    path = os.path.join(folder, f"predictions.{_EXTENSIONS.get(split.table.delimiter, 'csv')}")
    write_table(path, *_with_answers(split.table, answers), split.table.delimiter)
    note(f"Wrote {path}.")
