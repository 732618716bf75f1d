"""Several labels, rare classes, long texts, spans and pairs, from training to the export."""

import json
from unittest import mock

import numpy as np
import pandas
import pytest
from helpers import FIT, INPUTS, NEW_MODEL, SHALLOW, TF1, alike, scores, weights, write
from samples import DOCUMENTS, ROWS, read_csv, write_csv

import bert_tf
from bert_tf.tasks.problem import Problem

SMALL = FIT | NEW_MODEL | {"max_seq_length": 24, "learning_rate": 5e-3, "num_train_epochs": 200}
TOPICS = ["apple", "boat", "snow"]


@pytest.mark.slow
def test_several_labels_are_learned_tuned_and_exported(cli, tmp_path):
    rows = [(word, word) for word in TOPICS] + [
        ("boat snow", "boat|snow"),
        ("snow apple", "apple|snow"),
        ("dog", ""),
    ]
    table = write_csv(tmp_path / "t.csv", ["ticket", "tags"], rows * 3)
    files = {"train_file": table, "eval_file": table, "predict_file": table, "label_column": "tags"}
    actions = {"do_train": True, "do_predict": True, "export_dir": tmp_path / "export", "output_dir": tmp_path}
    cli("classify", **files, **actions, **SMALL, multi_label=True, tune_thresholds=True, class_weight="balanced")
    assert scores(tmp_path)["eval_micro_f1"] == scores(tmp_path)["eval_macro_f1"] == 1
    assert [row[2] for row in read_csv(tmp_path / "predictions.csv")[1:7]] == [tags for _, tags in rows]
    answers = bert_tf.load(tmp_path / "export").predict([{"ticket": text} for text, _ in rows])
    assert ["|".join(answer["labels"]) for answer in answers] == [tags for _, tags in rows]
    config = json.loads((tmp_path / "model/config.json").read_text())
    assert config["problem_type"] == "multi_label_classification" and 0.5 not in config["bert_tf"]["text"]["thresholds"]


@pytest.mark.slow
def test_several_numbers_are_learned():
    frame = pandas.DataFrame({"text": TOPICS * 6, "size": [0.5, 1, 2] * 6, "age": [2, -1, 0] * 6})
    model = bert_tf.fine_tune(None, frame, eval=frame, label_column="size,age", regression=True, **SMALL)
    assert model.labels == ["size", "age"] and model.scores["eval_pearson"] > 0.99
    assert model.predict("boat")["scores"] == pytest.approx([1, -1], abs=0.1)


@pytest.mark.slow
def test_class_weights_even_out_a_text_that_has_both_labels(tmp_path):
    rows = [{"id": at, "text": "snow", "label": "rare" if at == 3 else "usual"} for at in range(8)]
    options = SMALL | {"class_weight": "balanced", "best_metric": "eval_loss", "output_dir": tmp_path}
    model = bert_tf.fine_tune(None, rows, eval=rows, **options)
    assert model.predict("snow")["probabilities"] == pytest.approx([0.5, 0.5], abs=0.02)
    with pytest.raises(ValueError, match="`best_metric` is f2, but the scores are eval_accuracy"):
        bert_tf.fine_tune(None, rows, eval=rows, **SMALL, best_metric="f2")


def test_mistakes_are_listed_with_their_columns_the_surest_first(cli, refused, trained, tmp_path):
    rows = [(f"={at}", text, "bees" if at % 2 else label) for at, (text, label) in enumerate(ROWS)]
    table = write_csv(tmp_path / "t.csv", ["id", "text", "label"], rows)
    cli("classify", init_checkpoint=trained("classes"), eval_file=table, do_eval=True, output_dir=tmp_path)
    header, *mistakes = read_csv(tmp_path / "mistakes.csv")
    assert header[:4] == ["id", "text", "label", "predicted_label"]
    assert sorted(row[0] for row in mistakes) == sorted(f"'={at}" for at in range(1, 12, 2))
    confidences = [max(map(float, row[4:])) for row in mistakes]
    assert confidences == sorted(confidences, reverse=True)
    again = {"init_checkpoint": trained("classes"), "eval_file": tmp_path / "mistakes.csv", "output_dir": tmp_path}
    assert "both an input and an output" in refused("classify", **again, do_eval=True)


@pytest.mark.slow
def test_the_trained_columns_count_only_together(trained):
    graph = bert_tf.load(trained("regression") / "export").engine
    graph.columns = {"text": "title", "text_pair": "text"}
    wanted = {"text": "a", "text_pair": "b"}
    assert graph.request({"title": "a", "text": "b"}) == graph.request({"text": "a", "text_pair": "b"}) == wanted


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "after"), [("head_tail", 0), ("windows", 30)])
def test_long_texts_are_read_alike_in_training_and_in_the_export(cli, tmp_path, mode, after):
    rows = [("the " * size + word + " the" * after, word) for word in TOPICS[1:] for size in (30, 45, 60, 61)]
    table = write_csv(tmp_path / "t.csv", ["text", "label"], [*rows, ("boat", "boat")])
    files = {"train_file": table, "eval_file": table, "predict_file": table, "export_dir": tmp_path / "export"}
    log = cli("classify", **files, **SMALL, long_texts=mode, do_train=True, do_predict=True, output_dir=tmp_path)
    assert scores(tmp_path)["eval_accuracy"] == 1 and ("--long_texts=windows" in log) == (mode == "head_tail")
    answers = bert_tf.load(tmp_path / "export").predict([text for text, _ in rows] + ["boat"])
    assert np.allclose([a["probabilities"] for a in answers], np.loadtxt(tmp_path / "test_results.tsv"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.csv", "in.xlsx", "in.parquet", "in.json"])
def test_predict_reads_a_table_and_keeps_its_columns(cli, trained, tmp_path, name):
    frame = pandas.DataFrame(
        {"id": np.arange(len(ROWS)) + 12345678.5, "Text": [text for text, _ in ROWS], "label": "old"}
    )
    kind = name.removeprefix("in.").replace("xlsx", "excel")
    getattr(frame, f"to_{kind}")(tmp_path / name, **{"orient": "records"} if kind == "json" else {"index": False})
    cli("predict", model=trained("classes") / "export", input_file=tmp_path / name, output_file=tmp_path / "out.csv")
    header, *rows = read_csv(tmp_path / "out.csv")
    assert header == ["id", "Text", "input_label", "label", "probabilities", "confidence"]
    assert [row[:4] for row in rows] == [
        [str(at + 12345678.5), text, "old", label] for at, (text, label) in enumerate(ROWS)
    ]


@pytest.mark.slow
def test_a_pair_model_takes_tuples_and_misses_a_second_text(served):
    model = served("regression")
    assert alike(model.predict([("a boat", "snow")]), [model.predict(text="a boat", text_pair="snow")])
    with pytest.raises(ValueError, match="scores pairs"):
        model.predict("a boat")


@pytest.mark.slow
def test_keys_that_a_model_does_not_take_are_ignored(served):
    row = json.loads((INPUTS / "flat-questions.jsonl").read_text().splitlines()[0])
    assert served("squad").predict(row) == served("squad").predict(question=row["question"], context=row["context"])


def found(model, text):
    return [(entity["text"], entity["type"]) for entity in model.predict(text)["entities"]]


@pytest.mark.slow
def test_spans_train_a_model_that_cuts_at_hyphens(cli, tmp_path):
    rows = write(tmp_path / "t.jsonl", ((INPUTS / "spans.jsonl").read_text().strip() + "\n") * 5)
    cli("ner", train_file=rows, eval_file=rows, **SMALL, do_train=True, output_dir=tmp_path)
    assert scores(tmp_path)["eval_f1"] == 1
    model = bert_tf.load(tmp_path)
    assert found(model, "The Kenya-Peru match.") == [("Kenya", "LOC"), ("Peru", "LOC")]
    assert all(0.5 < entity["score"] < 1 for entity in model.predict("Ada flew to Oslo.")["entities"])


@pytest.mark.slow
def test_unspaced_text_is_cut_as_finely_as_the_training_words(tmp_path):
    path = INPUTS / "kana-by-character.conll"
    letters = sorted({line[0] for line in path.read_text().split("\n") if line})
    vocab = write(tmp_path / "v", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]))
    model = bert_tf.fine_tune(None, path, task="entities", **SMALL | {"vocab_file": vocab, "do_lower_case": False})
    assert found(model, "トムはローマにいる。") == [("トム", "PER"), ("ローマ", "LOC")]


@pytest.mark.slow
def test_a_model_with_bare_labels_finds_whole_entities(tmp_path):
    bert_tf.fine_tune(None, INPUTS / "bare-bio-tags.tsv", task="entities", **SMALL).save(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"id2label": dict(enumerate("OBI"))}
    write(tmp_path / "config.json", json.dumps(config))
    assert [text for text, _ in found(bert_tf.load(tmp_path), "They treat heart failure and gout .")] == [
        "heart failure",
        "gout",
    ]


@pytest.mark.slow
def test_pairs_train_an_encoder_that_sentence_transformers_opens(cli, tmp_path):
    from sentence_transformers import SentenceTransformer

    rows = [(d[0], d[1], DOCUMENTS[at - 1][2] if at % 2 else "") for at, d in enumerate(DOCUMENTS)]
    table = write_csv(tmp_path / "t.csv", ["anchor", "positive", "negative"], rows * 2)
    log = cli("embed", train_file=table, eval_file=table, **SMALL, do_train=True, do_eval=True, output_dir=tmp_path)
    assert 0 < float(log.partition("Before training: eval_mrr ")[2][:6]) < 0.9
    assert [scores(tmp_path)[f"eval_{name}"] for name in ("mrr", "recall_at_1", "recall_at_10")] == [1, 1, 1]
    texts = [" ".join(DOCUMENTS[0]), "snow"]
    theirs = SentenceTransformer(str(tmp_path / "model")).encode(texts)
    assert np.allclose(bert_tf.load(tmp_path).embed(texts), theirs, atol=1e-5)


@pytest.mark.slow
def test_adapting_reports_the_start_counts_epochs_and_keeps_untrained_weights(cli, pretraining):
    flags = pretraining | {"num_train_steps": None, "num_train_epochs": 2.5, "next_sentence": False, "do_eval": True}
    assert "Before training: loss" in cli("pretrain", **flags, eval_file=flags["input_file"])
    after, before = weights(flags["output_dir"]), bert_tf.load(TF1).stored().tensors
    kept = [name for name in before if "pooler" in name or "seq_relationship" in name]
    assert len(kept) == 4 and all(np.array_equal(after[name], before[name]) for name in kept)
    assert scores(flags["output_dir"])["global_step"] == 3


@pytest.mark.slow
def test_a_loss_that_explodes_gets_a_warning(cli, pretraining):
    flags = pretraining | SHALLOW | {"learning_rate": 3, "num_train_steps": 8}
    assert cli("pretrain", **flags).count("Warning: The loss has grown") == 1


@pytest.mark.slow
def test_further_training_keeps_the_length_and_the_way_of_reading(cli, tmp_path):
    def text_settings(run):
        stored = json.loads((tmp_path / run / "model/config.json").read_text())["bert_tf"]["text"]
        return [stored[name] for name in ("max_seq_length", "long_texts", "max_windows")]

    flags = {"train_file": write_csv(tmp_path / "t.csv", ["text", "label"], ROWS), "do_train": True, "max_steps": 1}
    flags |= {"eval_fraction": 0}
    cli(
        "classify",
        **flags,
        **NEW_MODEL,
        max_seq_length=9,
        long_texts="windows",
        max_windows=2,
        output_dir=tmp_path / "a",
    )
    flags |= {"init_checkpoint": tmp_path / "a"}
    log = cli("classify", **flags, output_dir=tmp_path / "b")
    assert text_settings("b") == [9, "windows", 2]
    assert "Keeping --max_seq_length=9" in log and "Keeping --long_texts=windows" in log

    # As version 0.2 began such a run. It must still resume.
    with mock.patch.object(Problem, "inherited_options", lambda self, **own: {}):
        cli("classify", **flags, output_dir=tmp_path / "c")
    assert text_settings("c") == [128, None, None]
    assert "already finished" in cli("classify", **flags, output_dir=tmp_path / "c")


def test_a_run_warns_of_conflicting_labels_and_of_rows_that_it_also_scores(cli, tmp_path):
    train = write_csv(tmp_path / "t.csv", ["text", "label"], [*ROWS, (ROWS[0][0], "bees")])
    test = write_csv(tmp_path / "e.csv", ["text", "label"], [("snow", "bees"), ROWS[3]])
    log = cli("classify", train_file=train, eval_file=test, **SMALL, max_steps=1, do_train=True, output_dir=tmp_path)
    assert "1 text has different labels in different rows (line 2 and line 20)" in log
    assert "1 of the 2 examples to score are also trained on (line 3)" in log
