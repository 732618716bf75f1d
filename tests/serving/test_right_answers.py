"""Answers that could be wrong in silence are right, say what was cut, or are refused."""

import json
import pickle
import shutil

import numpy as np
import pandas
import pytest
import tensorflow as tf
from helpers import INPUTS, NEW_MODEL, TF1, alike, hub, scores, without_checksums, write
from samples import ROWS, read_csv, write_csv

import bert_tf
from bert_tf.tasks.question_answering.answers import find_answers
from bert_tf.weights.sources import open_model
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.datasets.squad import Paragraph, Question, Windowing, windows_of
from data_prep.io.console import InputError

TABLE = [{"text": text, "label": label} for text, label in ROWS]
pytestmark = pytest.mark.slow


def test_the_named_model_is_scored_or_the_call_is_refused(cli, refused, tmp_path):
    table = write_csv(tmp_path / "t.csv", ["text", "label"], ROWS)
    first, second = tmp_path / "a", tmp_path / "b"
    quick = {"max_steps": 1, "eval_fraction": 0, "recipe": "paper"}
    bert_tf.fine_tune(TF1, table, **quick, output_dir=first)
    other = bert_tf.fine_tune(TF1, table, **quick, output_dir=second, learning_rate=1e-2)
    with pytest.raises(InputError, match="holds another model"):
        other.evaluate(table, output_dir=first)
    flags = {"eval_file": table, "do_eval": True, "output_dir": first}
    assert "holds another model" in refused("classify", init_checkpoint=second, **flags)
    cli("classify", init_checkpoint=TF1, **flags)
    assert scores(first)["eval_loss"] == pytest.approx(bert_tf.load(first).evaluate(table)["eval_loss"])


def test_a_published_model_declines_what_it_cannot_answer():
    model, context = bert_tf.load(hub("deepset/bert-base-cased-squad2")), "The mill stands in Oslo."
    answers = model.predict(question=["Where is the mill?", "Who painted the ceiling?"], context=context)
    assert [answer["answer"] for answer in answers] == ["Oslo", ""]


def test_a_chosen_length_reads_on_and_what_is_cut_says_so(cli, tmp_path):
    model = bert_tf.fine_tune(None, TABLE, **NEW_MODEL, max_steps=1, min_precision=0.1, export_dir=tmp_path / "export")
    texts = ["the " * 300 + "boat " * 150, "the " * 300 + "bread " * 150, "the " * 600, " \u00a0", "the boat"]
    answers = model.predict(texts)
    assert answers[0]["probabilities"] != answers[1]["probabilities"]
    assert [answer.get("is_truncated") for answer in answers] == [None, None, True, None, None]
    assert [answer["is_sure"] for answer in answers[2:4]] == [False, False] and answers[3]["label"] is None
    losses = [model.evaluate([{"text": text, "label": "boat"}])["eval_loss"] for text in texts[:2]]
    assert losses[0] != losses[1]
    assert alike(bert_tf.load(tmp_path / "export").predict(texts), answers)
    served = tf.saved_model.load(str(tmp_path / "export/1")).signatures["serving_default"](text=tf.constant(texts))
    assert served["is_truncated"].numpy().tolist() == [False, False, True, False, False]
    assert served["label"][3] == b"" and not served["is_sure"][2:4].numpy().any()
    table = write_csv(tmp_path / "t.csv", ["id", "text"], list(enumerate(texts)))
    cli("predict", model=tmp_path / "export", input_file=table, output_file=tmp_path / "out.csv")
    assert [row[-1] for row in read_csv(tmp_path / "out.csv")] == [
        "is_truncated",
        *"False False True False False".split(),
    ]


def test_a_file_a_frame_and_records_get_the_same_answers(cli, trained, served, tmp_path):
    path, model = INPUTS / "blank-cells-in-a-data-frame.csv", served("classes")
    cli("predict", model=trained("classes"), input_file=path, output_file=tmp_path / "out.jsonl")
    expected = [json.loads(line)["label"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    frame = pandas.read_csv(path, keep_default_na=False, na_values=[""])
    assert [label is None for label in expected] == [False, True, True, False, False, True]
    for data in (frame, frame.to_dict("records"), frame.set_axis(["label", "utterance"], axis=1), frame.text):
        assert [answer["label"] for answer in model.predict(data)] == expected


def test_a_file_is_answered_in_batches_that_do_not_follow_timing(cli, trained, tmp_path, monkeypatch):
    from bert_tf.engines.base import Engine

    sizes, answer = [], Engine.answer
    monkeypatch.setattr(Engine, "answer", lambda self, rows, size: sizes.append(len(rows)) or answer(self, rows, size))
    table = write_csv(tmp_path / "t.csv", ["text"], [[f"the boat {at}"] for at in range(600)])
    cli("predict", model=trained("classes"), input_file=table, output_file=tmp_path / "out.jsonl")
    assert sizes == [256, 256, 88]


def test_a_forgotten_space_joins_no_names(tmp_path):
    model = bert_tf.load(hub("dslim/bert-base-NER"))
    texts = ["Offices in Madrid,Lisbon.", "We flew to Rome.Then we drove home.", "We met Sean O'Brien there."]
    answers = model.predict(texts)
    assert [[each["text"] for each in answer["entities"]] for answer in answers] == [
        ["Madrid", "Lisbon"],
        ["Rome"],
        ["Sean O'Brien"],
    ]


def test_an_answer_is_never_part_of_a_word():
    context, tokenizer = "Unbelievably 12345 zebras", open_model(str(TF1)).spec.tokenizer()
    (windows,) = windows_of([Paragraph(context, [Question("", "?", None)])], tokenizer, Windowing(64, 32, 8))
    assert len(windows.ids) > 6
    for seed in range(20):
        starts, ends = np.random.default_rng(seed).normal(size=(2, 1, 64))
        for span in find_answers(windows, starts, ends, 20, 30).spans:
            assert set(span.text.split()) <= set(context.split())


def test_an_entailment_model_needs_pairs_and_takes_no_labels(trained, tmp_path):
    rows = [{"text": text, "label": "entailment" if label == "boat" else "neutral"} for text, label in ROWS]
    bert_tf.fine_tune(TF1, rows, recipe="paper", max_steps=1, eval_fraction=0).save(tmp_path / "m")
    config = json.loads((tmp_path / "m/config.json").read_text())
    del config["bert_tf"]
    write(tmp_path / "m/config.json", json.dumps(config))
    model = bert_tf.load(tmp_path / "m")
    with pytest.raises(InputError, match="text_pair"):
        model.predict("the boat")
    assert model.predict({"text": "a", "hypothesis": "b"}) == model.predict(text="a", text_pair="b")
    with pytest.raises(InputError, match="judges pairs"):
        bert_tf.load(tmp_path / "m", labels=["boats", "bread"])


def test_options_that_cannot_hold_are_refused(refused, trained, tmp_path):
    with pytest.raises(InputError, match="was trained uncased"):
        bert_tf.load(trained("classes"), do_lower_case=False)
    with pytest.raises(InputError, match="doc_stride"):
        bert_tf.load(trained("classes"), doc_stride=64)
    flags = {"task_name": "MRPC", "data_dir": tmp_path, "output_dir": tmp_path, "do_train": True}
    assert "--regression is for your own table" in refused("classify", regression=True, **flags)
    assert not bert_tf.load(trained("classes"), labels=["a boat", "some bread"]).scores


def test_a_stopped_run_answers_only_through_its_named_checkpoint(refused, trained, tmp_path):
    run = shutil.copytree(trained("classes"), tmp_path / "run", ignore=shutil.ignore_patterns("model", "export"))
    assert "has not finished" in refused("export", model=run, export_dir=tmp_path / "export")
    with pytest.raises(InputError, match="name its checkpoint"):
        bert_tf.load(run)
    assert bert_tf.load(max(run.glob("checkpoints/step-*"))).labels


@pytest.mark.parametrize("extra", ["crf.transitions", "auto_map"])
def test_a_model_with_parts_of_its_makers_own_trains_but_does_not_answer(trained, tmp_path, extra):
    folder = without_checksums(shutil.copytree(trained("classes") / "model", tmp_path / "m"))
    config, weights = json.loads((folder / "config.json").read_text()), str(folder / "model.safetensors")
    del config["bert_tf"]
    if extra == "auto_map":
        config["auto_map"] = {"AutoModel": "own.Model"}
    else:
        write_tensors(
            weights, {name: each.copy() for name, each in read_tensors(weights).items()} | {extra: np.ones(2)}
        )
    write(folder / "config.json", json.dumps(config))
    with pytest.raises(InputError, match=extra):
        bert_tf.load(folder)
    assert bert_tf.fine_tune(folder, TABLE, max_steps=1, eval_fraction=0).predict("the boat")["label"]


def test_an_export_whose_folder_is_gone_cannot_be_pickled(trained, tmp_path):
    model = bert_tf.load(shutil.copytree(trained("classes") / "export", tmp_path / "export"))
    shutil.rmtree(tmp_path / "export")
    with pytest.raises(InputError, match="is gone"):
        pickle.dumps(model)


def test_what_a_format_cannot_hold_is_refused_before_any_answer(refused, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_tf.engines.base.Engine.answer", lambda *_: pytest.fail("The work began."))
    rows = [{"text": "a", "more": {}}, {"text": "b " * 17_500, "more": {}}]
    flags = {"model": trained("classes"), "input_file": write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))}
    assert "line 2: A workbook's cell" in refused("predict", **flags, output_file=tmp_path / "out.xlsx")
    assert "Parquet" in refused("predict", **flags, output_file=tmp_path / "out.parquet")


def test_mistakes_among_many_classes_list_only_the_likeliest(tmp_path):
    rows = [{"text": f"the boat {at}", "label": f"class {at % 12}"} for at in range(60)]
    bert_tf.fine_tune(None, rows, **NEW_MODEL, max_steps=1, eval_fraction=0.3, output_dir=tmp_path)
    header, first, *_ = read_csv(tmp_path / "mistakes.csv")
    assert len(header) == 11 and first[header.index("likeliest_1")] == first[header.index("predicted_label")]


def test_a_nested_span_that_cannot_be_taught_counts_as_a_miss(served):
    model, text = served("ner"), "the keeper walks to the northern mountains ."
    outer = [[4, 10, "PER"], [24, 42, "LOC"]]
    assert model.evaluate([{"text": text, "spans": outer}])["eval_recall"] == 1
    nested = model.evaluate([{"text": text, "spans": [*outer, [24, 32, "PER"]]}])
    assert nested["eval_recall"] == pytest.approx(2 / 3)
