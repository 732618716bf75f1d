"""The BERT encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.block import PreNormBlock, TransformerBlock
from bert_tf.model.config import BertConfig
from bert_tf.model.context import Context
from bert_tf.model.kernels import Tensor, fold_seed
from bert_tf.model.layers import BertLayer, DistanceBias, DistanceVectors, Embeddings
from bert_tf.model.layout import Layout

_INPUTS = ("input_ids", "input_mask", "segment_ids", "position_ids", "example_ids")
_SITES_PER_REPLICA = 1 << 16  # Each replica offsets its dropout seeds by this much.
_MAX_QUERIES_ON_GRID = 128


@dataclass(frozen=True, eq=False)
class Mode:
    """How one forward pass runs. Only `seed`, which turns dropout on, changes its result."""

    training: bool = False  # Whether gradients will be taken.
    seed: Tensor | None = None
    skip_padding: bool = kernels.ON_TENSORFLOW
    token_budget: int | None = None
    recompute: bool = False
    tiles: bool = True  # Whether long sequences may use tiled attention, which puts a loop in the graph.


@keras.saving.register_keras_serializable(package="bert_tf")
class BertEncoder(BertLayer):
    """BERT as a Keras layer.

    It takes a dict of integer tensors, each [batch, length]. Only `input_ids` is required:
    `input_mask` (default: the ids that are not padding), `segment_ids`, `position_ids`, and `example_ids`,
    which keeps attention inside each of several examples that share a row.

    It returns `sequence_output` [batch, length, hidden], zero at padding, and `pooled_output` [batch, hidden].

    Args:
        config: Its shape.
        with_pooler: Whether it gives `pooled_output`.
        skip_padding: Whether dense layers leave padding out, which is the default on TensorFlow alone. Shapes then
            vary from batch to batch, so turn it off to compile with XLA.

    Example:
        encoder = BertEncoder(BertConfig.preset("tiny"))
        encoder({"input_ids": np.array([[101, 7592, 102]])})["sequence_output"]  # [1, 3, 128]
    """

    def __init__(
        self, config: BertConfig, *, with_pooler: bool = True, skip_padding: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(config, **kwargs)
        self.with_pooler = with_pooler
        self._skip_padding_argument = skip_padding  # A saved None follows the backend that loads the model.
        self._skips_padding = kernels.ON_TENSORFLOW if skip_padding is None else skip_padding
        self.supports_jit = not self._skips_padding
        self.seed_generator = keras.random.SeedGenerator()
        self.build()

    def build(self, _: Any = None) -> None:
        if self.built:
            return
        config, dtype = self.config, self.dtype_policy
        self.embeddings = Embeddings(config, name="embeddings", dtype=dtype)
        block = PreNormBlock if config.pre_norm else TransformerBlock
        self.blocks: list[Any] = [
            block(config, index, name=f"encoder-layer-{index}", dtype=dtype)
            for index in range(config.num_hidden_layers)
        ]
        for layer in (self.embeddings, *self.blocks):
            layer.build()
        if config.embedding_size:
            self.widen = self.dense("embeddings_project", config.embedding_size, config.hidden_size)
        if config.relative_buckets:
            self.distance_bias = DistanceBias(config, name="encoder-relative_attention_bias", dtype=dtype)
            self.distance_bias.build()
        if config.position_buckets:
            self.distance_vectors = DistanceVectors(config, name="encoder", dtype=dtype)
            self.distance_vectors.build()
        if config.pre_norm:
            self.final_norm = self.layer_norm("final_LayerNorm")
        if self.with_pooler:
            self.pooler = self.dense("pooler-dense", config.hidden_size, config.hidden_size, config.has_biases)
        if self.with_pooler and config.shared_head:
            self.pooler_norm = self.layer_norm("pooler-LayerNorm")

    def call(self, inputs: Mapping[str, Tensor] | Tensor, training: bool = False) -> dict[str, Tensor]:
        inputs = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
        if "input_ids" not in inputs or set(inputs) - set(_INPUTS):
            raise ValueError(f"BertEncoder takes input_ids, and any of {', '.join(_INPUTS[1:])}. Got {list(inputs)}.")
        seed = None
        if training:
            seed = fold_seed(self.seed_generator.next(), kernels.replica_index() * _SITES_PER_REPLICA)
        (sequence,) = self.hidden_states(inputs, Mode(bool(training), seed, self._skips_padding))
        if not self.with_pooler:
            return {"sequence_output": sequence}
        if self.config.classifier_pooling == "mean":
            summary = self.mean_of(sequence, inputs)
        else:
            summary = ops.take_along_axis(sequence, self.summary_positions(inputs)[:, :, None], axis=1)[:, 0]
        return {"sequence_output": sequence, "pooled_output": self.pool(summary)}

    def hidden_states(self, inputs: Mapping[str, Tensor], mode: Mode, layers: slice = slice(-1, None)) -> list[Tensor]:
        """Returns [batch, length, hidden] for each of a slice of [the embeddings, block 1, block 2, ...]."""
        layout, states = self._run(inputs, mode)
        return [layout.to_grid(layer) for layer in states[layers]]

    def states_at(self, inputs: Mapping[str, Tensor], mode: Mode, positions: Tensor) -> Tensor:
        """[batch, queries] -> [batch, queries, hidden]. The last block computes these positions alone."""
        _, states = self._run(inputs, mode, ops.cast(positions, "int32"))
        return ops.reshape(states[-1], [*ops.shape(positions), self.config.hidden_size])

    def summary_positions(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns [batch, 1]: the position of [CLS], or in a causal model of the last token, which alone sees all."""
        lengths = ops.sum(ops.cast(self._real_token_mask(inputs), "int32"), axis=1, keepdims=True)
        return ops.maximum(lengths - 1, 0) if self.config.causal else ops.zeros_like(lengths)

    def mean_of(self, sequence: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """[batch, length, hidden], zero at padding -> [batch, hidden]"""
        counts = ops.sum(ops.cast(self._real_token_mask(inputs), "float32"), axis=1, keepdims=True)
        return ops.cast(ops.sum(ops.cast(sequence, "float32"), axis=1) / ops.maximum(counts, 1.0), sequence.dtype)

    def pool(self, summary: Tensor) -> Tensor:
        """[rows, hidden] -> the same"""
        pooled = kernels.activate(self.pooler(summary), self.config.pooler_act or "tanh", training=False)
        return self.pooler_norm(pooled) if self.config.shared_head else pooled

    def _real_token_mask(self, inputs: Mapping[str, Tensor]) -> Tensor:
        if "input_mask" in inputs:
            return ops.not_equal(inputs["input_mask"], 0)
        return ops.not_equal(inputs["input_ids"], self.config.pad_token_id)

    def _run(
        self, inputs: Mapping[str, Tensor], mode: Mode, positions: Tensor | None = None
    ) -> tuple[Layout, list[Tensor]]:
        given = {name: ops.cast(inputs[name], "int32") for name in _INPUTS if name in inputs}
        ids = given["input_ids"]
        layout = Layout(
            self._real_token_mask(given), self.config.num_attention_heads, mode.skip_padding, mode.token_budget
        )
        columns = ops.broadcast_to(ops.arange(layout.length, dtype="int32"), ops.shape(ids))
        grids = (
            ids,
            given.get("position_ids", columns + self.config.first_position),
            given.get("segment_ids", ops.zeros_like(ids)),
        )
        token_ids, position_ids, segment_ids = (layout.flatten(grid) for grid in grids)
        embedded = self.embeddings(token_ids, position_ids, segment_ids, seed=mode.seed, training=mode.training)
        if self.config.embedding_size:
            embedded = self.widen(embedded, training=mode.training)
        states = [embedded]  # Each is [tokens, hidden].

        distances = getattr(self, "distance_bias", None) or getattr(self, "distance_vectors", None)
        context = Context(
            self.config,
            layout,
            position_ids,
            given.get("example_ids"),
            distances,
            self.compute_dtype,
            length=ids.shape[1],
            allows_tiles=mode.tiles and mode.skip_padding and not mode.token_budget,
            recomputes=mode.recompute,
        )
        # The last block can compute only `positions`, but not in tiles. For the many masked words of a long sequence,
        # its grid would take more memory than tiled attention over all tokens.
        last_block_selects = positions is not None and not (
            context.may_tile and (positions.shape[1] or 0) > _MAX_QUERIES_ON_GRID
        )
        for index, block in enumerate(self.blocks):
            seed = fold_seed(mode.seed, 1 + index * block.DROPOUT_SITES)
            run = partial(block, context=context, seed=seed, training=mode.training)
            if last_block_selects and block is self.blocks[-1]:
                run = partial(run, query_positions=positions)
            states.append(kernels.recomputed(run, states[-1]) if mode.recompute else run(states[-1]))
        if positions is not None and not last_block_selects:
            states[-1] = layout.gather_at(states[-1], positions)
        if self.config.pre_norm:
            states[-1] = self.final_norm(states[-1], training=mode.training)
        return layout, states

    def compute_output_spec(self, inputs: Any, training: bool = False) -> dict[str, keras.KerasTensor]:
        batch, length = (inputs["input_ids"] if isinstance(inputs, Mapping) else inputs).shape
        shapes = {"sequence_output": (batch, length)} | ({"pooled_output": (batch,)} if self.with_pooler else {})
        return {
            name: keras.KerasTensor((*shape, self.config.hidden_size), self.compute_dtype)
            for name, shape in shapes.items()
        }

    def get_config(self) -> dict[str, Any]:
        own = {
            "config": self.config.to_dict(),
            "with_pooler": self.with_pooler,
            "skip_padding": self._skip_padding_argument,
        }
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BertEncoder":
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})
