"""Each layout gives what its tool meant, and one that we do not know is refused as unknown."""

import json
import pickle

import openpyxl
import pandas
import pytest
from helpers import INPUTS, TF1, marked, read, write

from bert_tf.weights.sources import open_model
from data_prep.datasets.tag_features import tagging_features
from data_prep.io.console import InputError


def labelled(data, **options):
    reader, split = read(data, **options)
    return [(example.text, *reader.target.shown(example.label)) for example in split.examples]


def rows_of(name):
    return [json.loads(line) for line in (INPUTS / name).read_text().splitlines()]


def test_a_table_with_no_header_has_columns_named_by_position(tmp_path):
    found = labelled("no-header-text-tab-label.txt")
    assert len(found) == 12 and found[0] == ("The soup was warm and well spiced.", "1")
    assert labelled("no-header-text-tab-label.txt", text_column="1", label_column="2") == found
    named = [(text, "question" if label == "1" else "other") for text, label in found]
    assert labelled(write(tmp_path / "a.tsv", "".join(f"{label}\t{text}\n" for text, label in named))) == named
    book = openpyxl.Workbook()
    for at, row in enumerate(found):
        book.active.append([100 + at, *row])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="no header, so its columns are 1 to 3"):
        labelled(tmp_path / "t.xlsx")
    assert labelled(tmp_path / "t.xlsx", text_column="2", label_column="3") == found


def test_fasttext_lines(tmp_path):
    found = labelled("fasttext-labels.txt")
    assert len(found) == 8 and len({label for _, *labels in found for label in labels}) == 4
    assert found[2] == ("The chain skips in the top gear", "chain", "gears")
    assert labelled(write(tmp_path / "t.txt", "__label__a x y\nz __label__b\n")) == [("x y", "a"), ("z", "b")]


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("word-per-row.csv", 8, [("Mira Holt", "per"), ("Lisbon", "geo")]),
        ("webanno-tsv3.tsv", 8, [("Mira Holt", "PER"), ("Lisbon", "LOC")]),
        ("spacy-text-entities-pairs.json", 11, [("Mira Holt", "Name"), ("welder", "Job")]),
        ("dataturks-spans.json", 11, [("Mira Holt", "Name"), ("welder", "Job")]),
    ],
)
def test_layouts_of_entities(name, count, first):
    assert len(read(name, "entities")[1].examples) == 4
    assert len(marked(name)) == count and marked(name)[:2] == first


def test_a_file_a_frame_and_records_are_read_alike():
    frame = pandas.read_csv(INPUTS / "word-per-row.csv")
    assert marked(frame) == marked(frame.to_dict("records")) == marked("word-per-row.csv")
    pairs = [tuple(pair) for pair in json.loads((INPUTS / "spacy-text-entities-pairs.json").read_text())]
    assert marked(pairs) == marked("spacy-text-entities-pairs.json")


@pytest.mark.parametrize("task", ["classification", "entities"])
@pytest.mark.parametrize(
    "content",
    [b"<?xml version='1.0'?><rows/>", b"T1\tPER 0 3\tAda\n", pickle.dumps({"a": 1}), b"[1, 2]", b"%PDF-1.4\n"],
)
def test_an_unknown_layout_is_refused_as_that(tmp_path, task, content):
    (path := tmp_path / ("t.json" if content.startswith(b"[") else "t")).write_bytes(content)
    with pytest.raises(InputError, match="unknown"):
        read(path, task)


def test_tagged_words_given_to_a_classifier_are_sent_to_their_task(tmp_path):
    with pytest.raises(InputError, match="task=entities"):
        read(write(tmp_path / "t.conll", "Ada B-PER\nran O\n\nBob B-PER\nsat O\n"))


def test_words_that_nobody_judged_stay_out_of_the_loss():
    rows = rows_of("prodigy-binary.jsonl")
    rows.append(rows[0] | {"spans": [{"start": 4, "end": 8, "label": "CITY"}], "answer": "reject"})
    reader, split = read(rows, "entities")
    assert reader.labels == ("O", "B-CITY", "I-CITY")
    tokenizer = open_model(str(TF1)).spec.tokenizer()
    (features,) = tagging_features(split.examples, reader.labels, tokenizer, 64, False, for_training=True)
    assert features["label_ids"][features["label_mask"] > 0].tolist() == [0, 1, 1]


def test_a_users_own_column_of_verdicts_leaves_no_word_out_of_the_loss():
    rows = [{"text": "Fly to Oslo", "spans": [[7, 11, "CITY"]], "verdicts": verdict} for verdict in ("ok", "no")]
    _, split = read(rows, "entities", where="verdicts=ok")
    assert [sentence.tags for sentence in split.examples] == [["O", "O", "B-CITY"]]


def test_prodigys_annotator_beats_the_imported_label():
    rows = rows_of("prodigy-corrected-labels.jsonl")
    assert labelled("prodigy-corrected-labels.jsonl") == [(row["text"], *row["accept"]) for row in rows]


def test_rejected_rows_are_a_labels_negatives():
    rows = rows_of("prodigy-binary-classes.jsonl")
    found = labelled("prodigy-binary-classes.jsonl")
    assert len(found) == 30
    assert {(text, label) for text, *labels in found for label in labels} == {
        (row["text"], row["label"]) for row in rows if row["answer"] == "accept"
    }
    assert labelled(rows[:30]) == [
        (row["text"], "BUG" if row["answer"] == "accept" else "not BUG") for row in rows[:30]
    ]
    judged = [("x", "A", "accept"), ("x", "B", "accept"), ("y", "A", "reject"), ("y", "B", "reject")]
    rows = [dict(zip(("text", "label", "answer"), row, strict=True)) for row in judged]
    assert labelled(rows, multi_label=True) == [("x", "A", "B"), ("y",)]
    with pytest.raises(InputError, match="not judged on every label"):
        labelled(rows[:3], multi_label=True)


def choices(text, *labels, key="text"):
    results = [[{"from_name": "c", "to_name": key, "type": "choices", "value": {"choices": [x]}}] for x in labels]
    return {"data": {"text": "Imported.", key: text}, "annotations": [{"result": each} for each in results]}


def test_label_studios_majority_counts_and_ties_are_left_out(capsys):
    tasks = [choices("x", "a", "b", "b"), choices("y", "a", "b"), choices("z", "a")]
    assert labelled(tasks) == [("x", "b"), ("z", "a")]
    assert "1 row left out, as the annotators are tied" in capsys.readouterr().err
    votes = [(1, "a"), (1, "b"), (1, "b"), (2, "a"), (2, "b"), (3, "a")]
    rows = [
        {"id": id, "text": f"t{id}", "sentiment": label, "annotator": at, "annotation_id": at}
        for at, (id, label) in enumerate(votes)
    ]
    assert labelled(rows) == [("t1", "b"), ("t3", "a")]


def test_label_studios_results_say_which_key_is_the_text():
    assert labelled([choices("x", "a", key="reply"), choices("y", "b", key="reply")]) == [("x", "a"), ("y", "b")]


def test_a_taxonomy_gives_paths():
    assert labelled("label-studio-taxonomy.json")[0][1] == "Billing/Refund"


def test_words_on_rows_with_no_sentence_column_part_at_their_final_marks():
    assert len(read(pandas.read_csv(INPUTS / "word-per-row.csv")[["Word", "Tag"]], "entities")[1].examples) == 4


def test_one_error_asks_for_both_unknown_columns():
    rows = [{"Job No": 1, "Description": "Rats in the cellar.", "Trade": "pests"}]
    with pytest.raises(InputError, match="Name them with `text_column` and `label_column`"):
        read(rows)
