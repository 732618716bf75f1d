"""Classification on a user's table that also says how far its scores and its answers can be trusted."""

import dataclasses
import statistics

import numpy as np

from bert_tf.model.names import CLASSIFIER
from bert_tf.report.content import Section
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.calibration import HeldOut
from bert_tf.tasks.classification.metrics import interval
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Categorical, SeveralLabels
from bert_tf.tasks.classification.user_table import UserTable
from bert_tf.tasks.problem import Evaluator
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores
from bert_tf.training.train import Result
from bert_tf.weights.folder import read_folder
from bert_tf.weights.heads import SentenceClassifierHead
from bert_tf.weights.stored import ModelSpec
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.io.console import InputError, counted, note, warn

_FEW_UPDATES, _FEW_ROWS, _FEWEST_TO_CALIBRATE = 100, 500, 10


class ConfidentTable(UserTable):
    held_out: HeldOut | None = None  # From a few-shot run's cross-validation.
    _outcomes: calibration.Outcomes | None = None

    def describe(self) -> ModelSpec:
        spec, options = super().describe(), self.options
        if options.calibrates and not isinstance(self.target, Categorical):
            raise InputError("`few_shot`, `calibrate` and `min_precision` are for classes, but these are numbers.")
        rows = sum(len(split.examples) for split in self.evals)
        if options.calibrates and not options.few_shot and rows < _FEWEST_TO_CALIBRATE:
            raise InputError(
                f"Calibrating needs {_FEWEST_TO_CALIBRATE} or more rows to evaluate, and there are {rows}. "
                "Pass `eval_file`, or use `few_shot`."
            )
        settings = spec.settings(ClassifierSettings)
        if options.calibrates and settings.long_texts == "windows":
            raise InputError("A model that pools windows (`long_texts=windows`) cannot be calibrated.")
        if (options.calibrates and settings.thresholds) or (options.tune_thresholds and settings.calibrated_on):
            raise InputError("Tuned thresholds and a calibration would undo each other. Train again with both or one.")
        if options.calibrates:
            self._check_rows_are_new()
        if self.actions.do_train or options.calibrates:
            self._warn_of_lost_threshold(self.source.spec)
        self._warn_of_few_updates()
        return spec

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
        has_new_head = self.source.tensors and not set(self.source.spec.head.labels) & set(self.target.names)
        if steps < _FEW_UPDATES and has_new_head and isinstance(self.target, Categorical) and not self.reads_pairs:
            updates = counted(steps, "update")
            warn(f"This run makes only {updates}, too few to learn from. With so few rows, use `few_shot`.")

    def _untuned_target(self) -> Categorical:
        """Thresholds that this run tunes on the evaluation's rows may not judge those rows."""
        assert isinstance(self.target, Categorical)
        if self.options.tune_thresholds and isinstance(self.target, SeveralLabels):
            return dataclasses.replace(self.target, thresholds=None)
        return self.target

    def _calibrate(self, run: Run, evaluator: Evaluator, true: np.ndarray, logits: np.ndarray) -> None:
        """The temperature goes into the classifier's weights, so every export and every other library has it."""
        assert isinstance(self.target, Categorical)
        target, min_precision = self.target, self.options.min_precision
        if run.finished:
            self._warn_of_lost_threshold(read_folder(run.model_folder).spec)
        self._outcomes = calibration.cross_fitted(self._untuned_target(), true, logits, min_precision)
        temperature, threshold = calibration.fit(target, true, logits, min_precision)
        note(f"Calibrated on {len(true):,} held-out rows: the temperature is {temperature:.3g}.")
        if threshold == 1:
            self._outcomes = self._outcomes._replace(is_sure=np.zeros(len(true), bool))
            assert min_precision
            warn(
                f"No answer is sure, since these {len(true):,} rows do not show a precision of {min_precision:g}. "
                f"Even with no wrong answer, that takes {calibration.fewest_rows(min_precision):,} rows."
            )
        elif threshold is not None:
            note(f"An answer is sure where its confidence is above {threshold:.3f}.")
        # A finished run that is called again has calibrated weights already.
        if not (run.finished and (self.held_out or abs(temperature - 1) < 1e-3)):
            head = {name: each for name, each in tensors_of(evaluator.model).items() if name.startswith(CLASSIFIER)}
            assign_tensors(evaluator.model, {name: each / temperature for name, each in head.items()})
            evaluator.forget()
        self.target = dataclasses.replace(target, sure_threshold=threshold)
        rows = (self.train if self.held_out else self.evals)[0]
        self.spec = self.spec.with_settings(ClassifierSettings, sure_threshold=threshold, calibrated_on=rows.digest)

    def _cross_validation_scores(self, held_out: HeldOut, prefix: str) -> Scores:
        true, folds, logits = held_out
        scores = {f"{prefix}_{name}": self.target.measure(name, true, logits) for name in self.metrics}
        name = self.metrics[0]
        each = [self.target.measure(name, true[folds == fold], logits[folds == fold]) for fold in np.unique(folds)]
        spread = statistics.stdev(each)
        note(f"Cross-validation in {len(each)} folds: {name} {scores[f'{prefix}_{name}']:.3f} ± {spread:.3f}.")
        return scores | {f"{prefix}_{name}_std": spread, f"{prefix}_examples": len(true)}

    def _interval(self, true: np.ndarray, logits: np.ndarray) -> Scores:
        if len(true) >= _FEW_ROWS:
            return {}
        name = self.metrics[0]
        low, high = interval(name, lambda rows: self.target.measure(name, true[rows], logits[rows]), len(true))
        note(f"With {len(true):,} rows to score, the 95% interval of eval_{name} is {low:.2f} to {high:.2f}.")
        return {f"eval_{name}_low": low, f"eval_{name}_high": high}

    def conclude(self, run: Run, evaluator: Evaluator) -> Scores:
        scores, held_out = {}, self.held_out
        if held_out:
            self._calibrate(run, evaluator, held_out.true, held_out.logits)
            scores = self._cross_validation_scores(held_out, "cv" if self.evals else "eval")
            if not self.evals:
                scores |= self._interval(held_out.true, held_out.logits)
        elif self.options.calibrates:
            outputs = evaluator.outputs(self.evals[0])
            self._calibrate(run, evaluator, outputs["targets"], outputs["logits"])
        if self.evals:
            scores |= evaluator.scores()
            outputs = evaluator.outputs(self.evals[0])
            scores |= self._interval(outputs["targets"], outputs["logits"])
            calibrated_on = self.settings.calibrated_on
            if calibrated_on not in (None, self.evals[0].digest) and isinstance(self.target, Categorical):
                self._outcomes = calibration.outcomes(self._untuned_target(), outputs["targets"], outputs["logits"])
            elif calibrated_on and not self._outcomes:
                note("The model was calibrated on these very rows, so they cannot score its confidence.")
        return scores | (calibration.scores_of(self._outcomes) if self._outcomes else {})

    def general_sections(self) -> list[Section]:
        return [calibration.section_of(self._outcomes)] if self._outcomes else []

    def finish(self, run: Run, result: Result) -> Result:
        if self.options.calibrates and run.writes_reports:
            run.store(result.model, has_new_weights=True)
            note(f"Saved the calibrated model in {run.model_folder}.")
        return super().finish(run, result)
