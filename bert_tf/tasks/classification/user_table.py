"""Classification or regression on the user's own table."""

import dataclasses
import os
from functools import cached_property
from typing import Any, Self

import numpy as np

from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.problem import Classification
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import (
    Categorical,
    SeveralLabels,
    Target,
    learn_target,
    target_of,
)
from bert_tf.tasks.problem import Split, Splits, in_rows_of
from bert_tf.training.gradients import Objective
from bert_tf.training.run import Run
from bert_tf.training.train import Result
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets import user_data
from data_prep.datasets.texts import Example
from data_prep.datasets.user_data import ColumnNames
from data_prep.io import files
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.tables import Table, unrounded, write_table
from data_prep.text.sequences import Features

_MISTAKES = "mistakes.csv"
_EXTENSIONS = {None: "jsonl", "\t": "tsv"}


def _unused_names(names: list[str], table: Table) -> list[str]:
    while set(names) & set(table.columns):  # The input may be an earlier run's predictions.
        names = [f"new_{name}" for name in names]
    return names


class UserTable(Classification):
    options: ClassificationOptions
    evaluates_each_epoch = True

    def read_splits(self) -> Splits:
        actions, tables = self.actions, self._tables()
        self.predict_table = tables.pop("predict", None)
        if folder := self.options.output_dir:
            inputs = [table.source.name for table in (*tables.values(), self.predict_table) if table]
            outputs = [self._predictions_path(folder)] if self.predict_table else []
            files.check_outputs(outputs + [os.path.join(folder, _MISTAKES)] * bool(tables), inputs)
        first = next(iter(tables.values()), self.predict_table)
        assert first
        self.columns = user_data.find_columns(
            first, self._named_columns(first), labelled=bool(tables) and not self._has_label_columns(first)
        )
        if self.options.skip_labels:
            if self.options.multi_label:
                raise InputError("`skip_labels` is for rows with one label, not for `multi_label`.")
            skipped = [label.strip() for label in self.options.skip_labels.split(",")]
            tables = {role: user_data.without_labels(table, self.columns, skipped) for role, table in tables.items()}
        self.target = self._learned_target(tables["train"]) if actions.do_train else self._known_target()
        self.metrics = self.target.metrics
        examples = {role: self._labelled(table) for role, table in tables.items()}
        self.eval_table = tables.get("eval")
        if "train" in examples and actions.eval_file is None and self.options.eval_fraction:
            examples["train"], examples["eval"] = self._hold_out(examples["train"], tables["train"])
        if self.options.tune_thresholds and not (isinstance(self.target, SeveralLabels) and "eval" in examples):
            raise InputError("`tune_thresholds` needs `multi_label`, and rows to evaluate.")
        return Splits(
            [Split("train", examples["train"])] if actions.do_train else [],
            [Split("eval", examples["eval"])] if "eval" in examples else [],
            [Split("predict", self._unlabelled(self.predict_table))] if self.predict_table else [],
        )

    def describe(self) -> ModelSpec:
        options, is_pair = self.options, self.columns.text_pair_column is not None
        spec = self.spec_with(self.target.names, text_pair=is_pair).with_head(output=self.target.output)
        own = ClassifierSettings() if is_pair else self.source.spec.settings(ClassifierSettings)
        reading = self.given_or_kept(long_texts=own.long_texts)
        reading |= self.given_or_kept(max_windows=own.max_windows if reading.get("long_texts") == "windows" else None)
        spec = spec.with_settings(ClassifierSettings, **reading)
        settings = spec.settings(ClassifierSettings)
        if settings.long_texts not in (None, "head") and is_pair:
            raise InputError(f"`long_texts={settings.long_texts}` is for single texts, but these are pairs.")
        if options.class_weight and not isinstance(self.target, Categorical):
            raise InputError("`class_weight` is for classes, but these labels are numbers.")
        if options.class_weight and options.teacher is not None:
            raise InputError("`class_weight` cannot weigh a teacher's outputs. Train the `teacher` with it instead.")
        if options.given("max_windows") and settings.long_texts != "windows":
            raise InputError("`max_windows` needs `long_texts=windows`.")
        if settings.long_texts == "windows":
            spec = spec.with_settings(ClassifierSettings, max_windows=settings.max_windows or options.max_windows)
        if self.actions.do_train:
            spec = spec.with_settings(ClassifierSettings, columns=self.columns.given(*ColumnNames.declared()))
        return spec

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """The teacher keeps its own thresholds, in the order of the student's labels."""
        other, thresholds = super().for_teacher(source, spec), source.spec.settings(ClassifierSettings).thresholds
        if thresholds:
            by_label = dict(zip(map(str.casefold, source.spec.head.labels), thresholds, strict=False))
            thresholds = [by_label.get(label.casefold(), 0.5) for label in self.labels]
        other.target = target_of(spec.head_as(ClassifierHead), thresholds)
        return other

    def _tables(self) -> dict[str, Table]:
        """With no eval data, evaluation uses a part of the training data."""
        actions = self.actions
        has_eval = actions.eval_file is not None
        if actions.do_eval and not (has_eval or (actions.train_file is not None and self.options.eval_fraction)):
            raise InputError("`do_eval` needs `eval_file`, or a `train_file` to hold out a part of.")
        wanted = {
            "train": actions.do_train or (actions.do_eval and not has_eval),
            "eval": has_eval and (actions.do_eval or actions.do_train),
            "predict": actions.do_predict,
        }
        if not any(wanted.values()):
            raise InputError(
                "Pass `do_train`, `do_eval` or `do_predict`. To only export a model, use `bert-tf export`."
            )
        return {role: user_data.open_table(self.input(role), self.options) for role in wanted if wanted[role]}

    def _named_columns(self, table: Table) -> ColumnNames:
        """A model that is used as it is looks first for the columns that it trained on."""
        trained = {} if self.actions.do_train else self.source.spec.settings(ClassifierSettings).columns or {}
        present = {option: name for option, name in trained.items() if table.find([name]) is not None}
        if self.options.given("text_column") or not present.keys() >= trained.keys() - {"label_column"}:
            present = {option: name for option, name in present.items() if option == "label_column"}
        return ColumnNames(**present | self.options.given(*ColumnNames.declared()))

    def _has_label_columns(self, table: Table) -> bool:
        head = self.source.spec.head_as(ClassifierHead)
        return (
            not self.actions.do_train
            and bool(head.output)
            and all(table.find([name]) is not None for name in head.labels)
        )

    def _learned_target(self, table: Table) -> Target:
        columns, target = self.columns, learn_target(table, self.columns, self.options)
        texts = " and ".join(repr(name) for name in (columns.text_column, columns.text_pair_column) if name)
        note(f"Learning {columns.label_column!r}, {target}, from {texts}.")
        return target

    def _known_target(self) -> Target:
        self.require_trained_head("classifier")
        own, is_pair = self.source.spec, self.columns.text_pair_column is not None
        if own.text.text_pair not in (None, is_pair):
            trained_on = "single texts" if is_pair else "pairs of texts"
            raise InputError(
                f"{self.source.origin} was trained on {trained_on}. Check `text_column` and `text_pair_column`."
            )
        return target_of(own.head_as(ClassifierHead), own.settings(ClassifierSettings).thresholds)

    def _labelled(self, table: Table) -> list[Example]:
        labels, examples = self.target.labels_in(table, self.columns), user_data.texts_of(table, self.columns)
        if empty := [
            str(line) for (line, _), e in zip(table.rows, examples, strict=True) if not (e.text or e.text_pair)
        ]:
            warn(f"{table.source.name}: the text is empty on {table.source.unit} {some(empty)}. Such rows are kept.")
        return [example._replace(label=label) for example, label in zip(examples, labels, strict=True)]

    def _unlabelled(self, table: Table) -> list[Example]:
        return [example._replace(label=self.target.blank) for example in user_data.texts_of(table, self.columns)]

    def _hold_out(self, examples: list[Example], table: Table) -> tuple[list[Example], list[Example]]:
        held = user_data.held_out_rows([example.label for example in examples], self.options.eval_fraction)
        if not held:
            raise InputError(
                f"{table.source.name} is too small to hold out a part. Pass `eval_file`, or `eval_fraction=0`."
            )
        note(f"Holding out {len(held):,} of the {len(examples):,} rows for evaluation.")
        if not self.actions.do_train:
            warn("They are new to the model only if it trained with this same `eval_fraction` and no `eval_file`.")
        self.eval_table = table._replace(rows=[table.rows[index] for index in sorted(held)])
        return [e for at, e in enumerate(examples) if at not in held], [examples[index] for index in sorted(held)]

    @cached_property
    def objective(self) -> Objective:  # type: ignore[override]
        if self.options.class_weight and self.train and isinstance(self.target, Categorical):
            return self.target.balanced_objective([example.label for example in self.train[0].examples])
        return self.target.objective

    @property
    def loss_settings(self) -> dict[str, Any]:
        return {"class_weight": self.options.class_weight}

    @property
    def record_settings(self) -> dict[str, Any]:
        return super().record_settings | {
            "long_texts": self.settings.long_texts,
            "max_windows": self.settings.max_windows,
        }

    def advice_on_truncation(self) -> str:
        if self.spec.text.text_pair:
            return super().advice_on_truncation()
        if self.settings.long_texts == "windows":
            return "A higher `max_windows` reads more."
        return "`long_texts=windows` reads all of it, and `long_texts=head_tail` its start and end."

    def prepare(self, batch: Features, position: int) -> Features:
        return in_rows_of(batch, self.length) if self.settings.long_texts == "windows" else batch

    def score(self, split: Split, outputs: Features) -> dict[str, float]:
        if self.options.tune_thresholds and isinstance(self.target, SeveralLabels):
            self.target = self.target.tuned(outputs["targets"], outputs["logits"])
        return super().score(split, outputs)

    def finish(self, run: Run, result: Result) -> Result:
        if not (self.options.tune_thresholds and isinstance(self.target, SeveralLabels)):
            return result
        spec = result.model.spec.with_settings(ClassifierSettings, thresholds=self.target.thresholds)
        model = dataclasses.replace(result.model, spec=spec)
        if run.writes_reports:
            run.store(model)
        note("The model keeps the tuned thresholds. They were fitted to these rows, so new rows may score lower.")
        return Result(model, result.scores)

    def _with_answers(self, table: Table, outputs: Features) -> tuple[list[str], list[list[Any]]]:
        """The table's header and rows, with the model's answers as more columns."""
        answers = self.target.answer_columns(outputs["logits"])
        header = [*table.columns, *_unused_names(list(answers), table)]
        rows = zip(table.rows, *answers.values(), strict=True)
        return header, [[*unrounded(cells), *new] for (_, cells), *new in rows]

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_report(split, outputs, folder)
        if self.eval_table and isinstance(self.target, Categorical):
            confidence = self.target.wrong_confidence(outputs["targets"], outputs["logits"])
            surest_first = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence)]
            header, rows = self._with_answers(self.eval_table, outputs)
            write_table(os.path.join(folder, _MISTAKES), header, (rows[at] for at in surest_first), ",")

    def _predictions_path(self, folder: str) -> str:
        assert self.predict_table
        return os.path.join(folder, f"predictions.{_EXTENSIONS.get(self.predict_table.delimiter, 'csv')}")

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_predictions(split, outputs, folder)
        assert self.predict_table
        header, rows = self._with_answers(self.predict_table, outputs)
        write_table(self._predictions_path(folder), header, rows, self.predict_table.delimiter)
        note(f"Wrote {self._predictions_path(folder)}.")
