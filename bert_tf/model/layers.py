"""The basic layers and the embeddings.

Layer names spell the weights' stored names, with dashes for the dots that some backends forbid.
"""

import math
from typing import Any

import keras
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.config import BertConfig
from bert_tf.model.kernels import Tensor, dropout

_LEAF_NAMES = {"kernel": "weight", "gamma": "weight", "beta": "bias"}


class Dense(keras.layers.Dense):
    def call(self, states: Tensor, training: bool = False) -> Tensor:
        return kernels.dense(states, self.kernel, self.bias, training)


class LayerNorm(keras.layers.LayerNormalization):
    def call(self, states: Tensor, training: bool = False) -> Tensor:
        return ops.cast(kernels.layer_norm(states, self.gamma, self.beta, self.epsilon, training), self.compute_dtype)


class BertLayer(keras.layers.Layer):
    """A layer that makes its sublayers with BERT's initialisation and its own precision."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)  # The attention bias must stay float32.
        self.config = config

    def named_weights(self) -> dict[str, keras.Variable]:
        """Each weight under its stable name, from this layer down."""
        named = {}
        for weight in self.weights:
            *layers, leaf = weight.path.partition(f"{self.name}/")[2].split("/")
            named[".".join([*layers, _LEAF_NAMES.get(leaf, leaf)]).replace("-", ".")] = weight
        return named

    def _initializer(self) -> keras.initializers.Initializer:
        return keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)

    def dense(self, name: str, inputs: int, units: int) -> Dense:
        layer = Dense(units, kernel_initializer=self._initializer(), name=name, dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def layer_norm(self, name: str, width: int | None = None, epsilon: float | None = None) -> LayerNorm:
        layer = LayerNorm(epsilon=epsilon or self.config.layer_norm_eps, name=name, dtype=self.dtype_policy)
        layer.build((None, width or self.config.hidden_size))
        return layer


class Embeddings(BertLayer):
    def build(self, _: Any = None) -> None:
        self.words = self._table("word_embeddings", self.config.vocab_size)
        self.positions = self._table("position_embeddings", self.config.max_position_embeddings)
        if self.config.type_vocab_size:
            self.segments = self._table("token_type_embeddings", self.config.type_vocab_size)
        self.norm = self.layer_norm("LayerNorm", self.config.embedding_width)

    def _table(self, name: str, rows: int) -> keras.Variable:
        shape = (rows, self.config.embedding_width)
        return self.add_weight(shape=shape, initializer=self._initializer(), name=f"{name}-weight", autocast=False)

    def word_vectors(self, ids: Tensor) -> Tensor:
        return kernels.take_rows(self.words.value, ids)

    def word_logits(self, states: Tensor, bias: Tensor) -> Tensor:
        """The table is also the masked-LM head's output layer."""
        return kernels.word_logits(states, self.words.value, bias)

    def call(
        self, ids: Tensor, positions: Tensor, segments: Tensor, seed: Tensor | None, training: bool = False
    ) -> Tensor:
        """[tokens] each -> [tokens, hidden]"""
        states = self.word_vectors(ids) + kernels.take_rows(self.positions.value, positions)
        if self.config.type_vocab_size:
            states += kernels.take_rows(self.segments.value, segments)
        states = self.norm(states, training=training)
        return dropout(states, self.config.hidden_dropout_prob, seed)


class DistanceBias(BertLayer):
    """A learned attention bias for each head and distance, which all blocks share."""

    _FARTHEST = 128

    def build(self, _: Any = None) -> None:
        shape = (self.config.relative_buckets, self.config.num_attention_heads)
        self.table = self.add_weight(shape=shape, initializer=self._initializer(), name="weight", autocast=False)

    def _bucket(self, offset: int) -> int:
        """Half are for later keys. Of each half, half hold one distance each, and the rest grow by a ratio."""
        side, distance = self.config.relative_buckets // 2, abs(offset)
        exact = side // 2
        if distance >= exact:
            distance = exact + int(math.log2(distance / exact) / math.log2(self._FARTHEST / exact) * (side - exact))
        return min(distance, side - 1) + side * (offset > 0)

    def call(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Positions [batch or 1, queries] and [keys] -> [batch or 1, heads, queries, keys]"""
        reach = self._FARTHEST
        by_offset = kernels.take_rows(
            self.table.value, ops.array([*map(self._bucket, range(-reach, reach + 1))], "int32")
        )
        offsets = ops.clip(keys - ops.expand_dims(queries, 2), -reach, reach) + reach
        return ops.transpose(kernels.take_rows(by_offset, offsets), [0, 3, 1, 2])
