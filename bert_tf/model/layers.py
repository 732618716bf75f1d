"""The basic layers and the embeddings.

Layer names spell the weights' stored names, with dashes for the dots that some backends forbid.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.config import BertConfig
from bert_tf.model.kernels import Tensor, dropout

_LEAF_NAMES = {"kernel": "weight", "gamma": "weight", "beta": "bias"}


class Dense(keras.layers.Dense):
    adapter: Any = None  # A LoRA adapter, which is trained in the place of the kernel.

    def call(self, states: Tensor, training: bool = False) -> Tensor:
        result = kernels.dense(states, self.kernel, self.bias, training)
        return result + self.adapter(states) if self.adapter else result


class LayerNorm(keras.layers.LayerNormalization):
    def call(self, states: Tensor, training: bool = False) -> Tensor:
        return ops.cast(kernels.layer_norm(states, self.gamma, self.beta, self.epsilon, training), self.compute_dtype)


class BertLayer(keras.layers.Layer):
    """A layer that makes its sublayers with BERT's initialisation and its own precision."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)  # The attention bias must stay float32.
        self.config = config

    def named_weights(self) -> dict[str, keras.Variable]:
        """Returns the weights of this layer and its sublayers, under their stable names."""
        named = {}
        for weight in self.weights:
            *layers, leaf = weight.path.partition(f"{self.name}/")[2].split("/")
            named[".".join([*layers, _LEAF_NAMES.get(leaf, leaf)]).replace("-", ".")] = weight
        return named

    def _initializer(self, scale: float = 1.0) -> keras.initializers.Initializer:
        return keras.initializers.TruncatedNormal(stddev=scale * self.config.initializer_range)

    def dense(self, name: str, inputs: int, units: int, has_bias: bool = True, scale: float = 1.0) -> Dense:
        initializer = self._initializer(scale)
        layer = Dense(units, use_bias=has_bias, kernel_initializer=initializer, name=name, dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def residual_dense(self, name: str, inputs: int) -> Dense:
        """Makes a residual branch's last layer. Pre-norm models start it small, as the branches' outputs add up."""
        config = self.config
        scale = (2 * config.num_hidden_layers) ** -0.5 if config.pre_norm else 1.0
        return self.dense(name, inputs, config.hidden_size, config.has_biases, scale)

    def layer_norm(self, name: str, width: int | None = None, epsilon: float | None = None) -> LayerNorm:
        """A LayerNorm with its own `epsilon` lies outside the encoder, and always has a bias."""
        has_bias = bool(epsilon) or self.config.has_biases
        layer = LayerNorm(
            epsilon=epsilon or self.config.layer_norm_eps, center=has_bias, name=name, dtype=self.dtype_policy
        )
        layer.build((None, width or self.config.hidden_size))
        return layer


class Embeddings(BertLayer):
    def build(self, _: Any = None) -> None:
        self.words = self._table("word_embeddings", self.config.vocab_size)
        if self.config.has_position_table:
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
        """The word embeddings are also the masked-LM head's output layer."""
        return kernels.word_logits(states, self.words.value, bias)

    def call(
        self, ids: Tensor, positions: Tensor, segments: Tensor, seed: Tensor | None, training: bool = False
    ) -> Tensor:
        """[tokens] each -> [tokens, hidden]"""
        states = self.word_vectors(ids)
        if self.config.has_position_table:
            states += kernels.take_rows(self.positions.value, positions)
        if self.config.type_vocab_size:
            states += kernels.take_rows(self.segments.value, segments)
        states = self.norm(states, training=training)
        rate = self.config.embedding_dropout
        return dropout(states, self.config.hidden_dropout_prob if rate is None else rate, seed)


class DistanceBias(BertLayer):
    """A learned attention bias for each head and distance, which all blocks share."""

    _MAX_DISTANCE = 128

    def build(self, _: Any = None) -> None:
        shape = (self.config.relative_buckets, self.config.num_attention_heads)
        self.table = self.add_weight(shape=shape, initializer=self._initializer(), name="weight", autocast=False)

    def _bucket(self, offset: int) -> int:
        """Half of the buckets are for later keys. On each side, half are exact and the rest grow logarithmically."""
        side = self.config.relative_buckets // 2
        distance = abs(offset)
        exact = side // 2
        if distance >= exact:
            distance = exact + int(math.log2(distance / exact) / math.log2(self._MAX_DISTANCE / exact) * (side - exact))
        return min(distance, side - 1) + (side if offset > 0 else 0)

    def call(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Positions [batch or 1, queries] and [keys] -> [batch or 1, heads, queries, keys]"""
        max_distance = self._MAX_DISTANCE
        buckets = [self._bucket(offset) for offset in range(-max_distance, max_distance + 1)]
        by_offset = kernels.take_rows(self.table.value, ops.array(buckets, "int32"))
        offsets = ops.clip(keys - ops.expand_dims(queries, 2), -max_distance, max_distance) + max_distance
        return ops.transpose(kernels.take_rows(by_offset, offsets), [0, 3, 1, 2])


class DistanceVectors(BertLayer):
    """DeBERTa's learned vector for each distance, which all blocks share."""

    def build(self, _: Any = None) -> None:
        shape = (2 * self.config.position_buckets, self.config.hidden_size)
        self.table = self.add_weight(
            shape=shape, initializer=self._initializer(), name="rel_embeddings-weight", autocast=False
        )
        self.norm = self.layer_norm("LayerNorm")

    def _rows(self) -> np.ndarray:
        """Returns the table's row for each distance, from -max_position_embeddings upwards.

        The nearer half of the buckets are exact, and the rest grow logarithmically.
        """
        max_distance, buckets = self.config.max_position_embeddings, self.config.position_buckets
        distances = np.arange(-max_distance, max_distance + 1)
        exact = buckets // 2
        ratios = np.maximum(np.abs(distances), exact).astype(np.float32) / np.float32(exact)
        grown = exact + np.ceil(np.log(ratios) / np.log(np.float32((max_distance - 1) / exact)) * np.float32(exact - 1))
        signed = np.where(np.abs(distances) <= exact, distances, np.sign(distances) * grown)
        return np.clip(signed + buckets, 0, 2 * buckets - 1).astype(np.int32)

    def call(self, distances: Tensor, seed: Tensor | None = None, training: bool = False) -> Tensor:
        """[distances] -> [distances, hidden]"""
        max_distance = self.config.max_position_embeddings
        indices = ops.clip(distances, -max_distance, max_distance) + max_distance
        rows = kernels.take_rows(ops.convert_to_tensor(self._rows()), indices)
        vectors = self.norm(kernels.take_rows(self.table.value, rows), training=training)
        return dropout(vectors, self.config.hidden_dropout_prob, seed)
