"""Moves tokens between the padded grid [batch, length] and the flat list [tokens] that dense layers see."""

from keras import ops

from bert_tf.model.kernels import Tensor, WithGradient, take_rows, with_custom_gradient

MASKED = -1e9


def split_heads(states: Tensor, batch: int, length: int, heads: int) -> Tensor:
    """[batch * length, hidden] -> [batch, heads, length, size]"""
    return ops.transpose(ops.reshape(states, [batch, length, heads, states.shape[-1] // heads]), [0, 2, 1, 3])


def join_heads(grid: Tensor) -> Tensor:
    return ops.reshape(ops.transpose(grid, [0, 2, 1, 3]), [-1, grid.shape[1] * grid.shape[3]])


class Layout:
    """There are three layouts. They give the same results, and differ in what the flat list holds.

    - With `skip_padding`, it holds only the real tokens, so the shapes vary from batch to batch. This suits CPUs.
    - With a `token_budget`, the real tokens are padded to that fixed count, which they must not exceed. This suits XLA.
    - With neither, it holds the whole grid.

    Only attention needs a grid, and tiled attention does not.
    The grid's `width` is the longest sequence where shapes may vary, and otherwise the inputs' length.
    """

    def __init__(self, input_mask: Tensor, heads: int, skip_padding: bool, token_budget: int | None = None) -> None:
        self.real = ops.not_equal(input_mask, 0)  # [batch, length]
        self.batch, self.length = ops.shape(input_mask)
        self.heads, self.width = heads, self.length
        self._cells: Tensor | None = None  # [tokens]: each token's place in the flattened grid.
        kept = ops.reshape(self.real, [-1])
        places = ops.arange(self.batch * self.length, dtype="int32")
        if token_budget is not None:
            self._cells = ops.top_k(ops.where(kept, -places, -places - self.batch * self.length), token_budget)[1]
        elif skip_padding:
            kept = ops.logical_or(kept, ops.equal(places, 0))  # A batch of blank rows still needs one token.
            self._cells = ops.cast(ops.nonzero(kept)[0], "int32")
            self.width = ops.max(self._cells % self.length) + 1
        if self._cells is not None:
            places = ops.maximum(ops.cumsum(ops.cast(kept, "int32")) - 1, 0)
        # [batch, length]: each cell's token. Padding points at a neighbour, and is masked wherever it is read.
        self._tokens = ops.reshape(places, [self.batch, self.length])
        if self._cells is not None:
            # A slice is one head's part of one token. These indices map slices from the list to the grid, and back.
            head = ops.arange(heads, dtype="int32")
            self._grid_slices = self._tokens[:, None, : self.width] * heads + head[:, None]  # [batch, heads, width]
            rows = self._cells[:, None] // self.length
            columns = self._cells[:, None] % self.length
            self._token_slices = (rows * heads + head) * self.width + columns  # [tokens, heads]

    def flatten(self, grid: Tensor) -> Tensor:
        """[batch, length] -> [tokens]"""
        flat = ops.reshape(grid, [-1])
        return flat if self._cells is None else take_rows(flat, self._cells)

    def to_grid(self, states: Tensor) -> Tensor:
        """[tokens, hidden] -> [batch, length, hidden], with zeros at padding."""
        return take_rows(states, self._tokens) * ops.expand_dims(ops.cast(self.real, states.dtype), 2)

    def gather_at(self, states: Tensor, positions: Tensor) -> Tensor:
        """[tokens, hidden], [batch, queries] -> [batch * queries, hidden]"""
        return take_rows(states, ops.reshape(ops.take_along_axis(self._tokens, positions, axis=1), [-1]))

    def to_heads(self, states: Tensor, training: bool) -> Tensor:
        """[tokens, hidden] -> [batch, heads, width, size]. One gather both pads and transposes."""
        if self._cells is None:
            return split_heads(states, self.batch, self.length, self.heads)
        return with_custom_gradient(lambda x: (self._spread(x), self._collect), states, training=training)

    def from_heads(self, grid: Tensor, training: bool) -> Tensor:
        """[batch, heads, width, size] -> [tokens, hidden]"""
        if self._cells is None:
            return join_heads(grid)

        def collect(grid: Tensor) -> WithGradient:
            return self._collect(grid), lambda upstream: self._spread(upstream, zero_padding=True)

        return with_custom_gradient(collect, grid, training=training)

    def _spread(self, states: Tensor, zero_padding: bool = False) -> Tensor:
        slices = ops.reshape(states, [-1, states.shape[-1] // self.heads])
        indices = self._grid_slices
        if zero_padding:
            indices = ops.where(self.real[:, None, : self.width], indices, ops.shape(slices)[0])
            slices = ops.concatenate([slices, ops.zeros_like(slices[:1])])
        return take_rows(slices, indices)

    def _collect(self, grid: Tensor) -> Tensor:
        size = grid.shape[-1]
        return ops.reshape(take_rows(ops.reshape(grid, [-1, size]), self._token_slices), [-1, self.heads * size])

    def token_places(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each token's column, and its sequence's start and end in the flat list. Needs `skip_padding`."""
        rows = self._cells // self.length  # type: ignore[operator]
        ends = self._tokens[:, -1] + 1
        starts = ops.concatenate([ops.zeros_like(ends[:1]), ends[:-1]])
        return self._cells % self.length, take_rows(starts, rows), take_rows(ends, rows)  # type: ignore[operator]

    def attention_bias(self, causal: bool, example_ids: Tensor | None, positions: Tensor | None, window: int) -> Tensor:
        """Returns [batch, 1, queries or 1, width]: 0 where a query may attend to a key, and `MASKED` elsewhere.

        The queries are those at `positions`, or by default all tokens.
        """
        visible = self.real[:, : self.width][:, None]
        keys = ops.arange(self.width, dtype="int32")
        queries = ops.broadcast_to(keys, [self.batch, self.width]) if positions is None else positions
        if causal:
            visible = ops.logical_and(visible, keys <= ops.expand_dims(queries, 2))
        if window:
            visible = ops.logical_and(visible, ops.abs(keys - ops.expand_dims(queries, 2)) <= window)
        if example_ids is not None:
            query_examples = ops.take_along_axis(example_ids, queries, axis=1)
            same_example = ops.equal(query_examples[:, :, None], example_ids[:, : self.width][:, None])
            visible = ops.logical_and(visible, same_example)
        return ops.where(visible, 0.0, MASKED)[:, None]
