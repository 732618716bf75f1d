"""Downloads, through the real client, from a stand-in for the hub on loopback. It never serves a tree listing."""

import hashlib
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import huggingface_hub.constants
import pytest
from helpers import FIXTURES, TF1, alike, without_checksums, write

import bert_tf
from bert_tf.weights import hub
from bert_tf.weights.tensor_files import read_tensors, write_tensors

HEAD, CONVERSION = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        server, path = self.server, unquote(self.path).partition("?")[0]
        server.asked.append(path)
        if server.fault:
            return self.answer(server.fault[0], X_Error_Code=server.fault[1])
        if server.describes and re.fullmatch("/api/models/some/model(/revision/.*)?", path):
            files = [each.relative_to(server.commits[HEAD]) for each in server.commits[HEAD].rglob("*.*")]
            siblings = [{"rfilename": str(each)} for each in files]
            return self.answer(200, json.dumps({"id": "some/model", "sha": HEAD, "siblings": siblings}).encode())
        if not (match := re.fullmatch(r"/some/model/resolve/(refs/pr/3|[^/]+)/(.+)", path)):
            return self.answer(404)
        commit = {"main": HEAD, "v1.0": HEAD, "refs/pr/3": CONVERSION}.get(match[1], match[1])
        if not (file := server.commits[commit] / match[2]).is_file():
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        content = file.read_bytes()
        self.answer(200, content, X_Repo_Commit=commit, ETag=f'"{hashlib.sha256(content).hexdigest()}"')

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def converted(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published") / "model"
    cli("convert", model=TF1, output_dir=folder)
    return folder


@pytest.fixture
def server(converted, tmp_path, monkeypatch):
    """It serves some/model, and the cache is empty."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = {HEAD: shutil.copytree(converted, tmp_path / "head"), CONVERSION: converted}
        server.asked, server.fault, server.describes = [], None, True
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(address).model_info)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def files_in(folder):
    paths = [path for path in Path(folder).rglob("[!.]*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("describes", [True, False])
def test_a_chain_of_modules_arrives_whole_with_no_listing(server, describes):
    published = FIXTURES / "stored_v3/few_shot/model"
    server.commits[HEAD], server.describes = published, describes
    assert files_in(hub.fetch("some/model")) == files_in(published)
    assert not [path for path in server.asked if "/tree" in path]


def test_shards_arrive_and_other_weights_stay(server):
    folder = server.commits[HEAD]
    tensors = read_tensors(str(folder / "model.safetensors"))
    shards = {name: f"part-{at % 2}.safetensors" for at, name in enumerate(tensors)}
    for shard in set(shards.values()):
        write_tensors(str(folder / shard), {name: tensors[name] for name in tensors if shards[name] == shard})
    write(folder / "model.safetensors.index.json", json.dumps({"weight_map": shards}))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert files_in(folder).keys() - files_in(hub.fetch("some/model")).keys() == {"pytorch_model.bin"}


def test_a_vocabulary_comes_without_the_weights(server):
    names = os.listdir(hub.fetch("some/model", with_weights=False))
    assert "vocab.txt" in names and "model.safetensors" not in names


def test_a_revision_is_fetched_and_recorded(cli, server, pretraining, tmp_path):
    cli("pretrain", **pretraining | {"init_checkpoint": "some/model@v1.0", "num_train_steps": 1})
    assert "/some/model/resolve/v1.0/config.json" in server.asked and "main" not in " ".join(server.asked)
    assert json.loads((tmp_path / "run/run.json").read_text())["hub_model"] == f"some/model@{HEAD}"


@pytest.fixture
def pickled(server, monkeypatch):
    """The hub's record of the commits of a conversion."""
    (server.commits[HEAD] / "model.safetensors").rename(server.commits[HEAD] / "pytorch_model.bin")
    commits = [mock.Mock(commit_id=CONVERSION), mock.Mock(commit_id=HEAD)]
    monkeypatch.setattr(
        huggingface_hub, "get_repo_discussions", lambda *_, **__: [mock.Mock(git_reference="refs/pr/3")]
    )
    monkeypatch.setattr(huggingface_hub, "list_repo_commits", lambda *_, **__: commits)
    return commits


def test_pickled_weights_give_way_to_the_hubs_conversion_which_is_found_again_offline(server, pickled, converted):
    folder = hub.fetch("some/model")
    assert files_in(folder) == files_in(converted) and not [path for path in server.asked if path.endswith(".bin")]
    server.fault = 503, ""
    assert hub.fetch("some/model") == folder


def test_a_conversion_of_older_weights_is_refused(pickled):
    pickled[1].commit_id = "an older head"
    with pytest.raises(ValueError, match=r"only pickled weights.*save_pretrained"):
        hub.fetch("some/model")


def test_a_cached_model_answers_while_the_hub_fails_and_an_incomplete_one_is_refused(server, converted):
    folder = Path(hub.fetch("some/model"))
    server.fault = 503, ""
    assert alike(bert_tf.load("some/model").predict("the [MASK]"), bert_tf.load(converted).predict("the [MASK]"))
    (folder / ".bert-tf-complete").unlink()
    assert bert_tf.load("some/model").task == "fill_mask"  # No modules.json could change its answers.
    weights = str(folder / "model.safetensors")
    write_tensors(weights, {name: each.copy() for name, each in read_tensors(weights).items() if "cls." not in name})
    without_checksums(folder)
    with pytest.raises(bert_tf.InputError, match=r"without its modules\.json"):
        bert_tf.load("some/model")


@pytest.mark.parametrize(
    ("fault", "message"),
    [((503, ""), "the hub failed with status 503"), ((401, "GatedRepo"), "is gated"), ((404, ""), "no such model")],
)
def test_a_hub_that_refuses_is_named_at_once(refused, records, server, fault, message):
    server.fault = fault
    error = refused("create-pretraining-data", **records | {"vocab_file": "some/model"})
    assert "some/model" in error and message in error and len(server.asked) == 2


def test_a_model_with_no_config_and_a_failed_download_are_named(server, monkeypatch):
    (server.commits[HEAD] / "config.json").rename(server.commits[HEAD] / "other.json")
    with pytest.raises(ValueError, match=r"has no config\.json"):
        hub.fetch("some/model")
    server.commits[HEAD] = server.commits[CONVERSION]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=OSError(28, "No space left")))
    with pytest.raises(ValueError, match=r"download failed .No space left"):
        hub.fetch("some/model")
