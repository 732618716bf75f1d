"""What a classifier fits on held-out rows: thresholds, a temperature (Guo et al., 2017), and when it is sure."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy.optimize

from bert_tf.model.names import CLASSIFIER
from bert_tf.report.content import Chart, Section, Series
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Categorical, SeveralLabels
from bert_tf.training.scores import Scores
from bert_tf.weights.stored import StoredModel
from data_prep.text.sequences import Features

_BINS, _FOLDS, _CURVE_POINTS = 10, 5, 100
_LOG_TEMPERATURES = -4.0, 4.0


class Wanted(NamedTuple):
    """`thresholds` is "shared" or "each" where several labels get them."""

    temperature: bool = False
    min_precision: float | None = None
    thresholds: str | None = None


class Calibration(NamedTuple):
    """Logits are divided by the `temperature`, and the `target` then has the thresholds that suit them."""

    temperature: float
    target: Categorical


class Outcomes(NamedTuple):
    """For each row, under a calibration that was fitted on other rows."""

    confidence: np.ndarray
    is_right: np.ndarray
    is_sure: np.ndarray | None


def fit_temperature(target: Categorical, true: np.ndarray, logits: np.ndarray) -> float:
    """The temperature with the lowest loss.

    The labels are smoothed by one row's worth, as in Platt's method. Else a few rows that are all right would
    send the temperature to 0.
    """
    smoothing = 1 / (len(true) + 2)
    best = scipy.optimize.minimize_scalar(
        lambda log: target.log_loss(true, logits / np.exp(log), smoothing), bounds=_LOG_TEMPERATURES, method="bounded"
    )
    return float(np.exp(best.x))


def sure_threshold(confidence: np.ndarray, is_right: np.ndarray, min_precision: float) -> float:
    """The lowest confidence above which that share is right, counting one more wrong row. With none it is 1."""
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order].astype(np.float64)
    precisions = np.cumsum(is_right[order]) / (np.arange(len(order)) + 2)
    following = np.append(ranked[1:], ranked[-1] - 1e-6)
    enough = np.flatnonzero((precisions >= min_precision) & (following < ranked))
    # Halfway to the next row, so that rounding in another batch cannot move one across it.
    return float(ranked[enough[-1]] + following[enough[-1]]) / 2 if len(enough) else 1.0


def fewest_rows(min_precision: float) -> int:
    """The count of right answers that `sure_threshold` needs, if none is wrong."""
    return math.ceil(round(min_precision / (1 - min_precision), 6))


def fit(target: Categorical, true: np.ndarray, logits: np.ndarray, wanted: Wanted) -> Calibration:
    if wanted.thresholds and isinstance(target, SeveralLabels):
        target = target.tuned(true, logits, for_each_label=wanted.thresholds == "each")
    temperature = fit_temperature(target, true, logits) if wanted.temperature else 1.0
    target, logits, threshold = target.at_temperature(temperature), logits / temperature, None
    if wanted.min_precision:
        threshold = sure_threshold(target.confidence(logits), target.is_right(true, logits), wanted.min_precision)
    return Calibration(temperature, dataclasses.replace(target, sure_threshold=threshold))


def with_temperature(model: StoredModel, temperature: float) -> StoredModel:
    """It goes into the classifier's weights, so every export and every other library has it."""
    if abs(temperature - 1) < 1e-3:  # As when a finished run is repeated.
        return model
    head = {name: each / temperature for name, each in model.tensors.items() if name.startswith(CLASSIFIER)}
    total = temperature * (model.spec.settings(ClassifierSettings).temperature or 1)
    spec = model.spec.with_settings(ClassifierSettings, temperature=total)
    return dataclasses.replace(model, spec=spec, tensors=model.tensors | head)


def outcomes(target: Categorical, true: np.ndarray, logits: np.ndarray) -> Outcomes:
    """Of logits that are calibrated already, on rows that are new to that calibration."""
    is_sure = None if target.sure_threshold is None else target.is_sure(logits)
    return Outcomes(target.confidence(logits), target.is_right(true, logits), is_sure)


def cross_fitted(target: Categorical, true: np.ndarray, logits: np.ndarray, wanted: Wanted) -> Features:
    """The `predicted` answers, `logits` and outcomes of the rows of a fit, by five-fold cross-validation."""
    folds, parts = np.random.default_rng(0).permutation(len(true)) % _FOLDS, []
    for own in (folds == fold for fold in np.unique(folds)):
        temperature, fitted = fit(target, true[~own], logits[~own], wanted)
        scaled = logits[own] / temperature
        found = {
            "predicted": fitted.predicted(scaled),
            "logits": scaled,
            **outcomes(fitted, true[own], scaled)._asdict(),
        }
        parts.append({name: values for name, values in found.items() if values is not None})
    places = np.argsort(np.argsort(folds, kind="stable"))
    return {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}


def _bins(found: Outcomes) -> list[tuple[float, float, int]]:
    """The mean confidence, the share right and the count, for each tenth of the confidences' range that has rows."""
    bins = np.minimum((found.confidence * _BINS).astype(int), _BINS - 1)
    members = [bins == each for each in np.unique(bins)]
    return [(float(found.confidence[own].mean()), float(found.is_right[own].mean()), int(own.sum())) for own in members]


def scores_of(found: Outcomes) -> Scores:
    """`eval_ece` is the expected calibration error."""
    gaps = sum(abs(confidence - right) * count for confidence, right, count in _bins(found))
    scores = {"eval_ece": gaps / len(found.confidence)}
    if found.is_sure is not None:
        scores["eval_coverage"] = float(found.is_sure.mean())
        scores["eval_sure_accuracy"] = float(found.is_right[found.is_sure].mean()) if found.is_sure.any() else 0.0
    return scores


def section_of(found: Outcomes) -> Section:
    reliability = Series("answers", [(confidence, right) for confidence, right, _ in _bins(found)])
    diagonal = Series("calibrated", [(0.0, 0.0), (1.0, 1.0)], "guide")
    right_so_far = np.cumsum(found.is_right[np.argsort(-found.confidence, kind="stable")])
    counts = np.unique(np.linspace(1, len(right_so_far), _CURVE_POINTS).astype(int))
    series = [Series("surest first", [(float(n / len(right_so_far)), float(right_so_far[n - 1] / n)) for n in counts])]
    if found.is_sure is not None and found.is_sure.any():
        scores = scores_of(found)
        series.append(Series("sure answers", [(scores["eval_coverage"], scores["eval_sure_accuracy"])], "dots"))
    return Section(
        "Confidence",
        "No row here is judged by a temperature or a threshold that was fitted on it.",
        [
            Chart("Reliability", "confidence", "share right", [reliability, diagonal]),
            Chart("Precision against coverage", "share answered", "share right", series),
        ],
    )
