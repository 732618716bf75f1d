"""Classification or regression on the user's own table."""

import dataclasses
import os
import statistics
from functools import cached_property
from typing import Any, Self

import numpy as np

from bert_tf.report.content import Section
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.label_names import sentence_spec
from bert_tf.tasks.classification.metrics import interval
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.problem import Classification
from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import (
    Categorical,
    SeveralLabels,
)
from bert_tf.tasks.problem import Evaluation, in_rows_of
from bert_tf.tasks.reader import Split
from bert_tf.training.objective import Objective
from bert_tf.training.scores import Scores
from bert_tf.weights.heads import SentenceClassifierHead, SentenceHead, classifier_on
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.user_data import ColumnNames
from data_prep.io import files
from data_prep.io.console import InputError, counted, note, warn
from data_prep.io.table_writing import unrounded, write_table
from data_prep.io.tables import Table
from data_prep.text.sequences import Features

_FEW_UPDATES, _FEW_ROWS, _FEWEST_TO_CALIBRATE = 100, 500, 10
_MISTAKES = "mistakes.csv"
_EXTENSIONS = {None: "jsonl", "\t": "tsv"}


def _unused_names(names: list[str], table: Table) -> list[str]:
    while set(names) & set(table.columns):  # The input may be an earlier run's predictions.
        names = [f"new_{name}" for name in names]
    return names


def _predictions_path(folder: str, split: Split) -> str:
    assert split.table
    return os.path.join(folder, f"predictions.{_EXTENSIONS.get(split.table.delimiter, 'csv')}")


class TableClassification(Classification):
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
        spec = dataclasses.replace(spec, head=classifier_on(encoder.head_as(SentenceHead), self.reader.target.names))
        return spec.with_text(prompts=encoder.text.prompts, prompt_name=encoder.text.prompt_name)

    def describe(self) -> ModelSpec:
        self._check_outputs()
        options, target, is_pair = self.options, self.reader.target, self.reads_pairs
        spec = self._with_sentence_head(self.spec_with(target.names, text_pair=is_pair))
        spec = spec.with_head(output=target.output)
        if self.actions.do_train:
            spec = spec.with_text(text_columns=self.reader.joined_columns)
        is_single = not (is_pair or self.reader.joined_columns)
        own = ClassifierSettings() if not is_single else self.source.spec.settings(ClassifierSettings)
        reading = self.given_or_kept(long_texts=own.long_texts)
        reading |= self.given_or_kept(max_windows=own.max_windows if reading.get("long_texts") == "windows" else None)
        spec = spec.with_settings(ClassifierSettings, **reading)
        settings = spec.settings(ClassifierSettings)
        if settings.long_texts not in (None, "head") and not is_single:
            rows = "pairs" if is_pair else "several columns"
            raise InputError(f"`long_texts={settings.long_texts}` is for single texts, but these are {rows}.")
        if 2 * len(self.reader.joined_columns or ()) >= (spec.text.max_seq_length or 0):
            raise InputError("`max_seq_length` leaves no room for so many columns. Raise it.")
        if options.class_weight and not isinstance(target, Categorical):
            raise InputError("`class_weight` is for classes, but these labels are numbers.")
        if options.class_weight and options.teacher is not None:
            raise InputError("`class_weight` cannot weigh a teacher's outputs. Train the `teacher` with it instead.")
        if options.given("max_windows") and settings.long_texts != "windows":
            raise InputError("`max_windows` needs `long_texts=windows`.")
        if settings.long_texts == "windows":
            spec = spec.with_settings(ClassifierSettings, max_windows=settings.max_windows or options.max_windows)
        if self.actions.do_train:
            spec = spec.with_settings(ClassifierSettings, columns=self.reader.columns.given(*ColumnNames.declared()))
        self._check_calibration(spec.settings(ClassifierSettings))
        self._warn_of_few_updates()
        return spec

    def _check_calibration(self, settings: ClassifierSettings) -> None:
        options = self.options
        if options.calibrates and not isinstance(self.reader.target, Categorical):
            raise InputError("`few_shot`, `calibrate` and `min_precision` are for classes, but these are numbers.")
        rows = sum(len(split.examples) for split in self.evals)
        if options.calibrates and not options.few_shot and rows < _FEWEST_TO_CALIBRATE:
            raise InputError(
                f"Calibrating needs {_FEWEST_TO_CALIBRATE} or more rows to evaluate, and there are {rows}. "
                "Pass `eval_file`, or use `few_shot`."
            )
        if options.calibrates and settings.long_texts == "windows":
            raise InputError("A model that pools windows (`long_texts=windows`) cannot be calibrated.")
        if (options.calibrates and settings.thresholds) or (options.tune_thresholds and settings.calibrated_on):
            raise InputError("Tuned thresholds and a calibration would undo each other. Train again with both or one.")
        if options.calibrates:
            self._check_rows_are_new()
        if self.actions.do_train or options.calibrates:
            self._warn_of_lost_threshold(self.source.spec)

    def _check_rows_are_new(self) -> None:
        """A model is too sure of the rows that it has learned, so they cannot calibrate it."""
        origin, source = self.source.origin, self.source.spec
        if self.options.few_shot:
            if source.head.labels and source.global_step:
                warn(
                    f"{origin} has been trained on labels. If it saw these rows, the cross-validated score and "
                    "`is_sure` are too confident. Start from the sentence encoder itself."
                )
            return
        is_same = source.settings(ClassifierSettings).calibrated_on == self.evals[0].digest
        if is_same and isinstance(source.head, SentenceClassifierHead):
            warn(f"If {origin} comes from `few_shot`, it was trained on these rows, and they make it too confident.")
        if self.train and source.head.labels and self.actions.eval_file is None:
            warn(
                f"{origin} has been trained on labels. If it saw the rows that are held out, the scores and the "
                "calibration are too confident. Pass new rows as `eval_file`."
            )

    def _warn_of_lost_threshold(self, before: ModelSpec) -> None:
        if before.settings(ClassifierSettings).sure_threshold and not self.options.min_precision:
            warn("The new model's answers will have no `is_sure`. To keep that, pass `min_precision` again.")

    def _warn_of_few_updates(self) -> None:
        options = self.options
        if not self.train or options.few_shot or options.max_steps or options.teacher is not None:
            return
        steps = options.steps_for(len(self.train[0].examples))
        has_new_head = self.source.tensors and not set(self.source.spec.head.labels) & set(self.reader.target.names)
        if (
            steps < _FEW_UPDATES
            and has_new_head
            and isinstance(self.reader.target, Categorical)
            and not self.reads_pairs
        ):
            updates = counted(steps, "update")
            warn(f"This run makes only {updates}, too few to learn from. With so few rows, use `few_shot`.")

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """The teacher keeps its own thresholds, in the order of the student's labels."""
        other, thresholds = super().for_teacher(source, spec), source.spec.settings(ClassifierSettings).thresholds
        if thresholds:
            by_label = dict(zip(map(str.casefold, source.spec.head.labels), thresholds, strict=False))
            thresholds = [by_label.get(label.casefold(), 0.5) for label in self.labels]
        return other.for_model(spec.with_settings(ClassifierSettings, thresholds=thresholds))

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
        if self.spec.text.text_pair or self.spec.text.text_columns:
            return super().advice_on_truncation()
        if self.settings.long_texts == "windows":
            return "A higher `max_windows` reads more."
        return "`long_texts=windows` reads all of it, and `long_texts=head_tail` its start and end."

    def prepare(self, batch: Features, position: int) -> Features:
        return in_rows_of(batch, self.length) if self.settings.long_texts == "windows" else batch

    @property
    def fits_held_out(self) -> bool:
        return self.options.calibrates or self.options.tune_thresholds

    def fit_held_out(self, model: StoredModel, held_out: Evaluation) -> tuple[StoredModel, Features]:
        split, outputs = held_out
        target, true, logits = self.target, outputs["targets"], outputs["logits"]
        # The folds' models were never calibrated, but a finished run's is.
        applied = (self.settings.temperature or 1) if "fold" in outputs else 1
        if self.options.calibrates:
            assert isinstance(target, Categorical)
            precision = self.options.min_precision
            found = calibration.cross_fitted(target, true, logits, precision)
            temperature, threshold = calibration.fit(target, true, logits, precision)
            note(f"Calibrated on {len(true):,} held-out rows: the temperature is {temperature:.3g}.")
            if threshold == 1:
                found = found._replace(is_sure=np.zeros(len(true), bool))
                assert precision
                warn(
                    f"No answer is sure, since these {len(true):,} rows do not show a precision of {precision:g}. "
                    f"Even with no wrong answer, that takes {calibration.fewest_rows(precision):,} rows."
                )
            elif threshold is not None:
                note(f"An answer is sure where its confidence is above {threshold:.3f}.")
            model, logits = calibration.with_temperature(model, temperature / applied), logits / temperature
            spec = model.spec.with_settings(ClassifierSettings, sure_threshold=threshold, calibrated_on=split.digest)
            model = dataclasses.replace(model, spec=spec)
            outputs = outputs | {name: values for name, values in found._asdict().items() if values is not None}
        if self.options.tune_thresholds:
            assert isinstance(target, SeveralLabels)
            spec = model.spec.with_settings(ClassifierSettings, thresholds=target.tuned(true, logits).thresholds)
            model = dataclasses.replace(model, spec=spec)
            note("The model keeps the tuned thresholds. They were fitted to these rows, so new rows may score lower.")
        losses = self.objective.losses({"label_ids": true.reshape(len(true), -1)}, {"logits": logits})
        return model, outputs | {"logits": logits, "loss": losses["loss"].numpy()}

    def _outcomes(self, split: Split, outputs: Features) -> calibration.Outcomes | None:
        """None unless the model is calibrated, and these rows can judge that."""
        if "confidence" in outputs:
            return calibration.Outcomes(outputs["confidence"], outputs["is_right"], outputs.get("is_sure"))
        if self.settings.calibrated_on in (None, split.digest):
            return None
        assert isinstance(self.target, Categorical)
        return calibration.outcomes(self.target, outputs["targets"], outputs["logits"])

    def final_scores(self, split: Split, outputs: Features) -> Scores:
        scores, name, count = self.score(split, outputs), self.metrics[0], len(split.examples)

        def score_of(rows: np.ndarray) -> float:
            return self.target.measure(name, outputs["targets"][rows], outputs["logits"][rows])

        if "fold" in outputs:
            each = [score_of(outputs["fold"] == fold) for fold in np.unique(outputs["fold"])]
            scores[f"eval_{name}_std"] = spread = statistics.stdev(each)
            note(f"Cross-validation in {len(each)} folds: {name} {scores[self.headline]:.3f} ± {spread:.3f}.")
        if count < _FEW_ROWS:
            low, high = interval(name, score_of, count)
            note(f"With {count:,} rows to score, the 95% interval of eval_{name} is {low:.2f} to {high:.2f}.")
            scores |= {f"eval_{name}_low": low, f"eval_{name}_high": high}
        outcomes = self._outcomes(split, outputs)
        return scores | (calibration.scores_of(outcomes) if outcomes else {})

    def report_sections(self, split: Split, outputs: Features) -> list[Section]:
        outcomes = self._outcomes(split, outputs)
        return [calibration.section_of(outcomes)] if outcomes else super().report_sections(split, outputs)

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
