"""A logistic regression on frozen sentence vectors, and the folds that choose its settings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from bert_tf.tasks.classification.calibration import fit_temperature
from bert_tf.tasks.classification.targets import Categorical
from data_prep.io.process_state import without_python_warnings

_STRENGTHS = 3.0, 30.0, 300.0  # scikit-learn's C, for vectors of length 1.
_NAME_WEIGHTS = 1, 16, 0  # A clear name, such as "negative", can say more than many examples.
_NEVER = 8.0  # The logit against a label that no row of a fit has.


class Recipe(NamedTuple):
    strength: float
    name_weight: int  # The number of examples that a label's name counts as.


def deal_folds(true: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[rows]: each row's fold. The rows of one class, or one set of labels, are dealt out in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(true))
    groups = np.unique(true, axis=0, return_inverse=True)[1].ravel()
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    return np.argsort(order) % count


def _regression(
    vectors: np.ndarray, classes: np.ndarray, count: int, model: LogisticRegression, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A weight [count, size] and a bias [count], for classes from 0 to `count`, of which some may have no row."""
    weight, bias = np.zeros((count, vectors.shape[1]), np.float32), np.full(count, -_NEVER, np.float32)
    present = np.unique(classes).astype(int)
    bias[present] = 0
    if len(present) > 1:
        with without_python_warnings():  # Cross-validation judges a fit, also one that has not quite converged.
            fitted = model.fit(vectors, classes, sample_weight=row_weights)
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
        used = (self.folds >= 0) | (recipe.name_weight > 0)
        return np.flatnonzero(used if without is None else used & ~without)

    def fit(self, recipe: Recipe, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A classifier's weight [labels, size] and bias [labels]."""
        vectors, true = self.vectors[rows], self.true[rows]
        model = LogisticRegression(C=recipe.strength, class_weight=self.class_weight, max_iter=200)
        row_weights = np.where(self.folds[rows] < 0, recipe.name_weight, 1)
        if true.ndim == 1:
            return _regression(vectors, true, len(self.target.names), model, row_weights)
        each = [_regression(vectors, column.astype(int), 2, model, row_weights) for column in true.T]
        weights = [weight[1] - weight[0] for weight, _ in each]
        biases = [bias[1] - bias[0] for _, bias in each]
        return np.stack(weights), np.array(biases)

    def logits_of(self, held: np.ndarray, recipe: Recipe) -> np.ndarray:
        """From a fit on all other rows."""
        weight, bias = self.fit(recipe, self.training_rows(recipe, without=held))
        return self.vectors[held] @ weight.T + bias

    def held_out_logits(self, recipe: Recipe) -> np.ndarray:
        """Each of the user's rows, from a fit on the other folds."""
        logits = np.zeros((len(self.folds), len(self.target.names)), np.float32)
        for fold in range(self.folds.max() + 1):
            held = self.folds == fold
            logits[held] = self.logits_of(held, recipe)
        return logits[self.folds >= 0]

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> float:
        """At the best temperature, since the model will be calibrated."""
        return fit_temperature(self.target, self.true[rows], logits)[1]

    def best_recipe(self) -> tuple[Recipe, np.ndarray]:
        """With its held-out logits."""
        name_weights = _NAME_WEIGHTS if (self.folds < 0).any() else (0,)
        tried = [Recipe(strength, name_weight) for name_weight in name_weights for strength in _STRENGTHS]
        logits = {recipe: self.held_out_logits(recipe) for recipe in tried}
        best = min(logits, key=lambda recipe: self.loss(logits[recipe], self.folds >= 0))
        return best, logits[best]
