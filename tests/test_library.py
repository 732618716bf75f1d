"""The Python library, beside the commands that it must equal."""

import inspect
import json
import subprocess
import sys
import typing

import numpy as np
import pandas
import pytest
from helpers import EXPECTED, FIT, NEW_MODEL, ROOT, TF1, model_bytes, own_scores, run_fresh, scores, write
from samples import DOCUMENTS, ROWS, write_csv, write_task

import bert_tf
from data_prep.datasets import conll
from data_prep.io.sources import Reading, Source
from data_prep.io.tables import read_table

TASKS = {
    "classes": "classification",
    "regression": "classification",
    "swag": "multiple_choice",
    "squad": "question_answering",
    "ner": "entities",
}


def in_memory(task, path):
    if task == "squad":
        paragraphs = json.loads(path.read_text())["data"][0]["paragraphs"]
        return [
            {
                "context": paragraph["context"],
                "question": qa["question"],
                "answers": {
                    key: np.array([answer[key] for answer in qa["answers"]]) for key in ("text", "answer_start")
                },
            }
            for paragraph in paragraphs
            for qa in paragraph["qas"]
        ]
    if task == "ner":
        return [{"tokens": s.words, "ner_tags": s.tags} for s in conll.read_conll(Source(str(path)), True)[0]]
    return pandas.read_csv(path)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_python_and_the_command_give_the_same_bytes_and_scores(trained, served, task, tmp_path):
    options = write_task(task, tmp_path)[1]
    data = in_memory(task, options["train_file"])
    options = {name: value for name, value in options.items() if not name.endswith("_file")}
    options |= {"eval_fraction": 0} if TASKS[task] == "classification" else {}
    model = bert_tf.fine_tune(
        None, iter(data) if task == "ner" else data, task=TASKS[task], **options, **FIT, **NEW_MODEL
    )
    model.save(tmp_path / "model")
    assert model_bytes(tmp_path) == model_bytes(trained(task))
    assert model.evaluate(data) == pytest.approx(own_scores(trained(task)), abs=1e-4)
    assert served(task).scores == scores(trained(task))


@pytest.mark.slow
def test_a_plain_script_gets_the_commands_bytes_and_its_process_back(cli, tmp_path):
    """It has no main guard, and starts TensorFlow by itself."""
    records = {"vocab_file": str(TF1), "max_seq_length": 32, "num_shards": 2, "num_workers": 2}
    steps = {"init_checkpoint": str(TF1), "num_train_steps": 3, "num_warmup_steps": 1, "learning_rate": 1e-3}
    script = f"""
import logging, os, random, signal, sys, absl.logging, numpy, bert_tf
# OpenCV, which Keras imports where it is installed, adds to LD_LIBRARY_PATH.
state = lambda: (dict(os.environ, LD_LIBRARY_PATH=""), random.getstate(), numpy.random.get_state()[1].tolist(),
                 signal.getsignal(2), os.fstat(2).st_ino, logging.root.handlers[:],
                 [logging.getLogger(n).getEffectiveLevel() for n in ("", "absl")])
before = state()
bert_tf.load({str(TF1)!r})
import tensorflow as tf
for name in os.environ.keys() - before[0].keys():  # Importing TensorFlow sets a few of its own.
    assert name in ("TF2_BEHAVIOR", "ENABLE_RUNTIME_UPTIME_TELEMETRY") or name.startswith(("TPU_", "KMP_")), name
    del os.environ[name]
paths = bert_tf.create_pretraining_data(input_file={str(TF1 / "corpus.txt")!r}, output_file="r", **{records})
model = bert_tf.pretrain(input_file=paths, **{steps})
model.export("export")
changed = [at for at, (now, then) in enumerate(zip(state(), before)) if now != then]
assert not changed and "TF_ENABLE_ONEDNN_OPTS" not in os.environ, changed
from tensorflow.python.eager.context import context
config = tf.compat.v1.ConfigProto.FromString(context().function_call_options.config_proto_serialized)
assert not config.graph_options.rewrite_options.ListFields()
assert "tf_keras" not in sys.modules  # It would add half a second to every run.
assert tf.get_logger().isEnabledFor(logging.WARNING) and not tf.get_logger().filters
assert model.task == "fill_mask" and model.evaluate("r-*") == model.scores
model.save("model")
print(model.scores["masked_lm_loss"])
"""
    code = "import runpy; runpy.run_path('script.py', run_name='__main__')"
    write(tmp_path / "script.py", script)
    loss = float(run_fresh(code, cwd=tmp_path).stdout)
    cli(
        "create-pretraining-data",
        input_file=TF1 / "corpus.txt",
        output_file=tmp_path / "own/r",
        **records | {"num_workers": 1},
    )
    cli("pretrain", input_file=tmp_path / "own/r*", output_dir=tmp_path / "run", do_train=True, do_eval=True, **steps)
    assert model_bytes(tmp_path) == model_bytes(tmp_path / "run") and loss == pytest.approx(
        scores(tmp_path / "run")["masked_lm_loss"]
    )


@pytest.mark.slow
def test_masked_words_train_on_texts_from_a_loaded_model(tmp_path):
    texts, start = [" ".join(document) for document in DOCUMENTS], bert_tf.load(TF1)
    model = bert_tf.fine_tune(
        start, texts, eval=texts, task="fill_mask", learning_rate=2e-3, num_train_epochs=20, max_seq_length=32
    )
    assert model.scores["masked_lm_loss"] < start.evaluate(texts, max_seq_length=32)["masked_lm_loss"] - 0.1
    paths = bert_tf.create_pretraining_data(
        input_file=pandas.DataFrame({"text": texts}), output_file=tmp_path / "r", vocab_file=TF1
    )
    assert paths == [str(tmp_path / "r")] and json.loads((tmp_path / "r.manifest.json").read_text())["about"]["corpus"][
        "documents"
    ] == len(texts)


@pytest.mark.slow
def test_any_model_embeds_and_tokenizes(served):
    model = bert_tf.load(TF1)
    firsts, seconds = zip(*EXPECTED["texts"], strict=True)
    features = model.tokenize(firsts, [text or "" for text in seconds])
    for name, values in features.items():
        assert values.dtype == np.int32 and values.tolist() == [row[:18] for row in EXPECTED[name]]
    vectors = model.embed(["Snow", "the dog"])
    assert vectors.dtype == np.float32 and np.allclose(vectors[0], EXPECTED["sequence_output"][2][0], atol=1e-5)
    assert model.embed([]).shape == (0, 32) and model.embed("Snow").shape == (32,)
    with pytest.raises(ValueError, match="gives no vectors"):
        served("classes", "export").embed(["a"])


def test_a_fault_names_the_keyword_or_the_flag_as_the_caller_spelled_it(refused, tmp_path):
    rows = [{"text": text, "label": label} for text, label in ROWS]
    for train, options, message in (
        (rows, {"max_seq_length": 99}, "^`max_seq_length` is 99, but the model has only 64"),
        (rows, {"learning_rat": 1}, "Did you mean `learning_rate`"),
        (rows, {"learning_rate": "fast"}, "must be a number"),
        (rows, {"doc_stride": 9}, 'no option doc_stride .* `task="question_answering"`'),
        (rows, {"epochs": 1}, "Did you mean `num_train_epochs`"),
        (rows, {"batch_size": 1}, "Did you mean `train_batch_size`"),
        (rows, {"task": "ner"}, "Choose from question_answering"),
        (rows[::9], {"eval_fraction": 0.1}, "Pass `eval`, or `eval_fraction=0`"),
        (pandas.DataFrame([*rows, {"text": "a"}]), {}, "train, row 18: the row has no label"),
    ):
        with pytest.raises(ValueError, match=message):
            bert_tf.fine_tune(TF1, train, **options)
    table = write_csv(tmp_path / "t.csv", ["text", "label"], ROWS[::9])
    flags = {"init_checkpoint": TF1, "train_file": table, "eval_fraction": 0.1}
    message = refused("classify", **flags, do_train=True, output_dir=tmp_path / "run")
    assert "Pass --eval_file, or --eval_fraction=0" in message


@pytest.mark.slow
def test_help_and_type_checkers_see_the_options(tmp_path):
    parameters = inspect.signature(bert_tf.fine_tune).parameters
    assert (parameters["learning_rate"].default, parameters["doc_stride"].default) == (5e-5, 128)
    assert list(parameters)[:4] == ["model", "train", "eval", "task"] and "The peak rate." in bert_tf.fine_tune.__doc__
    before_questions, questions = bert_tf.fine_tune.__doc__.split('For task="question_answering":')
    assert "doc_stride:" in questions.partition("For task")[0] and "doc_stride:" not in before_questions
    for function in (
        bert_tf.fine_tune,
        bert_tf.Predictor.evaluate,
        bert_tf.Predictor.export,
        bert_tf.Predictor.encoder,
    ):
        types = {each.annotation for name, each in inspect.signature(function).parameters.items() if name != "self"}
        assert not types & {typing.Any, inspect.Parameter.empty} and "Example:" in function.__doc__
    calls = [
        "'m', train=[], learning_rate=1e-3, task='entities').embed([]",
        "'m', [], learning_rat=1",
        "'m', [], keep_best='a'",
        "'m', [], output_dir=3",
        "'m', [], teacher=bert_tf.load('t'), verbose=False, callbacks=[print]).export('e', quantize='int8'",
        "'m', []).export('e', quantise='int8'",
        "'m', []).evaluate([], eval_batch_size='a'",
    ]
    path = write(tmp_path / "user.py", "import bert_tf\n" + "".join(f"bert_tf.fine_tune({call})\n" for call in calls))
    output = subprocess.run([sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in output.splitlines() if ": error" in line] == ["3", "4", "5", "7", "8"], (
        output
    )


def test_a_data_sets_class_numbers_become_their_names():
    class Names:
        names = ("O", "B-PER")

    class DataSet(list):
        features = {"label": Names, "tags": type("Sequence", (), {"feature": Names})}  # noqa: RUF012

    table = read_table(Source.of(DataSet([{"label": 1, "tags": [0, 1]}]), "train", Reading())).with_class_names()
    assert table.records() == [(0, {"label": "B-PER", "tags": ["O", "B-PER"]})]


def test_encoding_and_delimiter_overrule_the_guess(cli, served, trained, tmp_path):
    table = write(tmp_path / "t.csv", "text:label\nПривет, мир:boat\n", "cp1251")
    flags = {"init_checkpoint": trained("classes"), "predict_file": table, "do_predict": True, "output_dir": tmp_path}
    assert "is read as" not in cli("classify", **flags, encoding="cp1251", delimiter=":")
    assert (tmp_path / "predictions.csv").read_text().splitlines()[1].startswith("Привет, мир:boat:")
    with pytest.raises(ValueError, match="not a text file in utf-8"):
        served("classes").evaluate(table, encoding="utf-8")
