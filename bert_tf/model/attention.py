"""The attention parts of a block. States are [tokens, hidden], and a grid is [batch, heads, width, size]."""

from keras import ops

from bert_tf.model import kernels
from bert_tf.model.context import LONGEST_GRID, Context
from bert_tf.model.kernels import Tensor, dropout, fold_seed
from bert_tf.model.layers import BertLayer
from bert_tf.model.layout import join_heads, split_heads

_DISTANCE_SITE = 1 << 14  # Added to a block's dropout site, past all of the blocks' own.


class SelfAttention:
    """Multi-head scaled dot-product attention. It may be local, and have rotary positions."""

    score_terms = 1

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
            cosines, sines = context.layout.pick(cosines, query_positions), context.layout.pick(sines, query_positions)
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
        """`states` are those that ask: all tokens, or just the `query_positions`. The result has their shape."""
        queries = self._rotated(self.query(states, training=training) * self.scale, context, query_positions, training)

        def on_grid() -> Tensor:
            return self._on_grid(queries, keys, values, context, query_positions, seed, training)

        def in_tiles() -> Tensor:
            from bert_tf.model.tiles import Tiles  # Other backends have no TensorFlow.

            rate = self.config.attention_probs_dropout_prob
            tiles = Tiles(context.layout, self.window, self.config.causal, rate, seed)
            return tiles.attend(queries, keys, values, training)

        if query_positions is not None or not context.may_tile:
            mixed = on_grid()
        elif training:  # A choice within the graph would keep both ways' activations.
            mixed = in_tiles()
        else:
            mixed = ops.cond(context.layout.width > LONGEST_GRID, in_tiles, on_grid)
        return self.attention_output(mixed, training=training)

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
        keys, values = layout.to_heads(keys, training), layout.to_heads(values, training)
        if query_positions is None:
            queries = layout.to_heads(queries, training)
        else:
            queries = split_heads(queries, layout.batch, ops.shape(query_positions)[1], layout.heads)
        scores = ops.cast(self._scores(queries, keys, context, query_positions, seed, training), "float32")
        weights = ops.cast(ops.softmax(scores + context.bias(self.window, query_positions)), values.dtype)
        mixed = ops.matmul(dropout(weights, self.config.attention_probs_dropout_prob, seed), values)
        return layout.from_heads(mixed, training) if query_positions is None else join_heads(mixed)

    def _scores(
        self,
        queries: Tensor,
        keys: Tensor,
        context: Context,
        query_positions: Tensor | None,
        seed: Tensor | None,
        training: bool,
    ) -> Tensor:
        """Two grids -> [batch, heads, queries, keys]"""
        return kernels.matmul_transposed(queries, keys)


def _by_column(by_offset: Tensor) -> Tensor:
    """[batch, heads, width, 2 * width] -> [batch, heads, width, width], where [i, j] is from offset j - i.

    Read with rows that are one shorter, each row moves one place further than the last. That is faster than a gather.
    """
    batch, heads, width, _ = ops.shape(by_offset)
    # Not Python's slices, whose gradient is several times as slow in TensorFlow.
    grids, rows, shorter = batch * heads, batch * heads * width, 2 * width - 1
    flat = ops.slice(ops.reshape(by_offset, [grids, -1]), [0, width - 1], [grids, width * shorter])
    by_column = ops.slice(ops.reshape(flat, [rows, shorter]), [0, 0], [rows, width])
    return ops.reshape(by_column, [batch, heads, width, width])


def _at(by_offset: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
    """[batch, heads, rows, 2 * width] -> [batch, heads, picks, width]. The others are [batch, picks, width]."""
    batch, heads, count, span = ops.shape(by_offset)
    starts = ops.reshape(ops.arange(batch * heads, dtype="int32") * (count * span), [batch, heads, 1, 1])
    return kernels.take_rows(ops.reshape(by_offset, [-1]), starts + (rows * span + offsets + span // 2 - 1)[:, None])


class DisentangledAttention(SelfAttention):
    """DeBERTa's (He et al., 2021): each query also meets a key for the distance, and each key a query for it."""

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
        offsets = ops.arange(1 - width, width + 1, dtype="int32")  # Only the distances that this grid has.
        # The table counts from the key to the query.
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
        of_queries = kernels.matmul_transposed(queries, distance_keys)
        of_keys = kernels.matmul_transposed(keys, distance_queries)
        if query_positions is None:
            of_queries, of_keys = _by_column(of_queries), ops.swapaxes(_by_column(of_keys), 2, 3)
        else:
            columns, own = (
                ops.arange(width, dtype="int32"),
                ops.arange(ops.shape(query_positions)[1], dtype="int32")[:, None],
            )
            to_keys = columns - query_positions[:, :, None]  # [batch, picks, width]
            of_queries, of_keys = _at(of_queries, own, to_keys), _at(of_keys, columns, -to_keys)
        return kernels.matmul_transposed(queries, keys) + of_queries + of_keys
