"""Python's text steps equal the SavedModel's for every task, so every export answers raw text alike."""

import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tokenizers
from helpers import FIXTURES, TF1, alike, run_fresh, without_checksums, write
from random_models import MODELS, graph_outputs, random_model, requests_for
from samples import ROWS, write_task

import bert_tf
from bert_tf.export.formats import onnx as onnx_format
from bert_tf.server.tf_serving import tensors_of
from bert_tf.server.versions import warmed_up
from bert_tf.weights.tokenizer_files import write_tokenizer_definition


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_python_and_the_graph_give_the_same_answers(name):
    model = random_model(name)
    requests = requests_for(model)
    columns = graph_outputs(model, requests)
    for at, answer in enumerate(model.predict(requests)):
        row = {key: values[at] for key, values in columns.items()}
        is_cut = answer.pop("is_truncated", False)
        assert row.get("is_truncated", is_cut) == is_cut  # A graph with one output does not say.
        expected = model.engine.kind.of_graph(row)
        is_number = model.task == "classification" and np.isnan(expected.get("scores", expected.get("score", 0))).all()
        if expected.get("label") == "" or is_number:
            expected |= dict.fromkeys(expected.keys() & {"label", "scores", "score"})
        assert alike(answer, expected, 1e-4), (requests[at], answer, expected)
    # `bert-tf serve` gives the same tensors as TF Serving would.
    assert alike(tensors_of(model.predict(requests), warmed_up(model, 1)), columns, 1e-4)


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
def test_an_onnx_export_answers_scores_and_serves_with_only_the_light_installs_packages(served, trained, tmp_path):
    folder = served("ner").export(tmp_path / "export", format="onnx")
    code = """
import importlib.metadata as metadata, re, sys, tomllib
plain = lambda name: re.match(r"[\\w.-]+", name)[0].lower().replace("_", "-").replace(".", "-")
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
allowed = [plain(each) for each in project["dependencies"] + project["optional-dependencies"]["serve"]]
for name in allowed:
    needed = [plain(each) for each in metadata.requires(name) or () if "extra ==" not in each]
    allowed += [each for each in needed if each not in allowed and list(metadata.distributions(name=each))]
# Every other package is hidden, as if it were not installed.
for module, owners in metadata.packages_distributions().items():
    if not {*allowed, "bert-tf"} & set(map(plain, owners)) and module not in sys.stdlib_module_names:
        sys.modules.setdefault(module, None)
assert sys.modules["tensorflow"] is None
from bert_tf.cli.main import main
assert main(["predict", *sys.argv[3:]]) == 0
import bert_tf, bert_tf.server.run
from bert_tf.tasks.lookup import load_problem
from bert_tf.weights.heads import HEADS
assert bert_tf.load(sys.argv[3].partition("=")[2]).evaluate(sys.argv[2])["eval_f1"] > 0.9
assert all(map(load_problem, HEADS))
"""
    rows = write(tmp_path / "in.csv", "text\nthe keeper walks\n")
    project, labelled = FIXTURES / "../../light/pyproject.toml", trained("ner") / "data.conll"
    output = run_fresh(code, project, labelled, f"--model={folder}", f"--input_file={rows}").stdout
    assert json.loads(output)["entities"][0]["text"] == "keeper"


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


@pytest.mark.slow
def test_hugging_faces_servers_find_the_file_and_the_vector_and_know_a_classifier(tmp_path):
    folder = random_model("prompt").export(tmp_path / "vectors", format="onnx_hf")
    assert {each.name for each in onnx.load(f"{folder}/onnx/model.onnx").graph.output} == {
        "last_hidden_state",
        "sentence_embedding",
    }
    bert_tf.load(TF1, labels=["the dog", "a boat"]).export(tmp_path / "labels", format="onnx_hf")
    config = json.loads((tmp_path / "labels/1/config.json").read_text())
    assert config["architectures"] == ["BertForSequenceClassification"]
    assert config["id2label"] == {"0": "the dog", "1": "a boat"}


@pytest.mark.slow
def test_a_rerankers_graph_reads_little_of_huge_texts_and_keeps_the_librarys_ids(tmp_path, monkeypatch):
    monkeypatch.setattr("bert_tf.export.pipeline._MOST_COMPARED", 800)
    model = random_model("reranker")
    write_tokenizer_definition(str(tmp_path), model.engine.spec)
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    library.enable_truncation(16)
    # The start of `long` has fewer tokens than that of `short`. The graph would refuse to read all of `huge`.
    short, long, huge = "a " * 650, "northern " * 700, "the dog " * 600_000
    pairs = [(short, long), (long, short), (long, long), ("a", huge), (huge, long), (long, huge), (huge + "a", huge)]
    pipeline = model.engine.servable.pipeline(model.engine.spec, model.engine.model)

    @tf.function(autograph=False)
    def ids(*texts):
        return pipeline.truncated(*pipeline.with_full_counts(list(map(pipeline.leading, texts)), texts))["input_ids"]

    found = ids(*map(tf.constant, zip(*pairs, strict=True))).numpy().tolist()
    # The library needs minutes for two huge texts, and gives the same ids for their starts.
    shortened = [[text.replace(huge, huge[:3600]) for text in pair] for pair in pairs]
    assert found == [library.encode(*pair).ids for pair in shortened]
    assert len({row.index(library.token_to_id("[SEP]")) for row in found[:2]}) == 2
