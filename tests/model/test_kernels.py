"""The hand-written gradients, against autodiff of the plain operations."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from helpers import largest_difference

from bert_tf.model.config import GELU_ERF, GELU_TANH, BertConfig
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import word_losses
from bert_tf.tasks.loading import build_model
from bert_tf.tasks.pretraining.objective import OBJECTIVE
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.stored import ModelSpec

CONFIG = BertConfig(50, 16, 3, 4, 24, hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.3)


@pytest.mark.parametrize(
    ("changes", "budget", "precision"),
    [
        ({"hidden_act": GELU_ERF}, None, "float32"),
        ({"hidden_act": GELU_TANH, "causal": True}, 20, "float32"),
        ({}, None, "bfloat16"),
    ],
)
def test_training_gives_the_losses_and_gradients_of_the_plain_padded_pass(changes, budget, precision):
    rng = np.random.default_rng(0)
    mask = np.array([[1] * 7 + [0], [0] * 8, [1] * 3 + [0] * 5, [1, 1, 1, 0, 1, 1, 0, 0]], np.int32)
    batch = {
        "input_ids": rng.integers(1, 50, mask.shape, np.int32),
        "input_mask": mask,
        "masked_lm_positions": np.array([[1, 6], [0, 0], [2, 0], [4, 5]], np.int32),
        "masked_lm_ids": np.array([[7, 7], [0, 0], [9, 0], [7, 49]], np.int32),
        "masked_lm_weights": np.array([[1, 0.5], [0, 0], [1, 0], [1, 2]], np.float32),
    }
    batch = {name: tf.constant(values) for name, values in batch.items()}
    model = build_model(
        ModelSpec(dataclasses.replace(CONFIG, **changes), PreTrainingHead(next_sentence=False)), precision
    )
    weights = {name: weight.value for name, weight in model.named_weights().items()}
    for weight in weights.values():
        weight.assign_add(rng.normal(0, 0.1, weight.shape))

    def gradients(mode):
        with tf.GradientTape() as tape:
            losses = OBJECTIVE.losses(batch, model(batch, mode=mode))["masked_lm"] * batch["masked_lm_weights"]
            loss = tf.reduce_mean(losses)
        return {"losses": losses} | {n: tf.convert_to_tensor(g) for n, g in tape.gradient(loss, weights).items()}

    tolerance = 1e-5 if precision == "float32" else 0.05
    plain = gradients(Mode(skip_padding=False))
    assert np.abs(plain["bert.encoder.layer.0.attention.self.key.weight"]).max() > 1e-3
    assert largest_difference(plain, gradients(Mode(True, tf.constant([1, 2]), budget is None, budget))) < tolerance


@pytest.mark.parametrize(("weight", "loss"), [(1.0, 400.0), (0.0, 0.0)])
def test_a_hopeless_word_has_a_finite_loss_and_an_unused_one_none(weight, loss):
    words, table = tf.constant([[200.0]]), tf.constant([[1.0], [-1.0]])
    with tf.GradientTape() as tape:
        tape.watch(words)
        losses = word_losses(words, table, tf.zeros(2), tf.constant([[1]]), tf.constant([[weight]]), True)
    assert losses.numpy().tolist() == [[loss]]
    assert tf.convert_to_tensor(tape.gradient(losses, words)).numpy().tolist() == [[2 * weight]]
