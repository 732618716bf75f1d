"""Concurrent requests, limits, new versions and stopping. A gate holds the model, so no test depends on timing."""

import json
import os
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from helpers import alike
from random_models import random_model
from servers import as_process, in_thread, until

import bert_tf
from bert_tf.server.batching import Batcher, Overloaded, TooMuchText
from bert_tf.server.options import Limits
from bert_tf.server.versions import Served, _interface


class Echo:
    """It keeps each batch's texts. A text that starts with "wait" holds its batch until the gate opens."""

    task, activation = "echo", None

    def __init__(self):
        self.inputs, self.optional_inputs, self.labels = {"text": str}, {}, []
        self.trained_columns = {}
        self.batches, self.gate = [], threading.Event()

    def predict(self, rows, batch_size=None):
        if isinstance(rows, dict):
            return {"echo": rows["text"]}
        self.batches.append(texts := [row["text"] for row in rows])
        if any(text.startswith("wait") for text in texts):
            assert self.gate.wait(60)
        for text in texts:
            if text.startswith(("bad", "crash")):
                raise bert_tf.InputError("It is bad.") if text == "bad" else KeyError(text)
        return [{"echo": text} for text in texts]


@pytest.fixture
def held():
    """A function that submits texts, to a model that is busy with a first request."""
    model, batcher = Echo(), Batcher(Limits(batch_tokens=20, max_queue=200), mock.Mock())

    def submit(*texts):
        return batcher.submit(model, [{"text": text} for text in texts])

    submit("wait")
    until(lambda: model.batches)
    yield model, submit
    model.gate.set()
    until(lambda: batcher.queued == 0)


def echoes(future):
    return [answer["echo"] for answer in future.result(60)]


def test_waiting_requests_share_a_batch_and_a_large_one_takes_its_turn(held):
    model, submit = held
    many = ["x" * (at % 7) for at in range(60)]
    large, small = submit(*many), [submit(text) for text in "abc"]
    model.gate.set()
    assert echoes(large) == many and list(map(echoes, small)) == [["a"], ["b"], ["c"]]
    assert set("abc") <= set(model.batches[1]) and max(map(len, model.batches)) == 10


def test_a_very_long_text_holds_up_no_shorter_one():
    model, batcher = Echo(), Batcher(Limits(batch_tokens=20, max_queue=200), mock.Mock())
    long = batcher.submit(model, [{"text": "wait " * 10_000}])
    for text in ("a", "a " * 2000):
        assert echoes(batcher.submit(model, [{"text": text}])) == [text] and not long.done()
    model.gate.set()
    assert echoes(long) == ["wait " * 10_000]


def test_a_shared_text_counts_for_each_use(held):
    model, submit = held
    with pytest.raises(TooMuchText):
        submit(*["a" * 10**6] * 9)
    with pytest.raises(TooMuchText):
        Batcher(Limits(), mock.Mock()).submit(model, [{"context": "a" * 10**6, "choices": ["b"] * 9}])


def test_a_bad_request_fails_alone(held):
    model, submit = held
    good, bad, crash = submit("a"), submit("longer", "bad"), submit("crash")
    model.gate.set()
    assert echoes(good) == ["a"] and len(model.batches[1]) == 4
    assert str(bad.exception(60)) == "Example 1: It is bad." and isinstance(crash.exception(60), KeyError)


def test_large_requests_leave_room_for_small_ones(held):
    _, submit = held
    submit(*"a" * 90)
    with pytest.raises(Overloaded):
        submit(*"a" * 90)
    for _ in range(109):
        submit("a")
    with pytest.raises(Overloaded):
        submit("a")


def test_a_full_queue_answers_503_and_a_client_that_hangs_up_frees_its_place():
    model = Echo()
    with in_thread(model, max_queue=2) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client, "/predict", {"text": "wait"})
        until(lambda: model.batches)
        with socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2]))) as leaving:
            body = json.dumps({"text": "gone"})
            leaving.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16\r\n\r\n{body}".encode())
            until(lambda: client.metric("bert_tf_queued_examples") == 2)
            assert client("/predict", {"text": "a"}, 503)["error_type"] == "overloaded"
        until(lambda: client.metric("bert_tf_queued_examples") == 1)
        model.gate.set()
        assert first.result() == {"echo": "wait"} and client("/predict", {"text": "b"}) == {"echo": "b"}
    assert model.batches == [["wait"], ["b"]]


def test_an_unexpected_error_shows_no_text(capfd):
    with in_thread(Echo()) as client:
        assert client("/predict", {"text": "crash private"}, 500)["error"] == "The model failed with KeyError."
    log = capfd.readouterr().err
    assert "KeyError" in log and "private" not in log


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two exports that answer differently, and one of another task."""
    folder = tmp_path_factory.mktemp("versions")
    models = random_model("pairs"), random_model("pairs", seed=1), random_model("prompt")
    return [model.export(folder, format="onnx") for model in models]


PAIR = {"text": "the dog", "text_pair": "a boat"}


@pytest.mark.slow
def test_only_a_whole_version_with_the_same_interface_takes_over(versions, tmp_path, capsys):
    first, second, other = versions
    shutil.copytree(first, tmp_path / "1")
    shutil.copytree(second, tmp_path / "2")
    os.truncate(tmp_path / "2/model.onnx", 1000)
    with in_thread(tmp_path) as client:

        def served_after(polls):
            for _ in range(polls):
                client.versions.poll()
            version = client("/info")["version"]
            assert alike(client("/predict", PAIR), bert_tf.load(versions[version - 1]).predict(PAIR))
            return version

        assert served_after(3) == 1 and capsys.readouterr().err.count("Version 2 is not served") == 1
        shutil.copy(f"{second}/model.onnx", tmp_path / "2")  # The copy has now ended.
        assert served_after(1) == 1 and served_after(1) == 2
        shutil.copytree(other, tmp_path / "3")
        assert served_after(4) == 2 and "another kind of answer" in capsys.readouterr().err
        shutil.rmtree(tmp_path / "2")
        assert served_after(2) == 1
        shutil.rmtree(tmp_path)
        assert served_after(2) == 1


def test_a_version_may_gain_is_sure_but_not_change_its_kind_of_answer():
    def interface(*outputs):
        return _interface(Served(Echo(), 1, dict.fromkeys(outputs)))

    assert interface("is_sure", "label", "probabilities") == interface("label", "probabilities")
    assert interface("is_sure", "label", "probabilities") != interface("is_sure", "labels", "probabilities")


@pytest.mark.slow
def test_the_command_swaps_under_load_finishes_on_sigterm_and_logs_no_text(versions, tmp_path):
    shutil.copytree(versions[0], tmp_path / "export/1")
    old, new = (bert_tf.load(folder).predict(PAIR) for folder in versions[:2])
    assert not alike(old, new)
    with as_process(["serve", f"--model={tmp_path}/export"], tmp_path / "log") as client, ThreadPoolExecutor() as pool:

        def is_new():
            answer = client("/predict", PAIR)
            assert alike(answer, old) or alike(answer, new)
            return alike(answer, new)

        clients = [pool.submit(until, is_new) for _ in range(4)]
        shutil.copytree(versions[1], tmp_path / "export/2")
        assert all(each.result() for each in clients)
        client("/predict", {"text": "the dog"}, 400)
        # The request is accepted, and its last byte comes only after the signal.
        body = json.dumps(PAIR).encode()
        head = (
            f"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        address = "127.0.0.1", int(client.url.rpartition(":")[2])
        with socket.create_connection(address) as connection:
            connection.sendall(head.encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
            client.process.send_signal(signal.SIGTERM)

            def is_closed():
                with socket.socket() as probe:
                    return probe.connect_ex(address)

            until(is_closed)
            connection.sendall(body)
            assert alike(json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2]), new)
        assert client.process.wait(60) == 0
    assert [line.split()[0] for line in (tmp_path / "log").read_text().splitlines()] == ["Serving", "Now"]
