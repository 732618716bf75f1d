"""The Transformer block, put together from an attention part and a feed-forward part."""

from typing import Any

import keras

from bert_tf.model import kernels
from bert_tf.model.attention import DisentangledAttention, SelfAttention
from bert_tf.model.config import BertConfig
from bert_tf.model.context import Context
from bert_tf.model.kernels import Tensor, dropout, fold_seed
from bert_tf.model.layers import BertLayer


class FeedForward:
    """Two dense layers with an activation between them."""

    def __init__(self, block: BertLayer) -> None:
        self.config = config = block.config
        self.expand = block.dense("intermediate-dense", config.hidden_size, config.intermediate_size, config.has_biases)
        self.contract = block.residual_dense("output-dense", config.intermediate_size)

    def __call__(self, states: Tensor, seed: Tensor | None, training: bool) -> Tensor:
        inner = kernels.activate(self.expand(states, training=training), self.config.hidden_act, training)
        return dropout(self.contract(inner, training=training), self.config.hidden_dropout_prob, seed)


class GatedFeedForward(FeedForward):
    """A third dense layer multiplies the activations: GeGLU, or with SiLU, SwiGLU (Shazeer, 2020)."""

    def __init__(self, block: BertLayer) -> None:
        super().__init__(block)
        config = block.config
        self.gate = block.dense("intermediate-gate", config.hidden_size, config.intermediate_size, config.has_biases)

    def __call__(self, states: Tensor, seed: Tensor | None, training: bool) -> Tensor:
        inner = kernels.activate(self.expand(states, training=training), self.config.hidden_act, training)
        inner = dropout(inner * self.gate(states, training=training), self.config.hidden_dropout_prob, seed)
        return self.contract(inner, training=training)


class TransformerBlock(BertLayer):
    """BERT's post-norm block, in which a LayerNorm follows each part. `index` counts the blocks from 0."""

    DROPOUT_SITES = 3

    def __init__(self, config: BertConfig, index: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.index = index

    def build(self, _: Any = None) -> None:
        config = self.config
        attention = DisentangledAttention if config.position_buckets else SelfAttention
        self.attention = self._register_layers(attention(self, self.index))
        if self.index or not config.pre_norm:  # The first pre-norm block relies on the embeddings' LayerNorm.
            self.attention_norm = self.layer_norm("attention-output-LayerNorm")
        self.feed_forward = self._register_layers((GatedFeedForward if config.gated else FeedForward)(self))
        self.output_norm = self.layer_norm("output-LayerNorm")

    def _register_layers(self, part: Any) -> Any:
        """Makes the part's layers attributes of the block, since `.keras` files store them under those names."""
        for name, value in vars(part).items():
            if isinstance(value, keras.Layer):
                setattr(self, name, value)
        return part

    def call(
        self,
        states: Tensor,
        *,
        context: Context,
        seed: Tensor | None = None,
        query_positions: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        """[tokens, hidden] -> the same, or with `query_positions` [batch, queries], only [batch * queries, hidden]."""
        keys, values = self.attention.keys_and_values(states, context, training)
        if query_positions is not None:
            states = context.layout.gather_at(states, query_positions)
        update = self.attention(
            states, keys, values, context=context, query_positions=query_positions, seed=seed, training=training
        )
        update = dropout(update, self.config.hidden_dropout_prob, fold_seed(seed, 1))
        states = self.attention_norm(states + update, training=training)
        return self.output_norm(states + self.feed_forward(states, fold_seed(seed, 2), training), training=training)


class PreNormBlock(TransformerBlock):
    """ModernBERT's pre-norm block, in which a LayerNorm comes before each part."""

    def call(
        self,
        states: Tensor,
        *,
        context: Context,
        seed: Tensor | None = None,
        query_positions: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        normalized = self.attention_norm(states, training=training) if self.index else states
        keys, values = self.attention.keys_and_values(normalized, context, training)
        if query_positions is not None:
            states = context.layout.gather_at(states, query_positions)
            normalized = context.layout.gather_at(normalized, query_positions)
        update = self.attention(
            normalized, keys, values, context=context, query_positions=query_positions, seed=seed, training=training
        )
        states = states + dropout(update, self.config.attention_probs_dropout_prob, fold_seed(seed, 1))
        return states + self.feed_forward(self.output_norm(states, training=training), fold_seed(seed, 2), training)
