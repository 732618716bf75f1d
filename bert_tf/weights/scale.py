"""Moves a head for numbers between its labels' own units and the standardized ones in which it trains."""

import dataclasses

import numpy as np

from bert_tf.model.config import Head
from bert_tf.model.names import CLASSIFIER
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import Arrays, StoredModel

_WEIGHT, _BIAS = f"{CLASSIFIER}weight", f"{CLASSIFIER}bias"
_NEAR = 10.0


def is_standardized(head: Head) -> bool:
    return isinstance(head, ClassifierHead) and head.is_standardized


def _scale(head: Head, applies: bool = True) -> tuple[np.ndarray, np.ndarray]:
    if applies and isinstance(head, ClassifierHead) and head.deviations:
        return np.array(head.means), np.array(head.deviations)
    return np.zeros(1), np.ones(1)


def have_like_scales(old: Head, new: Head) -> bool:
    """Whether the old head's answers are a useful start for the new one's. Training could not bridge a wide gap."""
    (old_means, old_deviations), (means, deviations) = _scale(old), _scale(new)
    ratios = deviations / old_deviations
    return bool(np.all((abs(means - old_means) < _NEAR * deviations) & (ratios < _NEAR) & (ratios > 1 / _NEAR)))


def rescaled(tensors: Arrays, old: Head, new: Head) -> Arrays:
    """The weights with which the `new` head gives the `old` one's answers."""
    if old == new or not (is_standardized(old) or is_standardized(new)):
        return tensors
    old_means, old_deviations = _scale(old, is_standardized(old))
    means, deviations = _scale(new, is_standardized(new))
    weight = tensors[_WEIGHT] * (old_deviations / deviations)[:, None]
    bias = (tensors[_BIAS] * old_deviations + old_means - means) / deviations
    return tensors | {_WEIGHT: weight.astype(np.float32), _BIAS: bias.astype(np.float32)}


def in_own_units(model: StoredModel) -> StoredModel:
    """The scale goes into the head's weights, so every export and every other library has it."""
    if not is_standardized(model.spec.head):
        return model
    spec = model.spec.with_head(is_standardized=False)
    return dataclasses.replace(model, spec=spec, tensors=rescaled(model.tensors, model.spec.head, spec.head))
