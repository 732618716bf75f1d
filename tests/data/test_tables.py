import json

import helpers
import pytest
from helpers import write
from samples import read_csv, write_csv

from data_prep.datasets import user_data
from data_prep.datasets.holding_out import Grouping
from data_prep.datasets.texts import Example
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.io.table_writing import write_table

ROWS = [
    ("Good, très good", "positive"),
    ('A "bad" one; sad', "negative"),
    ("Two\nlines", "positive"),
    ("=1+1", "negative"),
]
CLEAN = 'text,label\n"Good, très good",positive\n"A ""bad"" one; sad",negative\n"Two\nlines",positive\n=1+1,negative\n'


def read(tmp_path, content, **names):
    (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(example.text, example.label) for example in helpers.read(tmp_path / "t", **names)[1].examples]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "Reviews of May,\n,\n" + CLEAN + ",\n\n",
        "sep=,\n" + CLEAN.replace("text,label", " Text , Label"),
        CLEAN.replace('lines",positive', 'lines", Positive'),
        CLEAN.replace("ive\n", "ive,,\n").replace("label", "label,,"),
        "\n".join(json.dumps({"id": 1, "review": text, "class": label}) for text, label in ROWS),
        json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == ROWS


@pytest.mark.parametrize("delimiter", ";\t|")
def test_other_delimiters(tmp_path, delimiter):
    content = write_csv(tmp_path / "x", ["Mein Text", "Wert"], ROWS, delimiter=delimiter).read_bytes()
    assert read(tmp_path, b"A title\n" + content, text_column="mein text", label_column="wert") == ROWS


def test_unbalanced_quotes_in_tsv_merge_no_rows(tmp_path):
    assert read(tmp_path, 'text\tlabel\n"a\t1\nb"\t0\nc\t1.0\n') == [('"a', "1"), ('b"', "0"), ("c", "1")]


def test_decimal_commas(tmp_path):
    assert read(tmp_path, "text;score\na;0,5\nb;1.234,5\nc;-2\n") == [("a", 0.5), ("b", 1234.5), ("c", -2)]
    for scores in (["1", "5", "1,5"], ["1", "2", "1,2", "2,7"], ["1", "2", "1,2", "2,2"]):
        content = "text;score\n" + "".join(f"a;{score}\n" for score in scores)
        assert [label for _, label in read(tmp_path, content)] == [float(s.replace(",", ".")) for s in scores]


def test_a_text_that_only_sounds_like_totals_is_kept(tmp_path):
    assert read(tmp_path, "text,stars\nFine,3\nPoor,1\nAverage,3\n")[-1] == ("Average", "3")
    assert read(tmp_path, "text,label\nFine,good\nAverage,neutral\n")[-1] == ("Average", "neutral")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "x,\n", "line 7: the row has no label"),
        (CLEAN + "x,y,positive\n", "line 7: 3 cells"),
        (CLEAN + "x\n", "line 7: 1 cell,"),
        (CLEAN + '"x,positive\ny,negative\n', "line 7: a quote is not closed"),
        (CLEAN + "text,label\n", "line 7: the header is repeated"),
        ("id,label\n1,a\n2,b\n", "`text_column`"),
        ("a,b,c\n1,2,3\n", "`text_column`"),
        ("text,label\n", "no rows"),
        ("text;score\na;1,234\nb;5,678\n", "thousands or decimals"),
        ("text,score\n" + "a,0.5\n" * 20 + "b,N/A\n", "line 22: the label 'N/A' is not a number"),
        ("text;label\na;1\nb;2\nc;1,2\n", "line 4: the label 1,2 looks like several classes"),
        ('text,label\na,news\nb,"news, sport"\nc,sport\n', "line 3: the label news, sport looks like several"),
        ("text,label\na,1\nb,0\nc,1\nTotal,2\n", "line 5: this looks like a row of totals"),
        ("id,text,score\n1,a,0.5\n2,b,2\nSum:,,2.5\n", "line 4: this looks like a row of totals"),
        ('{"text": "a", "label": ["x", "y"]}', "list or object"),
    ],
)
def test_faults_are_named_by_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_the_held_out_part_is_stratified():
    examples = [Example(str(index), label="ab"[index < 50] if index else "rare") for index in range(501)]
    held = [examples[index] for index in Grouping(range(501), [each.label for each in examples]).share(0.1)]
    assert [sum(example.label == label for example in held) for label in ("a", "b", "rare")] == [45, 5, 0]


@pytest.mark.parametrize("delimiter", ",\t")
def test_written_text_stays_one_text_cell(tmp_path, delimiter):
    write_table(str(tmp_path / "t"), ["=h"], [["=1+1"], ["a\tb\nc"], ["d\re"], ["-3.5"], ["@x"], [-2.0]], delimiter)
    assert read_csv(tmp_path / "t", delimiter=delimiter) == [
        ["'=h"],
        ["'=1+1"],
        ["a\tb\nc"],
        ["d\re"],
        ["-3.5"],
        ["'@x"],
        ["-2"],
    ]


def test_a_row_of_data_is_never_taken_for_the_header(tmp_path):
    table = user_data.open_table(
        Source(str(write(tmp_path / "one", "text\nfirst\nPoor fit, quality\nlast"))), ColumnNames()
    )
    assert [cells for _, cells in table.rows] == [["first"], ["Poor fit, quality"], ["last"]]
    with pytest.raises(InputError, match="'a', 'b'"):
        read(tmp_path, "a,b\nx,y\nmessage,topic\nz,w\n")
