"""Converts a regression head between its labels' own units and the standardized units in which it trains."""

import dataclasses

import numpy as np

from bert_tf.model.config import Head
from bert_tf.model.names import CLASSIFIER
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import Arrays, StoredModel

_WEIGHT, _BIAS = f"{CLASSIFIER}weight", f"{CLASSIFIER}bias"
_MAX_SCALE_GAP = 10.0


def is_standardized(head: Head) -> bool:
    return isinstance(head, ClassifierHead) and head.is_standardized


def _scale(head: Head, applies: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Returns the head's means and deviations, or the identity scale if it has none or `applies` is false."""
    if applies and isinstance(head, ClassifierHead) and head.deviations:
        return np.array(head.means), np.array(head.deviations)
    return np.zeros(1), np.ones(1)


def have_similar_scales(old: Head, new: Head) -> bool:
    """Whether the old head's answers are a useful start for the new one's. Training could not bridge a wide gap."""
    old_means, old_deviations = _scale(old)
    means, deviations = _scale(new)
    ratios = deviations / old_deviations
    means_are_near = abs(means - old_means) < _MAX_SCALE_GAP * deviations
    deviations_are_near = (ratios < _MAX_SCALE_GAP) & (ratios > 1 / _MAX_SCALE_GAP)
    return bool(np.all(means_are_near & deviations_are_near))


def rescaled(tensors: Arrays, old: Head, new: Head) -> Arrays:
    """Returns the weights with which the `new` head gives the `old` one's answers."""
    if old == new or not (is_standardized(old) or is_standardized(new)):
        return tensors
    old_means, old_deviations = _scale(old, is_standardized(old))
    means, deviations = _scale(new, is_standardized(new))
    weight = tensors[_WEIGHT] * (old_deviations / deviations)[:, None]
    bias = (tensors[_BIAS] * old_deviations + old_means - means) / deviations
    return tensors | {_WEIGHT: weight.astype(np.float32), _BIAS: bias.astype(np.float32)}


def in_own_units(model: StoredModel) -> StoredModel:
    """Folds the labels' scale into the head's weights, so that every export and every other library applies it."""
    if not is_standardized(model.spec.head):
        return model
    spec = model.spec.with_head(is_standardized=False)
    return dataclasses.replace(model, spec=spec, tensors=rescaled(model.tensors, model.spec.head, spec.head))
