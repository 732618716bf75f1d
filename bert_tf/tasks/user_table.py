"""Classification or regression on the user's own table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from bert_tf.model.config import Task
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.problem import Request, Split, spec_for
from bert_tf.weights.stored import StoredModel, TextSettings
from data_prep import files
from data_prep.console import InputError, note, some, warn
from data_prep.datasets import user_data
from data_prep.datasets.tables import Table, write_table
from data_prep.datasets.texts import Example
from data_prep.datasets.user_data import ColumnNames
from data_prep.sequences import Features

_EXTENSIONS = {None: "jsonl", "\t": "tsv"}


@dataclass(frozen=True)
class TableOptions:
    columns: ColumnNames
    regression: bool | None = None
    eval_fraction: float = 0.1


def _labelled(table: Table, columns: ColumnNames, classes: tuple[str, ...]) -> list[Example]:
    cells = user_data.label_cells(table, columns)
    labels: Sequence[str | float] = user_data.class_names(cells, classes) if classes else user_data.targets_of(cells)
    examples = user_data.texts_of(table, columns)
    if empty := [str(line) for (line, _), e in zip(table.rows, examples, strict=True) if not (e.text or e.text_pair)]:
        warn(f"{table.path}: the text is empty on line {some(empty)}. Such rows are kept.")
    return [example._replace(label=label) for example, label in zip(examples, labels, strict=True)]


def _tables(request: Request, options: TableOptions) -> dict[str, Table]:
    """With no eval file, evaluation uses a part of the train file."""
    paths = {
        "train": request.train_file if request.do_train or (request.do_eval and not request.eval_file) else None,
        "eval": request.eval_file if request.do_eval or request.do_train else None,
        "predict": request.predict_file if request.do_predict else None,
    }
    for role in ("train", "predict"):
        if getattr(request, f"do_{role}") and not paths[role]:
            raise InputError(f"--do_{role} needs --{role}_file, or --task_name and --data_dir.")
    if request.do_eval and not (paths["eval"] or (paths["train"] and options.eval_fraction)):
        raise InputError("--do_eval needs --eval_file, or a --train_file to hold out a part of.")
    if not any(paths.values()):
        raise InputError("Pass --do_train, --do_eval or --do_predict. To only export a model, use `bert-tf export`.")
    return {role: user_data.open_table(path, options.columns) for role, path in paths.items() if path}


class UserTable(Classification):
    def __init__(self, source: StoredModel, request: Request, options: TableOptions, folder: str) -> None:
        tables = _tables(request, options)
        self.predict_table = tables.get("predict")
        if self.predict_table:
            files.check_outputs([self._predictions_path(folder)], [table.path for table in tables.values()])
        first = next(iter(tables.values()))
        columns = user_data.find_columns(first, options.columns, labelled=first is not self.predict_table)
        is_pair, classes = columns.text_pair_column is not None, source.spec.head.labels
        if request.do_train:
            cells = user_data.label_cells(first, columns)
            regression = user_data.looks_like_regression(cells) if options.regression is None else options.regression
            classes = () if regression else user_data.classes_of(cells, first.path)
            texts = " and ".join(repr(name) for name in (columns.text_column, columns.text_pair_column) if name)
            kind = f"{len(classes)} classes ({some(list(classes), 6)})" if classes else "a number"
            note(f"Learning {columns.label_column!r}, {kind}, from {texts}.")
        elif source.spec.head.task != Task.CLASSIFICATION:
            raise InputError(f"{source.origin} has no trained classifier head. Train it first with --do_train.")
        elif source.spec.text.text_pair not in (None, is_pair):
            trained_on = "single texts" if is_pair else "pairs of texts"
            raise InputError(
                f"{source.origin} was trained on {trained_on}. Check --text_column and --text_pair_column."
            )

        examples = {role: _labelled(tables[role], columns, classes) for role in tables.keys() - {"predict"}}
        if "train" in examples and not request.eval_file and options.eval_fraction:
            examples["train"], examples["eval"] = user_data.hold_out(examples["train"], options.eval_fraction)
            if not examples["eval"]:
                raise InputError(
                    f"{first.path} is too small to hold out a part. Pass --eval_file, or --eval_fraction=0."
                )
            note(f"Holding out {len(examples['eval']):,} of the {len(first.rows):,} rows for evaluation.")
            if not request.do_train:
                warn("They are new to the model only if it trained with this same --eval_fraction and no --eval_file.")
        super().__init__(
            spec_for(source, request, Task.CLASSIFICATION, classes, TextSettings(128, text_pair=is_pair)),
            Split("train", examples["train"]) if request.do_train else None,
            [Split("eval", examples["eval"])] if "eval" in examples else [],
            [Split("predict", user_data.texts_of(self.predict_table, columns))] if self.predict_table else [],
            ("accuracy", "macro_f1", "matthews") if classes else ("pearson", "spearman"),
        )

    def _predictions_path(self, folder: str) -> str:
        assert self.predict_table
        return os.path.join(folder, f"predictions.{_EXTENSIONS.get(self.predict_table.delimiter, 'csv')}")

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_predictions(split, outputs, folder)
        table = self.predict_table
        assert table
        names = (
            ["predicted_label", *(f"probability_{label}" for label in self.labels)]
            if self.labels
            else ["predicted_score"]
        )
        while set(names) & set(table.columns):  # The input may be an earlier run's predictions.
            names = [f"new_{name}" for name in names]
        added: list[list] = self.probabilities(outputs)
        if self.labels:
            added = [[self.labels[index], *row] for index, row in zip(self.predicted(outputs), added, strict=True)]
        rows = ([*cells, *new] for (_, cells), new in zip(table.rows, added, strict=True))
        write_table(self._predictions_path(folder), [*table.columns, *names], rows, table.delimiter)
        note(f"Wrote {self._predictions_path(folder)}.")
