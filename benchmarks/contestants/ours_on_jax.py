"""bert-tf's model on Keras's JAX backend, in bfloat16, packed and compiled as the runners do it on an accelerator.

The runners need TensorFlow, so the loss and the optimizer here are Keras's.
"""

import os
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.contest import Play
from bert_tf.model.config import Head, Task


def train(folder: Path) -> Play:
    os.environ.update(KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import jax
    import keras

    from bert_tf.model.encoder import Mode
    from bert_tf.model.heads import build_model

    work = workloads.read_work(folder)
    head = Head(Task.PRETRAINING) if work.pretrains else Head(Task.CLASSIFICATION, ("0", "1"))
    model, optimizer = build_model(work.config, head, "bfloat16"), workloads.keras_optimizer(keras)
    optimizer.build(model.trainable_variables)
    budget = -(-max(int(batch["input_mask"].sum()) for batches in work.rounds for batch in batches) // 128) * 128
    fixed = [variable.value for variable in model.non_trainable_variables]

    def cross_entropy(labels: Any, logits: Any) -> Any:
        return keras.ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def loss_of(weights: list, batch: dict, seed: Any) -> Any:
        outputs, _ = model.stateless_call(weights, fixed, batch, mode=Mode(seed, False, budget))
        if not work.pretrains:
            return cross_entropy(batch["label_ids"][:, 0], outputs["logits"]).mean()
        words = cross_entropy(batch["masked_lm_ids"], outputs["masked_lm_logits"]) * batch["masked_lm_weights"]
        order = cross_entropy(batch["next_sentence_labels"], outputs["next_sentence_logits"])
        return words.sum() / batch["masked_lm_weights"].sum() + order.mean()

    def update(weights: list, slots: list, batch: dict) -> tuple:
        seed = jax.numpy.stack([0, slots[0]]).astype("uint32")  # The first slot counts the steps.
        loss, gradients = jax.value_and_grad(loss_of)(weights, batch, seed)
        return loss, optimizer.stateless_apply(slots, gradients, weights)

    compiled = jax.jit(update, donate_argnums=(0, 1))
    state = [[variable.value for variable in group] for group in (model.trainable_variables, optimizer.variables)]

    def step(batch: dict) -> Any:
        loss, state[:] = compiled(*state, batch)
        return loss

    return workloads.playing(work, step)
