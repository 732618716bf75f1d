"""Joins several models' held-out logits into one opinion, which is better calibrated than any of them."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from bert_tf.tasks.classification.metrics import small_fits
from bert_tf.tasks.classification.targets import Categorical


def stacked_logits(target: Categorical, true: np.ndarray, opinions: Sequence[np.ndarray]) -> np.ndarray:
    """The sum with the lowest loss, which has a weight for each opinion and one bias. So few cannot overfit."""
    terms = np.stack([*(each / max(each.std(), 1e-6) for each in opinions), np.ones_like(opinions[0])], axis=-1)
    bounds = [(0.0, None)] * len(opinions) + [(None, None)]
    smoothing = 1 / (len(true) + 2)
    with small_fits():
        best = scipy.optimize.minimize(
            lambda weights: target.log_loss(true, terms @ weights, smoothing), np.full(len(bounds), 0.5), bounds=bounds
        )
    return terms @ best.x
