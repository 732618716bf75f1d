"""Whether two models' scores on the same rows differ by more than chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats

from bert_tf.tasks.grades import Grades

_LEVEL = 0.05
_POINT = 0.01
_RESAMPLES, _CELLS_AT_ONCE = 4999, 4_000_000

Score = Callable[[np.ndarray], np.ndarray]  # From the mean of some rows' tallies, [..., tallies] -> [...].


class PairedTest(NamedTuple):
    """`low` and `high` bound the second score's lead, with 95% confidence."""

    first: float
    second: float
    low: float
    high: float
    p_value: float
    rows: int
    resampled: np.ndarray  # The lead in each resample.

    @property
    def verdict(self) -> str:
        if self.p_value < _LEVEL:
            return "better" if self.second > self.first else "worse"
        return "as good" if max(-self.low, self.high) <= _POINT else "too few rows to tell"


def _mean(means: np.ndarray) -> np.ndarray:
    return means[..., 0]


def _f1(means: np.ndarray) -> np.ndarray:
    return 2 * means[..., 0] / (means[..., 1] + means[..., 2]).clip(1e-12)


def _r2(means: np.ndarray) -> np.ndarray:
    errors, values, squares = np.split(means, 3, axis=-1)
    # A resample of few rows may have one value alone.
    return (1 - errors / (squares - values**2).clip(1e-3)).mean(axis=-1)


def tallies_of(grades: Grades) -> tuple[np.ndarray, Score]:
    """[rows, tallies], and the score as a function of their means. A resample then needs no model and no loop."""
    if grades.kind == "numbers":
        true, found = (np.array([np.ravel(row[name]) for row in grades.rows]) for name in ("label", "predicted"))
        scale = np.where(true.std(axis=0) > 0, true.std(axis=0), 1)
        values = (true - true.mean(axis=0)) / scale
        return np.hstack([((found - true) / scale) ** 2, values, values**2]), _r2
    if grades.kind in ("labels", "tags"):
        return np.array([row["counts"] for row in grades.rows], float), _f1
    return np.array([[row["credit"]] for row in grades.rows]), _mean


def paired_test(first: np.ndarray, second: np.ndarray, score: Score = _mean) -> PairedTest:
    """From each model's tallies. The interval is a paired bootstrap's.

    Where each row is right or wrong, the test is McNemar's exact one. Else it swaps the two models' rows at random.
    """
    count, tallies = len(first), np.vstack([first, second])

    def lead(of_first: np.ndarray, of_second: np.ndarray, axis: int = -1) -> np.ndarray:
        return score(tallies[of_second].mean(axis=-2)) - score(tallies[of_first].mean(axis=-2))

    rows = np.arange(count), count + np.arange(count)
    batch = max(_CELLS_AT_ONCE // tallies.size, 1)
    shared = {"n_resamples": _RESAMPLES, "batch": batch, "vectorized": True, "rng": 0}
    resampling = scipy.stats.bootstrap(rows, lead, paired=True, method="percentile", **shared)
    if score is _mean and np.isin(tallies, (0, 1)).all():
        changed = int((first != second).sum())
        p_value = scipy.stats.binomtest(int((second > first).sum()), changed).pvalue if changed else 1.0
    else:
        p_value = scipy.stats.permutation_test(rows, lead, permutation_type="samples", **shared).pvalue
    low, high = map(float, resampling.confidence_interval)
    if p_value >= _LEVEL:  # Where few rows differ the bootstrap is too sure. By the rule of three, 3 more rows could.
        low, high = min(low, -3 / count), max(high, 3 / count)
    before, after = (float(score(each.mean(axis=0))) for each in (first, second))
    return PairedTest(before, after, low, high, float(p_value), count, resampling.bootstrap_distribution)
