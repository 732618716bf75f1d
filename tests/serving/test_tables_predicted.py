"""`predict` on tables gives every column back as it came."""

import datetime
import json

import openpyxl
import pandas
import pyarrow.parquet
import pytest
from helpers import INPUTS, TF1, write
from samples import read_csv

import bert_tf
from bert_tf.batch_prediction import Files, predict_file


@pytest.fixture
def predicted(served, tmp_path):
    def predict(source, output, task="classes", **options):
        predict_file(served(task).engine, Files(input_file=INPUTS / source, output_file=tmp_path / output, **options))
        return tmp_path / output

    return predict


def test_repeated_and_blank_headers_are_all_kept(predicted):
    header, first, _ = read_csv(predicted("repeated-headers.csv", "out.csv"))
    assert (header[:5], first[:5]) == (["text", "note", "note", "", ""], ["good", "first", "second", "x", "y"])
    first = json.loads(predicted("repeated-headers.csv", "out.jsonl").read_text().splitlines()[0])
    assert list(first.items())[1:5] == [("note", "first"), ("note_3", "second"), ("column_4", "x"), ("column_5", "y")]
    header, row = read_csv(predicted("answer-column-twice.csv", "out.csv"))
    assert dict(zip(header[:3], row, strict=False)) == {
        "text": "good",
        "input_input_label": "TRUE1",
        "input_label": "OTHER1",
    }


def test_a_workbooks_cells_look_as_they_did(predicted, capsys):
    _, first, second, *_ = read_csv(predicted("formatted-cells.xlsx", "out.csv"))
    assert first[:5] == ["1234567890123456", "00501", "good", "2024-03-04", "15%"] and second[1:3] == ["007", "'  =cmd"]
    assert capsys.readouterr().err.count("row 4: the text is empty") == 1
    _, first, second, *_ = openpyxl.load_workbook(predicted("formatted-cells.xlsx", "out.xlsx")).active.rows
    assert [(cell.value, cell.number_format) for cell in first[1:5:2]] == [
        (501, "00000"),
        (datetime.datetime(2024, 3, 4), "yyyy-mm-dd"),
    ]
    assert (second[2].value, second[2].data_type) == ("  =cmd", "s")


def test_text_stays_text_in_a_workbook(predicted, tmp_path):
    texts = ["=1+1", "a\r\nb\x07", "_x000D_"]
    rows = write(tmp_path / "in.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    again = predicted(predicted(rows, "out.xlsx"), "again.jsonl")
    assert [json.loads(line)["text"] for line in again.read_text().splitlines()] == texts


def test_parquet_keeps_its_types_and_gets_vectors_as_lists(predicted, tmp_path, monkeypatch):
    monkeypatch.setattr("data_prep.io.table_writing._PARQUET_ROWS", 1)
    table = pyarrow.table({"n": pyarrow.array([None, 2], pyarrow.int8()), "text": ["", "the keeper walks"]})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    found = pyarrow.parquet.read_table(predicted(tmp_path / "in.parquet", "out.parquet", "ner"))
    assert found.select(["n", "text"]).equals(table) and found["entities"].to_pylist()[1][0]["text"] == "keeper"
    model = bert_tf.load(TF1, task="embedding")
    predict_file(model.engine, Files(input_file=tmp_path / "in.parquet", output_file=tmp_path / "v.parquet"))
    vectors = pyarrow.parquet.read_table(tmp_path / "v.parquet")["embedding"].to_pylist()
    assert vectors[1] == pytest.approx(model.embed("the keeper walks").tolist(), abs=1e-5)


def test_columns_are_found_as_in_training(predicted, served, tmp_path):
    assert read_csv(predicted("capital-headers.csv", "out.csv", "squad"))[0][:3] == ["Question", "Context", "answer"]
    model = served("classes")
    for name in ("Text", "review"):
        assert model.predict(pandas.DataFrame({"id": [1], name: ["the boat"]})) == model.predict(["the boat"])
    nested = write(tmp_path / "in.jsonl", json.dumps({"data": {"a": "the boat", "b": "x"}}))
    answer = json.loads(predicted(nested, "out.jsonl", text_column="data.a").read_text())
    assert answer == {"data": {"a": "the boat", "b": "x"}} | model.predict("the boat")
    assert model.predict(pandas.DataFrame({"text": ["the boat", None]}))[1]["label"] is None
