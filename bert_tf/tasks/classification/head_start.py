"""Initializes the head as a linear model on the frozen encoder's vectors.

A random head sends noise into the encoder until it has learned, which a small table never recovers from.
This is LP-FT (Kumar et al., 2022). It costs one forward pass over the rows.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.model.names import CLASSIFIER
from bert_tf.tasks import recipe
from bert_tf.tasks.classification.common import Classification
from bert_tf.tasks.classification.label_names import name_examples
from bert_tf.tasks.classification.metrics import small_fits
from bert_tf.tasks.classification.targets import Categorical, Classes, Target
from bert_tf.tasks.reader import Split
from bert_tf.training.cluster import Cluster
from bert_tf.training.inference import Inference, RowsInMemory
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import Arrays
from data_prep.datasets.holding_out import from_each_class
from data_prep.datasets.texts import Example
from data_prep.text.sequences import SEQUENCE_INPUTS

Linear = tuple[np.ndarray, np.ndarray]  # A weight [outputs, size] and a bias [outputs].

_BATCH_SIZE = 16
_ABSENT_LOGIT = -8.0  # The logit of a label that no row of a fit has.


def _logistic(vectors: np.ndarray, classes: np.ndarray, count: int, row_weights: np.ndarray) -> Linear:
    """Fits a logistic regression for `count` classes, of which some may have no row."""
    weight = np.zeros((count, vectors.shape[1]))
    bias = np.full(count, _ABSENT_LOGIT)
    present = np.unique(classes).astype(int)
    bias[present] = 0
    if len(present) > 1:
        fitted = LogisticRegression(C=recipe.HEAD_C).fit(vectors, classes, sample_weight=row_weights)
        # For two classes scikit-learn returns one logit. Split it into -z/2 and +z/2.
        sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
        weight[present], bias[present] = sides[:, None] * fitted.coef_, sides * fitted.intercept_
    return weight, bias


def _linear(target: Target, vectors: np.ndarray, true: np.ndarray, row_weights: np.ndarray) -> Linear:
    if isinstance(target, Classes):
        return _logistic(vectors, true, len(target.names), row_weights)
    if isinstance(target, Categorical):
        # Each label has a binary fit of its own, whose two logits differ by the input of that label's sigmoid.
        fits = [_logistic(vectors, column, 2, row_weights) for column in true.T]
        weights = np.array([weight[1] - weight[0] for weight, _ in fits])
        return weights, np.array([bias[1] - bias[0] for _, bias in fits])
    columns = true.reshape(len(true), -1)
    if len(columns) < 2:
        return np.zeros((columns.shape[1], vectors.shape[1])), columns[0]
    fitted = RidgeCV(np.logspace(-2, 2, 9)).fit(vectors, columns)
    return fitted.coef_.reshape(columns.shape[1], -1), fitted.intercept_


def fit_head(target: Target, vectors: np.ndarray, true: np.ndarray, row_weights: np.ndarray) -> Linear:
    """Fits a linear head.

    Some encoders' vectors lie in a narrow cone, so the fit sees them centred, and scaled to a total variance of 1.
    """
    centre = vectors.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(vectors.var(axis=0, dtype=np.float64).sum()).clip(1e-3)
    with small_fits():
        weight, bias = _linear(target, (vectors - centre) / spread, true, row_weights)
    return weight / spread, bias - weight @ centre / spread


def _vectors(cluster: Cluster, problem: Classification, model: Any, examples: list[Example]) -> np.ndarray:
    """Returns the sentence vectors, as [examples, size]. A text that is read in windows gets their mean."""

    def forward(batch: Tensors, *, mode: Mode) -> Tensors:
        return {"vectors": model.vectors(batch, mode)}

    slabs = problem.features(Split("train", examples), Counter())
    rows = RowsInMemory({name: slab[name].reshape(-1, problem.length) for name in SEQUENCE_INPUTS} for slab in slabs)
    is_real = rows.features["input_mask"][:, 0].reshape(len(examples), -1, 1)
    found = Inference(cluster, forward, lambda _, outputs: outputs)(rows, _BATCH_SIZE, "Fitting the head")
    return (found["vectors"].reshape(*is_real.shape[:2], -1) * is_real).sum(axis=1) / is_real.sum(axis=1)


class HeadStart:
    """Fits the head on vectors that are computed once. Each label's name is one more example, and is never held out."""

    def __init__(self, cluster: Cluster, problem: Classification, model: Any, rarity: float) -> None:
        self.problem = problem
        self.rarity = rarity
        train = problem.train[0].examples
        sample = from_each_class(train, recipe.HEAD_ROWS)
        names = name_examples(problem.target)
        examples = [*(train[row] for row in sample), *names]
        self.rows = np.array([*sample, *[-1] * len(names)])  # A label's name has the row -1.
        self.vectors = _vectors(cluster, problem, model, examples)
        self.true = problem.target.encoded([example.label for example in examples])

    def __call__(self, held_out: Sequence[int]) -> Arrays:
        target = self.problem.target
        head = self.problem.spec.head_as(ClassifierHead)
        kept = ~np.isin(self.rows, held_out)
        true = self.true[kept]
        is_name = self.rows[kept] < 0
        row_weights = np.where(is_name, recipe.name_weight(head.num_outputs), 1.0)
        if isinstance(target, Classes):
            row_weights *= target.class_weights(true, self.rarity)[true]
        if head.is_standardized:
            true = (true - head.means) / head.deviations
        weight, bias = fit_head(target, self.vectors[kept], true, row_weights)
        return {f"{CLASSIFIER}weight": weight.astype(np.float32), f"{CLASSIFIER}bias": bias.astype(np.float32)}

    def logits_of(self, held_out: Sequence[int]) -> np.ndarray:
        """Returns those rows' logits from a head that is fitted without them. The sample must hold the whole table."""
        head = self(held_out)
        return self.vectors[held_out] @ head[f"{CLASSIFIER}weight"].T + head[f"{CLASSIFIER}bias"]
