"""The state that the blocks of one forward pass share: the token layout, rotary positions and attention biases."""

from collections.abc import Callable

import numpy as np
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.config import BertConfig
from bert_tf.model.kernels import Tensor
from bert_tf.model.layout import Layout

LONGEST_GRID = 384  # Longer sequences use tiled attention. Up to SQuAD's usual length, one grid is as fast.

Rotation = tuple[Tensor, Tensor]


def _rotation(positions: Tensor, base: float, config: BertConfig, dtype: str) -> Rotation:
    """Returns the cosines and signed sines of rotary positions (Su et al., 2021), each [tokens, hidden]."""
    size = config.head_size
    frequencies = 1 / np.float32(base) ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
    angles = ops.cast(positions, "float32")[:, None] * frequencies
    cosines = ops.cos(angles)
    sines = ops.sin(angles)
    heads = config.num_attention_heads
    return tuple(  # type: ignore[return-value]
        ops.cast(ops.tile(ops.concatenate(halves, axis=1), [1, heads]), dtype)
        for halves in ([cosines, cosines], [-sines, sines])
    )


class Context:
    """`distances` is the encoder's layer for relative positions, if it has one.

    `length` is the inputs' static length, or None where that is unknown.
    """

    def __init__(
        self,
        config: BertConfig,
        layout: Layout,
        positions: Tensor,
        example_ids: Tensor | None,
        distances: Callable[..., Tensor] | None,
        dtype: str,
        *,
        length: int | None,
        allows_tiles: bool,
        recomputes: bool,
    ) -> None:
        self.config = config
        self.layout = layout
        self.example_ids = example_ids
        self.distances = distances
        bases = {config.global_rope_theta, config.local_rope_theta} - {None}
        self.rotations = {base: _rotation(positions, base, config, dtype) for base in sorted(filter(None, bases))}
        is_plain = example_ids is None and distances is None
        is_long = (length or config.max_length) > LONGEST_GRID
        self.may_tile = allows_tiles and kernels.ON_TENSORFLOW and is_plain and is_long
        # The blocks share their biases where they can. Tiles need none, and a recomputed block would pass no gradient
        # to a tensor from outside it.
        self._biases: dict[int, Tensor] = {}
        if not (self.may_tile or recomputes):
            windows = sorted(set(map(config.window_of, range(config.num_hidden_layers))))
            self._biases = {window: self.bias(window) for window in windows}

    def bias(self, window: int, query_positions: Tensor | None = None) -> Tensor:
        """Returns the bias to add to the attention scores: [batch, 1 or heads, queries or 1, width].

        The queries are those at `query_positions`, or by default all tokens.
        """
        if query_positions is None and window in self._biases:
            return self._biases[window]
        bias = self.layout.attention_bias(self.config.causal, self.example_ids, query_positions, window)
        if not (self.config.relative_buckets and self.distances):
            return bias
        keys = ops.arange(self.layout.width, dtype="int32")
        return bias + self.distances(keys[None] if query_positions is None else query_positions, keys)
