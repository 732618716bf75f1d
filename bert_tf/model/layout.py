"""Moves tokens between the padded grid [batch, length] and the flat list [tokens] that dense layers see."""

from keras import ops

from bert_tf.model.kernels import Tensor, take_rows

_MASKED = -1e9


class Layout:
    """Three layouts give the same results, and differ in what the flat list holds.

    - Skipping padding: just the real tokens, so the shapes vary from batch to batch. For CPUs.
    - With a `token_budget`: the real tokens, filled up to that fixed count, which they must not exceed. For XLA.
    - Neither: the whole grid.

    Attention alone needs a grid. Its `width` is the longest sequence where shapes may vary, else the length.
    """

    def __init__(self, input_mask: Tensor, skip_padding: bool, token_budget: int | None = None) -> None:
        self.real = ops.not_equal(input_mask, 0)  # [batch, length]
        self.batch, self.length = ops.shape(input_mask)
        self.width = self.length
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

    def flatten(self, grid: Tensor) -> Tensor:
        """[batch, length] -> [tokens]"""
        flat = ops.reshape(grid, [-1])
        return flat if self._cells is None else take_rows(flat, self._cells)

    def to_grid(self, states: Tensor) -> Tensor:
        """[tokens, hidden] -> [batch, length, hidden], with zeros at padding."""
        return take_rows(states, self._tokens) * ops.cast(self.real, states.dtype)[:, :, None]

    def pick(self, states: Tensor, positions: Tensor) -> Tensor:
        """[tokens, hidden], [batch, picks] -> [batch * picks, hidden]"""
        return take_rows(states, ops.reshape(ops.take_along_axis(self._tokens, positions, axis=1), [-1]))

    def to_rows(self, states: Tensor) -> Tensor:
        """[tokens, hidden] -> [batch, width, hidden]"""
        if self._cells is None:
            return ops.reshape(states, [self.batch, self.length, states.shape[-1]])
        return take_rows(states, self._tokens[:, : self.width])

    def from_rows(self, rows: Tensor) -> Tensor:
        """[batch, width, hidden] -> [tokens, hidden]"""
        flat = ops.reshape(rows, [-1, rows.shape[-1]])
        if self._cells is None:
            return flat
        return take_rows(flat, self._cells // self.length * self.width + self._cells % self.length)

    def attention_bias(self, causal: bool, example_ids: Tensor | None, positions: Tensor | None = None) -> Tensor:
        """[batch, 1, queries or 1, width]: 0 where a query may see a key. Queries are `positions`, or all."""
        visible = self.real[:, None, : self.width]
        keys = ops.arange(self.width, dtype="int32")
        queries = ops.broadcast_to(keys, [self.batch, self.width]) if positions is None else positions
        if causal:
            visible = ops.logical_and(visible, keys <= queries[:, :, None])
        if example_ids is not None:
            own = ops.take_along_axis(example_ids, queries, axis=1)
            visible = ops.logical_and(visible, ops.equal(own[:, :, None], example_ids[:, None, : self.width]))
        return ops.where(visible, 0.0, _MASKED)[:, None]
