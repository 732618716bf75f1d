"""Classification or regression on the user's own table."""

import dataclasses
import os
from functools import cached_property
from typing import Any, Self

import numpy as np

from bert_tf.tasks.classification.label_names import sentence_spec
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.problem import Classification
from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import (
    Categorical,
    SeveralLabels,
    target_of,
)
from bert_tf.tasks.problem import in_rows_of
from bert_tf.tasks.reader import Split
from bert_tf.training.objective import Objective
from bert_tf.training.run import Run
from bert_tf.training.train import Result
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead, SentenceHead, classifier_on
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.user_data import ColumnNames
from data_prep.io import files
from data_prep.io.console import InputError, note
from data_prep.io.table_writing import unrounded, write_table
from data_prep.io.tables import Table
from data_prep.text.sequences import Features

_MISTAKES = "mistakes.csv"
_EXTENSIONS = {None: "jsonl", "\t": "tsv"}


def _unused_names(names: list[str], table: Table) -> list[str]:
    while set(names) & set(table.columns):  # The input may be an earlier run's predictions.
        names = [f"new_{name}" for name in names]
    return names


def _predictions_path(folder: str, split: Split) -> str:
    assert split.table
    return os.path.join(folder, f"predictions.{_EXTENSIONS.get(split.table.delimiter, 'csv')}")


class UserTable(Classification):
    options: ClassificationOptions
    reader: TableReader

    def _check_outputs(self) -> None:
        if folder := self.options.output_dir:
            tables = [split.table for split in (*self.train, *self.evals, *self.predicts) if split.table]
            outputs = [_predictions_path(folder, split) for split in self.predicts]
            outputs += [os.path.join(folder, _MISTAKES)] if self.train or self.evals else []
            files.check_outputs(outputs, [table.source.name for table in tables])

    @property
    def reads_pairs(self) -> bool:
        return self.reader.columns.text_pair_column is not None

    def _with_sentence_head(self, spec: ModelSpec) -> ModelSpec:
        """A few-shot run reads the sentence encoder's vector, and so does a later run that goes on from its model."""
        if self.options.few_shot and self.reads_pairs:
            raise InputError("`few_shot` is for single texts, but these are pairs.")
        goes_on = isinstance(self.source.spec.head, SentenceClassifierHead) and not self.options.bilstm_layers
        if not self.actions.do_train or not (self.options.few_shot or goes_on):
            return spec
        if not self.options.few_shot:  # The original's optimizer starts with steps that would undo so fine a fit.
            self.options = self.options.changed(**{"optimizer": "adamw"} | self.options.given("optimizer"))
        encoder = sentence_spec(self.source) if self.options.few_shot else self.source.spec
        spec = dataclasses.replace(spec, head=classifier_on(encoder.head_as(SentenceHead), self.target.names))
        return spec.with_text(prompts=encoder.text.prompts, prompt_name=encoder.text.prompt_name)

    def describe(self) -> ModelSpec:
        self._check_outputs()
        self.target, self.metrics = self.reader.target, self.reader.target.metrics
        options, is_pair = self.options, self.reads_pairs
        spec = self._with_sentence_head(self.spec_with(self.target.names, text_pair=is_pair))
        spec = spec.with_head(output=self.target.output)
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
            spec = spec.with_settings(ClassifierSettings, columns=self.reader.columns.given(*ColumnNames.declared()))
        return spec

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """The teacher keeps its own thresholds, in the order of the student's labels."""
        other, thresholds = super().for_teacher(source, spec), source.spec.settings(ClassifierSettings).thresholds
        if thresholds:
            by_label = dict(zip(map(str.casefold, source.spec.head.labels), thresholds, strict=False))
            thresholds = [by_label.get(label.casefold(), 0.5) for label in self.labels]
        other.target = target_of(spec.head_as(ClassifierHead), ClassifierSettings(thresholds=thresholds))
        return other

    @cached_property
    def objective(self) -> Objective:  # type: ignore[override]
        if self.options.class_weight and self.train and isinstance(self.target, Categorical):
            return self.target.balanced_objective([example.label for example in self.train[0].examples])
        return self.target.objective

    @property
    def loss_settings(self) -> dict[str, Any]:
        return {"class_weight": self.options.class_weight, "few_shot": self.options.few_shot}

    @property
    def record_settings(self) -> dict[str, Any]:
        return super().record_settings | {
            "long_texts": self.settings.long_texts,
            "max_windows": self.settings.max_windows,
            "prompt": self.spec.text.prompt,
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
        if split.table and isinstance(self.target, Categorical):
            confidence = self.target.wrong_confidence(outputs["targets"], outputs["logits"])
            surest_first = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence)]
            header, rows = self._with_answers(split.table, outputs)
            write_table(os.path.join(folder, _MISTAKES), header, (rows[at] for at in surest_first), ",")

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_predictions(split, outputs, folder)
        assert split.table
        header, rows = self._with_answers(split.table, outputs)
        write_table(_predictions_path(folder, split), header, rows, split.table.delimiter)
        note(f"Wrote {_predictions_path(folder, split)}.")
