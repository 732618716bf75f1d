"""What the server answers, in each of the calls that it offers."""

import base64
import math
import os
import subprocess
import sys

import numpy as np
import openai
import pytest
from helpers import FIXTURES, NEW_MODEL, alike
from random_models import MODELS, random_model, requests_for
from samples import planted_rows
from servers import in_thread

import bert_tf
from bert_tf.inference.inputs import graph_names
from bert_tf.server.tf_serving import tensors_of

PREDICT = "/v1/models/bert:predict"


def is_tie(answer):
    """Rounding decides between two choices that the model reads alike."""
    return "choice" in answer and np.diff(np.sort(answer["probabilities"]))[-1] < 1e-4


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "pairs")) for name in MODELS])
def test_every_task_answers_as_predict_does(name):
    """`tensors_of` is held equal to the SavedModel's graph in test_raw_text.py."""
    model = random_model(name)
    requests = [row for row in requests_for(model, 40) if not is_tie(model.predict(row))][:25]
    expected = model.predict(requests)
    keys = dict(zip(model.inputs, graph_names(list(model.inputs)), strict=True))
    with in_thread(model, batch_tokens=64) as client:
        assert alike(client("/predict", requests), expected) and alike(client("/predict", requests[3]), expected[3])
        tensors = tensors_of(expected, client.versions.current)
        rows = client(PREDICT, {"instances": [{keys[key]: row[key] for key in row} for row in requests]})
        columns = client(PREDICT, {"inputs": {keys[key]: [row[key] for row in requests] for key in keys}})
        # Each call also takes the other's names for the inputs.
        assert alike(client(PREDICT, {"instances": requests}), rows)
        assert alike(client("/predict", {keys[key]: requests[3][key] for key in keys}), expected[3])
        assert client(PREDICT, {"instances": []}) == {"predictions": []} and client("/predict", []) == []
    if len(tensors) == 1:
        (lone,) = tensors.values()
        assert alike(rows, {"predictions": lone}) and alike(columns, {"outputs": lone})
    else:
        assert alike(columns, {"outputs": tensors})
        assert alike(rows["predictions"], [{key: tensors[key][at] for key in tensors} for at in range(25)])


@pytest.fixture(scope="module")
def encoder():
    model = random_model("prompt")
    with in_thread(model, max_texts=8, max_body_bytes=5000) as client:
        yield model, client


def test_a_lone_input_needs_no_name_and_may_be_base64(encoder):
    model, client = encoder
    expected, encoded = model.embed(["the dog", "é"]).tolist(), {"b64": base64.b64encode("é".encode()).decode()}
    for instances in (["the dog", "é"], [{"text": "the dog"}, {"text": encoded}], ["the dog", encoded]):
        assert alike(client(PREDICT, {"instances": instances}), {"predictions": expected})
    body = {"signature_name": "serving_default", "inputs": ["the dog", "é"]}
    assert alike(client("/v1/models/bert/versions/1:predict", body), {"outputs": expected})
    assert "Only version 1" in client("/v1/models/bert/versions/2:predict", body, 404)["error"]
    assert client("/v1/models/bert")["model_version_status"][0]["state"] == "AVAILABLE"


def test_openais_client_gets_embeddings(encoder):
    model, client = encoder
    texts = ["the dog", "a boat in the harbour"]
    embed = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0).embeddings.create
    for options in ({}, {"encoding_format": "float"}):  # Its default is base64.
        reply = embed(input=texts, model="any", **options)
        assert np.allclose([each.embedding for each in reply.data], model.embed(texts), atol=1e-5)
        assert reply.usage.total_tokens == model.tokenize(texts)["input_mask"].sum()
    start = model.embed(texts[0])[:5]
    assert np.allclose(embed(input=texts[0], model="any", dimensions=5).data[0].embedding, start / math.hypot(*start))
    with pytest.raises(openai.BadRequestError) as refusal:
        embed(input=[[1, 2]], model="any")
    assert refusal.value.body["message"].startswith("input.0: Input should be a valid string.")


@pytest.mark.parametrize("output", ["", "sigmoid"])
def test_rerank_gives_sigmoids_or_logits_best_first(output, monkeypatch):
    texts = ["the dog", "a boat \ud800", "bread", "snow " * 30]
    logits = [each["score"] for each in random_model("reranker").predict(text="who?", text_pair=texts)]
    head, *rest = MODELS["reranker"]
    monkeypatch.setitem(MODELS, "reranker", (type(head)(output=output), *rest))
    order, body = sorted(range(4), key=lambda at: -logits[at]), {"query": "who?", "texts": texts}
    with in_thread(random_model("reranker")) as client:
        assert alike(
            client("/rerank", body | {"unknown": 9}),
            [{"index": at, "score": 1 / (1 + math.exp(-logits[at]))} for at in order],
        )
        expected = [{"index": at, "score": logits[at], "text": texts[at].replace("\ud800", "?")} for at in order]
        assert alike(client("/rerank", body | {"raw_scores": True, "return_text": True}), expected, 1e-3)
        assert [each["index"] for each in client("/rerank", body | {"top_n": 2})] == order[:2]
        assert client("/rerank", status=405)["error"] == "This path takes only POST."
        assert "Text 3" in client("/rerank", body | {"truncate": False}, 413)["error"]
        assert client("/rerank", body | {"query": " "}, 400)["error"].startswith("query")
        assert (
            "/v1/models/bert:predict, /explain and /rerank"
            in client("/v1/embeddings", {"input": "a"}, 404)["error"]["message"]
        )
        unequal = {"inputs": {"text": ["a"], "text_pair": []}}
        assert client(PREDICT, unequal, 400)["error"] == "text and text_pair must have the same number of rows."


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{'a'", 400, "The body is not JSON"),
        (b"", 400, "The body: Field required"),
        (b"\xff\xff", 400, "body"),
        (b"[" * 4000, 400, "body"),
        ({}, 400, "instances: Field required"),
        (
            {"instances": [5]},
            400,
            'instances.0: Input should be a valid string. A body looks like {"instances": [{"text"',
        ),
        ({"instances": [{"txt": "a"}]}, 400, "instances.0.text: Field required"),
        ({"instances": [{"text": "a", "text_pair": "b"}]}, 400, "instances.0.text_pair: Extra inputs"),
        ({"instances": [{"text": "a"} | dict.fromkeys(map(str, range(99)))]}, 400, "too many fields"),
        ({"inputs": {"text": "a"}}, 400, "inputs.text: Input should be a valid list"),
        ({"instances": ["a"], "signature_name": "tokens"}, 400, "signature_name: Input should be 'serving_default'"),
        ({"instances": ["a"] * 9}, 413, "at most 8 items"),
        ({"instances": ["a" * 5000]}, 413, "limit of 5,000 bytes"),
        ((b" " * 3000,) * 2, 413, "limit of 5,000 bytes"),  # In chunks, with no stated length.
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_cause(encoder, body, status, cause):
    assert cause in encoder[1](PREDICT, body, status)["error"]


@pytest.mark.slow
def test_a_text_that_is_read_in_full_has_a_limit():
    with in_thread(random_model("whole"), max_text_length=50) as client:
        assert "at most 50 characters" in client(PREDICT, {"instances": ["a" * 51]}, 413)["error"]
        assert "entities" in client("/predict", {"text": "🙂" * 50})


def test_a_key_guards_all_but_health_and_the_page(encoder, monkeypatch):
    monkeypatch.setenv("BERT_TF_API_KEY", "secret")
    with in_thread(encoder[0]) as client:
        paths = client("/openapi.json")["paths"]
        for path, methods in paths.items():
            for header in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer é"}):
                status, _ = client.raw(path, b"{" if "post" in methods else None, **header)
                assert status == (200 if path == "/health" else 401), path
        assert len(paths) == 8 and client.raw("/")[0] == 200
        assert client("/info", Authorization="Bearer secret", Host="example.org")["task"] == "embedding"


def test_without_a_key_only_this_machines_names_are_answered(encoder, refused):
    assert "only under localhost" in encoder[1]("/info", status=400, Host="example.org")["error"]
    assert encoder[1]("/health", Host="localhost:8501") == {"status": "ok"}
    for host in ("0.0.0.0", "::", "example.org"):
        assert "--allow_without_key" in refused("serve", model="none", host=host)


def test_a_port_in_use_is_refused_before_the_model_loads(encoder, refused):
    assert "Choose another --port" in refused("serve", model="none", port=encoder[1].url.rpartition(":")[2])


def test_metrics_count_by_route_and_hold_no_clients_path(encoder):
    client, name = encoder[1], 'bert_tf_requests_total{route="/predict",status="200"}'
    client("/predict", {"text": "a"})
    before = client.metric(name)
    client("/predict", {"text": "a"})
    client("/private-words", status=404)
    assert client.metric(name) == before + 1 and b"private" not in client.raw("/metrics")[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prompt", "whole", "reranker"])
def test_schemathesis_finds_no_failure(name, tmp_path):
    words = ["run", "--max-examples=15", "--seed=0", "--generation-database=none", "--no-color"]
    if name == "reranker":  # No JSON Schema can say that the column form's two lists must have one length.
        rule = '[[operations]]\ninclude-path-regex = ":predict"\n'
        rule += "checks.positive_data_acceptance.expected-statuses = [200, 400, 404]"
        (tmp_path / "schemathesis.toml").write_text(rule)
    with in_thread(random_model(name), api_key="secret") as client:
        command = [sys.executable, "-m", "schemathesis.cli", *words, "--header=Authorization: Bearer secret"]
        done = subprocess.run(
            [*command, f"{client.url}/openapi.json"], cwd=tmp_path, capture_output=True, text=True, env=os.environ
        )
    assert done.returncode == 0 and "Tested: " in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_older_saved_model_gives_only_its_own_outputs(version):
    with in_thread(FIXTURES / f"stored_v{version}/export") as client:
        model = client.versions.current.model
        example = dict.fromkeys(model.inputs, "the keeper walks " * 300)
        (answer,), expected = client(PREDICT, {"instances": [example]})["predictions"], model.predict(example)
    if "entities" in expected:
        expected = {name: [entity[name] for entity in expected["entities"]] for name in expected["entities"][0]}
    if "labels" in expected:
        answer["labels"] = list(filter(None, answer["labels"]))
    assert alike(answer, expected)


@pytest.mark.slow
def test_an_input_may_have_the_name_of_its_training_column():
    rows = [{"Description": row["text"], "label": row["label"]} for row in planted_rows(12, seed=0)]
    model = bert_tf.fine_tune(None, rows, max_steps=1, eval_fraction=0, **NEW_MODEL)
    with in_thread(model) as client:
        assert alike(client("/predict", {"Description": "the dog"}), model.predict("the dog"))
        client("/predict", {"Description": "the dog", "text": "the boat"}, status=400)
