"""Makes copies of a model whose large weights are stored in fewer bits. They serve only to trace graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.model.heads import TaskModel
from bert_tf.model.layers import Dense
from bert_tf.weights.transfer import assign_tensors, new_model, tensors_of


class HalfMatrix:
    """A matrix [outputs, inputs] that is stored in the compute dtype, so that no request has to cast it."""

    def __init__(self, values: np.ndarray, precision: str) -> None:
        self.values = tf.Variable(tf.cast(values, precision), trainable=False)

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(tf.convert_to_tensor(self.values), indices), tf.float32)

    def product(self, states: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        dtype = self.values.dtype
        return tf.nn.bias_add(tf.matmul(tf.cast(states, dtype), self.values, transpose_b=True), tf.cast(bias, dtype))


class _NarrowDense:
    def __init__(self, matrix: Any, dense: Dense) -> None:
        self.matrix = matrix
        self.bias = dense.bias.value if dense.use_bias else tf.zeros(dense.units)

    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.matrix.product(states, self.bias)


def narrowed(original: TaskModel, matrix_of: Callable[[np.ndarray], Any], precision: str = "float32") -> TaskModel:
    """Copies the model, and converts its word embeddings and its blocks' dense kernels with `matrix_of`.

    The other weights are small, and stay as they are. `matrix_of` returns an object with `rows` and `product`.
    """
    model = new_model(type(original), original.config, original.head, precision)
    assign_tensors(model, tensors_of(original))
    embeddings = model.encoder.embeddings
    table = matrix_of(embeddings.words.numpy())
    embeddings.word_vectors = table.rows  # type: ignore[method-assign]
    embeddings.word_logits = lambda states, bias: tf.cast(table.product(states, bias), tf.float32)  # type: ignore[method-assign]
    for part in (part for block in model.encoder.blocks for part in (block.attention, block.feed_forward)):
        for name, layer in list(vars(part).items()):
            if isinstance(layer, Dense):
                setattr(part, name, _NarrowDense(matrix_of(layer.kernel.numpy().T), layer))
    return model
