"""The original's Adam, bias-corrected AdamW and LAMB, on one schedule.

Keras's optimizers cannot serve: they always correct bias, and they clip before replicas have summed gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.training.options import Schedule
from bert_tf.training.used_rows import UsedRows, shape_of
from bert_tf.weights.stored import Arrays

BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-6


def learning_rate_at(schedule: Schedule, step: tf.Tensor) -> tf.Tensor:
    """The rate rises from 0 over the warm-up. Its linear decay counts from step 0, not from the warm-up's end."""
    step = tf.cast(step, tf.float32)
    rising, falling = step / max(schedule.num_warmup_steps, 1), 1 - step / schedule.num_train_steps
    return schedule.learning_rate * tf.where(step < schedule.num_warmup_steps, rising, tf.maximum(falling, 0.0))


def _decays(weight: tf.Variable) -> bool:
    """Weight decay leaves out biases and LayerNorm's scales."""
    return weight.shape.rank > 1


class _Scalars(NamedTuple):
    """The numbers of one update, which are computed once for all weights."""

    rate: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    beta_1_power: tf.Tensor
    beta_2_power: tf.Tensor
    kernel_epsilon: tf.Tensor


class Optimizer:
    """Create it in the strategy's scope. `slots` holds its whole state, under stable names.

    `rate_factor` gives each weight's rate, by its name, as a multiple of the schedule's.
    A table in `rows` has gradients and slots for those rows alone, since only weight decay changes its other rows.
    """

    def __init__(
        self,
        weights: dict[str, tf.Variable],
        schedule: Schedule,
        rate_factor: Callable[[str], float] | None = None,
        rows: UsedRows | None = None,
    ) -> None:
        self.weights = weights
        self.schedule = schedule
        self.rows = rows or {}
        self._rate_factors = {name: rate_factor(name) if rate_factor else 1.0 for name in weights}
        self._schedule_speed = tf.Variable(1.0, trainable=False)

        def zeros(name: str) -> tf.Variable:
            return tf.Variable(tf.zeros(shape_of(name, weights[name], self.rows)), trainable=False)

        self.slots = {f"{name}.{moment}": zeros(name) for name in weights for moment in ("adam_m", "adam_v")}
        self._gathered = {name: zeros(name) for name in self.rows}  # Adam's kernel takes only whole variables.

    def slot_arrays(self) -> Arrays:
        """Returns each slot in the shape of its whole weight, with zeros for unused rows."""
        arrays = {name: slot.numpy() for name, slot in self.slots.items()}
        for name, values in arrays.items():
            if (weight := name.rpartition(".")[0]) in self.rows:
                arrays[name] = np.zeros(self.weights[weight].shape, np.float32)
                arrays[name][self.rows[weight]] = values
        return arrays

    def assign_slots(self, arrays: Arrays) -> None:
        for name, slot in self.slots.items():
            weight = name.rpartition(".")[0]
            slot.assign(arrays[name][self.rows[weight]] if weight in self.rows else arrays[name])

    def rate_at(self, step: tf.Tensor) -> tf.Tensor:
        return learning_rate_at(self.schedule, tf.cast(step, tf.float32) * self._schedule_speed)

    def reset(self, steps: int) -> None:
        """Starts over, and runs through the schedule in this many steps."""
        self._schedule_speed.assign(self.schedule.num_train_steps / steps)
        for slot in self.slots.values():
            slot.assign(tf.zeros(slot.shape))

    def apply(self, gradients: dict[str, tf.Tensor], step: tf.Tensor, usable: tf.Tensor) -> None:
        """Runs on each replica, with the same summed gradients. Unless `usable`, they are zero and nothing changes."""
        rate = tf.where(usable, self.rate_at(step), 0.0)
        betas = tf.where(usable, [BETA_1, BETA_2], 1.0)
        # Adam divides its moments by (1 - beta ** t). A power of 0 turns that correction off.
        corrects = self.schedule.optimizer != "bert_adam"
        powers = tf.pow([BETA_1, BETA_2], tf.cast(step + 1, tf.float32)) if corrects else tf.zeros(2)
        update = _lamb if self.schedule.optimizer == "lamb" else _adam
        beta_1, beta_2 = tf.unstack(betas)
        power_1, power_2 = tf.unstack(powers)
        epsilon = EPSILON * tf.sqrt(1 - power_2)  # Adam's kernel adds it before bias correction, and AdamW after.
        scalars = {
            factor: _Scalars(rate * factor, beta_1, beta_2, power_1, power_2, epsilon)
            for factor in dict.fromkeys(self._rate_factors.values())
        }
        for name, weight in self.weights.items():
            # A handle is this replica's own copy of a variable. Every replica makes the same change to its copy.
            handles = weight.handle, self.slots[f"{name}.adam_m"].handle, self.slots[f"{name}.adam_v"].handle
            decay = self.schedule.weight_decay if _decays(weight) else 0.0
            apply = partial(self._adam_on_rows, name) if name in self.rows else update
            apply(*handles, gradients[name], decay, scalars[self._rate_factors[name]])

    def _adam_on_rows(
        self,
        name: str,
        weight: tf.Tensor,
        m: tf.Tensor,
        v: tf.Tensor,
        gradient: tf.Tensor,
        decay: float,
        scalars: _Scalars,
    ) -> None:
        """Updates a gathered copy of the rows. A sparse update would make TensorFlow copy the table at every read."""
        table = _decayed(_read(weight), scalars.rate, decay)
        rows = self.rows[name]
        part = self._gathered[name].handle
        tf.raw_ops.AssignVariableOp(resource=part, value=tf.gather(table, rows))
        _adam(part, m, v, gradient, 0.0, scalars)
        tf.raw_ops.AssignVariableOp(
            resource=weight, value=tf.tensor_scatter_nd_update(table, rows[:, None], _read(part))
        )


def _adam(weight: tf.Tensor, m: tf.Tensor, v: tf.Tensor, gradient: tf.Tensor, decay: float, scalars: _Scalars) -> None:
    if decay:
        tf.raw_ops.AssignVariableOp(resource=weight, value=_decayed(_read(weight), scalars.rate, decay))
    tf.raw_ops.ResourceApplyAdam(
        var=weight,
        m=m,
        v=v,
        beta1_power=scalars.beta_1_power,
        beta2_power=scalars.beta_2_power,
        lr=scalars.rate,
        beta1=scalars.beta_1,
        beta2=scalars.beta_2,
        epsilon=scalars.kernel_epsilon,
        grad=gradient,
    )


def _lamb(weight: tf.Tensor, m: tf.Tensor, v: tf.Tensor, gradient: tf.Tensor, decay: float, scalars: _Scalars) -> None:
    rate, beta_1, beta_2, power_1, power_2, _ = scalars
    value = _read(weight)
    mean = beta_1 * _read(m) + (1 - beta_1) * gradient
    square = beta_2 * _read(v) + (1 - beta_2) * tf.square(gradient)
    change = mean / (1 - power_1) / (tf.sqrt(square / (1 - power_2)) + EPSILON) + decay * value
    if gradient.shape.rank == 2:  # The trust ratio leaves out biases and LayerNorm, as the decay does.
        weight_norm, change_norm = tf.norm(value), tf.norm(change)
        rate *= tf.where((weight_norm > 0) & (change_norm > 0), weight_norm / change_norm, 1.0)
    for handle, new in ((m, mean), (v, square), (weight, value - rate * change)):
        tf.raw_ops.AssignVariableOp(resource=handle, value=new)


def _decayed(value: tf.Tensor, rate: tf.Tensor, decay: float) -> tf.Tensor:
    """Subtracts the decay, since float32 would round the factor 1 - rate * decay coarsely."""
    return value - value * (rate * decay) if decay else value


def _read(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
