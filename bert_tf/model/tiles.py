"""Attention for long sequences, one tile of queries at a time. TensorFlow only.

A tile lies within one sequence and reads only the keys that it can see. So nothing is computed for padding or outside
a local layer's band, and the scores of one tile are all that memory ever holds.
"""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from bert_tf.model import kernels
from bert_tf.model.kernels import Tensor, WithGradient
from bert_tf.model.layout import MASKED, Layout

_GLOBAL_QUERIES, _LOCAL_QUERIES = 256, 128
T = TypeVar("T")


class Tiles:
    """`window` is how far a query sees each way, or 0 for everything. `rate` and `seed` are the dropout's."""

    def __init__(self, layout: Layout, window: int, causal: bool, rate: float, seed: Tensor | None) -> None:
        self.heads, self.window, self.causal, self.rate, self.seed = layout.heads, window, causal, rate, seed
        self.columns, self.row_starts, self.row_ends = layout.token_places()

    def _slices(self, tokens: Tensor) -> Tensor:
        """[tokens] -> [heads, tokens]: rows of the states, once those are reshaped to [tokens * heads, size]."""
        return tokens[None] * self.heads + tf.range(self.heads)[:, None]

    def _over_tiles(self, step: Callable[[Tensor, Tensor, T], T], state: T) -> T:
        """`step` takes a tile's queries and keys, as places in the list of tokens."""

        def advance(start: Tensor, state: T) -> tuple[Tensor, T]:
            first, end = tf.gather(self.row_starts, start), tf.gather(self.row_ends, start)
            stop = tf.minimum(start + (_LOCAL_QUERIES if self.window else _GLOBAL_QUERIES), end)
            if self.window:
                first, end = tf.maximum(first, start - self.window), tf.minimum(end, stop + self.window)
            return stop, step(tf.range(start, stop), tf.range(first, end), state)

        count = tf.size(self.columns)
        return tf.while_loop(lambda start, _: start < count, advance, (0, state), parallel_iterations=1)[1]

    def _tile(self, queries: Tensor, keys: Tensor, values: Tensor, asking: Tensor, seen: Tensor) -> Tensor:
        """[heads, asking, size], [heads, seen, size] twice -> [heads, asking, size]"""
        scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
        offsets = tf.gather(self.columns, seen)[None] - tf.gather(self.columns, asking)[:, None]
        if self.window:
            scores += tf.where(tf.abs(offsets) > self.window, MASKED, 0.0)
        if self.causal:
            scores += tf.where(offsets > 0, MASKED, 0.0)
        seed = None if self.seed is None else self.seed + tf.cast(tf.stack([0, asking[0]]), self.seed.dtype)
        return tf.matmul(kernels.dropout(tf.cast(tf.nn.softmax(scores), values.dtype), self.rate, seed), values)

    def _with_gradient(self, queries: Tensor, keys: Tensor, values: Tensor) -> WithGradient:
        """Each is [tokens * heads, size]. The gradient computes each tile's scores again, as FlashAttention does."""

        def gathered(asking: Tensor, seen: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            places = [self._slices(asking), self._slices(seen), self._slices(seen)]
            return places, [tf.gather(*pair) for pair in zip((queries, keys, values), places, strict=True)]

        def forward(asking: Tensor, seen: Tensor, result: Tensor) -> Tensor:
            places, inputs = gathered(asking, seen)
            return tf.tensor_scatter_nd_update(result, places[0][..., None], self._tile(*inputs, asking, seen))  # type: ignore[call-arg]

        def gradient(upstream: Tensor) -> list[Tensor]:
            def backward(asking: Tensor, seen: Tensor, totals: list[Tensor]) -> list[Tensor]:
                places, inputs = gathered(asking, seen)
                with tf.GradientTape() as tape:
                    tape.watch(inputs)
                    tile = self._tile(*inputs, asking, seen)  # type: ignore[call-arg]
                parts = zip(totals, places, tape.gradient(tile, inputs, tf.gather(upstream, places[0])), strict=True)
                return [tf.tensor_scatter_nd_add(total, place[..., None], part) for total, place, part in parts]

            return self._over_tiles(backward, [tf.zeros_like(upstream)] * 3)

        return self._over_tiles(forward, tf.zeros_like(queries)), gradient

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, training: bool) -> Tensor:
        """[tokens, hidden] three times -> [tokens, hidden]"""
        hidden = queries.shape[-1]
        slices = (tf.reshape(each, [-1, hidden // self.heads]) for each in (queries, keys, values))
        return tf.reshape(kernels.with_own_gradient(self._with_gradient, *slices, training=training), [-1, hidden])
