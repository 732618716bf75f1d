"""A text that is made of several columns, from the table to the exports."""

import random
from collections import Counter

import numpy as np
import pandas
import pytest
from helpers import FIT, NEW_MODEL, TF1, alike
from samples import read_csv, write_csv

import bert_tf
from bert_tf.inference.inputs import graph_names
from data_prep.datasets.texts import fitted_pairs
from data_prep.text.sequences import fit_columns

TOKENIZER = bert_tf.FullTokenizer(TF1 / "vocab.txt")
HEADER = ["Ticket title", "body", "floor", "label"]
# The label needs both the first and the last column, and the long body lies between them.
ROWS = [
    (title, "the " * size, floor, f"{title or 'none'}-{bool(floor)}")
    for title in ("boat", "snow", "")
    for floor in ("3", "")
    for size in (0, 5, 60)
]
REQUESTS = [dict(zip(HEADER[:3], row, strict=False)) for row in ROWS]


def test_the_longest_column_loses_its_tokens_first():
    rng = random.Random(0)
    for _ in range(300):
        sizes, room = [rng.randrange(30) for _ in range(rng.randint(2, 5))], rng.randint(5, 60)
        expected = sizes
        while sum(expected) > room:
            expected = [size - (size == max(expected)) for size in expected]
        assert fit_columns(np.array([sizes]), room)[0].tolist() == expected


def test_columns_are_joined_in_order_and_a_blank_one_keeps_its_place():
    ((ids, second),) = fitted_pairs([(("boat", "", "the " * 20, "snow"), None)], TOKENIZER, 10, counts := Counter())
    assert " ".join(TOKENIZER.convert_ids_to_tokens(ids)) == "boat [SEP] [SEP] the the the [SEP] snow"
    assert second is None and counts == {"sequences": 1, "truncated": 1}


def test_a_graphs_inputs_have_plain_names():
    assert graph_names(["Ticket title", "data.body"]) == ["ticket_title", "data_body"]
    for columns in (["a b", "a-b"], ["標題", "body"], ["class", "body"], ["1st", "body"]):
        assert graph_names(columns) == ["text_1", "text_2"]


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    table = write_csv(folder / "t.csv", HEADER, ROWS)
    files = {"train_file": table, "eval_file": table, "predict_file": table, "output_dir": folder}
    flags = FIT | {"init_checkpoint": TF1, "optimizer": "adamw", "dropout": 0, "max_seq_length": 16}
    flags |= {"do_train": True, "do_predict": True}
    cli("classify", **files, **flags, text_column="ticket title, body,floor")
    return folder


@pytest.mark.slow
def test_the_model_and_its_exports_take_the_columns_that_it_learned(run, tmp_path):
    model = bert_tf.load(run)
    expected = model.predict(REQUESTS)
    assert [answer["label"] for answer in expected] == [row[-1] if any(row[:-1]) else None for row in ROWS]
    assert alike([answer["probabilities"] for answer in expected], np.loadtxt(run / "test_results.tsv").tolist())
    assert alike(model.predict(pandas.read_csv(run / "t.csv", dtype={"floor": str})), expected)
    assert alike(model.predict(**REQUESTS[0] | {"body": None, "floor": 3}), expected[0])
    assert model.evaluate(run / "t.csv")["eval_accuracy"] == 1 and model.embed("snow").shape == (32,)
    for format in ("saved_model", "onnx"):
        assert alike(bert_tf.load(model.export(tmp_path / format, format=format)).predict(REQUESTS), expected)


@pytest.mark.slow
def test_other_columns_stand_in_only_where_they_are_named(run, cli, refused, tmp_path):
    table = write_csv(tmp_path / "new.csv", ["a", "text", "c", "label"], ROWS)
    flags = {"model": run, "input_file": table, "output_file": tmp_path / "out.csv"}
    assert '"Ticket title" is missing' in refused("predict", **flags)
    assert "Name as many" in refused("predict", **flags, text_column="text")
    cli("predict", **flags, text_column="a,text,c")
    assert [row[4] for row in read_csv(tmp_path / "out.csv")[1:]] == [row[-1] * any(row[:-1]) for row in ROWS]
    model = bert_tf.load(run)
    assert model.evaluate(table, text_column=["a", "text", "c"])["eval_accuracy"] == 1
    with pytest.raises(bert_tf.InputError, match="Ticket title"):
        model.evaluate(table)
    with pytest.raises(bert_tf.InputError, match="takes: Ticket title, body, floor"):
        model.predict("boat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": ["body", "flor"]}, "flor"),
        ({"text_column": ["body", "label"]}, "names the labels"),
        ({"text_column": ["body", "floor"], "text_pair_column": "Ticket title"}, "leave it out"),
        ({"text_column": ["body", "floor"], "long_texts": "windows"}, "these are several columns"),
    ],
)
def test_columns_that_cannot_be_joined_are_refused(options, message):
    with pytest.raises(bert_tf.InputError, match=message):
        bert_tf.fine_tune(None, [dict(zip(HEADER, row, strict=True)) for row in ROWS], **NEW_MODEL, **options)
