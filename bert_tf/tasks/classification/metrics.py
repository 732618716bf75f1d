"""Scores of predicted against true values."""

import numpy as np
import scipy.stats
from sklearn import metrics

from data_prep.io.process_state import without_python_warnings

# Each takes the true and the predicted values.
_METRICS = {
    "accuracy": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "macro_f1": lambda true, predicted: metrics.f1_score(true, predicted, average="macro"),
    "micro_f1": lambda true, predicted: metrics.f1_score(true, predicted, average="micro"),
    "matthews": metrics.matthews_corrcoef,
    "pearson": lambda true, predicted: np.corrcoef(true, predicted)[0, 1],
    "spearman": lambda true, predicted: scipy.stats.spearmanr(true, predicted).statistic,
}


def metric(name: str, true: np.ndarray, predicted: np.ndarray) -> float:
    with without_python_warnings():  # A constant prediction has no correlation, and scores 0.
        return float(np.nan_to_num(_METRICS[name](true, predicted)))


def best_threshold(true: np.ndarray, probabilities: np.ndarray) -> float:
    """Of the best F1. It lies halfway to the next row, so that rounding in another batch cannot move one across it."""
    if not true.any():
        return 0.5
    precision, recall, thresholds = metrics.precision_recall_curve(true, probabilities)
    best = int((precision * recall / np.maximum(precision + recall, 1e-12))[:-1].argmax())
    return float(thresholds[best] + (thresholds[best - 1] if best else 0)) / 2
