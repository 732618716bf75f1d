"""Tables on which a run with no options must give a good model, or say why it cannot. The model is BERT-Tiny."""

import json
import random

import numpy as np
import pandas
import pytest
from helpers import INPUTS, TINY, alike, hub
from samples import ROWS, planted_rows

import bert_tf

pytestmark = pytest.mark.slow


def trained_on(table, **options):
    return bert_tf.fine_tune(hub(TINY), INPUTS / table if isinstance(table, str) else table, **options)


def rows_of(name):
    return [json.loads(line) for line in (INPUTS / name).read_text().splitlines()]


def test_prices_are_answered_in_their_own_units_by_every_export(tmp_path):
    from sentence_transformers import SentenceTransformer

    model, frame = trained_on("house-prices.csv", output_dir=tmp_path), pandas.read_csv(INPUTS / "house-prices.csv")
    texts, prices = list(frame.text[:40]), frame.label[:40].to_numpy()

    def answers(predictor):
        return np.array([answer["score"] for answer in predictor.predict(texts)])

    found, spread = answers(model), frame.label.std()
    assert np.abs(found - prices).mean() < 0.25 * spread
    assert model.scores["eval_mae"] < model.scores["eval_rmse"] < 0.4 * model.scores["baseline_constant_rmse"]
    again = model.evaluate(frame[:40])
    assert again["eval_mae"] == pytest.approx(np.abs(found - prices).mean(), rel=1e-3)
    assert again["eval_rmse"] == pytest.approx(np.sqrt(np.square(found - prices).mean()), rel=1e-3)
    theirs = SentenceTransformer(str(tmp_path / "model"), device="cpu").encode(texts)[:, 0]
    (checkpoint,) = (tmp_path / "checkpoints").glob("step-*")
    for other in (theirs, answers(bert_tf.load(tmp_path)), answers(bert_tf.load(checkpoint))):
        assert np.abs(other - found).max() < 1e-4 * spread
    kinds = [("saved_model", "float32"), ("saved_model", "float16"), ("onnx", "float16"), ("litert", "float32")]
    for format, precision in kinds:
        export = model.export(tmp_path / f"{format}-{precision}", format=format, precision=precision)
        assert np.abs(answers(bert_tf.load(export)) - found).max() < 0.02 * spread
    with pytest.raises(bert_tf.InputError, match="cannot hold numbers as large"):
        model.export(tmp_path / "refused", format="litert", precision="float16")


def test_the_papers_recipe_scales_numbers_too_and_transformers_gives_them(tmp_path):
    import transformers

    frame = pandas.read_csv(INPUTS / "house-prices.csv")
    model = trained_on(frame, recipe="paper", eval_fraction=0, max_steps=5, output_dir=tmp_path)
    found = model.predict(frame.text[0])["score"]
    assert abs(found - frame.label.mean()) < frame.label.std()
    theirs = transformers.pipeline("text-classification", str(tmp_path / "model"), device="cpu")(frame.text[0])
    assert theirs[0]["score"] == pytest.approx(found, rel=1e-4)


def test_a_rare_class_is_found():
    model = trained_on("rare-class-tickets.csv")
    assert model.scores["eval_macro_f1"] > 0.9 and model.scores["baseline_constant_macro_f1"] < 0.5
    assert model.predict("The heater gave my son a shock on Friday. Order 9.")["label"] == "hazard"


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_sparse_labels_are_given_and_only_an_empty_text_lacks_one(recipe, tmp_path):
    model = trained_on("twenty-sparse-labels.csv", multi_label=True, recipe=recipe)
    texts = ["Can I freeze honey and cheese?", "What is the capital of Peru?", ""]
    answers = model.predict(texts)
    assert [bool(answer["labels"]) for answer in answers] == [True, True, False]
    if recipe == "auto":
        assert answers[0]["labels"] == ["cheese", "honey"] and model.scores["eval_micro_f1"] > 0.95
        assert alike(bert_tf.load(model.export(tmp_path)).predict(texts), answers)


def test_a_hundred_marked_notes_give_a_tagger_and_a_held_out_score():
    model, rows = trained_on("hundred-marked-notes.jsonl", task="entities"), rows_of("hundred-marked-notes.jsonl")
    found = [[[e["start"], e["end"], e["type"]] for e in answer["entities"]] for answer in model.predict(rows)]
    assert np.mean([own == sorted(row["label"]) for own, row in zip(found, rows, strict=True)]) > 0.95
    assert model.scores["eval_f1"] > 0.9 and model.scores["eval_examples"] >= 10


def test_the_longest_answer_covers_the_training_answers():
    rows = rows_of("long-answers.jsonl")
    model = trained_on(rows, task="question_answering")
    assert [answer["answer"] for answer in model.predict(rows)] == [row["answers"][0]["text"] for row in rows]


def test_a_rate_that_ruins_the_model_is_named(caplog, tmp_path):
    trained_on("balanced-tickets.csv", learning_rate=1e-2, output_dir=tmp_path)
    for said in (caplog.text, (tmp_path / "report.html").read_text()):
        assert "learned nothing" in said and "learning_rate=0.01" in said


def test_a_rate_that_only_harms_the_model_is_named_too(caplog):
    # The fitted head learns something, but an encoder that stays as it is cannot find the one word that decides.
    rows = [row | {"text": f"{ROWS[at % len(ROWS)][0]} {row['text']}"} for at, row in enumerate(planted_rows(90, 0))]
    model = trained_on(rows, learning_rate=1e-9, eval_fraction=0.5)
    assert 0.5 < model.scores["eval_accuracy"] < model.scores["baseline_tfidf_accuracy"]
    assert "TF-IDF does better, and `learning_rate=1e-09` is far from" in caplog.text


def test_a_run_that_was_cut_short_blames_that_and_not_the_data(caplog):
    rng = random.Random(0)
    rows = [
        {"text": first["text"], "text_pair": second["text"], "label": str(first["label"] == second["label"])}
        for first, second in (rng.sample(planted_rows(40, seed=0), 2) for _ in range(300))
    ]
    trained_on(rows, max_steps=2, eval_fraction=0.3)
    assert "The likely cause is that `max_steps` allowed only 2 updates. Leave it out." in caplog.text


def test_the_run_says_what_the_vocabulary_lacks(caplog):
    trained_on("emoji-decide-the-label.csv", eval_fraction=0)
    assert "the vocabulary lacks" in caplog.text and "such as '👎'" in caplog.text


def test_a_model_that_makes_no_mistake_is_not_told_to_change_its_vocabulary(caplog):
    rows = [row | {"text": f"{row['text']} 🙂"} for row in planted_rows(90, seed=0)]
    assert trained_on(rows, eval_fraction=0.2).scores["eval_accuracy"] == 1
    assert "the vocabulary lacks" in caplog.text and "Next, try it on new texts" in caplog.text


@pytest.mark.parametrize("words", [150, 600])
def test_a_request_after_a_long_preamble_is_read(words):
    rng, filler = random.Random(0), "thank you for your kind letter which we have read with care".split() * 60
    requests = {"refund": "send my money back", "password": "i cannot log in", "parcel": "where is my delivery"}
    rows = [
        {"text": f"{' '.join(filler[rng.randrange(12) :][:words])}. {request}.", "label": label}
        for label, request in [*requests.items()] * 20
    ]
    model = trained_on(rows[:45], eval=rows[45:])
    assert model.scores["eval_accuracy"] > 0.9


def test_twenty_five_classes_of_one_row_each_are_trained(caplog):
    caplog.set_level("INFO")
    words = "apple boat castle doctor engine forest guitar horse island jacket kitchen lemon mountain".split()
    words += "needle ocean pencil queen river snow tiger umbrella violin window yellow zebra".split()
    rows = [{"text": f"a story about the {word}", "label": f"topic {at}"} for at, word in enumerate(words)]
    model = trained_on(rows, few_shot=True)
    assert [answer["label"] for answer in model.predict(rows)] == [row["label"] for row in rows]
    assert model.scores == {} and "no score, because it has too few different texts for each label" in caplog.text
