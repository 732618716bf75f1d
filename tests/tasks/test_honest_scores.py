"""No score comes from rows that were trained on, or that chose a setting."""

import json
import random
from collections import Counter

import numpy as np
import pandas
import pytest
from helpers import FIT, NEW_MODEL, TF1, TINY, data, hub, read, read_records, scores
from samples import DOCUMENTS, ROWS, TAGGED, write_conll, write_csv, write_task
from sklearn.metrics import f1_score

import bert_tf
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.targets import SeveralLabels
from bert_tf.tasks.fitting import Fitting
from data_prep.datasets.holding_out import Grouping

TABLE = [{"text": text, "label": label} for text, label in ROWS]
SENTENCES = [sentence for document in DOCUMENTS for sentence in document]
WORDS = sorted({word for sentence in SENTENCES for word in sentence.split() if word.isalpha() and word.islower()})


def noise(count, seed=0):
    """Rows from which nothing can be learned."""
    rng = random.Random(seed)
    return [{"text": " ".join(rng.sample(WORDS, 4)), "label": rng.choice("ab")} for _ in range(count)]


def test_folds_keep_groups_whole_and_every_class_in_training():
    rng = random.Random(0)
    for _ in range(200):
        label_of = [rng.choice("abcde") for _ in range(rng.randint(1, 40))]
        groups = rng.choices(range(len(label_of)), k=rng.randint(1, 80))
        labels, barred = [label_of[group] for group in groups], rng.sample(range(len(groups)), rng.randint(0, 1))
        grouping = Grouping(groups, labels, barred)
        folds = grouping.folds(5)
        assert max(Counter(row for fold in folds for row in fold).values(), default=1) == 1 and all(folds)
        for held in (*folds, grouping.share(0.3)):
            kept = set(range(len(groups))) - set(held)
            assert not {groups[row] for row in held} & {groups[row] for row in (*kept, *barred)}
            assert {labels[row] for row in kept} == set(labels)


@pytest.mark.parametrize(
    ("task", "row_of"),
    [
        ("classification", lambda text, at: {"text": text, "label": "ab"[at % 2]}),
        ("classification", lambda text, at: {"text": text, "label": at + 0.5}),
        ("entities", lambda text, at: {"words": text.split(), "tags": ["B-X"] * len(text.split())}),
        ("multiple_choice", lambda text, at: {"context": text, "choices": ["a", "b"], "label": 0}),
        ("embedding", lambda text, at: {"anchor": text, "positive": str(at)}),
        ("fill_mask", lambda text, at: {"text": text}),
        (
            "question_answering",
            lambda text, at: {"question": "?", "context": text, "answers": [{"text": text[0], "answer_start": 0}]},
        ),
    ],
)
def test_copies_of_a_text_are_held_out_together_in_every_task(task, row_of):
    rows = [row_of(spell(text), at) for spell in (str, str.upper, "{}  ".format) for at, text in enumerate(SENTENCES)]
    if task == "entities":
        rows.append({"words": ["nobody"], "tags": ["O"]})

    def texts(reader, split):
        return {"".join("".join(item.texts).lower().split()) for each in split.examples for item in reader.items(each)}

    reader, _ = read(rows, task, eval_fraction=0.3)
    (train,), (held,), *_ = reader.read_splits()
    assert texts(reader, held) and not texts(reader, train) & texts(reader, held)
    reader, whole = read(rows, task, eval_fraction=None)
    folds = reader.read_splits().folds
    assert len(folds) == 5 and len(whole.examples) >= len(rows)
    for fold in folds:
        assert not texts(reader, whole.part("eval", fold)) & texts(reader, whole.without(fold))


@pytest.mark.slow
def test_real_rows_that_are_each_there_three_times_score_as_new_rows_do():
    frame = pandas.read_csv(data("glue/SST-2/train.tsv"), sep="\t", quoting=3).sample(900, random_state=0)
    model = bert_tf.fine_tune(hub(TINY), pandas.concat([frame[:400]] * 3))
    assert abs(model.scores["eval_accuracy"] - model.evaluate(frame[400:])["eval_accuracy"]) < 0.1


@pytest.mark.slow
def test_a_model_that_learns_noise_by_heart_scores_chance_and_says_so(tmp_path, caplog):
    rows = noise(120)
    model = bert_tf.fine_tune(
        None, rows, few_shot=True, output_dir=tmp_path, **NEW_MODEL, **FIT | {"num_train_epochs": 30}
    )
    assert (
        np.mean([answer["label"] == row["label"] for answer, row in zip(model.predict(rows), rows, strict=True)]) > 0.9
    )
    assert model.scores["eval_examples"] == 120 == len(read_records(tmp_path / "train.tf_record")["input_ids"])
    assert model.scores["eval_accuracy"] < 0.65 and model.scores["baseline_tfidf_accuracy"] < 0.65
    mistakes = pandas.read_csv(tmp_path / "mistakes.csv")
    assert len(mistakes) == round(120 * (1 - model.scores["eval_accuracy"])) and "learned nothing" in caplog.text
    assert {(row["text"], row["label"]) for row in rows} >= set(zip(mistakes.text, mistakes.label, strict=True))


@pytest.mark.slow
def test_the_folds_leave_no_trace_in_the_final_model():
    options = NEW_MODEL | {"dropout": 0.1, "max_steps": 3, "calibrate": False}
    after_folds = bert_tf.fine_tune(None, TABLE, **options)
    alone = bert_tf.fine_tune(None, TABLE, eval_fraction=0, **options).stored().tensors
    assert [report.get("run") for report in after_folds.history][-4:] == ["fold-5", None, None, None]
    assert all(np.array_equal(tensor, alone[name]) for name, tensor in after_folds.stored().tensors.items())


@pytest.mark.slow
def test_a_later_evaluation_of_the_training_file_scores_no_trained_row(cli, refused, tmp_path):
    sentences = [f"{sentence} {word}/O" for word in WORDS[:5] for sentence in TAGGED]
    flags = {"train_file": write_conll(tmp_path / "t.conll", sentences), "output_dir": tmp_path / "run"}
    cli("ner", **flags, **NEW_MODEL, do_train=True, max_steps=4)
    held_out = scores(tmp_path / "run")
    cli("ner", output_dir=tmp_path / "run", eval_file=flags["train_file"], do_eval=True)
    assert scores(tmp_path / "run") != held_out
    assert "trained on every one of these rows" in cli("ner", **flags, do_eval=True)
    assert scores(tmp_path / "run") == held_out
    elsewhere = flags | {"init_checkpoint": tmp_path / "run", "output_dir": tmp_path / "other", "do_eval": True}
    assert "trained on every row" in refused("ner", **elsewhere)
    write_conll(tmp_path / "t.conll", [*sentences, *TAGGED[:3]])
    cli("ner", **elsewhere)
    assert scores(tmp_path / "other")["eval_examples"] == 3


def test_trained_rows_in_an_eval_file_get_the_other_rows_score_beside_them(served, caplog):
    model, new = served("classes"), [{"text": row["text"], "label": "bees"} for row in noise(7)]
    found = model.evaluate(TABLE + new)
    assert found["eval_examples"] == len(TABLE) + 7 and f"learned from {len(TABLE)} of these" in caplog.text
    assert found["unseen_examples"] == 7 and found["unseen_accuracy"] == model.evaluate(new)["eval_accuracy"]


@pytest.mark.slow
def test_further_training_holds_out_only_rows_that_are_new_to_the_model(served, caplog):
    caplog.set_level("INFO")
    assert bert_tf.fine_tune(served("classes"), TABLE, max_steps=1).scores == {}
    assert "no score, because the model that it started from was trained on these rows" in caplog.text
    new = [{"text": row["text"], "label": "bees"} for row in noise(7)]
    assert bert_tf.fine_tune(served("classes"), TABLE + new, max_steps=1).scores["eval_examples"] == 7


@pytest.mark.slow
@pytest.mark.parametrize("picking", [{"keep_best": True}, {"learning_rates": [1e-3, 3e-3]}])
def test_the_rows_that_pick_the_best_model_do_not_score_it(picking, tmp_path):
    options = NEW_MODEL | picking | {"num_train_epochs": 3, "output_dir": tmp_path}
    model = bert_tf.fine_tune(None, noise(40), eval=noise(30, seed=1), **options)
    picked, scored = (read_records(tmp_path / f"{name}.tf_record")["input_ids"] for name in ("choosing", "eval"))
    assert len({*map(tuple, picked), *map(tuple, scored)}) == 30 and model.scores["eval_examples"] == len(scored) == 15
    assert len(read_records(tmp_path / "train.tf_record")["input_ids"]) == 40
    assert model.evaluate(noise(30, seed=1))["unseen_loss"] == pytest.approx(model.scores["eval_loss"], abs=1e-5)


def test_thresholds_are_scored_on_rows_that_did_not_choose_them():
    rng, target = np.random.default_rng(0), SeveralLabels(tuple(map(str, range(40))))
    true = (rng.random((2060, 40)) < 0.15).astype(np.float32)
    logits = (true + rng.normal(size=true.shape)).astype(np.float32)
    wanted = calibration.CalibrationPlan(thresholds="each")
    fitted = calibration.fit(target, true[:60], logits[:60], wanted).target

    def f1(rows, predicted):
        return f1_score(true[rows], predicted, average="macro")

    on_new_rows = f1(slice(60, None), fitted.predicted(logits[60:]))
    assert f1(slice(60), fitted.predicted(logits[:60])) > on_new_rows + 0.08
    judged = calibration.cross_fitted(target, true[:60], logits[:60], wanted)
    assert f1(slice(60), judged["predicted"]) == pytest.approx(on_new_rows, abs=0.04)


@pytest.mark.slow
def test_an_eval_file_sets_no_threshold_unless_that_is_asked_for():
    def labelled(rows, seed):
        rng = random.Random(seed)
        return [row | {"label": rng.sample("abcdef", 2)} for row in rows]

    def trained(seed, **options):
        options |= NEW_MODEL | {"multi_label": True, "max_steps": 2}
        return bert_tf.fine_tune(None, labelled(noise(40), 0), eval=labelled(noise(30, 1), seed), **options)

    first, second = (trained(seed).stored().spec.task_settings["thresholds"] for seed in (1, 2))
    assert first == second and first[0] != 0.5
    tuned = trained(1, tune_thresholds=True)
    assert tuned.scores["eval_macro_f1"] < tuned.evaluate(labelled(noise(30, 1), 1))["eval_macro_f1"]


@pytest.mark.slow
def test_a_large_table_is_trained_once(monkeypatch):
    monkeypatch.setattr("bert_tf.tasks.reader.SMALL_TABLE", 50)
    monkeypatch.setattr(Fitting, "_outputs_without", None)
    assert bert_tf.fine_tune(None, noise(100), max_steps=1, **NEW_MODEL).scores["eval_examples"] == 10
    rows = [row | {"label": [row["label"]]} for row in noise(300)]
    model = bert_tf.fine_tune(None, rows[:260], eval=rows[260:], multi_label=True, max_steps=1, **NEW_MODEL)
    assert model.scores["eval_examples"] == 40 and model.stored().spec.task_settings["thresholds"]


@pytest.mark.slow
def test_the_baselines_are_what_their_methods_score(cli, tmp_path):
    train = write_csv(tmp_path / "t.csv", ["text", "label"], [*ROWS, *[(f"the bees {at}", "bees") for at in range(3)]])
    test = write_csv(tmp_path / "e.csv", ["text", "label"], [("bees", "bees"), ("ferry", "boat"), ("ferry!!", "bread")])
    cli("classify", train_file=train, eval_file=test, **NEW_MODEL, max_steps=1, do_train=True, output_dir=tmp_path)
    found = scores(tmp_path)
    assert found["baseline_constant_accuracy"] == pytest.approx(1 / 3)
    assert found["baseline_tfidf_accuracy"] == pytest.approx(2 / 3)


@pytest.mark.slow
def test_a_run_with_adapters_scores_and_predicts_as_its_saved_model_does(cli, tmp_path):
    table = write_csv(tmp_path / "t.csv", ["text", "label"], ROWS)
    flags = {"init_checkpoint": TF1, "train_file": table, "predict_file": table, "lora_rank": 2, "max_steps": 5}
    assert "Calibrated" in cli("classify", **flags, do_train=True, do_predict=True, output_dir=tmp_path)
    saved = [answer["probabilities"] for answer in bert_tf.load(tmp_path).predict(TABLE)]
    assert np.allclose(np.loadtxt(tmp_path / "test_results.tsv"), saved, atol=1e-4)


@pytest.mark.slow
def test_unlabelled_copies_of_held_out_rows_are_not_trained_on(served, tmp_path):
    options = NEW_MODEL | {"teacher": served("classes"), "max_seq_length": 24, "max_steps": 1, "eval_fraction": 0.3}
    bert_tf.fine_tune(None, TABLE, unlabelled_file=[text for text, _ in ROWS], output_dir=tmp_path, **options)
    trained, held = (read_records(tmp_path / f"{name}.tf_record")["input_ids"] for name in ("train", "eval"))
    assert len(trained) == 2 * (len(ROWS) - len(held)) and not set(map(tuple, trained)) & set(map(tuple, held))


@pytest.mark.slow
def test_questions_that_pick_the_best_model_are_still_all_predicted(cli, tmp_path):
    command, flags = write_task("squad", tmp_path)
    flags |= NEW_MODEL | {"recipe": "auto", "keep_best": True, "max_steps": 2, "output_dir": tmp_path}
    cli(command, **flags, do_train=True, do_predict=True)
    assert 0 < scores(tmp_path)["total"] < len(json.loads((tmp_path / "predictions.json").read_text()))


@pytest.mark.slow
def test_trained_rows_are_known_from_other_columns_too(caplog):
    caplog.set_level("INFO")
    footer = "with the kindest regards of the whole team"
    rows = [row | {"title": f"on {at}", "body": f"no {at:025}", "footer": footer} for at, row in enumerate(noise(20))]
    model = bert_tf.fine_tune(None, rows, **NEW_MODEL, max_steps=1, text_column="title,body,footer")
    assert bert_tf.fine_tune(model, rows, max_steps=1).scores == {}
    assert caplog.text.count("from 'title', 'body' and 'footer'") == 2
    for columns in ("body,title,footer", "body", "text,body"):
        assert bert_tf.fine_tune(model, rows, max_steps=1, text_column=columns).scores == {}
    assert bert_tf.fine_tune(model, rows, max_steps=1, text_column="text,footer").scores["eval_examples"] == 20


@pytest.mark.slow
def test_copies_narrow_no_interval_and_the_constant_answer_scores_its_share(caplog):
    caplog.set_level("INFO")
    rows = [{"text": row["text"], "label": "abc"[at % 3]} for at, row in enumerate(noise(12))]
    found = bert_tf.fine_tune(None, rows * 20, **NEW_MODEL, max_steps=1).scores
    assert found["eval_accuracy_high"] - found["eval_accuracy_low"] > 0.3
    assert found["baseline_constant_accuracy"] == pytest.approx(1 / 3)


@pytest.mark.slow
def test_a_class_that_is_too_rare_to_learn_is_named(caplog):
    rows = [{"text": row["text"], "label": "ok" if at > 2 else "fraud"} for at, row in enumerate(noise(60))]
    bert_tf.fine_tune(None, rows, **NEW_MODEL, max_steps=2)
    assert "'fraud' has only 3 rows" in caplog.text
