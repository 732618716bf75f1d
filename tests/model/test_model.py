import dataclasses
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import EXPECTED, TF1, largest_difference

import bert_tf
from bert_tf.model import kernels
from bert_tf.model.config import FROZEN_FEATURES, Head
from bert_tf.model.encoder import Mode
from bert_tf.tasks.loading import build_model
from bert_tf.weights.stored import ModelSpec

CONFIG = bert_tf.BertConfig.from_json_file(TF1 / "bert_config.json")
INPUTS = {name: np.array(EXPECTED[name], np.int32) for name in ("input_ids", "input_mask", "segment_ids")}
REAL = INPUTS["input_mask"] > 0


@pytest.fixture(scope="module")
def encoder():
    return bert_tf.load(TF1).encoder()


def test_encoder_matches_the_original(encoder):
    outputs = encoder(INPUTS)
    assert np.abs(outputs["sequence_output"].numpy() - EXPECTED["sequence_output"])[REAL].max() < 1e-5
    assert np.abs(outputs["pooled_output"].numpy() - EXPECTED["pooled_output"]).max() < 1e-5
    assert not outputs["sequence_output"].numpy()[~REAL].any()


def test_the_erf_gelu_differs_as_it_does_in_the_original(encoder):
    erf = bert_tf.BertEncoder(dataclasses.replace(CONFIG, hidden_act="gelu"))
    erf.set_weights(encoder.get_weights())
    difference = np.abs(erf(INPUTS)["sequence_output"].numpy() - EXPECTED["sequence_output"])[REAL].max()
    assert difference == pytest.approx(EXPECTED["max_abs_diff_on_real_tokens_if_erf_gelu"], rel=0.05)


@pytest.mark.parametrize(
    "mode", [Mode(skip_padding=True), Mode(skip_padding=False, token_budget=40), Mode(recompute=True)]
)
def test_every_layout_gives_the_padded_outputs_and_gradients(encoder, mode):
    inputs = INPUTS | {"input_mask": INPUTS["input_mask"] * (np.arange(20) != 1)}  # With a hole.
    positions = np.array([[0, 17], [5, 2], [2, 2]])
    direction = np.random.default_rng(0).normal(size=(3, 20, 32)).astype(np.float32)

    def run(mode):
        with tf.GradientTape() as tape:
            (states,), picked = encoder.hidden_states(inputs, mode), encoder.states_at(inputs, mode, positions)
            loss = tf.reduce_mean(states * direction) + tf.reduce_mean(encoder.pool(picked[:, 1]))
        assert np.allclose(picked, tf.gather(states, positions, batch_dims=1), atol=1e-5)
        gradients = tape.gradient(loss, [weight.value for weight in encoder.trainable_weights])
        return dict(enumerate([states, *map(tf.convert_to_tensor, gradients)]))

    assert largest_difference(run(mode), run(Mode(skip_padding=False))) < 1e-5


def test_recomputation_serves_a_head_that_reads_every_token(encoder):
    def gradients(recompute):
        with tf.GradientTape() as tape:
            (states,) = encoder.hidden_states(INPUTS, Mode(training=True, recompute=recompute))
            loss = tf.reduce_mean(states[:, :, 0])
        weights = [weight.value for weight in encoder.blocks[0].trainable_weights]
        return dict(enumerate(tape.gradient(loss, weights)))

    assert largest_difference(tf.function(gradients, autograph=False)(True), gradients(False)) < 1e-6


def test_examples_that_share_a_row_do_not_see_each_other(encoder):
    row = {name: values[REAL][None] for name, values in INPUTS.items()}
    row["example_ids"], row["position_ids"] = (index[None] for index in np.nonzero(REAL))
    assert np.abs(encoder(row)["sequence_output"][0] - np.array(EXPECTED["sequence_output"])[REAL]).max() < 1e-5


def test_left_to_right_outputs_ignore_later_tokens():
    encoder = bert_tf.BertEncoder(dataclasses.replace(CONFIG, causal=True))
    changed = INPUTS | {"input_ids": np.where(np.arange(20) == 9, 200, INPUTS["input_ids"])}
    first, second = encoder(INPUTS), encoder(changed)
    moved = np.abs(first["sequence_output"] - second["sequence_output"])[0].max(axis=1)
    assert not moved[:9].any() and moved[9:18].all()
    assert np.abs(first["pooled_output"] - second["pooled_output"])[0].max() > 0
    picked = encoder.states_at(INPUTS, Mode(), np.full((3, 1), 2))
    assert np.allclose(picked[:, 0], first["sequence_output"][:, 2], atol=1e-5)


@pytest.mark.slow
def test_base_has_the_papers_size():
    assert bert_tf.BertEncoder(bert_tf.BertConfig.preset("base")).count_params() == 109_482_240


def test_dropout_has_its_rate_and_follows_its_seed():
    ones = tf.ones([301, 333])
    first, again, other = (kernels.dropout(ones, 0.1, tf.constant([seed, 0])).numpy() for seed in (1, 1, 2))
    assert (first == again).all() and np.mean((first == 0) & (other == 0)) == pytest.approx(0.01, abs=0.002)
    assert np.mean(first == 0) == pytest.approx(0.1, abs=0.004) and first.mean() == pytest.approx(1, abs=0.005)


def test_a_seed_drops_the_same_values_as_in_every_release():
    """Else a run that an earlier release began would not resume to the same weights."""
    dropped = np.flatnonzero(kernels.dropout(tf.ones([8, 8]), 0.1, tf.constant([1, 2])) == 0)
    assert dropped.tolist() == [2, 4, 6]


@pytest.mark.slow
def test_the_encoder_fits_and_saves_inside_a_users_model(tmp_path):
    keras.utils.set_random_seed(0)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    model = keras.Model(inputs, keras.layers.Dense(3)(bert_tf.BertEncoder(CONFIG)(inputs)["pooled_output"]))
    model.compile(keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit({name: np.tile(v, (40, 1)) for name, v in INPUTS.items()}, np.arange(120) % 3, batch_size=6, verbose=0)
    logits = model.predict(INPUTS, verbose=0)
    assert list(logits.argmax(axis=1)) == [0, 1, 2]
    assert not np.allclose(model(INPUTS, training=True), model(INPUTS, training=True))
    model.save(tmp_path / "model.keras")
    assert np.allclose(keras.saving.load_model(tmp_path / "model.keras")(INPUTS), logits, atol=1e-5)


@pytest.mark.parametrize("choice", FROZEN_FEATURES)
def test_feature_based_models_train_only_their_head(choice):
    model = build_model(
        ModelSpec(CONFIG, Head("entities", ("O", "B-X"), bilstm_layers=1, bilstm_size=8, frozen_features=choice))
    )
    trained = {name for name, weight in model.named_weights().items() if weight.trainable}
    lstm = {
        f"bilstm.0.{way}_lstm.lstm_cell.{leaf}"
        for way in ("forward", "backward")
        for leaf in ("weight", "recurrent_kernel", "bias")
    }
    assert trained == lstm | {"classifier.weight", "classifier.bias"} | (
        {"layer_mix"} if "weighted" in choice else set()
    )
    short = {name: values[1:2, :12] for name, values in INPUTS.items()}
    assert np.allclose(model(INPUTS, mode=Mode())["logits"][1, :12], model(short, mode=Mode())["logits"][0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_layers_run_on_other_backends_without_tensorflow(backend, encoder, tmp_path):
    np.savez(tmp_path / "weights.npz", *encoder.get_weights())
    code = f"""
import sys; sys.modules["tensorflow"] = None
import json, keras, numpy as np, bert_tf
expected = json.load(open("{TF1}/expected.json"))
encoder = bert_tf.BertEncoder(bert_tf.BertConfig.from_json_file("{TF1}/bert_config.json"))
encoder.set_weights(list(np.load("{tmp_path}/weights.npz").values()))
inputs = {{name: np.array(expected[name]) for name in {list(INPUTS)}}}
pooled = [keras.ops.convert_to_numpy(encoder(inputs, training=t)["pooled_output"]) for t in (False, True)]
assert np.abs(pooled[0] - expected["pooled_output"]).max() < 1e-5 < np.abs(pooled[0] - pooled[1]).max()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"KERAS_BACKEND": backend}, check=True)
