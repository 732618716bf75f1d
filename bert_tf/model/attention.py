"""The attention parts of a block. States are [tokens, hidden], and a grid is [batch, heads, width, size]."""

from keras import ops

from bert_tf.model import kernels
from bert_tf.model.context import LONGEST_GRID, Context
from bert_tf.model.kernels import Tensor, dropout, fold_seed
from bert_tf.model.layers import BertLayer
from bert_tf.model.layout import join_heads, split_heads

_DISTANCE_SITE = 1 << 14  # This offset keeps the distance vectors' dropout seeds apart from those of all blocks.


class SelfAttention:
    """Multi-head scaled dot-product attention. It may use a local window and rotary positions."""

    score_terms = 1  # The scale of the scores depends on how many dot products each one sums.

    def __init__(self, block: BertLayer, index: int) -> None:
        self.config = config = block.config
        self.window = config.window_of(index)
        self.rope_theta = config.local_rope_theta if self.window else config.global_rope_theta
        self.scale = (config.head_size * self.score_terms) ** -0.5
        hidden = config.hidden_size
        self.query = block.dense("attention-self-query", hidden, hidden, config.has_biases)
        self.key = block.dense("attention-self-key", hidden, hidden, config.has_biases)
        self.value = block.dense("attention-self-value", hidden, hidden, config.has_biases)
        self.attention_output = block.residual_dense("attention-output-dense", hidden)

    def _rotated(self, states: Tensor, context: Context, query_positions: Tensor | None, training: bool) -> Tensor:
        if not self.rope_theta:
            return states
        cosines, sines = context.rotations[self.rope_theta]
        if query_positions is not None:
            cosines = context.layout.gather_at(cosines, query_positions)
            sines = context.layout.gather_at(sines, query_positions)
        return kernels.rotate(states, cosines, sines, self.config.head_size, training)

    def keys_and_values(self, states: Tensor, context: Context, training: bool) -> tuple[Tensor, Tensor]:
        keys = self._rotated(self.key(states, training=training), context, None, training)
        return keys, self.value(states, training=training)

    def __call__(
        self,
        states: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        context: Context,
        query_positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        """The queries come from `states`: all tokens, or those at `query_positions`. The result has their shape."""
        queries = self._rotated(self.query(states, training=training) * self.scale, context, query_positions, training)

        def on_grid() -> Tensor:
            return self._on_grid(queries, keys, values, context, query_positions, seed, training)

        def in_tiles() -> Tensor:
            from bert_tf.model.tiles import Tiles  # It imports TensorFlow, which other backends may lack.

            rate = self.config.attention_probs_dropout_prob
            tiles = Tiles(context.layout, self.window, self.config.causal, rate, seed)
            return tiles.attend(queries, keys, values, training)

        if query_positions is not None or not context.may_tile:
            attended = on_grid()
        elif training:  # `tf.cond` would store both branches' activations, so training always tiles.
            attended = in_tiles()
        else:
            attended = ops.cond(context.layout.width > LONGEST_GRID, in_tiles, on_grid)
        return self.attention_output(attended, training=training)

    def _on_grid(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        context: Context,
        query_positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        layout = context.layout
        keys = layout.to_heads(keys, training)
        values = layout.to_heads(values, training)
        if query_positions is None:
            queries = layout.to_heads(queries, training)
        else:
            queries = split_heads(queries, layout.batch, ops.shape(query_positions)[1], layout.heads)
        scores = ops.cast(self._scores(queries, keys, context, query_positions, seed, training), "float32")
        weights = ops.cast(ops.softmax(scores + context.bias(self.window, query_positions)), values.dtype)
        attended = ops.matmul(dropout(weights, self.config.attention_probs_dropout_prob, seed), values)
        return layout.from_heads(attended, training) if query_positions is None else join_heads(attended)

    def _scores(
        self,
        queries: Tensor,
        keys: Tensor,
        context: Context,
        query_positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        """A grid of queries and one of keys -> [batch, heads, queries, keys]"""
        return kernels.matmul_transposed(queries, keys)


def _relative_shift(by_offset: Tensor) -> Tensor:
    """[batch, heads, width, 2 * width] -> [batch, heads, width, width], where [i, j] is from offset j - i.

    Reshaping to rows that are one element shorter shifts each row one place further than the row before it. That is
    faster than a gather.
    """
    batch, heads, width, _ = ops.shape(by_offset)
    grids = batch * heads
    rows = batch * heads * width
    shorter = 2 * width - 1
    # In TensorFlow, the gradient of Python's slicing is several times as slow as that of `ops.slice`.
    flat = ops.slice(ops.reshape(by_offset, [grids, -1]), [0, width - 1], [grids, width * shorter])
    by_column = ops.slice(ops.reshape(flat, [rows, shorter]), [0, 0], [rows, width])
    return ops.reshape(by_column, [batch, heads, width, width])


def _gather_offsets(by_offset: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
    """Gathers [batch, heads, rows, 2 * width] -> [batch, heads, queries, width].

    `rows` and `offsets` broadcast to [batch, queries, width].
    """
    batch, heads, count, span = ops.shape(by_offset)
    starts = ops.reshape(ops.arange(batch * heads, dtype="int32") * (count * span), [batch, heads, 1, 1])
    return kernels.take_rows(ops.reshape(by_offset, [-1]), starts + (rows * span + offsets + span // 2 - 1)[:, None])


class DisentangledAttention(SelfAttention):
    """DeBERTa's attention (He et al., 2021), which adds content-to-position and position-to-content scores."""

    score_terms = 3

    def _scores(
        self,
        queries: Tensor,
        keys: Tensor,
        context: Context,
        query_positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        assert context.distances
        width, heads = context.layout.width, context.layout.heads
        offsets = ops.arange(1 - width, width + 1, dtype="int32")  # This grid has no other distances.
        # The table's distance is the query's position minus the key's.
        vectors = [
            context.distances(sign * offsets, seed=fold_seed(seed, _DISTANCE_SITE + sign), training=training)
            for sign in (-1, 1)
        ]
        distance_keys, distance_queries = (
            ops.transpose(ops.reshape(each, [-1, heads, self.config.head_size]), [1, 0, 2])  # [heads, offsets, size]
            for each in (
                self.key(vectors[0], training=training),
                self.query(vectors[1], training=training) * self.scale,
            )
        )
        content_to_position = kernels.matmul_transposed(queries, distance_keys)
        position_to_content = kernels.matmul_transposed(keys, distance_queries)
        if query_positions is None:
            content_to_position = _relative_shift(content_to_position)
            position_to_content = ops.swapaxes(_relative_shift(position_to_content), 2, 3)
        else:
            columns = ops.arange(width, dtype="int32")
            query_rows = ops.arange(ops.shape(query_positions)[1], dtype="int32")[:, None]
            to_keys = columns - query_positions[:, :, None]  # [batch, queries, width]
            content_to_position = _gather_offsets(content_to_position, query_rows, to_keys)
            position_to_content = _gather_offsets(position_to_content, columns, -to_keys)
        return kernels.matmul_transposed(queries, keys) + content_to_position + position_to_content
