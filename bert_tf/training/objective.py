"""What a task tells the trainer about its loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bert_tf.lazy import tf

Tensor = Any
Tensors = dict[str, Tensor]
_TEMPERATURE = 2.0


class Objective(NamedTuple):
    """A task's loss, in named terms. Each term is a weighted mean over the whole global batch.

    `weights(batch)` and `losses(batch, outputs)` give, for each term, tensors of one shape [batch, ...].
    Where a row's loss depends on other rows, `joint(batch, outputs)` first sees the whole global batch, with no
    gradients. It gives tensors [batch, ...], which are added to the batch that `losses` gets.
    """

    weights: Callable[[Tensors], Tensors]
    losses: Callable[[Tensors, Tensors], Tensors]
    joint: Callable[[Tensors, Tensors], Tensors] | None = None


def one_weight_each(batch: Tensors) -> Tensors:
    return {"loss": tf.ones(tf.shape(batch["input_ids"])[:1])}


def softened_divergence(targets: Tensors, outputs: Tensors) -> Tensor:
    """Returns the KL divergence from a teacher's probabilities at a raised temperature (Hinton et al., 2015)."""
    total = 0.0
    for name, teacher_logits in targets.items():
        teacher, student = (tf.nn.log_softmax(logits / _TEMPERATURE) for logits in (teacher_logits, outputs[name]))
        total += tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=-1)
    return total * _TEMPERATURE**2 / len(targets)
