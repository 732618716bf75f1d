"""Decides what a classifier fits on held-out rows, and stores the results in its model.

`calibration.py` and `familiarity.py` hold the methods themselves.
"""

import dataclasses

from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.common import Classification
from bert_tf.tasks.classification.familiarity import principal_directions, threshold_of
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Categorical, Target
from bert_tf.tasks.problem import Evaluate, Evaluation, Problem
from bert_tf.tasks.reader import Split
from bert_tf.weights.familiarity import Familiarity, similarity
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import InputError, note, warn
from data_prep.text.sequences import Features

FEWEST_ROWS_TO_FIT = 10


def _count_rows(problem: Problem) -> int:
    """Counts the held-out rows that there are to fit on."""
    return sum(map(len, problem.folds)) or sum(len(split.examples) for split in (problem.choosing or problem.evals))


def rows_for_familiarity(problem: Problem) -> list[int]:
    """Returns the indices of the held-out rows that set the familiarity threshold.

    An `eval_file` may repeat training rows. Those are left out, since their similarities would be too high.
    """
    if problem.folds or not (splits := problem.choosing or problem.evals):
        return list(range(_count_rows(problem)))
    seen = set(problem.reader.seen(splits[0], problem.reader.trained_rows_after(problem.train)))
    return [row for row in range(len(splits[0].examples)) if row not in seen]


def with_familiarity(
    problem: Classification, model: StoredModel, outputs: Features, rows: list[int], evaluate: Evaluate
) -> tuple[StoredModel, Features]:
    """Fits the familiarity, with its threshold from those `rows`. The returned outputs include a `similarity`."""
    directions = principal_directions(problem.train[0], len(problem.labels), evaluate)
    if "similarity" not in outputs:
        outputs = outputs | {"similarity": similarity(outputs["vector"], directions)}
    familiarity = Familiarity(directions, threshold_of(outputs["similarity"][rows]))
    return dataclasses.replace(model, spec=dataclasses.replace(model.spec, familiarity=familiarity)), outputs


def check_can_calibrate(problem: Problem, target: Target, settings: ClassifierSettings) -> None:
    if not isinstance(target, Categorical):
        raise InputError("`calibrate` and `min_precision` are for classes, but these are numbers.")
    if (rows := _count_rows(problem)) < FEWEST_ROWS_TO_FIT:
        raise InputError(
            f"Calibrating needs {FEWEST_ROWS_TO_FIT} or more rows that the model is not trained on, and there are "
            f"{rows}. Pass `eval_file`, or on a small table, `few_shot`."
        )
    if settings.long_texts == "windows":
        raise InputError("A model that pools windows (`long_texts=windows`) cannot be calibrated.")


def check_is_calibrated(model: StoredModel, options: ClassificationOptions) -> None:
    """Refuses options that ask for a calibration that a finished run's model lacks."""
    settings = model.spec.settings(ClassifierSettings)
    lacks_threshold = options.min_precision and not settings.sure_threshold
    lacks_temperature = options.calibrate and not settings.calibrated_on
    if lacks_threshold or lacks_temperature:
        raise InputError("The run's held-out answers went with its checkpoints. Train again in a new `output_dir`.")


def wanted_calibration(problem: Classification, options: ClassificationOptions) -> calibration.CalibrationPlan:
    """Unless asked, a run calibrates only on held-out training rows, so as not to inflate an `eval_file`'s scores."""
    reader = problem.reader
    calibrates = options.must_calibrate
    thresholds = "each" if options.tune_thresholds else None
    has_own_rows = problem.train and (problem.folds or problem.choosing or reader.holds_out)
    if has_own_rows and _count_rows(problem) >= FEWEST_ROWS_TO_FIT and isinstance(problem.target, Categorical):
        thresholds = "shared" if reader.fits_thresholds else thresholds
        may_calibrate = not options.given("calibrate") and problem.settings.long_texts != "windows"
        calibrates |= may_calibrate and problem.recipe.calibrates and (reader.holds_out or options.few_shot)
    return calibration.CalibrationPlan(calibrates, options.min_precision, thresholds)


def calibrated(
    problem: Classification, model: StoredModel, held_out: Evaluation, wanted: calibration.CalibrationPlan
) -> tuple[StoredModel, Features]:
    """Returns the calibrated model, and outputs in which each row is judged by a fit on other rows."""
    split, outputs = held_out
    target = problem.target
    assert isinstance(target, Categorical)
    true, logits = outputs["targets"], outputs["logits"]
    temperature, fitted = calibration.fit(target, true, logits, wanted)
    _note_calibration(wanted, temperature, fitted, len(true))
    # The folds' logits were never calibrated, but a finished run's model already includes a temperature.
    applied = (problem.settings.temperature or 1) if "fold" in outputs else 1
    model = calibration.with_temperature(model, temperature / applied)
    changes = {"thresholds": getattr(fitted, "thresholds", None)}
    if wanted.min_precision or not problem.train:  # A finished run that is repeated keeps its `sure_threshold`.
        changes["sure_threshold"] = fitted.sure_threshold
    if wanted.temperature:
        changes["calibrated_on"] = split.digest
    judged = calibration.cross_fitted(target, true, logits, wanted)
    losses = target.row_losses(true, judged["logits"])
    if fitted.sure_threshold == 1:
        judged["is_sure"][:] = False
    if not wanted.temperature:
        del judged["confidence"]
    outputs = outputs | judged | {"logits": logits / temperature, "loss": losses}
    return dataclasses.replace(model, spec=model.spec.with_settings(ClassifierSettings, **changes)), outputs


def _note_calibration(wanted: calibration.CalibrationPlan, temperature: float, fitted: Categorical, rows: int) -> None:
    precision = wanted.min_precision
    if wanted.temperature:
        note(f"Calibrated on {rows:,} held-out rows: the temperature is {temperature:.3g}.")
    if wanted.thresholds:
        note(f"Fitted the labels' thresholds on {rows:,} held-out rows.")
    if precision and fitted.sure_threshold == 1:
        warn(
            f"No answer is sure, since these {rows:,} rows do not show a precision of {precision:g}. "
            f"Even with no wrong answer, that takes {calibration.fewest_rows(precision):,} rows."
        )
    elif precision:
        note(f"An answer is sure where its confidence is above {fitted.sure_threshold:.3f}.")


def calibration_outcomes(problem: Classification, split: Split, outputs: Features) -> calibration.Outcomes | None:
    """Returns None if the model is not calibrated, or if these rows have only answers from a fit on themselves."""
    if "confidence" in outputs:
        outcomes = calibration.Outcomes(outputs["confidence"], outputs["is_right"], outputs.get("is_sure"))
    elif problem.settings.calibrated_on in (None, split.digest):
        return None
    else:
        assert isinstance(problem.target, Categorical)
        outcomes = calibration.outcomes(problem.target, outputs["targets"], outputs["logits"])
    if outcomes.is_sure is None:
        return outcomes
    return outcomes._replace(is_sure=outcomes.is_sure & outputs.get("is_familiar", True))
