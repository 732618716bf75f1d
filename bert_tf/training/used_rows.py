"""Finds the rows of the word embeddings that a run has gradients for. A small data set uses few of them."""

import contextlib

import numpy as np
import tensorflow as tf

from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.training.batches import Examples

UsedRows = dict[str, np.ndarray]  # It maps a table's name to its used rows, in ascending order.

_MOST_USED = 0.6  # Beyond this share of the table, gathering the rows saves nothing.
_RECORDS_AT_ONCE, _MOST_RECORDS = 1024, 100_000


def used_rows(examples: Examples) -> UsedRows:
    """Returns the rows of the examples' token ids, or {} if there are too many rows or records.

    This is valid only for a model that uses the table for nothing but looking up its inputs.
    """
    if examples.count > _MOST_RECORDS:
        return {}
    is_used = np.zeros(examples.config.vocab_size, bool)
    numbers = np.arange(examples.count)
    chunks = np.split(numbers, numbers[_RECORDS_AT_ONCE::_RECORDS_AT_ONCE])
    with contextlib.closing(examples.in_order(chunks)) as batches:
        for batch in batches:
            is_used[batch["input_ids"]] = True
            if is_used.mean() > _MOST_USED:
                return {}
    return {WORD_EMBEDDINGS: np.flatnonzero(is_used).astype(np.int32)}


def shape_of(name: str, weight: tf.Variable, rows: UsedRows) -> list[int]:
    """Returns the shape of the weight's gradient and of its optimizer slots."""
    return [len(rows[name]), *weight.shape[1:]] if name in rows else list(weight.shape)


def dense_gradient(name: str, gradient: tf.Tensor | tf.IndexedSlices, weight: tf.Variable, rows: UsedRows) -> tf.Tensor:
    """Makes a gradient dense, since a sparse one with repeated ids would give a wrong norm and wrong moments."""
    if name in rows:
        places = tf.searchsorted(rows[name], tf.cast(gradient.indices, tf.int32))
        gradient = tf.math.unsorted_segment_sum(gradient.values, places, len(rows[name]))
    gradient = tf.convert_to_tensor(gradient)
    gradient.set_shape(shape_of(name, weight, rows))
    return gradient
