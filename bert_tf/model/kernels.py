"""Small operations where TensorFlow has a faster way than `keras.ops`. Other backends take the plain way."""

from typing import Any

import keras
from keras import ops

from bert_tf.model.config import GELU_ERF, GELU_TANH

Tensor = Any

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    import tensorflow as tf


def take_rows(table: Tensor, indices: Tensor) -> Tensor:
    return tf.gather(table, indices) if ON_TENSORFLOW else ops.take(table, indices, axis=0)


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` over the last two axes, without a transposed copy."""
    if ON_TENSORFLOW:
        return tf.matmul(left, right, transpose_b=True)
    return ops.matmul(left, ops.swapaxes(right, -1, -2))


def activate(x: Tensor, name: str) -> Tensor:
    if name in (GELU_ERF, GELU_TANH):
        return ops.gelu(x, approximate=name == GELU_TANH)
    return keras.activations.get(name)(x)


def fold_seed(seed: Tensor | None, site: Any) -> Tensor | None:
    """The seed for one of a pass's dropout sites. No seed means no dropout."""
    return None if seed is None else seed + ops.cast(ops.stack([site, site * 0]), seed.dtype)


def replica_index() -> Any:
    context = tf.distribute.get_replica_context() if ON_TENSORFLOW else None
    return context.replica_id_in_sync_group if context else 0


def dropout(x: Tensor, rate: float, seed: Tensor | None) -> Tensor:
    """Stateless, unlike Keras's layer, which repeats its mask on every replica and is lost on resume."""
    if seed is None or rate == 0:
        return x
    if keras.backend.backend() == "torch":  # It takes no tensor as a seed.
        seed = hash(tuple(seed.tolist())) % 2**31
    if not ON_TENSORFLOW:
        return keras.random.dropout(x, rate, seed=seed)
    # Drawing random bits is most of the cost, so each value gets 16 of them, not 32.
    dropped = min(round(rate * 2**16), 2**16 - 1)
    size = tf.size(x)
    bits = tf.random.stateless_uniform([(size + 1) // 2], seed, minval=None, maxval=None, dtype=tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], tf.shape(x))
    return x * (tf.cast(draws >= dropped - 2**15, x.dtype) * (2**16 / (2**16 - dropped)))
