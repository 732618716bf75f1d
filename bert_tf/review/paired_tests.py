"""Tests whether two models' scores on the same rows differ by more than chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats

from bert_tf.tasks.grades import Grades

_SIGNIFICANCE = 0.05
_EQUIVALENCE_MARGIN = 0.01
_RESAMPLES = 4999
_CELLS_AT_ONCE = 4_000_000

Score = Callable[[np.ndarray], np.ndarray]  # It takes the mean tallies of some rows: [..., tallies] -> [...].


class PairedTest(NamedTuple):
    """A test's result. `low` and `high` are the 95% confidence interval of the second score minus the first."""

    first: float
    second: float
    low: float
    high: float
    p_value: float
    rows: int
    resampled: np.ndarray  # This is the difference in each bootstrap resample.

    @property
    def verdict(self) -> str:
        if self.p_value < _SIGNIFICANCE:
            return "better" if self.second > self.first else "worse"
        return "as good" if max(-self.low, self.high) <= _EQUIVALENCE_MARGIN else "too few rows to tell"


def _mean(means: np.ndarray) -> np.ndarray:
    return means[..., 0]


def _f1(means: np.ndarray) -> np.ndarray:
    return 2 * means[..., 0] / (means[..., 1] + means[..., 2]).clip(1e-12)


def _r2(means: np.ndarray) -> np.ndarray:
    errors, values, squares = np.split(means, 3, axis=-1)
    # In a resample of few rows all labels may be equal, so the variance is clipped.
    return (1 - errors / (squares - values**2).clip(1e-3)).mean(axis=-1)


def tallies_of(grades: Grades) -> tuple[np.ndarray, Score]:
    """Returns each row's tallies, [rows, tallies], and the metric as a function of their means.

    The tallies are the metric's sufficient statistics, so a resample needs no model and no loop.
    """
    if grades.kind == "numbers":
        true, predicted = (np.array([np.ravel(row[name]) for row in grades.rows]) for name in ("label", "predicted"))
        scale = np.where(true.std(axis=0) > 0, true.std(axis=0), 1)
        values = (true - true.mean(axis=0)) / scale
        return np.hstack([((predicted - true) / scale) ** 2, values, values**2]), _r2
    if grades.kind in ("labels", "tags"):
        return np.array([row["counts"] for row in grades.rows], float), _f1
    return np.array([[row["credit"]] for row in grades.rows]), _mean


def paired_test(first: np.ndarray, second: np.ndarray, score: Score = _mean) -> PairedTest:
    """Compares two models from their tallies. The interval comes from a paired bootstrap.

    If each row is right or wrong, the p-value is from McNemar's exact test, and else from a paired permutation test.
    """
    count = len(first)
    tallies = np.vstack([first, second])  # SciPy resamples indices into these rows.

    def difference(first_rows: np.ndarray, second_rows: np.ndarray, axis: int = -1) -> np.ndarray:
        return score(tallies[second_rows].mean(axis=-2)) - score(tallies[first_rows].mean(axis=-2))

    rows = np.arange(count), count + np.arange(count)
    batch = max(_CELLS_AT_ONCE // tallies.size, 1)
    shared = {"n_resamples": _RESAMPLES, "batch": batch, "vectorized": True, "rng": 0}
    resampling = scipy.stats.bootstrap(rows, difference, paired=True, method="percentile", **shared)
    if score is _mean and np.isin(tallies, (0, 1)).all():
        changed = int((first != second).sum())
        p_value = scipy.stats.binomtest(int((second > first).sum()), changed).pvalue if changed else 1.0
    else:
        p_value = scipy.stats.permutation_test(rows, difference, permutation_type="samples", **shared).pvalue
    low, high = map(float, resampling.confidence_interval)
    if p_value >= _SIGNIFICANCE:
        # If few rows differ, the bootstrap's interval is too narrow. The rule of three widens it to 3 rows each way.
        low, high = min(low, -3 / count), max(high, 3 / count)
    before, after = (float(score(each.mean(axis=0))) for each in (first, second))
    return PairedTest(before, after, low, high, float(p_value), count, resampling.bootstrap_distribution)
