import json
import select
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest
import tensorflow as tf
from helpers import EXPECTED, ROOT, TF1, alike, write
from hypothesis import given
from hypothesis import strategies as st
from samples import DOCUMENTS, ROWS, TAGGED, read_csv
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import bert_tf
from bert_tf.export.pipeline import slide
from bert_tf.export.text.tokens import Tokens
from data_prep.datasets import conll
from data_prep.datasets.squad import read_squad
from data_prep.datasets.swag import choices_of
from data_prep.datasets.tags import entities_of
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.io.tables import read_table
from data_prep.text.windows import best_windows, window_starts

TASKS = ["classes", "regression", "swag", "squad", "ner"]
TEXT_OPS = {"FastWordpieceTokenizeWithOffsets", "TFText>WhitespaceTokenizeWithOffsetsV2"}


def saved_model(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def ops_outside_core(folder):
    graph = saved_model(folder).graph_def
    ops = {node.op for node in graph.node} | {node.op for f in graph.library.function for node in f.node_def}
    return {op for op in ops if not hasattr(tf.raw_ops, op) or "PyFunc" in op or "Xla" in op}


def requests_and_runner_answers(task, run):
    if task == "squad":
        predictions = json.loads((run / "predictions.json").read_text())
        questions = [
            (p.context, q) for p in read_squad(Source(str(run / "data.json")), True, False) for q in p.questions
        ]
        return [({"question": q.text, "context": context}, {"answer": predictions[q.id]}) for context, q in questions]
    if task == "ner":
        cases = []
        for words, tags, *_ in conll.read_conll(Source(str(run / "predictions.conll")), True, tag_column=4)[0]:
            spans = [
                (e.type, " ".join(words[e.first : e.end]), len(" ".join([*words[: e.first], ""])))
                for e in entities_of(tags)
            ]
            entities = [
                {"type": kind, "text": text, "start": at, "end": at + len(text), "score": pytest.approx(0.7, abs=0.3)}
                for kind, text, at in spans
            ]
            cases.append(({"text": " ".join(words)}, {"entities": entities}))
        return cases
    if task == "swag":
        rows = zip(
            choices_of(read_table(Source(str(run / "data.csv"))), True),
            np.loadtxt(run / "test_results.tsv"),
            strict=True,
        )
        return [
            (
                {"context": e.context, "choices": e.choices},
                {"choice": p.argmax(), "probabilities": pytest.approx(p, abs=1e-5)},
            )
            for e, p in rows
        ]
    rows = read_csv(run / "predictions.csv")[1:]
    if task == "regression":
        return [
            ({"text": a, "text_pair": b}, {"score": pytest.approx(float(score), abs=1e-5)})
            for a, b, _, score, *_ in rows
        ]
    return [
        ({"text": r[0]}, {"label": r[2], "probabilities": pytest.approx(list(map(float, r[3:6])), abs=1e-5)})
        for r in rows
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_the_export_predict_and_the_runner_agree(cli, trained, served, task, tmp_path, capfd):
    run = trained(task)
    requests, expected = zip(*requests_and_runner_answers(task, run), strict=True)
    capfd.readouterr()
    cli("predict", model=run / "export", input_file=write(tmp_path / "in", "\n".join(map(json.dumps, requests))))
    from_export = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    predictor = served(task)
    for answers in (from_export, predictor.predict(requests), [predictor.predict(**request) for request in requests]):
        assert [{name: answer[name] for name in expected[0]} for answer in answers] == list(expected)
    assert predictor.predict(**{name: [r[name] for r in requests] for name in requests[0]}) == predictor.predict(
        requests
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_exports_hold_only_allowed_ops_weights_and_batched_tensors(trained, task):
    folder = trained(task) / "export/1"
    assert ops_outside_core(folder) <= TEXT_OPS and ops_outside_core(folder)
    stored = sum(np.prod(shape) for _, shape in tf.train.list_variables(str(folder / "variables/variables")))
    assert stored * 4 < (trained(task) / "model/model.safetensors").stat().st_size
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        assert all(str(place).encode() not in path.read_bytes() for place in (trained(task), ROOT, sys.prefix))
    for name in ("serving_default", "tokens"):
        signature = saved_model(folder).signature_def[name]
        assert all(
            info.tensor_shape.dim[0].size == -1 for info in [*signature.inputs.values(), *signature.outputs.values()]
        )


@pytest.mark.slow
def test_a_moved_export_answers_through_the_v1_loader_without_our_package(trained, tmp_path):
    requests, expected = zip(*requests_and_runner_answers("squad", trained("squad")), strict=True)
    moved = shutil.copytree(trained("squad") / "export/1", tmp_path / "7")
    columns = json.dumps({name: [request[name] for request in requests] for name in requests[0]})
    command = [sys.executable, ROOT / "tests/serve_like_tf_serving.py", moved]
    outputs = json.loads(subprocess.run(command, input=columns, capture_output=True, text=True, check=True).stdout)
    assert outputs["answer"] == [row["answer"] for row in expected] and all(0 < s <= 1 for s in outputs["score"])
    assert outputs["answer"] == [
        r["context"][a:b] for r, a, b in zip(requests, outputs["start"], outputs["end"], strict=True)
    ]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20)), min_size=1, max_size=3), st.integers(1, 25))
def test_the_graphs_windows_are_the_python_ones(texts, stride):
    counts, rooms = (tf.constant(column) for column in zip(*texts, strict=True))
    windows = slide(
        Tokens(tf.range(sum(counts)), *[None] * 4, tf.cumsum(counts, exclusive=True), counts), rooms, stride
    )
    owners, first_window = [], 0
    for count, room in texts:
        starts = window_starts(count, room, stride)
        owners += list(first_window + best_windows(count, room, starts))
        first_window += len(starts)
    window, place = np.nonzero(windows.best)
    assert list(window) == owners and list(windows.segment.firsts.numpy()[window] + place) == list(range(len(owners)))


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_hard_texts_get_an_answer_or_a_clear_limit(trained, served, task):
    predictor = served(task, "export")
    names = list(requests_and_runner_answers(task, trained(task))[0][0])

    def ask(text):
        return predictor.predict({name: [text, text] if name == "choices" else text for name in names})

    for text in ("", " \u200b", b"\xff\xfe the \xc3", "\ud800 dog", " ".join(DOCUMENTS[0]) * 60):
        answer = ask(text)
        assert answer and "nan" not in json.dumps(answer).lower()
    if task in ("squad", "ner"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 100,000 characters"):
            predictor.engine._on_text(**{name: tf.constant(["the dog " * 130_000]) for name in names})
        nothing = {"entities": []} if task == "ner" else {"answer": "", "start": 0, "end": 0}
        assert ask("").items() >= nothing.items() and 0 < ask("").get("score", 1) <= 1
    else:
        assert alike(ask("the dog " * 130_000), ask("the dog " * 100))


def test_entities_in_running_text_leave_out_the_punctuation_around_them(served):
    predictor = served("ner")
    for tagged in TAGGED:
        spaced = " ".join(word.rsplit("/", 1)[0] for word in tagged.split())
        running = (
            spaced.replace(" .", ".").replace(" ,", ",").replace("( ", "(").replace(" )", ")").replace(" 's", "'s")
        )
        first, second = (
            [(e["type"], e["text"]) for e in predictor.predict(text)["entities"]] for text in (spaced, running)
        )
        assert first == second and len(first) == tagged.count("/B-")


@pytest.mark.slow
def test_a_pre_trained_model_exports_as_fill_mask_embeddings_or_core_ops_only(cli, refused, tmp_path):
    export = {"model": TF1, "export_dir": tmp_path}
    cli("export", **export)
    cli("export", **export, task="embedding", pooling="mean", normalize=True)
    cli("export", **export, signatures="tokens")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "3"]
    assert not ops_outside_core(tmp_path / "3") and ops_outside_core(tmp_path / "1") <= TEXT_OPS

    filler = bert_tf.load(tmp_path / "1")
    two, none = filler.predict(["the [MASK] sleeps[MASK]", "no mask"])
    ids = tf.constant([[7, 102, 9, 269, 83, 9, 8]])
    logits = tf.saved_model.load(str(tmp_path / "3")).signatures["tokens"](
        input_ids=ids, input_mask=ids * 0 + 1, segment_ids=ids * 0, masked_lm_positions=tf.constant([[2, 5]])
    )["masked_lm_logits"]
    top = tf.math.top_k(tf.nn.softmax(logits[0]), 5)
    assert two["tokens"] == np.array((TF1 / "vocab.txt").read_text().split())[top.indices].tolist()
    assert np.allclose(two["probabilities"], top.values, atol=1e-6) and none == {"tokens": [], "probabilities": []}
    with pytest.raises(InputError, match="past the `max_seq_length` of 64 tokens"):
        filler.predict("the " * 70 + "[MASK]")

    states = np.array(EXPECTED["sequence_output"][2][:3])
    mean = states.mean(axis=0)
    assert np.allclose(
        bert_tf.load(tmp_path / "2").predict("Snow")["embedding"], mean / np.linalg.norm(mean), atol=1e-5
    )
    assert np.allclose(bert_tf.load(TF1, task="embedding").predict("Snow")["embedding"], states[0], atol=1e-5)
    assert "no trained head" in refused("export", **export, task="question_answering")
    assert bert_tf.load(tmp_path).predict("[MASK]")["tokens"]  # It takes only ids, which Python makes.
    assert "only version folders" in refused("export", model=TF1, export_dir=tmp_path / "1")


@pytest.mark.slow
def test_predict_names_the_faulty_line_before_answering(refused, trained, tmp_path, capfd):
    good = json.dumps({"text": ROWS[0][0]}) + "\n"
    for line, message in (
        ("plain", "not valid JSON"),
        ('{"txt": "a"}', '"text" is missing'),
        ('{"text": [3]}', "must be text"),
    ):
        error = refused(
            "predict", model=trained("classes") / "export", input_file=write(tmp_path / "in", good * 40 + line)
        )
        assert "line 41" in error and message in error and not capfd.readouterr().out


@pytest.mark.slow
def test_predict_answers_each_line_of_a_pipe_as_it_comes(trained):
    command = [sys.executable, "-m", "bert_tf", "predict", f"--model={trained('classes')}/export"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for id, (text, label) in enumerate(ROWS[::6]):
            print(json.dumps({"id": id, "text": text}), file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 120)[0]
            answer = json.loads(process.stdout.readline())
            assert (answer["id"], answer["label"]) == (id, label)
    assert process.returncode == 0


def test_python_callers_get_rows_from_a_data_frame_and_an_error_for_a_misspelled_input():
    predictor = bert_tf.load(TF1, task="embedding", max_seq_length=8, do_lower_case=True)
    texts = ["snow", "the dog " * 3, "the dog " * 30]
    answers = predictor.predict(pandas.DataFrame({"id": [1, 2, 3], "text": texts}))
    assert answers == predictor.predict(texts) and answers[0] != answers[1]
    assert np.allclose(answers[1]["embedding"], answers[2]["embedding"], atol=1e-6)
    with pytest.raises(ValueError, match='no "text_b"'):
        predictor.predict(text="snow", text_b="rain")
    assert predictor.encoder().supports_jit is False and predictor.encoder(skip_padding=False).supports_jit
