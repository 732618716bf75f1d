"""Calibration: label thresholds, temperature scaling (Guo et al., 2017), and the threshold for a sure answer."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy.optimize

from bert_tf.report.content import Chart, Section, Series
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Categorical, SeveralLabels
from bert_tf.tasks.problem import split_off_classifier
from bert_tf.training.scores import Scores
from bert_tf.weights.stored import StoredModel
from data_prep.text.sequences import Features

_BINS = 10
_FOLDS = 5
_CURVE_POINTS = 100
_LOG_TEMPERATURE_BOUNDS = -4.0, 4.0


class CalibrationPlan(NamedTuple):
    """Says what to fit. For several labels, `thresholds` is "shared" (one for all) or "each" (one for each label)."""

    temperature: bool = False
    min_precision: float | None = None
    thresholds: str | None = None


class Calibration(NamedTuple):
    """Logits are divided by the `temperature`, and the `target` then has the thresholds that suit them."""

    temperature: float
    target: Categorical


class Outcomes(NamedTuple):
    """Each row's results under a calibration that was fitted on other rows."""

    confidence: np.ndarray
    is_right: np.ndarray
    is_sure: np.ndarray | None


def fit_temperature(target: Categorical, true: np.ndarray, logits: np.ndarray) -> float:
    """Returns the temperature with the lowest cross-entropy.

    The labels are smoothed by one row's worth, as in Platt's method. Otherwise a few rows that are all right would send
    the temperature to 0.
    """
    smoothing = 1 / (len(true) + 2)
    best = scipy.optimize.minimize_scalar(
        lambda log: target.log_loss(true, logits / np.exp(log), smoothing),
        bounds=_LOG_TEMPERATURE_BOUNDS,
        method="bounded",
    )
    return float(np.exp(best.x))


def sure_threshold(confidence: np.ndarray, is_right: np.ndarray, min_precision: float) -> float:
    """Returns the lowest confidence above which the precision reaches `min_precision`, or 1 if there is none.

    To be cautious, each precision counts one more wrong row.
    """
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order].astype(np.float64)
    precisions = np.cumsum(is_right[order]) / (np.arange(len(order)) + 2)
    following = np.append(ranked[1:], ranked[-1] - 1e-6)
    enough = np.flatnonzero((precisions >= min_precision) & (following < ranked))
    # The threshold lies halfway to the next row, so that rounding in another batch cannot move a row across it.
    return float(ranked[enough[-1]] + following[enough[-1]]) / 2 if len(enough) else 1.0


def fewest_rows(min_precision: float) -> int:
    """Returns how many right answers `sure_threshold` needs, if none is wrong."""
    return math.ceil(round(min_precision / (1 - min_precision), 6))


def fit(target: Categorical, true: np.ndarray, logits: np.ndarray, wanted: CalibrationPlan) -> Calibration:
    if wanted.thresholds and isinstance(target, SeveralLabels):
        target = target.tuned(true, logits, for_each_label=wanted.thresholds == "each")
    temperature = fit_temperature(target, true, logits) if wanted.temperature else 1.0
    target = target.at_temperature(temperature)
    logits = logits / temperature
    threshold = None
    if wanted.min_precision:
        threshold = sure_threshold(target.confidence(logits), target.is_right(true, logits), wanted.min_precision)
    return Calibration(temperature, dataclasses.replace(target, sure_threshold=threshold))


def with_temperature(model: StoredModel, temperature: float) -> StoredModel:
    """Divides the classifier's weights by the temperature, so that every export and every other library applies it."""
    if abs(temperature - 1) < 1e-3:  # This happens when a finished run is repeated.
        return model
    classifier, _ = split_off_classifier(model.tensors)
    scaled = {name: each / temperature for name, each in classifier.items()}
    total = temperature * (model.spec.settings(ClassifierSettings).temperature or 1)
    spec = model.spec.with_settings(ClassifierSettings, temperature=total)
    return dataclasses.replace(model, spec=spec, tensors=model.tensors | scaled)


def outcomes(target: Categorical, true: np.ndarray, logits: np.ndarray) -> Outcomes:
    """The logits must be calibrated already, by a fit on other rows."""
    is_sure = None if target.sure_threshold is None else target.is_sure(logits)
    return Outcomes(target.confidence(logits), target.is_right(true, logits), is_sure)


def cross_fitted(target: Categorical, true: np.ndarray, logits: np.ndarray, wanted: CalibrationPlan) -> Features:
    """Returns each row's `predicted` answer, `logits` and outcomes, by five-fold cross-validation of `fit`."""
    folds = np.random.default_rng(0).permutation(len(true)) % _FOLDS
    parts = []
    for fold in np.unique(folds):
        in_fold = folds == fold
        temperature, fitted = fit(target, true[~in_fold], logits[~in_fold], wanted)
        scaled = logits[in_fold] / temperature
        part = {
            "predicted": fitted.predicted(scaled),
            "logits": scaled,
            **outcomes(fitted, true[in_fold], scaled)._asdict(),
        }
        parts.append({name: values for name, values in part.items() if values is not None})
    row_order = np.argsort(np.argsort(folds, kind="stable"))
    return {name: np.concatenate([part[name] for part in parts])[row_order] for name in parts[0]}


def _bins(results: Outcomes) -> list[tuple[float, float, int]]:
    """Returns the mean confidence, the accuracy and the row count of each confidence bin that has rows."""
    bins = np.minimum((results.confidence * _BINS).astype(int), _BINS - 1)
    members = [bins == each for each in np.unique(bins)]
    return [
        (float(results.confidence[rows].mean()), float(results.is_right[rows].mean()), int(rows.sum()))
        for rows in members
    ]


def scores_of(results: Outcomes) -> Scores:
    """`eval_ece` is the expected calibration error."""
    gaps = sum(abs(confidence - right) * count for confidence, right, count in _bins(results))
    scores = {"eval_ece": gaps / len(results.confidence)}
    if results.is_sure is not None:
        scores["eval_coverage"] = float(results.is_sure.mean())
        scores["eval_sure_accuracy"] = float(results.is_right[results.is_sure].mean()) if results.is_sure.any() else 0.0
    return scores


def section_of(results: Outcomes) -> Section:
    reliability = Series("answers", [(confidence, right) for confidence, right, _ in _bins(results)])
    diagonal = Series("calibrated", [(0.0, 0.0), (1.0, 1.0)], "guide")
    right_so_far = np.cumsum(results.is_right[np.argsort(-results.confidence, kind="stable")])
    counts = np.unique(np.linspace(1, len(right_so_far), _CURVE_POINTS).astype(int))
    series = [Series("surest first", [(float(n / len(right_so_far)), float(right_so_far[n - 1] / n)) for n in counts])]
    if results.is_sure is not None and results.is_sure.any():
        scores = scores_of(results)
        series.append(Series("sure answers", [(scores["eval_coverage"], scores["eval_sure_accuracy"])], "dots"))
    return Section(
        "Confidence",
        "No row here is judged by a temperature or a threshold that was fitted on it.",
        [
            Chart("Reliability", "confidence", "share right", [reliability, diagonal]),
            Chart("Precision against coverage", "share answered", "share right", series),
        ],
    )
