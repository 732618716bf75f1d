"""The training step, and the loop that repeats it on the device."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import tensorflow as tf

from bert_tf.model.kernels import Tensors, freed_with_its_graph
from bert_tf.training.cluster import Cluster, Transfer
from bert_tf.training.gradients import Gradients, fold_in
from bert_tf.training.grappler import repeatable_sums
from bert_tf.training.optimizers import Optimizer
from data_prep.text.sequences import SEQUENCE_INPUTS

_INITIAL_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 1000
T = TypeVar("T")


class StepTotals(NamedTuple):
    """The mean loss of the steps in one call, their count of real tokens, and whether any of them diverged."""

    loss: float
    tokens: int
    diverged: bool


def _replica_local(value: float | int) -> tf.Variable:
    """Makes a variable that each replica updates by itself. They all compute the same value."""
    return tf.Variable(
        value,
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )


def _sum_over_replicas(values: T) -> T:
    sums = tf.distribute.get_replica_context().all_reduce("sum", values)
    freed_with_its_graph(tf.nest.flatten(sums)[0])  # All of the sums share one custom gradient.
    return sums


class Counters:
    """The training state besides weights and optimizer slots. The loss is scaled only in float16."""

    def __init__(self, precision: str) -> None:
        self.scales_loss = precision == "float16"
        self.step = _replica_local(0)
        self.loss_scale = _replica_local(_INITIAL_LOSS_SCALE if self.scales_loss else 1.0)
        self.steps_since_overflow = _replica_local(0)

    def reset(self) -> None:
        self.step.assign(0)
        self.loss_scale.assign(_INITIAL_LOSS_SCALE if self.scales_loss else 1.0)
        self.steps_since_overflow.assign(0)


class Stepper:
    """Runs training steps on the devices. Create it in the strategy's scope."""

    def __init__(self, cluster: Cluster, gradients: Gradients, optimizer: Optimizer, counters: Counters) -> None:
        self.cluster = cluster
        self.gradients = gradients
        self.optimizer = optimizer
        self.counters = counters
        self._loss = _replica_local(0.0)
        self._tokens = _replica_local(0.0)
        self._failures = _replica_local(0)
        self.device_loop = tf.function(self._steps, autograph=False)

    def run(self, transfer: Transfer) -> StepTotals:
        """Takes one step for each batch, with no return to Python in between."""
        for total in (self._loss, self._tokens, self._failures):
            total.assign(tf.zeros([], total.dtype))
        # On a CPU, Grappler's other passes would double the wait for the first step, and make no step faster.
        with repeatable_sums(only_fuses=not (self.cluster.accelerated or self.cluster.xla)):
            self.device_loop(transfer.iterator, tf.constant(transfer.steps))
        return StepTotals(
            float(self._loss.numpy()) / transfer.steps, int(self._tokens.numpy()), self._failures.numpy() > 0
        )

    def _steps(self, iterator: Iterator[Tensors], count: tf.Tensor) -> None:
        """Orbit has such a loop, but it imports Keras 2 and needs AutoGraph, which together take about a second."""

        def step(done: tf.Tensor) -> list[tf.Tensor]:
            self.cluster.strategy.run(self._replica_step, args=(next(iterator),))
            return [done + 1]

        tf.while_loop(lambda done: done < count, step, [0])

    def _replica_step(self, batch: Tensors) -> None:
        replicas = tf.distribute.get_replica_context()
        counters = self.counters
        schedule = self.optimizer.schedule
        step = counters.step.read_value()
        loss_scale = counters.loss_scale.read_value()

        weights = self.gradients.objective.weights(batch)
        sizes = {term: tf.reduce_sum(values) for term, values in weights.items()}
        counts, tokens = _sum_over_replicas((sizes, tf.cast(tf.reduce_sum(batch["input_mask"]), tf.float32)))

        seed = fold_in(fold_in(tf.constant([schedule.random_seed, 0]), step), replicas.replica_id_in_sync_group)
        if self.gradients.objective.joint and not self.gradients.sees_whole_batch(batch):
            batch = batch | self._joint(batch, seed)
        loss, gradients = _sum_over_replicas(self.gradients(batch, counts, seed, loss_scale))

        # Clipping follows the all-reduce, so that all replicas see the same norm and the same overflow.
        norm = tf.linalg.global_norm(list(gradients.values())) / loss_scale
        finite = tf.math.is_finite(norm)
        factor = schedule.max_grad_norm / tf.maximum(norm, schedule.max_grad_norm) / loss_scale
        gradients = {name: gradient * factor for name, gradient in gradients.items()}
        failed = ~(finite & tf.math.is_finite(loss))
        if counters.scales_loss:
            gradients = {name: tf.where(finite, gradient, 0.0) for name, gradient in gradients.items()}
            failed = ~tf.math.is_finite(loss) | (~finite & (loss_scale <= 1))
            self._adjust_loss_scale(loss_scale, finite)
        self.optimizer.apply(gradients, step, usable=finite)

        counters.step.assign_add(1)
        self._loss.assign_add(loss)
        self._tokens.assign_add(tokens)
        self._failures.assign_add(tf.cast(failed, tf.int32))

    def _joint(self, batch: Tensors, seed: tf.Tensor) -> Tensors:
        """Applies the objective's `joint` to the global batch, and returns this replica's rows of the result."""
        replicas = tf.distribute.get_replica_context()
        joint = self.gradients.objective.joint
        assert joint
        rows = batch["input_ids"].shape[0]
        own_rows = replicas.replica_id_in_sync_group * rows + tf.range(rows)

        def all_gather(values: tf.Tensor) -> tf.Tensor:
            """Gathers by a float32 all-reduce, which every device supports. Integers below 2 ** 24 stay exact."""
            placed = tf.math.unsorted_segment_sum(
                tf.cast(values, tf.float32), own_rows, rows * replicas.num_replicas_in_sync
            )
            return tf.cast(_sum_over_replicas(placed), values.dtype)

        labels = {name: values for name, values in batch.items() if name not in SEQUENCE_INPUTS}
        gathered = tf.nest.map_structure(all_gather, (labels, self.gradients.outputs(batch, seed)))
        return {name: tf.gather(values, own_rows) for name, values in joint(*gathered).items()}

    def _adjust_loss_scale(self, scale: tf.Tensor, finite: tf.Tensor) -> None:
        streak = tf.where(finite, self.counters.steps_since_overflow.read_value() + 1, 0)
        doubles = streak == _STEPS_BEFORE_DOUBLING
        self.counters.loss_scale.assign(scale * tf.where(finite, tf.where(doubles, 2.0, 1.0), 0.5))
        self.counters.steps_since_overflow.assign(tf.where(doubles, 0, streak))
