"""Stacking: combines several models' held-out logits, which gives better calibrated ones than any model's own."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from bert_tf.tasks.classification.metrics import small_fits
from bert_tf.tasks.classification.targets import Categorical


def stacked_logits(target: Categorical, true: np.ndarray, model_logits: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the weighted sum with the lowest cross-entropy. A weight for each model and one bias cannot overfit."""
    terms = np.stack([*(each / max(each.std(), 1e-6) for each in model_logits), np.ones_like(model_logits[0])], axis=-1)
    bounds = [(0.0, None)] * len(model_logits) + [(None, None)]
    smoothing = 1 / (len(true) + 2)
    with small_fits():
        best = scipy.optimize.minimize(
            lambda weights: target.log_loss(true, terms @ weights, smoothing), np.full(len(bounds), 0.5), bounds=bounds
        )
    return terms @ best.x
