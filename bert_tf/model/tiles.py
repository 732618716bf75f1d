"""Attention for long sequences, one tile of queries at a time. It needs TensorFlow.

A tile lies within one sequence and reads only the keys that it can see. So nothing is computed for padding or outside
a local layer's window, and memory only ever holds the scores of one tile.
"""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from bert_tf.model import kernels
from bert_tf.model.kernels import Tensor, WithGradient
from bert_tf.model.layout import MASKED, Layout

_GLOBAL_QUERIES, _LOCAL_QUERIES = 256, 128  # A tile has this many queries in a global and in a local layer.
T = TypeVar("T")


class Tiles:
    """`window` is how many tokens a query sees on each side, or 0 for all. `rate` and `seed` are for dropout."""

    def __init__(self, layout: Layout, window: int, causal: bool, rate: float, seed: Tensor | None) -> None:
        self.heads = layout.heads
        self.window = window
        self.causal = causal
        self.rate = rate
        self.seed = seed
        self.columns, self.row_starts, self.row_ends = layout.token_places()

    def _slices(self, tokens: Tensor) -> Tensor:
        """[tokens] -> [heads, tokens]: rows of the states, once those are reshaped to [tokens * heads, size]."""
        return tokens[None] * self.heads + tf.range(self.heads)[:, None]

    def _over_tiles(self, step: Callable[[Tensor, Tensor, T], T], state: T) -> T:
        """Calls `step` on each tile, with the indices of its queries and of its keys in the flat list of tokens."""

        def advance(start: Tensor, state: T) -> tuple[Tensor, T]:
            first = tf.gather(self.row_starts, start)
            end = tf.gather(self.row_ends, start)
            stop = tf.minimum(start + (_LOCAL_QUERIES if self.window else _GLOBAL_QUERIES), end)
            if self.window:
                first = tf.maximum(first, start - self.window)
                end = tf.minimum(end, stop + self.window)
            return stop, step(tf.range(start, stop), tf.range(first, end), state)

        count = tf.size(self.columns)
        return tf.while_loop(lambda start, _: start < count, advance, (0, state), parallel_iterations=1)[1]

    def _tile(self, queries: Tensor, keys: Tensor, values: Tensor, query_tokens: Tensor, key_tokens: Tensor) -> Tensor:
        """[heads, queries, size], [heads, keys, size] twice -> [heads, queries, size]"""
        scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
        offsets = tf.gather(self.columns, key_tokens)[None] - tf.gather(self.columns, query_tokens)[:, None]
        if self.window:
            scores += tf.where(tf.abs(offsets) > self.window, MASKED, 0.0)
        if self.causal:
            scores += tf.where(offsets > 0, MASKED, 0.0)
        seed = None if self.seed is None else self.seed + tf.cast(tf.stack([0, query_tokens[0]]), self.seed.dtype)
        weights = tf.cast(tf.nn.softmax(scores), values.dtype)
        return tf.matmul(kernels.dropout(weights, self.rate, seed), values)

    def _with_gradient(self, queries: Tensor, keys: Tensor, values: Tensor) -> WithGradient:
        """Each input is [tokens * heads, size]. The gradient recomputes each tile's scores, as FlashAttention does."""

        def gathered(query_tokens: Tensor, key_tokens: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            places = [self._slices(query_tokens), self._slices(key_tokens), self._slices(key_tokens)]
            return places, [tf.gather(*pair) for pair in zip((queries, keys, values), places, strict=True)]

        def forward(query_tokens: Tensor, key_tokens: Tensor, result: Tensor) -> Tensor:
            places, inputs = gathered(query_tokens, key_tokens)
            tile = self._tile(*inputs, query_tokens, key_tokens)  # type: ignore[call-arg]
            return tf.tensor_scatter_nd_update(result, places[0][..., None], tile)

        def gradient(upstream: Tensor) -> list[Tensor]:
            def backward(query_tokens: Tensor, key_tokens: Tensor, totals: list[Tensor]) -> list[Tensor]:
                places, inputs = gathered(query_tokens, key_tokens)
                with tf.GradientTape() as tape:
                    tape.watch(inputs)
                    tile = self._tile(*inputs, query_tokens, key_tokens)  # type: ignore[call-arg]
                parts = zip(totals, places, tape.gradient(tile, inputs, tf.gather(upstream, places[0])), strict=True)
                return [tf.tensor_scatter_nd_add(total, place[..., None], part) for total, place, part in parts]

            return self._over_tiles(backward, [tf.zeros_like(upstream)] * 3)

        return self._over_tiles(forward, tf.zeros_like(queries)), gradient

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, training: bool) -> Tensor:
        """[tokens, hidden] three times -> [tokens, hidden]"""
        hidden = queries.shape[-1]
        slices = (tf.reshape(each, [-1, hidden // self.heads]) for each in (queries, keys, values))
        attended = kernels.with_custom_gradient(self._with_gradient, *slices, training=training)
        return tf.reshape(attended, [-1, hidden])
