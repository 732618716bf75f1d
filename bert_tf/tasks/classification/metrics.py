"""Scores predictions against true values. SciPy and scikit-learn are slow to import, so that waits until needed."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from data_prep.io.process_state import shared_by_threads, without_python_warnings


@shared_by_threads
def small_fits() -> Iterator[None]:
    """Limits BLAS to one thread, and hides warnings. On a busy machine, more threads cost 25 times the CPU."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), without_python_warnings():  # A fit that has not quite converged serves as well.
        yield


def metric(name: str, true: np.ndarray, predicted: np.ndarray) -> float:
    import scipy.stats
    from sklearn import metrics

    functions = {
        "accuracy": metrics.accuracy_score,
        "f1": metrics.f1_score,
        "macro_f1": partial(metrics.f1_score, average="macro"),
        "micro_f1": partial(metrics.f1_score, average="micro"),
        "matthews": metrics.matthews_corrcoef,
        "r2": metrics.r2_score,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "pearson": lambda true, predicted: np.corrcoef(true, predicted)[0, 1],
        "spearman": lambda true, predicted: scipy.stats.spearmanr(true, predicted).statistic,
    }
    with without_python_warnings():  # A constant prediction has no correlation, and scores 0.
        return float(np.nan_to_num(functions[name](true, predicted)))


def best_threshold(true: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the threshold with the best F1.

    It lies halfway to the next row, so that rounding in another batch cannot move a row across it.
    """
    if not true.any():
        return 0.5
    from sklearn import metrics

    precision, recall, thresholds = metrics.precision_recall_curve(true, probabilities)
    half_f1 = precision * recall / np.maximum(precision + recall, 1e-12)
    best = int(half_f1[:-1].argmax())  # The curve's last point has no threshold.
    return float(thresholds[best] + (thresholds[best - 1] if best else 0)) / 2


def interval(name: str, score_of: Callable[[np.ndarray], float], copies: list[list[int]]) -> tuple[float, float]:
    """Returns the 95% interval of a score: Wilson's for an accuracy, and otherwise the bootstrap's.

    `copies` lists the rows of each different text. Copies of a text count as one observation.
    """
    import scipy.stats

    count = len(copies)
    if name == "accuracy":
        right = round(score_of(np.concatenate(copies)) * count)
        low, high = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    else:
        resamples = np.random.default_rng(0).integers(count, size=(200, count))
        scores = [score_of(np.concatenate([copies[at] for at in resample])) for resample in resamples]
        low, high = np.quantile(scores, [0.025, 0.975])
    return float(low), float(high)


def is_chance(true: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether the predictions barely correlate with the true values. Both are [rows, outputs].

    For classes, the correlation is Matthews's, and the limit is two standard errors, kept between 0.05 and 0.3.
    """
    true, predicted = true - true.mean(axis=0), predicted - predicted.mean(axis=0)
    if not true.any():
        return False
    correlation = (true * predicted).sum() / max(np.linalg.norm(true) * np.linalg.norm(predicted), 1e-30)
    limit = np.clip(2 / np.sqrt(len(true) * max(true.shape[1] - 1, 1)), 0.05, 0.3)
    return bool(correlation < limit)
