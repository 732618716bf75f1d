"""The Transformer block, put together from an attention part and a feed-forward part."""

from typing import Any

import keras
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.kernels import Tensor, dropout, fold_seed
from bert_tf.model.layers import BertLayer
from bert_tf.model.layout import Layout, join_heads, split_heads


class SelfAttention:
    """Multi-head scaled dot-product attention."""

    def __init__(self, block: BertLayer) -> None:
        self.config, hidden = block.config, block.config.hidden_size
        self.query = block.dense("attention-self-query", hidden, hidden)
        self.key = block.dense("attention-self-key", hidden, hidden)
        self.value = block.dense("attention-self-value", hidden, hidden)
        self.attention_output = block.dense("attention-output-dense", hidden, hidden)

    def keys_and_values(self, states: Tensor, layout: Layout, training: bool) -> tuple[Tensor, Tensor]:
        """[tokens, hidden] -> [batch, heads, width, size] twice"""
        keys = layout.to_heads(self.key(states, training=training), training)
        values = layout.to_heads(self.value(states, training=training), training)
        return keys, values

    def __call__(
        self,
        states: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        layout: Layout,
        bias: Tensor,
        positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        """`states` are those that ask: all tokens, or just the ones at `positions`. The result has their shape."""
        queries = self.query(states, training=training) * keys.shape[-1] ** -0.5
        if positions is None:
            context = self._attend(layout.to_heads(queries, training), keys, values, bias, seed)
            context = layout.from_heads(context, training)
        else:
            queries = split_heads(queries, layout.batch, ops.shape(positions)[1], layout.heads)
            context = join_heads(self._attend(queries, keys, values, bias, seed))
        return self.attention_output(context, training=training)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, seed: Tensor | None) -> Tensor:
        """[batch, heads, queries, size], [batch, heads, keys, size] twice -> [batch, heads, queries, size]"""
        scores = ops.cast(kernels.matmul_transposed(queries, keys), "float32") + bias
        weights = ops.cast(ops.softmax(scores), values.dtype)
        return ops.matmul(dropout(weights, self.config.attention_probs_dropout_prob, seed), values)


class FeedForward:
    """Two dense layers with an activation between them."""

    def __init__(self, block: BertLayer) -> None:
        config = block.config
        self.activation = config.hidden_act
        self.expand = block.dense("intermediate-dense", config.hidden_size, config.intermediate_size)
        self.contract = block.dense("output-dense", config.intermediate_size, config.hidden_size)

    def __call__(self, states: Tensor, training: bool) -> Tensor:
        inner = kernels.activate(self.expand(states, training=training), self.activation, training)
        return self.contract(inner, training=training)


class TransformerBlock(BertLayer):
    DROPOUT_SITES = 3

    def build(self, _: Any = None) -> None:
        self.attention = self._adopted(SelfAttention(self))
        self.attention_norm = self.layer_norm("attention-output-LayerNorm")
        self.feed_forward = self._adopted(FeedForward(self))
        self.output_norm = self.layer_norm("output-LayerNorm")

    def _adopted(self, part: Any) -> Any:
        """A part's layers become the block's own attributes, under whose names `.keras` files store them."""
        for name, value in vars(part).items():
            if isinstance(value, keras.Layer):
                setattr(self, name, value)
        return part

    def call(
        self,
        states: Tensor,
        *,
        layout: Layout,
        bias: Tensor,
        seed: Tensor | None = None,
        positions: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        """[tokens, hidden] -> the same, or with `positions` [batch, picks] just [batch * picks, hidden]."""
        rate = self.config.hidden_dropout_prob
        keys, values = self.attention.keys_and_values(states, layout, training)
        if positions is not None:
            states = layout.pick(states, positions)
        update = self.attention(
            states, keys, values, layout=layout, bias=bias, positions=positions, seed=seed, training=training
        )
        states = self.attention_norm(states + dropout(update, rate, fold_seed(seed, 1)), training=training)
        update = self.feed_forward(states, training)
        return self.output_norm(states + dropout(update, rate, fold_seed(seed, 2)), training=training)
