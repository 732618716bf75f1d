"""Exports under a server: merged and padded requests, huge and empty ones, and faults while writing."""

import errno
import functools
import json
import os
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import FIXTURES, TF1, finish, kill_before_renaming, spawn, write
from hypothesis import given
from hypothesis import strategies as st
from samples import ROWS, TAGGED, write_conll
from tensorflow.core.protobuf import saved_model_pb2

import bert_tf
from bert_tf.export.pipeline import graph_tokenizer
from data_prep.datasets import conll
from data_prep.datasets.tags import entities_of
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


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "regression", "squad", "ner", "swag"])
def test_token_requests_get_the_same_answers_when_the_server_pads_them(trained, task):
    function = signature(trained, task, "tokens")
    requests = [ids_of(text, (task == "swag") * count) for text, count in (("the dog", 2), (ROWS[0][0], 4), ("a", 3))]
    for request, merged in zip(requests, batched(function, requests), strict=True):
        for name, alone in batched(function, [request])[0].items():
            assert np.allclose(merged[name][tuple(map(slice, alone.shape))], alone, atol=1e-4)
            if task in ("swag", "squad"):
                assert merged[name].argmax() == alone.argmax()


def server(folder, name, requests):
    """As TF Serving answers these requests, all at once, under the manual's flags and the export's own file."""
    function, path = loaded(folder).signatures[name], folder / "batching_params.pbtxt"
    if not path.exists():
        return [batched(function, [request])[0] for request in requests]
    settings = {
        name: json.loads(value) for name, value in re.findall(r"(?m)^(\w+)(?::| { value:) (\w+)", path.read_text())
    }
    splits = settings.get("enable_large_batch_splitting")
    room = settings["max_execution_batch_size" if splits else "max_batch_size"]
    batches, filled = [[]], 0
    for number, request in enumerate(requests):
        rows, start = len(next(iter(request.values()))), 0
        assert rows <= settings["max_batch_size"], "The server rejects a request of so many rows."
        while start < rows:
            if filled == room or (not splits and filled + rows > room):
                batches, filled = [*batches, []], 0
            size = min(rows - start, room - filled)
            batches[-1].append((number, {key: values[start : start + size] for key, values in request.items()}))
            start, filled = start + size, filled + size
    assert len(batches) <= settings["max_enqueued_batches"], "The server's queue is full."
    parts = [[] for _ in requests]
    for batch in batches:
        numbers, tasks = zip(*batch, strict=True)
        shapes = {tuple(values.shape[1:] for values in task.values()) for task in tasks}
        assert settings["pad_variable_length_inputs"] or len(shapes) == 1, (
            "Other dimensions differ, so the batch fails."
        )
        for number, outputs in zip(numbers, batched(function, tasks), strict=True):
            parts[number].append(outputs)
    return [{key: np.concatenate([part[key] for part in own]) for key in own[0]} for own in parts]


@pytest.mark.slow
def test_the_stand_in_server_fails_under_the_batching_file_of_format_version_2(trained, tmp_path):
    folder = shutil.copytree(trained("classes") / "export/1", tmp_path / "1")
    shutil.copy(FIXTURES / "stored_v2/export/1/batching_params.pbtxt", folder)
    with pytest.raises(AssertionError, match="rejects a request of so many rows"):
        server(folder, "serving_default", [{"text": np.array(["a"] * 33, object)}])
    with pytest.raises(AssertionError, match="the batch fails"):
        server(folder, "tokens", [ids_of("a"), ids_of("the dog walks")])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "regression", "squad", "ner", "swag"])
def test_every_request_that_the_manual_allows_succeeds_under_the_exports_own_batching(trained, task):
    folder, texts = trained(task) / "export/1", ["the keeper walks", "a", ROWS[0][0]]
    by_ids, by_text = [], []
    for at, (text, rows) in enumerate(zip(texts, (1, 10_000 if task == "classes" else 70, 3), strict=True)):
        by_ids.append({key: np.repeat(v, rows, axis=0) for key, v in ids_of(text, (task == "swag") * (at + 2)).items()})
        inputs = signature(trained, task).structured_input_signature[1]
        choices = [["She reads.", "No.", "Yes.", "Snow."][row % 2 :][: at + 1] for row in range(rows)]
        by_text.append({key: np.array(choices if key == "choices" else [text] * rows, object) for key in inputs})
    for name, requests in (("tokens", by_ids), ("serving_default", by_text)):
        for request, found in zip(requests, server(folder, name, requests), strict=True):
            for key, alone in batched(signature(trained, task, name), [request])[0].items():
                assert np.array_equal(found[key], alone) or np.allclose(found[key], alone, atol=1e-4), (name, key)
    assert (folder / "batching_params.pbtxt").exists() == (task in ("classes", "regression"))


@pytest.mark.slow
def test_the_text_steps_are_pinned_to_the_cpu_and_the_model_is_not(trained):
    saved = saved_model_pb2.SavedModel.FromString((trained("squad") / "export/1/saved_model.pb").read_bytes())
    nodes = [node for function in saved.meta_graphs[0].graph_def.library.function for node in function.node_def]
    callers = {attr.func.name: node for node in nodes for attr in node.attr.values() if attr.func.name}
    functions = saved.meta_graphs[0].graph_def.library.function

    def devices(op):
        def device(node, function):
            if node.device or function.signature.name not in callers:
                return node.device
            caller = callers[function.signature.name]
            return device(caller, next(each for each in functions if caller in each.node_def))

        return {device(node, function) for function in functions for node in function.node_def if node.op == op}

    assert devices("UnicodeDecode") == devices("FastWordpieceTokenizeWithOffsets") == {"/device:CPU:0"}
    assert devices("BatchMatMulV2") == {""}


@pytest.mark.slow
def test_choices_that_the_server_added_get_no_share(trained):
    function = signature(trained, "swag")
    requests = [
        {"context": np.array(["She is here."], object), "choices": np.array([choices], object)}
        for choices in (['She buys bread, "honey".', "She reads."], ["She reads.", "She sleeps.", "She laughs.", "No."])
    ]
    merged, alone = batched(function, requests)[0], batched(function, requests[:1])[0]
    assert np.allclose(merged["probabilities"], np.pad(alone["probabilities"], [(0, 0), (0, 2)]), atol=1e-6)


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


@pytest.mark.slow
@given(st.lists(st.lists(RUNS, max_size=6).map(lambda runs: "".join(c * n for c, n in runs)), min_size=1, max_size=3))
def test_reading_only_a_texts_start_gives_the_same_first_tokens(texts):
    ids, counts = leading_ids()(tf.constant(texts))
    found = [row[:6].tolist() for row in np.split(ids.numpy(), np.cumsum(counts)[:-1])]
    assert found == [TOKENIZER.encode(text)[:6] for text in texts]


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "regression", "swag", "squad", "ner", "fill_mask"])
def test_an_empty_batch_gets_empty_outputs(trained, filler, task):
    for function in loaded((filler if task == "fill_mask" else trained(task) / "export") / "1").signatures.values():
        specs = function.structured_input_signature[1]
        outputs = function(**{n: tf.zeros([0] + [3] * (s.shape.rank - 1), s.dtype) for n, s in specs.items()})
        assert {len(values) for values in outputs.values()} == {0}


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_truncated_export_is_named(refused, filler, tmp_path, name):
    path = shutil.copytree(filler, tmp_path / "export") / "1" / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    request = write(tmp_path / "in", json.dumps({"text": "a"}))
    assert "truncated or corrupt" in refused("predict", model=tmp_path / "export", input_file=request)


@pytest.mark.slow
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
        recipe="paper",
        eval_fraction=0,
    )
    sentences = conll.read_conll(Source(str(tmp_path / "run/predictions.conll")), True, tag_column=4)[0]
    expected = [(e.type, " ".join(s.words[e.first : e.end])) for s in sentences for e in entities_of(s.tags)]
    served = bert_tf.load(tmp_path / "run").predict("\n".join(" ".join(s.words) for s in sentences))["entities"]
    assert len(expected) > 8 and [(entity["type"], entity["text"]) for entity in served] == expected
