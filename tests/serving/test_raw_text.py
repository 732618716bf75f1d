"""Python's text steps equal the SavedModel's for every task, so every export answers raw text alike."""

import dataclasses
import json
import random

import numpy as np
import onnx
import pytest
import tensorflow as tf
from helpers import FIXTURES, TF1, alike, run_fresh, without_checksums, write
from samples import ROWS, write_task

import bert_tf
from bert_tf.engines.keras_model import KerasEngine
from bert_tf.export.formats import onnx as onnx_format
from bert_tf.export.signatures import text_signature
from bert_tf.tasks.loading import build_model
from bert_tf.tasks.options import Serving
from bert_tf.weights.heads import ClassifierHead, PreTrainingHead, SentenceHead, new_head
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel, TextSettings
from bert_tf.weights.transfer import tensors_of

PARTS = [
    *"the dog boat keeper's U.S. Mr. well-known a/b -- — 3.5 ( ) , . ' s".split(),
    *["山水", "トム", "é", "e\u0301", "İ", "ΟΔΟΣ", "🙂", "\u200b", "zzz" * 80, "\n", "\r\n", " ", " ", " ", " ", "\t"],
]
TAGGER = new_head("entities", labels=("O", "B-A", "I-A", "B-B", "I-B", "S-C"))
CLASSES = ClassifierHead(labels=("a", "b", "c"))
# Each is a head, the settings of any task, and the task's own.
MODELS = {
    "pairs": (CLASSES, {"text_pair": True}, {}),
    "windows": (
        dataclasses.replace(CLASSES, output="sigmoid"),
        {},
        {"long_texts": "windows", "max_windows": 3, "thresholds": [0.2, 0.5, 0.8]},
    ),
    "head_tail": (dataclasses.replace(CLASSES, output="scores"), {}, {"long_texts": "head_tail"}),
    "prompt": (SentenceHead(pooling="mean"), {"prompts": {"q": "who: "}, "prompt_name": "q"}, {}),
    "choices": (new_head("multiple_choice"), {}, {}),
    "questions": (new_head("question_answering"), {}, {"doc_stride": 5, "null_score_diff_threshold": -6.0}),
    "masks": (PreTrainingHead(next_sentence=False), {}, {}),
    "lines": (TAGGER, {}, {"document_context": False, "cuts_unspaced": True}),
    "document": (TAGGER, {}, {"document_context": True, "cuts_marks": True}),
    "whole": (TAGGER, {}, {}),
}


def random_model(name):
    """With large weights, so that its answers depend on all that it reads."""
    head, text, settings = MODELS[name]
    spec = open_model(str(TF1)).spec
    config = dataclasses.replace(spec.config, num_hidden_layers=1, initializer_range=0.4)
    text = TextSettings(16, **{"text_pair": False} | text)
    spec = dataclasses.replace(spec, config=config, head=head, text=text, task_settings=settings)
    return bert_tf.Predictor(KerasEngine(StoredModel(spec, tensors_of(build_model(spec)), name), Serving()))


def requests_for(model, count=60):
    rng = random.Random(0)

    def text():
        if model.task == "fill_mask":
            return "".join(rng.choices([*PARTS[:4], " ", "[MASK]"], k=rng.randrange(3))) + " " + rng.choice(PARTS) * 30
        return "".join(rng.choices(PARTS, k=rng.choice([0, 1, 5, 20, 60])))

    inputs = model.engine.inputs(False).items()
    return [{name: [text(), text(), text()] if is_list else text() for name, is_list in inputs} for _ in range(count)]


def plain(values):
    return (
        [plain(value) for value in values] if isinstance(values, list) else getattr(values, "decode", lambda: values)()
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_python_and_the_graph_give_the_same_answers(name):
    model = random_model(name)
    requests, graph = requests_for(model), text_signature(model.engine.servable).function
    outputs = graph(**{key: tf.constant([request[key] for request in requests]) for key in requests[0]})
    columns = {key: plain(values.numpy().tolist()) for key, values in outputs.items()}
    for at, answer in enumerate(model.predict(requests)):
        row = {key: values[at] for key, values in columns.items()}
        is_cut = answer.pop("is_truncated", False)
        assert row.get("is_truncated", is_cut) == is_cut  # A graph with one output does not say.
        expected = model.engine.kind.of_graph(row)
        if expected.get("label") == "" or np.isnan(expected.get("scores", 0)).all():
            expected |= dict.fromkeys(expected.keys() & {"label", "scores"})
        assert alike(answer, expected, 1e-4), (requests[at], answer, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pairs", "windows", "prompt", "choices", "questions", "masks", "lines"])
def test_every_export_answers_raw_text_as_its_model_does(name, tmp_path):
    model = random_model(name)
    requests = requests_for(model, 12)
    expected = model.predict(requests)
    for format, runtime in (("onnx", None), ("onnx_hf", "openvino" if name == "pairs" else None), ("litert", None)):
        export = bert_tf.load(model.export(tmp_path / format, format=format), runtime=runtime)
        assert alike(export.predict(requests), expected, 1e-4), format
        assert (export.task, export.labels) == (model.task, model.labels)


@pytest.mark.slow
def test_an_onnx_export_answers_with_only_the_light_installs_packages(served, tmp_path):
    folder = served("ner").export(tmp_path / "export", format="onnx")
    code = """
import importlib.metadata as metadata, re, sys, tomllib
before = set(sys.modules)
from bert_tf.cli.main import main
assert main(["predict", *sys.argv[2:]]) == 0
plain = lambda name: re.match(r"[\\w.-]+", name)[0].lower().replace("_", "-").replace(".", "-")
allowed = [plain(each) for each in tomllib.load(open(sys.argv[1], "rb"))["project"]["dependencies"]]
for name in allowed:
    needed = [plain(each) for each in metadata.requires(name) or () if "extra ==" not in each]
    allowed += [each for each in needed if each not in allowed and list(metadata.distributions(name=each))]
# By file, since several distributions can share a namespace such as `backports`.
imported = {getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before}
owners = {str(file.locate()): each.name for each in metadata.distributions() for file in each.files or ()}
used = {plain(owners[file]) for file in imported if file in owners}
assert "onnxruntime" in used
print(sorted(used - {*allowed, "bert-tf"}))
"""
    rows = write(tmp_path / "in.csv", "text\nthe keeper walks\n")
    output = run_fresh(
        code, FIXTURES / "../../light/pyproject.toml", f"--model={folder}", f"--input_file={rows}"
    ).stdout
    answer, others = output.splitlines()
    assert json.loads(answer)["entities"][0]["text"] == "keeper" and others == "[]"


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_an_id_export_of_format_version_2_answers_what_its_model_answered(format, capsys):
    cases = json.loads((FIXTURES / "id_exports_v2/answers.json").read_text())
    folder, texts = FIXTURES / "id_exports_v2" / format, list(cases)
    assert alike(bert_tf.load(folder).predict(texts), list(cases.values()))
    assert "does not say what its outputs are" in capsys.readouterr().err
    answer = bert_tf.load(folder, problem_type="multi_label_classification").predict(texts[0])
    assert "labels" in answer and not capsys.readouterr().err


@pytest.mark.parametrize("part", ["", pytest.param("export", marks=pytest.mark.slow)])
def test_a_document_of_any_length_is_answered_in_python(served, part):
    text = "nobody reads\n" * 9000 + "the keeper walks"
    (entity,) = served("ner", part).predict(text)["entities"]
    assert (entity["text"], entity["start"]) == ("keeper", len(text) - 12)
    answer = served("squad", part).predict(question="who?", context="snow " * 21000 + ROWS[0][0])
    assert 0 < answer["score"] <= 1


@pytest.mark.parametrize(
    "row",
    [
        {"text": "the baker\ndog walks", "label": [[4, 13, "PER"]]},
        {"words": ["the", "baker", "\n", "dog", "walks"], "tags": ["O", "B-PER", "I-PER", "I-PER", "O"]},
    ],
)
@pytest.mark.slow
def test_a_tagger_that_saw_line_breaks_finds_an_entity_across_one(row):
    on_one_line = {"words": ["the", "baker", "dog", "walks"], "tags": ["O", "B-PER", "I-PER", "O"]}
    model = bert_tf.fine_tune(
        TF1,
        [row, on_one_line if "words" in row else row] * 4,
        task="entities",
        learning_rate=3e-3,
        num_train_epochs=120,
        train_batch_size=7,
        optimizer="adamw",
    )
    assert [entity["text"] for entity in model.predict("the baker\ndog walks")["entities"]] == ["baker\ndog"]


@pytest.mark.slow
def test_a_tokenizer_that_the_graph_lacks_stops_only_a_raw_text_saved_model(refused, tmp_path):
    import tokenizers

    bert_tf.load(TF1).save(tmp_path / "model")
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(TF1 / "vocab.txt")))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    library.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 8), ("[CLS]", 7))
    library.save(str(tmp_path / "model/tokenizer.json"))
    write(tmp_path / "model/tokenizer_config.json", '{"tokenizer_class": "PreTrainedTokenizerFast"}')
    model = bert_tf.load(without_checksums(tmp_path / "model"))
    export = bert_tf.load(model.export(tmp_path / "export", signatures="tokens"))
    assert alike(export.predict("the [MASK]"), model.predict("the [MASK]"))
    flags = write_task("classes", tmp_path)[1] | {"init_checkpoint": tmp_path / "model", "output_dir": tmp_path / "run"}
    assert "a SavedModel cannot hold" in refused("classify", **flags, do_train=True, export_dir=tmp_path / "other")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_hugging_face_layout_has_their_names_and_large_weights_lie_apart(served, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_format, "_MOST_BYTES", 1)
    model = served("squad")
    folder = model.export(tmp_path, format="onnx_hf")
    graph = onnx.load(f"{folder}/model.onnx").graph
    axes = {
        each.name: [axis.dim_param for axis in each.type.tensor_type.shape.dim]
        for each in (*graph.input, *graph.output)
    }
    names = "input_ids", "attention_mask", "token_type_ids", "start_logits", "end_logits"
    assert axes == {name: ["batch_size", "sequence_length"] for name in names}
    assert {each.type.tensor_type.elem_type for each in graph.input} == {onnx.TensorProto.INT64}
    assert json.loads((tmp_path / "1/config.json").read_text())["architectures"] == ["BertForQuestionAnswering"]
    assert (tmp_path / "1/model.onnx_data").stat().st_size > 4 * 315 * 32
    request = {"question": "who?", "context": ROWS[0][0]}
    assert alike(bert_tf.load(folder).predict(request), model.predict(request), 1e-4)
