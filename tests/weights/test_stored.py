"""What users stored with each format version opens whole. The fixtures were written once, and must never change."""

import json
import re
import shutil

import keras
import numpy as np
import pytest
from helpers import FIXTURES, largest_difference, own_scores, scores, weights, write

import bert_tf
from bert_tf.cli.main import main

MODEL = {"bert_config_file": "tiny", "hidden_size": 8, "num_hidden_layers": 1, "dropout": 0}
TRAINING = {
    "do_train": True,
    "do_eval": True,
    "learning_rate": 1e-2,
    "train_batch_size": 4,
    "save_checkpoints_steps": 2,
}
# Each run's folder holds its checkpoint of step 2, and the model and scores that it ended with.
RUNS = {
    "pretrain": {"input_file": "records", "num_train_steps": 4, "num_warmup_steps": 1, **MODEL},
    "classify": {"train_file": "table.csv", "eval_file": "table.csv", "num_train_epochs": 2, "vocab_file": "vocab.txt"}
    | MODEL,
}


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("stored_v?")))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "copy"))
    return FIXTURES / request.param


@pytest.mark.slow
@pytest.mark.parametrize("command", RUNS)
def test_a_stored_checkpoint_resumes_to_the_stored_model(cli, stored, command):
    shutil.rmtree(f"{command}/model")
    assert "Resuming from step 2 of 4" in cli(command, **RUNS[command], **TRAINING, output_dir=command)
    assert largest_difference(weights(command), weights(stored / command)) < 1e-4


@pytest.mark.parametrize(
    ("command", "data"),
    [
        ("pretrain", {"input_file": "records"}),
        ("classify", {"eval_file": "table.csv"}),
        ("ner", {"eval_file": "tags.conll"}),
    ],
)
def test_a_stored_model_scores_what_it_scored(cli, stored, command, data):
    cli(command, **data, init_checkpoint=f"{command}/model", do_eval=True, output_dir="new")
    assert_alike(scores("new"), own_scores(stored / command))


def test_a_damaged_checkpoint_is_not_evaluated(refused, stored):
    shutil.rmtree("pretrain/model")
    with open("pretrain/checkpoints/step-00000002/model.safetensors", "r+b") as file:
        file.seek(-2, 2)
        file.write(b"\1")
    assert "is damaged" in refused("pretrain", input_file="records", do_eval=True, output_dir="pretrain")


def assert_alike(found, expected):
    """Later versions may add keys."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_alike(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    else:
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_each_stored_model_or_export_answers_what_it_answered(stored):
    for name, cases in json.loads((stored / "answers.json").read_text()).items():
        if name != "model.keras":
            assert_alike(
                bert_tf.load(name).predict([each["request"] for each in cases]), [each["answer"] for each in cases]
            )


def test_a_stored_keras_file_gives_its_outputs(stored):
    assert bert_tf.BertEncoder
    (case,) = json.loads((stored / "answers.json").read_text())["model.keras"]
    outputs = keras.saving.load_model("model.keras")({name: np.array(ids) for name, ids in case["request"].items()})
    assert np.allclose(outputs, case["answer"], atol=1e-6)


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("stored_v*")), ids=lambda path: path.name)
def test_every_released_flag_is_there_with_its_default(stored, capsys):
    for command, flags in json.loads((stored / "flags.json").read_text()).items():
        assert main([command, "--help"]) == 0
        assert set(flags) <= set(re.findall(r"^  --(.+)", capsys.readouterr().out, re.MULTILINE)), command


@pytest.mark.slow
def test_a_stored_checkpoint_of_adapters_resumes_to_the_stored_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "stored_v3", tmp_path / "copy"))
    shutil.rmtree("adapters/model")
    flags = {"train_file": "table.csv", "eval_file": "table.csv", "num_train_epochs": 2, "lora_rank": 2, **TRAINING}
    assert "Resuming from step 2" in cli("classify", **flags, init_checkpoint="pretrain/model", output_dir="adapters")
    assert largest_difference(weights("adapters"), weights(FIXTURES / "stored_v3/adapters")) < 1e-4


@pytest.mark.slow
def test_a_stored_run_with_folds_and_scaled_numbers_resumes_to_the_stored_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "stored_v4", tmp_path / "copy"))
    shutil.rmtree("prices/model")
    flags = {"train_file": "prices.csv", "text_column": "title,body", "label_column": "price", "max_steps": 4}
    log = cli("classify", **flags, init_checkpoint="pretrain/model", do_train=True, output_dir="prices")
    stored = FIXTURES / "stored_v4/prices"
    assert "Resuming from step 2" in log and largest_difference(weights("prices"), weights(stored)) < 1e-4
    expected = own_scores(stored)
    assert {name: scores("prices")[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_an_unfinished_search_of_the_first_version_goes_on_with_the_papers_recipe(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "stored_v3", tmp_path / "copy"))
    trial = shutil.copytree("classify", "run/search/rate-0.01-seed-12345", ignore=shutil.ignore_patterns("model"))
    settings = json.loads((tmp_path / "copy/classify/run.json").read_text())
    settings |= {"eval_file": {"content": [settings["train_file"]["content"]]}, "num_restarts": 2}
    write(tmp_path / "copy/run/run.json", json.dumps(settings))
    assert "Resuming from step 2" in cli("classify", **RUNS["classify"], **TRAINING, num_restarts=2, output_dir="run")
    assert largest_difference(weights(trial), weights(FIXTURES / "stored_v3/classify")) < 1e-4


@pytest.fixture
def with_index(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "stored_v4_and_index_v1", tmp_path / "copy"))
    return tmp_path / "copy"


@pytest.mark.slow
def test_a_stored_classifier_knows_the_texts_that_it_knew(with_index):
    for name, cases in json.loads((with_index / "answers.json").read_text()).items():
        assert_alike(
            bert_tf.load(name).predict([each["request"] for each in cases]), [each["answer"] for each in cases]
        )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("index", None), ("clustered_index", "encoder_onnx")])
def test_a_stored_index_finds_what_it_found_and_takes_more(with_index, name, model):
    index = bert_tf.Index.load(name, model)
    for case in json.loads((with_index / "hits.json").read_text())[name]:
        assert_alike(index.search(**case["request"]), case["answer"])
    index.add([{"id": "new", "title": "sea", "text": "A walrus.", "year": 2030}])
    index.save(name)
    assert bert_tf.Index.load(name, model).search("walrus", method="bm25")[0]["id"] == "new"
