import errno
import gzip
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    EXPECTED,
    NEW_MODEL,
    ROOT,
    SHALLOW,
    TF1,
    largest_difference,
    model_bytes,
    read_records,
    scores,
    weights,
    write,
)

import bert_tf
from bert_tf.model.config import BertConfig
from bert_tf.tasks.loading import build_model
from bert_tf.tasks.pretraining.objective import with_next_token_targets
from bert_tf.tasks.pretraining.start import looking_at_neighbours
from bert_tf.training import checkpoints
from bert_tf.training.cluster import Cluster
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.stored import ModelSpec
from bert_tf.weights.transfer import tensors_of
from data_prep.io import atomic

CREATE = "create-pretraining-data"


@pytest.fixture
def batches_seen(monkeypatch):
    seen, send = [], Cluster.distribute
    monkeypatch.setattr(Cluster, "distribute", lambda self, batches: seen.extend(batches) or send(self, batches))
    return seen


def tensorboard(folder):
    events = [event for path in folder.iterdir() for event in tf.compat.v1.train.summary_iterator(str(path))]
    return {(v.tag, event.step): float(tf.make_ndarray(v.tensor)) for event in events for v in event.summary.value}


@pytest.mark.slow
@pytest.mark.parametrize("hardware", [{}, {"num_replicas": 2, "eval_batch_size": 7, "xla": True}])
def test_evaluation_matches_the_original(cli, pretraining, hardware):
    original = {"bert_config_file": TF1 / "bert_config.json", "init_checkpoint": TF1 / "bert_model.ckpt"}
    flags = pretraining | original | {"do_train": None, "max_seq_length": 32, "max_predictions_per_seq": 5}
    cli("pretrain", **flags, do_eval=True, **hardware)
    expected = {name: value for name, value in EXPECTED["eval"].items() if name.endswith(("loss", "accuracy"))}
    assert scores(flags["output_dir"]) == pytest.approx(expected | {"global_step": 100}, abs=1e-5)


@pytest.mark.slow
def test_from_scratch_to_a_complete_model_that_has_learned(cli, records, pretraining):
    cli(CREATE, **records, dupe_factor=20)
    run, file = pretraining["output_dir"], records["output_file"]
    size = {"bert_config_file": "tiny", "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    flags = pretraining | size | {"input_file": f"{file}*", "init_checkpoint": None, "num_train_steps": 90}
    cli("pretrain", **flags, eval_file=file, eval_steps=40, do_eval=True)
    assert scores(run)["masked_lm_loss"] < np.log(315) - 0.7 and scores(run)["global_step"] == 90
    assert (run / "model/vocab.txt").read_text().split() == (TF1 / "vocab.txt").read_text().split()
    assert bert_tf.BertConfig.from_json_file(run / "model/config.json").intermediate_size == 128
    assert {step for _, step in tensorboard(run / "tensorboard/eval")} == {40, 80, 90}
    assert ("tokens_per_second", 90) in tensorboard(run / "tensorboard/train")

    before = scores(run)
    assert "already finished" in cli("pretrain", **flags, do_eval=True) and scores(run) == before
    cli("pretrain", input_file=file, output_dir=run, do_eval=True)
    assert scores(run) == before


@pytest.mark.slow
def test_masking_at_training_is_fresh_each_epoch_and_the_same_on_any_replicas(
    cli, records, pretraining, tmp_path, batches_seen
):
    cli(CREATE, **records, mask_at_training=True, gzip_compress=True)
    flags = pretraining | {
        "input_file": records["output_file"],
        "dropout": 0,
        "masked_lm_prob": 0.3,
        "mask_token_prob": 0.9,
    }
    cli("pretrain", **flags)
    rows = np.concatenate([batch["input_ids"] for batch in batches_seen])
    assert len(np.unique(rows, axis=0)) == 128 and (rows == 9).sum() / (rows > 0).sum() == pytest.approx(0.27, abs=0.02)
    cli("pretrain", **flags | {"output_dir": tmp_path / "two"}, num_replicas=2, gradient_accumulation_steps=2)
    assert largest_difference(weights(tmp_path / "run"), weights(tmp_path / "two")) < 1e-5


@pytest.mark.slow
def test_the_recipe_switches_length_on_one_schedule(cli, records, pretraining, batches_seen):
    cli(CREATE, **records | {"max_seq_length": 64})
    flags = (
        pretraining | SHALLOW | {"num_train_steps": 20, "long_input_file": records["output_file"], "long_batch_size": 4}
    )
    cli("pretrain", **flags, optimizer="lamb")
    assert [batch["input_ids"].shape for batch in batches_seen] == [(32, 32)] * 18 + [(4, 64)] * 2
    assert tensorboard(flags["output_dir"] / "tensorboard/train")["learning_rate", 19] == pytest.approx(1e-3 * 2 / 20)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["base", "large"])
def test_the_papers_flag_files_parse_and_run_when_shrunk(cli, pretraining, size):
    small = {
        "init_checkpoint": None,
        "vocab_file": TF1,
        "num_hidden_layers": 1,
        "hidden_size": 48,
        "train_batch_size": 4,
    }
    flags = {"flagfile": ROOT / f"recipes/{size}.flags"} | pretraining | small | {"learning_rate": None}
    cli("pretrain", **flags, long_input_file=pretraining["input_file"])
    settings = json.loads((flags["output_dir"] / "run.json").read_text())
    assert (settings["learning_rate"], settings["num_attention_heads"]) == (1e-4, 12 if size == "base" else 16)


def test_next_token_targets_undo_the_masking():
    batch = read_records(TF1 / "pretrain.tfrecord")
    shifted = with_next_token_targets(batch)
    assert (batch["input_ids"] == 9).any() and not (shifted["input_ids"] == 9).any()
    assert (shifted["masked_lm_ids"] == shifted["input_ids"][:, 1:]).all()
    assert (shifted["masked_lm_weights"].sum(axis=1) == batch["input_mask"].sum(axis=1) - 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("ablation", [{"next_sentence": False}, {"causal": True}])
def test_ablations_have_no_next_sentence_task_and_carry_into_fine_tuning(cli, pretraining, tmp_path, ablation):
    cli("pretrain", **pretraining | SHALLOW, **ablation, do_eval=True)
    assert not any("next_sentence" in name for name in scores(tmp_path / "run"))
    table = write(tmp_path / "t.csv", "text,label\n" + "the dog,a\nthe boat,b\n" * 16)
    flags = {"train_file": table, "do_train": True, "learning_rate": 3e-3, "num_train_epochs": 30}
    cli(
        "classify",
        **flags,
        init_checkpoint=tmp_path / "run",
        output_dir=tmp_path / "tuned",
        bilstm_layers=1,
        bilstm_size=8,
    )
    assert json.loads((tmp_path / "tuned/model/config.json").read_text())["is_decoder"] == ("causal" in ablation)
    assert [row["label"] for row in bert_tf.load(tmp_path / "tuned").predict(["the dog", "the boat"])] == ["a", "b"]


def test_foreign_gzip_records_evaluate_like_plain_ones(cli, pretraining, tmp_path):
    (tmp_path / "r.gz").write_bytes(gzip.compress((TF1 / "pretrain.tfrecord").read_bytes()))
    cli("pretrain", **pretraining | {"input_file": tmp_path / "r.gz", "do_train": None}, do_eval=True)
    assert scores(tmp_path / "run")["loss"] == pytest.approx(EXPECTED["eval"]["loss"], abs=1e-5)


def test_bad_input_is_refused_before_any_work(cli, refused, records, pretraining, tmp_path):
    content = (TF1 / "pretrain.tfrecord").read_bytes()
    (tmp_path / "cut").write_bytes(content[:-9])
    (tmp_path / "flipped").write_bytes(content[:5000] + b"\xff" + content[5001:])
    other = write(tmp_path / "other.vocab", (TF1 / "vocab.txt").read_text().replace("\nferry\n", "\nberry\n"))
    for name, changes in {
        "vocab": {"vocab_file": other},
        "long": {"max_seq_length": 65},
        "ours": {},
        "short": {},
    }.items():
        cli(CREATE, **records | changes | {"output_file": tmp_path / name})
    ours = (tmp_path / "ours").read_bytes()
    (tmp_path / "short").write_bytes(ours[:-1])
    (tmp_path / "ours").write_bytes(ours[:-9] + b"\xff" + ours[-8:])
    small = write(tmp_path / "small/config.json", (TF1 / "bert_config.json").read_text().replace("315", "200"))
    cases = [
        ({"max_seq_length": 64}, "is 64, but the records in", "length 32"),
        ({"max_predictions_per_seq": 20}, "=20", "with 5"),
        ({"input_file": tmp_path / "cut"}, "cut is truncated or corrupt"),
        ({"input_file": tmp_path / "flipped"}, "flipped is truncated or corrupt"),
        ({"input_file": tmp_path / "short"}, "short is truncated"),
        ({"input_file": tmp_path / "ours"}, "ours is truncated or corrupt"),
        ({"input_file": TF1 / "corpus.txt"}, "not a TFRecord"),
        ({"input_file": tmp_path / "vocab"}, "another vocabulary"),
        ({"input_file": tmp_path / "long"}, "is 65", "only 64 positions"),
        ({"input_file": f"{TF1 / 'pretrain.tfrecord'},{tmp_path / 'long'}"}, "long holds records of another length"),
        ({"init_checkpoint": None, "bert_config_file": small}, "vocab_size is 200"),
        ({"init_checkpoint": None}, "--init_checkpoint", "--bert_config_file"),
        (
            {"init_checkpoint": None, "bert_config_file": TF1 / "bert_config.json", "do_train": None, "do_eval": True},
            "no trained model",
        ),
        ({"bert_config_file": "base"}, "num_hidden_layers is 2", "12"),
        ({"num_replicas": 2, "train_batch_size": 33}, "Use 32 or 34"),
        ({"do_train": None}, "Nothing to do"),
    ]
    for changes, *phrases in cases:
        message = refused("pretrain", **pretraining | changes)
        assert all(phrase in message for phrase in phrases), message
        assert not (tmp_path / "run").exists()
    assert "--do_train=false" in refused("pretrain", "--do_train", "False", **pretraining)


@pytest.mark.slow
def test_a_used_output_dir_says_what_it_holds(cli, refused, pretraining, tmp_path):
    cli("pretrain", **pretraining)
    before = model_bytes(tmp_path / "run")
    message = refused("pretrain", **pretraining | {"learning_rate": 0.5, "train_batch_size": 8})
    assert "learning_rate (was 0.001, now 0.5)" in message and "train_batch_size (was 32, now 8)" in message
    with atomic.lock(str(tmp_path / "run"), ""):
        assert "Another run" in refused("pretrain", **pretraining)
    kept = write(tmp_path / "project/model/layers.py", "mine")
    assert "holds other files" in refused("pretrain", **pretraining | {"output_dir": tmp_path / "project"})
    assert kept.read_text() == "mine"
    shutil.copytree(TF1, tmp_path / "original")
    assert "already holds a model" in refused("pretrain", **pretraining | {"output_dir": tmp_path / "original"})
    assert model_bytes(tmp_path / "run") == before


@pytest.mark.slow
def test_divergence_stops_and_keeps_a_finite_checkpoint(refused, pretraining, tmp_path):
    message = refused("pretrain", **pretraining | {"learning_rate": 1e30}, save_checkpoints_steps=1)
    assert "NaN" in message and "is intact" in message and not (tmp_path / "run/model").exists()
    paths = list((tmp_path / "run").glob("checkpoints/*/model.safetensors"))
    assert paths
    for path in paths:
        assert all(np.isfinite(tensor).all() for tensor in checkpoints.read_tensors(str(path)).values())


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(cli, refused, pretraining, tmp_path, monkeypatch):
    def fill_disk(path, tensors, write_tensors=checkpoints.write_tensors):
        if "step-00000004" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_tensors(path, tensors)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_tensors", fill_disk)
        message = refused("pretrain", **pretraining, save_checkpoints_steps=2)
    assert "No space left" in message and "step 2 is intact" in message
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-00000002"]
    assert "Resuming from step 2" in cli("pretrain", **pretraining)


@pytest.mark.parametrize(("preset", "causal"), [("tiny", False), ("mini", True), ("large", False)])
def test_with_neighbours_each_head_starts_on_one_nearby_token(preset, causal):
    config = BertConfig.preset(preset, vocab_size=9, num_hidden_layers=1, intermediate_size=8, causal=causal)
    tensors = tensors_of(build_model(ModelSpec(config, PreTrainingHead())))
    tensors |= looking_at_neighbours(tensors, config, np.full(9, 1 / 9))
    states = sum(
        tensors[f"bert.embeddings.{name}_embeddings.weight"][rows]
        for name, rows in (("word", np.arange(512) % 9), ("position", np.arange(512)), ("token_type", 0))
    )
    states = (states - states.mean(axis=1, keepdims=True)) / states.std(axis=1, keepdims=True)
    queries, keys = (
        states @ tensors[f"bert.encoder.layer.0.attention.self.{kind}.weight"].T for kind in ("query", "key")
    )
    for head, offset in enumerate([-1, -2] if causal else [-1, 1]):
        own = slice(64 * head, 64 * head + 64)
        assert np.mean((queries[:, own] @ keys[:, own].T).argmax(axis=1) == np.arange(512) + offset) > 0.9


@pytest.mark.slow
def test_a_run_that_stays_at_word_frequencies_is_told_so(cli, refused, pretraining):
    flags = pretraining | {"initialization": "neighbours", "num_train_steps": 500, "train_batch_size": 4}
    assert "is for a new BERT" in refused("pretrain", **flags)
    log = cli("pretrain", **flags | NEW_MODEL | {"init_checkpoint": None, "learning_rate": 0, "do_eval": True})
    loss, entropy = map(float, re.search(r"masked loss is ([\d.]+)\. .* entropy is ([\d.]+)\.", log).groups())
    assert log.count("and word frequencies alone give") == 1 and loss == pytest.approx(entropy, abs=0.1)
