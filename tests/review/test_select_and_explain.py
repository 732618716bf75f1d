import numpy as np
import pytest
from random_models import random_model
from samples import PLANTED, planted_rows, write_csv

import bert_tf
from bert_tf.review.selecting import most_uncertain


def picked(texts, margins, count=10):
    answers = [{"label": "a", "probabilities": [0.5 + each, 0.5 - each]} for each in margins]
    return most_uncertain([{"text": text} for text in texts], answers, count, [False] * len(texts))


def test_the_least_sure_come_first_without_near_copies_or_empty_texts():
    texts = [
        "Where is my order 1234?",
        "where is my order 98765",
        " ",
        "Can I pay by bank transfer, or only by card?",
        "Can I pay by bank transfer or only by card",
        "Can I pay by cheque?",
        "我的包裹在哪里",
        "我忘记了密码",
    ]
    assert picked(texts, [0.2, 0.1, 0, 0.01, 0.02, 0.3, 0.4, 0.35]) == [3, 1, 5, 7, 6]
    assert picked(texts, [0.2, 0.1, 0, 0.01, 0.02, 0.3, 0.4, 0.35], count=2) == [3, 1]


def test_copies_are_found_far_apart():
    assert sorted(picked(["the same text"] * 2500 + ["another"], np.linspace(0, 0.4, 2501))) == [0, 2500]


def test_select_orders_by_the_margin_and_skips_the_trained_ones(planted):
    trained_on = [row["texts"][0] for row in planted.grade(planted_rows(20, 0)).rows if row["is_trained_on"]]
    texts = [*trained_on, *(row["text"] for row in planted_rows(30, seed=9)), "the boat and bread and a dog"]
    rows = planted.select(texts, 100)
    top_two = np.sort([answer["probabilities"] for answer in planted.predict(texts)])[rows, -2:]
    assert np.all(np.diff(top_two[:, 1] / top_two[:, 0]) >= 0) and min(rows) == len(trained_on) > 10 < len(rows)
    with pytest.raises(bert_tf.InputError, match="a list or a data frame"):
        planted.select("pool.csv")


@pytest.mark.slow
@pytest.mark.parametrize("format", [None, "onnx"])
def test_a_planted_word_ranks_first(planted, tmp_path, format):
    model = bert_tf.load(planted.export(tmp_path, format=format)) if format else planted
    texts = [f"🙂 {row['text']}" for row in planted_rows(40, seed=10)]
    firsts = [(text, max(model.explain(text), key=lambda word: word["weight"])) for text in texts]
    assert np.mean([text[word["start"] : word["end"]] == word["text"] in PLANTED for text, word in firsts]) >= 0.95


def test_a_weight_is_the_fall_in_log_odds(planted):
    def log_odds(text):
        share = planted.predict(text)["probabilities"][planted.labels.index("sea")]
        return np.log(share / (1 - share))

    expected = [log_odds("the dog sleeps") - log_odds(rest) for rest in ("dog sleeps", "the sleeps", "the dog")]
    assert [word["weight"] for word in planted.explain("the dog sleeps", "sea")] == pytest.approx(expected, abs=1e-3)
    assert planted.explain("") == [] and len(planted.explain("dog")) == 1
    assert len(planted.explain("dog and " * 400)) == 800
    with pytest.raises(bert_tf.InputError, match="the model has animal, food, sea"):
        planted.explain("a", "fish")


def test_each_word_of_a_pair_names_its_input():
    model = random_model("reranker")
    words = model.explain({"text": "who", "text_pair": "the dog"})
    assert [(word["input"], word["text"]) for word in words] == [
        ("text", "who"),
        *(("text_pair", w) for w in ("the", "dog")),
    ]
    scores = [answer["score"] for answer in model.predict([("who", "the dog"), ("who", "the")])]
    assert words[-1]["weight"] == pytest.approx(scores[0] - scores[1], abs=1e-4)


def test_a_runs_report_shades_the_words_of_its_worst_mistake(cli, planted_run, tmp_path):
    path = write_csv(tmp_path / "test.csv", ["text", "label"], [["the keeper and a boat", "food"], ["a dog", "animal"]])
    cli("evaluate", model=planted_run, eval_file=path, output_dir=tmp_path / "out")
    assert '<span class="for" style="--share: 1.0">boat</span>' in (tmp_path / "out/report.html").read_text()
