"""Entities, questions, tables and corpora as people have them. The files are in `fixtures/inputs`."""

import json
import re

import openpyxl
import pandas
import pytest
from helpers import INPUTS, TF1, marked, read, read_records, write
from samples import ROWS

from bert_tf.tasks.question_answering.metrics import character_scores
from data_prep.datasets import conll, spans
from data_prep.datasets.squad import read_squad
from data_prep.datasets.tags import entities_of
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.io.tables import read_table


def source(name):
    return Source(str(INPUTS / name))


def sentences(name, **columns):
    return conll.read_conll(source(name), True, **columns)[0]


def entities(found):
    return [(" ".join(s.words[first:end]), kind) for s in found for kind, first, end in entities_of(s.tags)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("index-from-zero.conll", ["John runs", "Mary sings"]),
        ("columns-by-sentence.conll", ["Take vitamin B-12", "1"]),
        ("comment-with-tab.conll", ["mara sings", "# oslo"]),
    ],
)
def test_columns_are_settled_once_for_a_file(name, words):
    assert [" ".join(sentence.words) for sentence in sentences(name)] == words


def test_an_empty_word_is_named_by_line():
    with pytest.raises(InputError, match="line 2: column 1 holds no word"):
        sentences("empty-word.conll")


def test_two_columns_of_tags_are_both_named():
    with pytest.raises(InputError, match=r"columns 3 and 4 .* `tag_column`"):
        sentences("two-tag-columns.tsv")
    assert len(entities(sentences("two-tag-columns.tsv", tag_column=3))) == 6


def test_the_one_column_of_tags_is_found(tmp_path):
    assert len(entities(sentences("tag-not-last.iob2"))) == 5
    line = "{}\t{}\t_\tPROPN\t_\t_\t0\troot\t_\t{}\n"
    text = "# text = Ada ran.\n" + line.format(1, "Ada", "NER=B-PER") + line.format(2, "ran", "SpaceAfter=No|NER=O")
    assert entities(sentences(write(tmp_path / "a.conllu", text + line.format(3, ".", "_")))) == [("Ada", "PER")]


def test_bare_tags_mark_entities():
    assert [text for text, _ in entities(sentences("bare-bio-tags.tsv"))][2:] == ["heart failure", "gout"]


def test_spans_of_each_tool_are_read():
    assert marked("spans.jsonl") == [("Ada", "PER"), ("Oslo", "LOC"), ("Kenya", "LOC"), ("Peru", "LOC")]
    text = "🙂 Ada ran"
    doccano = {"text": text, "entities": [{"id": 1, "label": "PER", "start_offset": 2, "end_offset": 5}]}
    prodigy = {"text": text, "spans": [{"start": 2, "end": 5, "label": "PER"}], "answer": "accept"}
    result = [{"value": {"start": 2, "end": 5, "labels": ["PER"]}}, {"type": "relation"}]
    label_studio = {"data": {"text": text}, "annotations": [{"result": [], "was_cancelled": True}, {"result": result}]}
    for rows in (
        [doccano | {"answer": None}],
        [prodigy, prodigy | {"answer": "reject"}],
        [label_studio, label_studio | {"annotations": []}],
    ):
        assert marked(rows) == [("Ada", "PER")] and len(read(rows, "entities")[1].examples) == 1


def test_marks_inside_words_cut_them_only_where_spans_need_it():
    text = "(Jean-Paul's U.S. trip, 3.5 km)"
    assert " ".join(text[a:b] for a, b in spans.word_spans(text, False)) == "( Jean-Paul ' s U.S. trip , 3.5 km )"
    for end, needs in ((10, False), (5, True)):
        assert spans.needs_marks_cut([spans.Marked(0, text, [(1, end, "PER")])]) == needs


def test_faulty_spans_are_reported(capsys):
    overlap, cut = ({"text": "New Yorkers", "label": each} for each in ([[0, 3, "B"], [0, 11, "B"]], [[4, 8, "B"]]))
    assert marked([overlap, cut]) == [("New Yorkers", "B"), ("Yorkers", "B")]
    log = capsys.readouterr().err
    assert "row 0: spans overlap" in log and "row 1: spans cut through" in log
    with pytest.raises(InputError, match=r"row 0: .* 11 characters"):
        marked([{"text": "New Yorkers", "label": [[4, 12, "B"]]}])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("flat-questions.jsonl", 2),
        ("list-of-contexts.json", 4),
        ("no-question-ids.json", 4),
        ("answer-start-off.json", 4),
    ],
)
def test_questions_in_any_shape_are_read(name, count, capsys):
    found = [(p.context, q) for p in read_squad(source(name), False, True) for q in p.questions]
    assert len({q.id for _, q in found}) == count and all(text[slice(*q.span)] == q.answers[0] for text, q in found)
    assert ("moved 2 answers" in capsys.readouterr().err) == (name == "answer-start-off.json")


def test_unspaced_answers_are_also_scored_by_characters():
    right = [q.answers for p in read_squad(source("chinese-answers.json"), False, False) for q in p.questions]
    found = character_scores(list(zip(["北京大学", "南山鑫村"], right, strict=True)))
    assert found == pytest.approx({"character_exact_match": 50, "character_f1": 94.4}, abs=0.05)
    assert character_scores([("a", ["a"])]) == {}


def labels(data, **given):
    reader, split = read(data, **given)
    return reader.target.names, [example.label for example in split.examples]


def test_several_labels_need_their_option(tmp_path):
    commas = write(tmp_path / "t.csv", 'text,label\na,billing\nb,"billing, urgent"\nc,bug\n')
    for name in ("several-labels.csv", commas):
        with pytest.raises(InputError, match="`multi_label`"):
            labels(name)
    names, rows = labels("several-labels.csv", multi_label=True)
    assert (names, rows[:3]) == (("billing", "bug"), [(1, 0), (0, 1), (1, 1)])
    assert len(labels("several-labels.csv", multi_label=False)[0]) == 3


@pytest.mark.parametrize(
    "cells",
    [
        [["a"], ["b", "a"], []],
        ["a", "b; a", None],
        ["['a']", '["b", "\\u0061"]', "[]"],
        ["[a]", "['b' 'a']", "()"],
        ["('a',)", "[b, a]", "{}"],
        {"a": [1, True, 0], "b": ["0", "1", "FALSE"]},
    ],
)
def test_several_labels_in_any_spelling(cells):
    columns = cells if isinstance(cells, dict) else {"label": cells}
    rows = {"text": list("xyz"), **columns}
    assert labels(rows, multi_label=True, label_column=list(columns)) == (("a", "b"), [(1, 0), (1, 1), (0, 0)])


def test_a_columns_separator_is_settled_once():
    rows = [{"text": "x", "label": label} for label in ("Food, Drink", "Food, Drink|Travel")]
    assert labels(rows, multi_label=True)[0] == ("Food, Drink", "Travel")


def test_chunk_tags_are_not_taken_for_entities(tmp_path):
    with pytest.raises(InputError, match="line 1: expected a word and a tag"):
        sentences(write(tmp_path / "c", "EU NNP B-NP ORG\nrejects VBZ B-VP O\n"))


def test_labels_that_look_like_numbers(tmp_path):
    assert len(labels("thousands-labels.csv")[0]) == 4
    with pytest.raises(InputError, match=r"1.1, 1.10.* `regression`"):
        labels("code-labels.csv")
    assert labels("code-labels.csv", regression=False)[0] == ("1.1", "1.10", "2.1")
    assert labels(write(tmp_path / "a", "text,label\na,nan\nb,roti\n"), keep_labels="nan")[0] == ("nan", "roti")
    assert labels(write(tmp_path / "b", 'text,label\na,"1,234,567"\nb,0.5\n'))[1] == [1234567, 0.5]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing-labels.csv", "line 4, 5, 8: .* `skip_labels=N/A,NULL,NA`"), ("no-agreed-label.jsonl", "line 8.*=-1`")],
)
def test_labels_that_may_mean_none_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        labels(name)


def test_stray_quotes_join_no_rows(capsys):
    with pytest.raises(InputError, match="quotes join the lines 2 to 5"):
        labels("stray-quotes.csv")
    labels("quoted-tab.tsv")
    assert "line 2: quotes are read as plain" in capsys.readouterr().err


def test_spreadsheets_parquet_and_json_arrays_are_read(tmp_path):
    frame, book = pandas.DataFrame(ROWS, columns=["text", "label"]), openpyxl.Workbook()
    for row in (["Tickets of May"], [], ["text", "label"], *ROWS):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.json", orient="records")
    for name in ("t.xlsx", "t.parquet", "t.json"):
        assert [tuple(cells) for _, cells in read_table(source(tmp_path / name), ["text"]).rows] == ROWS
    with pytest.raises(InputError, match="truncated"):
        read_table(source(write(tmp_path / "t.xlsx", "text,label")), ())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pandas.DataFrame({"text": ["a", "b"], "label": ["x", None]}), "train, row 1: the row has no label"),
        (pandas.DataFrame([["a", "b", "x"]], columns=["text", "text", "label"]), "several columns of one name"),
        ({"text": "ab", "label": ["x", "y"]}, "a list under each name"),
        ({"text": ["a"], "label": ["x", "y"]}, "all of one length"),
    ],
)
def test_faults_in_memory_are_named(data, message):
    with pytest.raises(InputError, match=message):
        labels(data)


@pytest.fixture
def cleaned(cli, tmp_path):
    def clean(name, **flags):
        cli("corpus", input_file=INPUTS / name, output_file=tmp_path / "out", num_workers=1, **flags)
        return [document.splitlines() for document in (tmp_path / "out").read_text().split("\n\n")]

    return clean


def test_a_table_is_a_document_a_row(cleaned, tmp_path):
    assert cleaned("array-corpus.json") == [
        ["One sentence here.", "Another one there."],
        ["Second doc.", "It has two."],
    ]
    assert cleaned("table-corpus.csv") == [["One sentence here.", "Another, there."], ["Second doc."]]
    other = write(tmp_path / "t.jsonl", json.dumps({"text": "No.", "body": "It is here."}))
    assert cleaned(other, text_column="body") == [["It is here."]]


def test_dates_from_a_template_read_as_prose(cleaned):
    text = " ".join(cleaned("as-of-template.xml")[0])
    assert all(part in text for part in ("closed since May 2011", "residents as of 2020", "As of 13 November 2018"))


def test_an_abbreviation_may_end_a_sentence(cleaned):
    (found,) = cleaned("abbreviation-ends-sentence.txt", input_format="paragraphs")
    assert len(found) == 7 and found[2].endswith("U.S.A.")


def test_overlong_sentences_are_cut_and_not_dropped(cli, records, tmp_path):
    words = re.findall("[a-z]+", (TF1 / "corpus.txt").read_text()) * 9
    text = "\n\n".join(" ".join(words[at : at + 2000]) for at in range(20))
    flags = records | {"input_file": write(tmp_path / "talks.txt", text), "max_seq_length": 128, "dupe_factor": 1}
    kept = float(re.search(r"tokens kept +([\d.]+)%", cli("create-pretraining-data", **flags))[1])
    assert kept > 80 and read_records(records["output_file"])["input_mask"].sum() > 20 * 2000


def test_a_relation_between_spans_is_listed_as_unused_with_no_warning(caplog):
    span = {"value": {"start": 0, "end": 3, "labels": ["PER"]}}
    results = [[span, {"type": "relation", "from_id": "a", "to_id": "b"}], *[[span]] * 9]
    rows = [{"data": {"text": f"Ada walks {at}"}, "annotations": [{"result": each}]} for at, each in enumerate(results)]
    assert len(marked(rows)) == 10 and "not using relations" in caplog.text and "WARNING" not in caplog.text
