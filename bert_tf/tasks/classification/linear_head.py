"""A logistic regression on frozen sentence vectors, and the folds that choose its settings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from bert_tf.tasks.classification.calibration import fit_temperature
from bert_tf.tasks.classification.targets import Categorical
from data_prep.io.process_state import without_python_warnings

_STRENGTHS = 3.0, 30.0, 300.0  # scikit-learn's C, for vectors of length 1.
_NEVER = 8.0  # The logit against a label that no row of a fit has.


class Recipe(NamedTuple):
    strength: float
    uses_names: bool


def deal_folds(true: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[rows]: each row's fold. The rows of one class, or one set of labels, are dealt out in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(true))
    groups = np.unique(true, axis=0, return_inverse=True)[1].ravel()
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    return np.argsort(order) % count


def _regression(
    vectors: np.ndarray, classes: np.ndarray, count: int, strength: float, class_weight: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """A weight [count, size] and a bias [count], for classes from 0 to `count`, of which some may have no row."""
    weight, bias = np.zeros((count, vectors.shape[1]), np.float32), np.full(count, -_NEVER, np.float32)
    present = np.unique(classes).astype(int)
    bias[present] = 0
    if len(present) > 1:
        with without_python_warnings():  # Cross-validation judges a fit, also one that has not quite converged.
            fitted = LogisticRegression(C=strength, class_weight=class_weight, max_iter=200).fit(vectors, classes)
        # Of two classes, it gives only the second one's lead.
        sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
        weight[present], bias[present] = sides[:, None] * fitted.coef_, sides * fitted.intercept_
    return weight, bias


@dataclass(frozen=True)
class FrozenRows:
    """The user's rows, and after them a row for each label's name. Those have the fold -1, and are never scored."""

    target: Categorical
    vectors: np.ndarray
    true: np.ndarray
    folds: np.ndarray
    class_weight: str | None

    def training_rows(self, recipe: Recipe, without: np.ndarray | None = None) -> np.ndarray:
        used = (self.folds >= 0) | recipe.uses_names
        return np.flatnonzero(used if without is None else used & ~without)

    def fit(self, recipe: Recipe, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A classifier's weight [labels, size] and bias [labels]."""
        vectors, true, settings = self.vectors[rows], self.true[rows], (recipe.strength, self.class_weight)
        if true.ndim == 1:
            return _regression(vectors, true, len(self.target.names), *settings)
        each = [_regression(vectors, column.astype(int), 2, *settings) for column in true.T]
        return np.stack([weight[1] - weight[0] for weight, _ in each]), np.array(
            [bias[1] - bias[0] for _, bias in each]
        )

    def held_out_logits(self, recipe: Recipe) -> np.ndarray:
        """Each of the user's rows, from a fit on the other folds."""
        logits = np.zeros((len(self.folds), len(self.target.names)), np.float32)
        for fold in range(self.folds.max() + 1):
            held = self.folds == fold
            weight, bias = self.fit(recipe, self.training_rows(recipe, without=held))
            logits[held] = self.vectors[held] @ weight.T + bias
        return logits[self.folds >= 0]

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> float:
        """At the best temperature, since the model will be calibrated."""
        return fit_temperature(self.target, self.true[rows], logits)[1]

    def best_recipe(self) -> tuple[Recipe, np.ndarray]:
        """With its held-out logits."""
        with_names = (True, False) if (self.folds < 0).any() else (False,)
        tried = [Recipe(strength, names) for names in with_names for strength in _STRENGTHS]
        logits = {recipe: self.held_out_logits(recipe) for recipe in tried}
        best = min(logits, key=lambda recipe: self.loss(logits[recipe], self.folds >= 0))
        return best, logits[best]
