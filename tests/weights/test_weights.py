import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from helpers import EXPECTED, TF1, TINY, hub, largest_difference, refused_afresh, without_checksums, write
from official.nlp.modeling import layers, models, networks

import bert_tf
from bert_tf.model.encoder import Mode
from bert_tf.tasks.loading import load_model
from bert_tf.weights.options import ModelDetails
from bert_tf.weights.sources import open_model
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.io.console import InputError

INPUTS = {name: np.array(EXPECTED[name], np.int32) for name in ("input_ids", "input_mask", "segment_ids")}
REAL = INPUTS["input_mask"] > 0


def opened(path, **choice):
    return open_model(str(path), ModelDetails(**choice))


def live(path):
    source = opened(path)
    return load_model(source.spec, source, will_train=False)


@pytest.fixture
def folder(cli, tmp_path):
    cli("convert", model=TF1, output_dir=tmp_path / "folder")
    return without_checksums(tmp_path / "folder")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_round_trip_gives_back_the_originals_checkpoint(cli, folder, tmp_path):
    assert json.loads((folder / "config.json").read_text())["hidden_act"] == "gelu_pytorch_tanh"
    cli("convert", model=folder, output_dir=tmp_path / "tf1", format="google")
    ours, original = (tf.train.load_checkpoint(str(path / "bert_model.ckpt")) for path in (tmp_path / "tf1", TF1))
    assert ours.get_variable_to_shape_map() == EXPECTED["variables"]
    assert all(np.array_equal(ours.get_tensor(name), original.get_tensor(name)) for name in EXPECTED["variables"])
    assert json.loads((tmp_path / "tf1/bert_config.json").read_text()) == json.loads(
        (TF1 / "bert_config.json").read_text()
    )


def test_sharded_half_precision_and_old_spellings_open_alike(folder):
    expected = {
        name: tensor.astype(np.float16) for name, tensor in read_tensors(str(folder / "model.safetensors")).items()
    }
    old = {
        n.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for n, t in expected.items()
    }
    old["cls.predictions.decoder.bias"] = old.pop("cls.predictions.bias")
    shards = {name: f"model-0000{index % 2}.safetensors" for index, name in enumerate(old)}
    for shard in set(shards.values()):
        write_tensors(str(folder / shard), {name: old[name] for name in old if shards[name] == shard})
    write(folder / "model.safetensors.index.json", json.dumps({"weight_map": shards}))
    (folder / "model.safetensors").unlink()
    assert largest_difference(opened(folder).tensors, expected) == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pretrainer", "pretrainer_v2", "classifier", "span_labeler"])
def test_model_garden_checkpoints_match_the_garden(kind, tmp_path):
    tf_keras.utils.set_random_seed(0)
    gelu = lambda x: tf.nn.gelu(x, approximate=True)  # noqa: E731
    shape = {"hidden_size": 16, "num_layers": 2, "num_attention_heads": 4, "inner_dim": 24, "max_sequence_length": 20}
    encoder_class = networks.BertEncoderV2 if kind == "pretrainer_v2" else networks.BertEncoder
    encoder = encoder_class(vocab_size=315, type_vocab_size=2, inner_activation=gelu, **shape)
    positions = np.array([[1, 2]] * 3, np.int32)
    inputs = dict(
        zip(("input_word_ids", "input_mask", "input_type_ids"), map(tf.constant, INPUTS.values()), strict=True)
    )
    if kind == "pretrainer":
        model, feed = models.BertPretrainer(encoder, 2, 2, activation=gelu), [*inputs.values(), positions]
    elif kind == "pretrainer_v2":
        heads = [layers.ClassificationHead(16, 2, name="next_sentence")]
        model, feed = (
            models.BertPretrainerV2(encoder, gelu, classification_heads=heads),
            inputs | {"masked_lm_positions": positions},
        )
    else:
        model = models.BertClassifier(encoder, 3) if kind == "classifier" else models.BertSpanLabeler(encoder)
        feed = list(inputs.values())
    model(feed)
    for weight in model.weights:
        weight.assign_add(0.2 * tf.random.normal(weight.shape))
    tf.train.Checkpoint(model=model).save(str(tmp_path / "ckpt"))

    ours, theirs = live(tmp_path), model(feed)
    outputs = ours(INPUTS | {"masked_lm_positions": positions}, mode=Mode())
    sequence = encoder(inputs)["sequence_output"] if kind == "pretrainer_v2" else encoder(list(inputs.values()))[0]
    pairs = [(ours.encoder(INPUTS)["sequence_output"][REAL], sequence[REAL])]
    if kind == "span_labeler":
        pairs += [
            (outputs[f"{side}_logits"][REAL], logits[REAL])
            for side, logits in zip(("start", "end"), theirs, strict=True)
        ]
    elif kind == "classifier":
        pairs += [(outputs["logits"], theirs)]
    else:
        names = ("masked_lm", "classification") if kind == "pretrainer" else ("mlm_logits", "next_sentence")
        pairs += [(outputs["masked_lm_logits"], theirs[names[0]]), (outputs["next_sentence_logits"], theirs[names[1]])]
    assert all(np.abs(a - b).max() < 1e-5 for a, b in pairs)


def test_casing_follows_the_model_and_a_contradiction_is_refused(folder, capsys):
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert opened(folder).spec.tokenizer().tokenize("The") == ["[UNK]"] and not capsys.readouterr().err
    with pytest.raises(InputError, match="was trained cased"):
        opened(folder, do_lower_case=True)
    (folder / "tokenizer_config.json").unlink()
    assert opened(folder).spec.do_lower_case
    write(folder / "vocab.txt", (folder / "vocab.txt").read_text().replace("\nb", "\nB"))
    assert not opened(folder).spec.do_lower_case


@pytest.mark.slow
def test_the_gelu_follows_the_source():
    assert opened(TF1 / "bert_model.ckpt.index").spec.config.hidden_act == "gelu_pytorch_tanh"
    assert opened(hub(TINY), bert_config_file="tiny").spec.config.hidden_act == "gelu"


def test_unusable_models_are_refused(refused, folder, tmp_path):
    def variant(name):
        return shutil.copytree(folder, tmp_path / name)

    tensors = read_tensors(str(folder / "model.safetensors"))
    for kind in ("albert",):
        edit_json(variant(kind) / "config.json", model_type=kind)
    write_tensors(
        str(variant("holed") / "model.safetensors"), {n: t for n, t in tensors.items() if ".1.output" not in n}
    )
    write_tensors(str(variant("headless") / "model.safetensors"), {n: t for n, t in tensors.items() if n[:3] == "cls"})
    (variant("cut") / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-50])
    (variant("pickled") / "model.safetensors").rename(tmp_path / "pickled/pytorch_model.bin")
    edit_json(variant("shallow") / "config.json", num_hidden_layers=1)
    edit_json(variant("future") / "config.json", bert_tf={"format_version": 99})
    (shutil.copytree(TF1, tmp_path / "tf1") / "bert_model.ckpt.data-00000-of-00001").write_bytes(b"x" * 999)
    cases = {
        "albert": "albert model, which bert-tf lacks",
        "holed": "lacks 4 of the 37 encoder weights",
        "headless": "no BERT encoder weights",
        "cut": "truncated",
        "pickled": "never opened",
        "shallow": "no place for bert.encoder.layer.1",
        "future": "newer bert-tf",
        "tf1": "incomplete or corrupt",
        "nothing": "does not exist",
    }
    for name, message in cases.items():
        assert message in refused("convert", model=tmp_path / name, output_dir=tmp_path / "out")
    assert "not empty" in refused("convert", model=TF1, output_dir=folder)


@pytest.mark.slow
def test_an_unreachable_hub_says_how_to_pass_a_folder(tmp_path):
    with socket.socket() as closed:  # Bound but not listening.
        closed.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        flags = {"input_file": TF1 / "corpus.txt", "output_file": tmp_path / "r", "vocab_file": "some/model"}
        message = refused_afresh("create-pretraining-data", env, **flags)
    assert "cannot be reached" in message and "local folder" in message and message.count("\n") == 1


@pytest.mark.slow
def test_published_tiny_fills_a_mask_without_pytorch():
    hub(TINY)
    code = f"import sys, bert_tf; print(bert_tf.load('{TINY}').predict('new [MASK] city'))"
    code += "; assert 'torch' not in sys.modules"
    assert "'york'" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_loaded_encoder_is_a_trainable_copy():
    predictor = bert_tf.load(TF1, task="embedding")
    before, encoder = predictor.predict("the dog"), predictor.encoder()
    encoder.trainable_weights[0].assign(0 * encoder.trainable_weights[0].value)
    assert predictor.predict("the dog") == before and len(encoder.trainable_weights) == 39
