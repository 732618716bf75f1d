"""Computes one replica's loss and gradients for its share of a batch, in one or more micro-batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensors, free_gradients_with
from bert_tf.training.objective import Objective
from bert_tf.training.used_rows import UsedRows, dense_gradient, shape_of

T = TypeVar("T")


@dataclass(frozen=True)
class Execution:
    """How a replica works through its rows. None of it changes the result, apart from the dropout masks."""

    micro_batch_size: int
    skip_padding: bool = True
    token_budget: int | None = None
    recompute: bool = False
    compile: bool = False


def choose_token_budget(lengths: np.ndarray, micro_batch_size: int, capacity: int) -> int | None:
    """Returns a count of tokens that about 98% of micro-batches fit in, or None if packing would save nothing.

    `lengths` counts the real tokens in a sample of the examples, and `capacity` is the most that an example can have.
    """
    likely = micro_batch_size * lengths.mean() + 2 * micro_batch_size**0.5 * lengths.std()
    multiple = 128 if likely > 8192 else 32
    budget = max(int(np.ceil(likely / multiple)) * multiple, capacity)
    return budget if budget < micro_batch_size * capacity else None


def fold_in(seed: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """Derives an int32 seed [2], mixing all 64 bits. TensorFlow's `fold_in` mixes 32, which collide in long runs."""
    moved = seed + tf.stack([0, tf.cast(number, tf.int32)])
    return tf.random.stateless_uniform([2], moved, minval=None, maxval=None, dtype=tf.int32)


def _zero_inactive_rows(tensor: tf.Tensor, active: tf.Tensor) -> tf.Tensor:
    return tensor * tf.reshape(tf.cast(active, tensor.dtype), [-1] + [1] * (tensor.shape.rank - 1))


class Gradients:
    def __init__(
        self, model: TaskModel, objective: Objective, execution: Execution, rows: UsedRows | None = None
    ) -> None:
        self.model = model
        self.objective = objective
        self.execution = execution
        self.rows = rows or {}
        self.weights = model.trained_tensors()
        compiled = tf.function(self._micro_batch, jit_compile=True, autograph=False)
        self._compute = compiled if execution.compile else self._micro_batch

    def __call__(
        self, batch: Tensors, counts: Tensors, seed: tf.Tensor, loss_scale: tf.Tensor
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns this replica's part of the loss, and its gradients times `loss_scale`. `counts` are global."""
        is_whole_batch = self.sees_whole_batch(batch)

        def zeros() -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            shapes = {name: shape_of(name, weight, self.rows) for name, weight in self.weights.items()}
            return tf.zeros([]), {name: tf.zeros(shape) for name, shape in shapes.items()}

        return self._sum_over_micro_batches(
            batch,
            seed,
            zeros,
            lambda micro, active, _, seed: self._compute(micro, active, counts, seed, loss_scale, is_whole_batch),
        )

    def sees_whole_batch(self, batch: Tensors) -> bool:
        """Whether a single micro-batch holds the whole global batch."""
        is_whole = self.execution.micro_batch_size == batch["input_ids"].shape[0] and not self.execution.token_budget
        return is_whole and tf.distribute.get_replica_context().num_replicas_in_sync == 1

    def outputs(self, batch: Tensors, seed: tf.Tensor) -> Tensors:
        """Returns the model's outputs for every row, with the dropout masks that the gradient pass will use."""
        rows = batch["input_ids"].shape[0]

        def forward(micro: Tensors, active: tf.Tensor, seed: tf.Tensor) -> Tensors:
            return self.model(self._inputs(micro, active), mode=self._mode(seed))

        run = tf.function(forward, jit_compile=self.execution.compile or None, autograph=False)
        size = self.execution.micro_batch_size

        def scattered(micro: Tensors, active: tf.Tensor, indices: tf.Tensor, seed: tf.Tensor) -> Tensors:
            outputs = run(micro, active, seed).items()
            return {
                name: tf.math.unsorted_segment_sum(_zero_inactive_rows(values, active), indices, rows)
                for name, values in outputs
            }

        def zeros() -> Tensors:
            traced = run.get_concrete_function(
                {name: v[:size] for name, v in batch.items()}, tf.ones([size], tf.bool), seed
            )
            return {name: tf.zeros([rows, *output.shape[1:]]) for name, output in traced.structured_outputs.items()}

        return self._sum_over_micro_batches(batch, seed, zeros, scattered)

    def _sum_over_micro_batches(
        self, batch: Tensors, seed: tf.Tensor, zeros: Callable[[], T], compute: Callable[..., T]
    ) -> T:
        """Sums `compute(micro-batch, mask of its active rows, their indices in the batch, its seed)`."""
        size, budget = self.execution.micro_batch_size, self.execution.token_budget
        rows = batch["input_ids"].shape[0]
        if size == rows and budget is None:
            return compute(batch, tf.ones([rows], tf.bool), tf.range(rows), seed)

        lengths = tf.reduce_sum(tf.reshape(batch["input_mask"], [rows, -1]), axis=1)

        def accumulate(start: tf.Tensor, total: T) -> tuple[tf.Tensor, T]:
            # Shapes stay fixed. Rows past the budget are blanked here, and begin the next micro-batch.
            wanted = start + tf.range(size)
            indices = tf.minimum(wanted, rows - 1)
            active = wanted < rows
            if budget is not None:
                active &= tf.cumsum(tf.gather(lengths, indices)) <= budget
            micro = {name: tf.gather(values, indices) for name, values in batch.items()}
            part = compute(micro, active, indices, fold_in(seed, start))
            return start + tf.reduce_sum(tf.cast(active, tf.int32)), tf.nest.map_structure(tf.add, total, part)

        return tf.while_loop(lambda start, _: start < rows, accumulate, (0, zeros()), parallel_iterations=1)[1]

    def _mode(self, seed: tf.Tensor) -> Mode:
        return Mode(True, seed, self.execution.skip_padding, self.execution.token_budget, self.execution.recompute)

    def _inputs(self, batch: Tensors, active: tf.Tensor) -> Tensors:
        return batch | {"input_mask": _zero_inactive_rows(batch["input_mask"], active)}

    def _micro_batch(
        self,
        batch: Tensors,
        active: tf.Tensor,
        counts: Tensors,
        seed: tf.Tensor,
        loss_scale: tf.Tensor,
        is_whole_batch: bool,
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """With `is_whole_batch`, the objective's `joint` reuses this forward pass, and needs none of its own."""
        weights = self.objective.weights(batch)
        inputs = self._inputs(batch, active)
        with tf.GradientTape() as tape:
            outputs = self.model(inputs, mode=self._mode(seed))
            if is_whole_batch and self.objective.joint:
                with tape.stop_recording():
                    batch = batch | self.objective.joint(batch, outputs)
            losses = self.objective.losses(batch, outputs)

            def mean(term: str) -> tf.Tensor:
                total = tf.reduce_sum(losses[term] * _zero_inactive_rows(weights[term], active))
                return tf.math.divide_no_nan(total, counts[term])

            loss = sum(map(mean, weights))
            scaled = loss * loss_scale
        gradients = tape.gradient(scaled, self.weights)
        if self.execution.recompute and tf.is_symbolic_tensor(scaled):
            free_gradients_with(scaled.graph)
        return loss, {
            name: dense_gradient(name, each, self.weights[name], self.rows) for name, each in gradients.items()
        }
