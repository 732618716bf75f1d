"""Exports under a server: merged and padded requests, huge and empty ones, and faults while writing."""

import errno
import functools
import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import TF1, finish, kill_before_renaming, spawn, write
from hypothesis import given
from hypothesis import strategies as st
from samples import ROWS, TAGGED, write_conll

import bert_tf
from bert_tf.serving.pipeline import graph_tokenizer
from data_prep.datasets import conll
from data_prep.io.sources import Source
from data_prep.text.wordpiece import FullTokenizer

TOKENIZER = FullTokenizer(TF1 / "vocab.txt")


@functools.cache
def loaded(folder):
    return tf.saved_model.load(str(folder))


def signature(trained, task, name="serving_default"):
    return loaded(trained(task) / "export/1").signatures[name]


def batched(function, requests):
    """As TF Serving's batching_util.cc: pads each tensor with its own first element, merges, runs and splits."""
    merged = {}
    for name in requests[0]:
        tensors = [request[name] for request in requests]
        widths = np.max([tensor.shape for tensor in tensors], axis=0)[1:]
        padded = [np.full((len(tensor), *widths), tensor.flat[0], tensor.dtype) for tensor in tensors]
        for target, tensor in zip(padded, tensors, strict=True):
            target[tuple(map(slice, tensor.shape))] = tensor
        merged[name] = tf.constant(np.concatenate(padded))
    outputs = function(**merged)
    bounds = np.cumsum([len(next(iter(request.values()))) for request in requests])[:-1]
    parts = {name: np.split(values.numpy(), bounds) for name, values in outputs.items()}
    return [{name: parts[name][index] for name in parts} for index in range(len(requests))]


def ids_of(text, choices=None):
    ids = np.array([[7, *TOKENIZER.encode(text)[:20], 8]], np.int32)
    if choices:
        ids = np.stack([np.where(np.arange(ids.shape[1]) == 1, 100 + index, ids) for index in range(choices)], axis=1)
    return {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("task", ["classes", "regression", "squad", "ner", "swag"])
def test_token_requests_get_the_same_answers_when_the_server_pads_them(trained, task):
    function = signature(trained, task, "tokens")
    requests = [ids_of(text, (task == "swag") * count) for text, count in (("the dog", 2), (ROWS[0][0], 4), ("a", 3))]
    for request, merged in zip(requests, batched(function, requests), strict=True):
        for name, alone in batched(function, [request])[0].items():
            assert np.allclose(merged[name][tuple(map(slice, alone.shape))], alone, atol=1e-4)
            if task in ("swag", "squad"):
                assert merged[name].argmax() == alone.argmax()


def test_choices_that_the_server_added_get_no_share(trained):
    function = signature(trained, "swag")
    requests = [
        {"context": np.array(["She is here."], object), "choices": np.array([choices], object)}
        for choices in (['She buys bread, "honey".', "She reads."], ["She reads.", "She sleeps.", "She laughs.", "No."])
    ]
    merged, alone = batched(function, requests)[0], batched(function, requests[:1])[0]
    assert np.allclose(merged["probabilities"], np.pad(alone["probabilities"], [(0, 0), (0, 2)]), atol=1e-6)
    assert "pad_variable_length_inputs: false" in (trained("swag") / "export/1/batching_params.pbtxt").read_text()


@functools.cache
def leading_ids():
    tokenizer = graph_tokenizer(TOKENIZER.vocabulary, True)
    return tf.function(
        lambda texts: tokenizer.leading_ids(texts, 6), [tf.TensorSpec([None], tf.string)], autograph=False
    )


RUNS = st.tuples(
    st.sampled_from(
        ["the ", "dog", "s", " ", "\n", "Σ", "aΣ", "'", ".", "\u0301", "\u200b", "山", "é", "_", "9", "a b"]
    ),
    st.sampled_from([1, 1, 2, 7, 9, 199, 200, 201, 202, 203, 411, 617, 1230, 1236, 5000]),
)


@given(st.lists(st.lists(RUNS, max_size=6).map(lambda runs: "".join(c * n for c, n in runs)), min_size=1, max_size=3))
def test_reading_only_a_texts_start_gives_the_same_first_tokens(texts):
    ids, counts = leading_ids()(tf.constant(texts))
    found = [row[:6].tolist() for row in np.split(ids.numpy(), np.cumsum(counts)[:-1])]
    assert found == [TOKENIZER.encode(text)[:6] for text in texts]


def test_huge_texts_are_hardly_read_and_a_huge_request_is_refused(trained):
    _, counts = leading_ids()(tf.constant(["the dog " * 10**6, " " * 10**6 + "a" * 10**6 + " the dog" * 10**5]))
    assert 6 <= min(counts) <= max(counts) < 2000
    for task, request, message in (
        ("classes", {"text": ["a"] * 10_001}, "limit of 10,000 texts"),
        ("ner", {"text": ["a " * 49_000] * 41}, "limit of 4,000,000 characters"),
        ("regression", {"text": ["a", "b"], "text_pair": ["c"]}, "same number of rows"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            signature(trained, task)(**{name: tf.constant(values) for name, values in request.items()})


@pytest.fixture(scope="module")
def filler(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("filler")
    cli("export", model=TF1, export_dir=folder)
    return folder


@pytest.mark.parametrize("task", ["classes", "regression", "swag", "squad", "ner", "fill_mask"])
def test_an_empty_batch_gets_empty_outputs(trained, filler, task):
    for function in loaded((filler if task == "fill_mask" else trained(task) / "export") / "1").signatures.values():
        specs = function.structured_input_signature[1]
        outputs = function(**{n: tf.zeros([0] + [3] * (s.shape.rank - 1), s.dtype) for n, s in specs.items()})
        assert {len(values) for values in outputs.values()} == {0}


def test_a_failed_or_killed_export_leaves_nothing_for_good(cli, refused, tmp_path, monkeypatch):
    def fill_disk(*_):
        raise tf.errors.ResourceExhaustedError(None, None, f"variables; {os.strerror(errno.ENOSPC)}")

    flags = {"model": TF1, "export_dir": tmp_path, "signatures": "tokens"}
    with monkeypatch.context() as patch:
        patch.setattr(tf.saved_model, "save", fill_disk)
        assert f"{tmp_path}/1: No space left" in refused("export", **flags)
    assert os.listdir(tmp_path) == []
    finish(spawn("export", before=kill_before_renaming("target.endswith('/1')"), **flags), code=-9)
    assert [name.endswith(".partial") for name in os.listdir(tmp_path)] == [True]
    cli("export", **flags)
    assert os.listdir(tmp_path) == ["1"]


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_truncated_export_is_named(refused, filler, tmp_path, name):
    path = shutil.copytree(filler, tmp_path / "export") / "1" / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    request = write(tmp_path / "in", json.dumps({"text": "a"}))
    assert "truncated or corrupt" in refused("predict", model=tmp_path / "export", input_file=request)


@pytest.mark.parametrize("context", [False, True])
def test_a_served_tagger_reads_a_documents_lines_as_it_was_trained_to(cli, tmp_path, context):
    """Barely trained, with large weights, so that its tags depend on all that it reads."""
    path = write_conll(tmp_path / "data.conll", TAGGED * 2)
    config = write(tmp_path / "config.json", (TF1 / "bert_config.json").read_text().replace(": 0.2,", ": 0.5,"))
    files = {"train_file": path, "predict_file": path, "output_dir": tmp_path / "run", "vocab_file": TF1}
    cli(
        "ner",
        **files,
        bert_config_file=config,
        do_train=True,
        do_predict=True,
        document_context=context,
        max_seq_length=24,
    )
    sentences = conll.read_conll(Source(str(tmp_path / "run/predictions.conll")), True)[0]
    expected = [(e.type, " ".join(s.words[e.first : e.end])) for s in sentences for e in conll.entities_of(s.tags)]
    served = bert_tf.load(tmp_path / "run").predict("\n".join(" ".join(s.words) for s in sentences))["entities"]
    assert len(expected) > 8 and [(entity["type"], entity["text"]) for entity in served] == expected
