"""Files that could be misread in silence, each with its right reading. They are in `fixtures/inputs`."""

import gzip
import json
import shutil
import tracemalloc

import openpyxl
import pandas
import pytest
import tokenizers
from helpers import INPUTS, TF1, marked, read, run_fresh, write

from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions
from bert_tf.weights.sources import open_model
from data_prep.io.console import InputError

PEOPLE_AND_PLACES = [("Mira Holt", "PER"), ("Lisbon", "LOC"), ("Oslo", "LOC"), ("Tom", "PER")]


def labelled(data, **options):
    reader, split = read(data, **options)
    return {example.text: reader.target.shown(example.label) for example in split.examples}


@pytest.mark.parametrize(
    ("name", "first_spans", "remark"),
    [
        ("emoji-offsets.jsonl", [("Mira", "PER"), ("Lisbon", "LOC"), ("Tom", "PER"), ("Oslo", "LOC")], "=utf16"),
        ("crlf-offsets.json", [("Mira", "PER"), ("Lisbon", "LOC"), ("Tom", "PER"), ("Oslo", "LOC")], "=characters_lf"),
        ("rejected-spans.jsonl", [("Mira", "PER"), ("Lisbon", "LOC"), ("Oslo", "LOC"), ("Tom", "PER")], ""),
        ("ground-truth-second.json", PEOPLE_AND_PLACES, ""),
        ("one-span-a-row.jsonl", PEOPLE_AND_PLACES, "ignored or merged"),
        ("spans-in-a-cell.csv", PEOPLE_AND_PLACES, ""),
        ("text-under-another-key.json", PEOPLE_AND_PLACES, ""),
        ("tag-names.parquet", PEOPLE_AND_PLACES, ""),
        ("span-type-spellings.jsonl", [("Anna", "PER")] * 4, ""),
    ],
)
def test_entities_are_read_as_they_were_meant(name, first_spans, remark, capsys):
    assert marked(name)[:4] == first_spans
    log = capsys.readouterr().err
    assert remark in log and (remark or "Warning" not in log)


def test_a_nested_key_can_be_named_and_rows_of_one_text_become_one():
    assert marked("text-under-another-key.json", text_column="data.sentence")[:4] == PEOPLE_AND_PLACES
    assert len(read("one-span-a-row.jsonl", "entities")[1].examples) == 4


def test_a_spans_text_must_agree_with_its_offsets():
    with pytest.raises(InputError, match=r"line 1: a span says 'Ann', but its offsets 4 to 7 hold 'met'"):
        marked("span-text-differs.jsonl")
    with pytest.raises(InputError, match="row 1: a span says 'Mira'"):
        marked("crlf-offsets.json", offset_unit="characters")


def test_offsets_that_fit_two_units_are_refused_until_a_flag_settles_them(capsys):
    rows = [{"text": "🙂我在北京大学读书", "label": [[4, 6, "LOC"]]}]
    with pytest.raises(InputError, match="`offset_unit=utf16` as well"):
        marked(rows)
    assert marked(rows, offset_unit="utf16") == [("北 京", "LOC")] and "Warning" not in capsys.readouterr().err


def test_annotators_who_differ_are_named(capsys):
    tasks = json.loads((INPUTS / "ground-truth-second.json").read_text())
    for annotation in tasks[2]["annotations"]:
        annotation["ground_truth"] = False
    marked(tasks)
    assert "row 2: 1 row left out, as the annotators are tied" in capsys.readouterr().err
    marked([*tasks, tasks[2]])
    assert f"rows 2, {len(tasks)}: 2 rows left out" in capsys.readouterr().err


def test_answers_are_found_past_line_ends_that_count_as_one():
    assert [text for text, _ in marked("crlf-answers.json", "question_answering")] == [
        "a vest",
        "at sunset",
        "the warden",
    ]


@pytest.mark.parametrize(
    ("name", "both"),
    [
        ("multi-hot-lists.csv", ("0", "1")),
        ("hash-separated-labels.csv", ("billing", "bug")),
        ("choices-in-a-cell.csv", ("billing", "bug")),
    ],
)
def test_several_labels_are_read_or_asked_for(name, both):
    found = labelled(name, multi_label=True)
    assert found["I was charged twice and the app crashes."] == both and len(set().union(*found.values())) == 3
    with pytest.raises(InputError, match="`multi_label`"):
        labelled(name)


@pytest.mark.parametrize("name", ["rejected-labels.jsonl", "class-names.parquet", "hidden-first-sheet.xlsx"])
def test_classes_are_read_as_they_were_meant(name):
    found = labelled(name)
    assert found["The striker scored twice."] == ("SPORT",) and found["Shares fell at the open."] == ("MONEY",)
    assert found.get("A late goal won the cup.", ("SPORT",)) == ("SPORT",)


def test_each_tools_classes_are_read():
    def choice(label):
        return [{"result": [{"from_name": "mood", "type": "choices", "value": {"choices": [label]}}]}]

    texts = {"Fine.": "good", "Dull.": "bad"}
    for row in (
        lambda text, label: {"id": 1, "text": text, "label": [label], "Comments": []},
        lambda text, label: {"id": 1, "data": text, "cats": [label]},
        lambda text, label: {"text": text, "options": [{"id": "good"}], "accept": [label], "answer": "accept"},
        lambda text, label: {"data": {"remark": text}, "annotations": choice(label), "predictions": choice("bad")},
    ):
        assert labelled([row(*pair) for pair in texts.items()]) == {text: (label,) for text, label in texts.items()}
    assert set(labelled("rejected-labels.jsonl", label_column="answer").values()) == {("accept",), ("reject",)}


def test_a_workbooks_escapes_sheets_and_stray_formats():
    assert "The\r\nstriker scored twice." in labelled("line-breaks.xlsx")
    with pytest.raises(InputError, match="Allowed values"):
        labelled("hidden-first-sheet.xlsx", sheet="Lists")
    with pytest.raises(InputError, match="one of: Lists, Data"):
        labelled("hidden-first-sheet.xlsx", sheet="data 2")
    assert len(labelled("stray-format.xlsx")) == 2


def test_several_labels_get_the_checks_of_single_ones(tmp_path):
    lines = (INPUTS / "multi-label-debris.csv").read_text().splitlines()
    for count, message in (
        (6, "line 6: the header is repeated"),
        (5, "line 3: the label bug, billing looks like several"),
    ):
        with pytest.raises(InputError, match=message):
            labelled(write(tmp_path / "t.csv", "\n".join(lines[:count])), multi_label=True)
    with pytest.raises(InputError, match="line 5: the row has no label, but #N/A"):
        labelled(tmp_path / "t.csv", multi_label=True, label_separator="|")
    lines = (INPUTS / "multi-label-nulls.jsonl").read_text().splitlines()
    for line in lines[1:]:
        with pytest.raises(InputError, match=r"line 2: (a label is missing|no labels are stated)"):
            labelled(write(tmp_path / "t.jsonl", f"{lines[0]}\n{line}"), multi_label=True)


def test_a_packed_line_of_a_gigabyte_meets_the_limit(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a" * 2**24) * 64)
    tracemalloc.start()
    with pytest.raises(InputError, match="line 1: longer than the limit"):
        read(tmp_path / "t.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Très café", "cp1252"), ("Привет, мир", "cp1251"), ("こんにちは、世界", "shift_jis"), ("这部电影很好看", "gbk")],
)
def test_a_detected_encoding_is_shown_as_it_was_read_and_can_be_named(tmp_path, capsys, text, encoding):
    path = write(tmp_path / "t.csv", f'text,label\nplain,a\n"{text}",b\n', encoding)
    found = read(path)[1].examples[1].text
    assert f"line 3 reads '\"{found}" in capsys.readouterr().err and text in labelled(path, encoding=encoding)


def test_only_a_spreadsheet_has_rows_of_totals():
    assert labelled(pandas.DataFrame({"text": ["Fine", "Poor", "Average"], "score": [4.5, 1, 3]}))["Average"] == (3,)


def test_spaces_around_a_text_stay_for_a_tokenizer_that_reads_them(tmp_path):
    folder = shutil.copytree(TF1, tmp_path / "model")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"<s>": 0, "</s>": 1, "<pad>": 2, "Ġ": 3, "a": 4}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "vocab.txt").unlink()
    kind, table = load_reader("classification"), write(tmp_path / "t.csv", 'label,text\nx," a "\ny,a\n')
    reader = kind(
        Actions(train_file=table, do_train=True), kind.options_class(eval_fraction=0), open_model(str(folder))
    )
    assert reader.read_splits().train[0].examples[0].text == " a "


def test_pairs_that_do_not_match_are_named_and_can_be_left_out(capsys):
    with pytest.raises(InputError, match="`where=relevance=1`"):
        read("pairs-with-relevance.csv", "embedding")
    assert len(read("pairs-with-relevance.csv", "embedding", where="relevance=1")[1].examples) == 6
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(("name", "count"), [("query-pos-neg.jsonl", 2), ("several-negatives.csv", 3)])
def test_every_negative_is_read(name, count):
    pairs = read(name, "embedding")[1].examples
    assert {len(pair) - 2 for pair in pairs} == {count} and pairs[0][2:4] == (
        "From nine to five on weekdays.",
        "We deliver to forty countries.",
    )


def test_pairs_get_the_checks_of_classes(tmp_path):
    with pytest.raises(InputError, match="line 3: the header is repeated"):
        read("pairs-debris.csv", "embedding")
    with pytest.raises(InputError, match="line 3: the row has no positive, but #N/A"):
        read(write(tmp_path / "t.csv", "anchor,positive\nq1,p1\nq2,#N/A\n"), "embedding")


@pytest.mark.parametrize(
    ("where", "kept"),
    [("n=2", "b"), ("n!=2", "acd"), ("n>=2,lang=EN|de", "bc"), ("meta.ok=true", "ab"), ("n<1.5", "a")],
)
def test_where_keeps_the_rows_that_meet_it(where, kept):
    cells = zip("abcd", [1, 2.0, "3", 4], ["en", "en", "de", "fr"], [True, True, False, None], strict=True)
    rows = [{"text": text, "n": n, "lang": lang, "meta": {"ok": ok}} for text, n, lang, ok in cells]
    assert "".join(example.text for example in read(rows, "fill_mask", where=where)[1].examples) == kept
    for wrong, message in (("n=9", "whose n is '1'"), ("m=1", "no column 'm'"), ("n", "must be like")):
        with pytest.raises(InputError, match=message):
            read(rows, "fill_mask", where=wrong)


def test_a_held_out_anchor_is_never_trained_on():
    kind = load_reader("embedding")
    rows = [{"anchor": f"q{at % 20}", "positive": f"p{at}"} for at in range(60)]
    (train,), (held,), *_ = kind(
        Actions(train_file=rows, do_train=True, do_eval=True), kind.options_class(eval_fraction=0.1)
    ).read_splits()
    assert len(held.examples) == 6 and not {pair[0] for pair in held.examples} & {pair[0] for pair in train.examples}


@pytest.mark.slow
def test_inspect_shows_what_was_read_without_tensorflow(tmp_path):
    train = write(tmp_path / "t.csv", "id,text,label\n1,Fine.,good\n2,Dull.,bad\n3,Fine.,bad\n")
    test = write(tmp_path / "e.csv", "text,label\nNew.,good\nDull.,bad\n")
    code = """
import sys
from bert_tf.cli.main import main
assert main(["inspect", *sys.argv[1:3]]) == main(["inspect", "--task=entities", sys.argv[3]]) == 0
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""
    words = f"--train_file={train}", f"--eval_file={test}", f"--train_file={INPUTS}/emoji-offsets.jsonl"
    output = " ".join(run_fresh(code, *words).stdout.split())
    for part in (
        "Fields used: text, label Fields not used: id Labels: bad (2), good (1) Length in words: 1 to 1",
        "conflicting labels: 1 line 2: 'Fine.' -> good line 4: 'Fine.' -> bad",
        "also trained on: 1 line 3: 'Dull.' -> bad",
        "'🎉🎉 [Mira](PER) is in [Lisbon](LOC) for",
    ):
        assert part in output


def test_a_file_that_was_read_rightly_gives_the_same_examples_as_before(tmp_path):
    """A run resumes only on the very examples that it began with."""
    lines = '{"words": ["Ada"], "tags": ["B-PER"]}\n\n{"words": ["ran"], "tags": ["O"]}'
    assert [each.line for each in read(write(tmp_path / "t.jsonl", lines), "entities")[1].examples] == [0, 1]
    assert read(write(tmp_path / "t.csv", "query,pos,passage\nq,1, Ada did"), "embedding")[1].examples == [
        ("q", "Ada did", "")
    ]


def test_a_percentage_is_a_number_and_a_hash_may_be_part_of_a_label(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "score"], ["a", 0.1], ["b", 0.25]):
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "0%"
    book.save(tmp_path / "t.xlsx")
    assert labelled(tmp_path / "t.xlsx") == {"a": (0.1,), "b": (0.25,)}
    assert labelled({"text": ["a", "b"], "label": ["FOOD#QUALITY", "FOOD#PRICE"]}, multi_label=True)["a"] == (
        "FOOD#QUALITY",
    )


def test_a_class_of_a_parquet_file_is_known_by_its_name_and_by_its_number():
    for where in ("label=SPORT", "label=0", "label!=MONEY"):
        assert len(read("class-names.parquet", "fill_mask", where=where)[1].examples) == 6


def test_an_imported_label_is_never_taken_for_the_annotators():
    result = [{"from_name": "stars", "type": "rating", "value": {"rating": 4}}]
    with pytest.raises(InputError, match="`label_column`"):
        read([{"data": {"text": "Fine.", "label": "old"}, "annotations": [{"result": result}]}])


@pytest.mark.parametrize(
    ("name", "values"), [("user_rating", (0, 1)), ("_deleted", (True, False)), ("grade", range(0, 100, 10))]
)
def test_one_harmless_word_does_not_hide_a_field(name, values, capsys):
    read([{"text": f"t{at}", name: values[at % len(values)]} for at in range(30)], "fill_mask")
    assert f"the field {name} " in capsys.readouterr().err


def test_lists_as_numpy_prints_them_are_lists(tmp_path):
    pairs = write(tmp_path / "p.csv", """anchor,positive,negatives\nq,p,"['Cats purr.'\n ""It's so.""]"\n""")
    assert read(pairs, "embedding")[1].examples == [("q", "p", "Cats purr.", "It's so.")]
    assert marked(write(tmp_path / "w.csv", "tokens,ner_tags\n['Ada' 'ran'],['B-PER' 'O']\n")) == [("Ada", "PER")]
    with pytest.raises(InputError, match="`multi_label`"):
        read(write(tmp_path / "l.csv", "text,label\na,['x' 'y']\nb,['z']\n"))


def test_sentence_numbers_are_never_taken_for_words(tmp_path):
    lines = [f"{1 + at // 5}\tw{at}\tNN\t{'O' if at % 5 else 'B-PER'}\n" for at in range(15)]
    with pytest.raises(InputError, match="column 1 mostly repeats itself"):
        marked(write(tmp_path / "t.tsv", "".join(lines)))
