"""What the blocks of one forward pass share: where each token lies, and which others it may see."""

from collections.abc import Callable

import numpy as np
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.config import BertConfig
from bert_tf.model.kernels import Tensor
from bert_tf.model.layout import Layout

LONGEST_GRID = 384  # Longer sequences go in tiles. Up to SQuAD's usual length, one grid is as fast.

Rotation = tuple[Tensor, Tensor]


def _rotation(positions: Tensor, base: float, config: BertConfig, dtype: str) -> Rotation:
    """Rotary positions (Su et al., 2021): the cosines and the signed sines, each [tokens, hidden]."""
    size = config.head_size
    frequencies = 1 / np.float32(base) ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
    angles = ops.cast(positions, "float32")[:, None] * frequencies
    cosines, sines, heads = ops.cos(angles), ops.sin(angles), config.num_attention_heads
    return tuple(  # type: ignore[return-value]
        ops.cast(ops.tile(ops.concatenate(halves, axis=1), [1, heads]), dtype)
        for halves in ([cosines, cosines], [-sines, sines])
    )


class Context:
    """`distances` is the encoder's layer that knows about them, if it has one."""

    def __init__(
        self,
        config: BertConfig,
        layout: Layout,
        positions: Tensor,
        example_ids: Tensor | None,
        distances: Callable[..., Tensor] | None,
        dtype: str,
    ) -> None:
        self.config, self.layout, self.example_ids, self.distances = config, layout, example_ids, distances
        bases = {config.global_rope_theta, config.local_rope_theta} - {None}
        self.rotations = {base: _rotation(positions, base, config, dtype) for base in sorted(filter(None, bases))}
        self.may_tile = False
        self._biases: dict[int, Tensor] = {}

    def plan(self, allows_tiles: bool, length: int | None, recomputes: bool) -> None:
        """Settles whether attention may go in tiles. If not, the blocks share their biases."""
        is_plain = self.example_ids is None and self.distances is None
        is_long = (length or self.config.max_length) > LONGEST_GRID
        self.may_tile = allows_tiles and kernels.ON_TENSORFLOW and is_plain and is_long
        if not (self.may_tile or recomputes):  # A recomputed block passes no gradient to a tensor from outside.
            windows = sorted(set(map(self.config.window_of, range(self.config.num_hidden_layers))))
            self._biases = {window: self.bias(window) for window in windows}

    def bias(self, window: int, query_positions: Tensor | None = None) -> Tensor:
        """What is added to a grid's scores: [batch, 1 or heads, queries or 1, width]. Queries are `query_positions`, or all."""
        if query_positions is None and window in self._biases:
            return self._biases[window]
        bias = self.layout.attention_bias(self.config.causal, self.example_ids, query_positions, window)
        if not (self.config.relative_buckets and self.distances):
            return bias
        keys = ops.arange(self.layout.width, dtype="int32")
        return bias + self.distances(keys[None] if query_positions is None else query_positions, keys)
