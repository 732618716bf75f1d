"""A question about a table is settled once for a column or a file, or is refused with the option that settles it."""

import random

import openpyxl
import pandas
import pytest
from helpers import INPUTS, marked, read, write

from data_prep.datasets.cells import MixedNumbers, numbers_in
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.io.tables import read_table


def labels(data, **options):
    return [example.label for example in read(data, **options)[1].examples]


def test_a_column_has_one_convention_for_its_numbers():
    assert labels("thousands-separators.csv") == [950_000, 425_500, 1_200_000, 780_000]
    assert len(read("thousands-separators.csv", "fill_mask", where="label>=900000")[1].examples) == 2
    assert len(read("thousands-separators.csv", "fill_mask", where="label=950000")[1].examples) == 1
    with pytest.raises(MixedNumbers, match="another decimal mark"):
        numbers_in(["1,5", "2.5"])


def test_formatted_numbers_read_back():
    rng = random.Random(0)
    for _ in range(500):
        decimals, group, mark = rng.choice([0, 1, 2, 4]), *rng.choice([",.", ".,", " ,", "'.", ("", ",")])
        values = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 8), decimals) for _ in range(6)] + [1234567]
        texts = [f"{value:,.{decimals}f}".translate({ord(","): group, ord("."): mark}) for value in values]
        assert numbers_in(texts) == values, texts


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "cp1252", "cp1253", "gbk", "mac_roman"])
def test_each_encoding_is_detected(encoding):
    name = f"encoding-{encoding}.csv"
    expected = pandas.read_csv(INPUTS / name, encoding=encoding).text.tolist()
    assert [example.text for example in read(name)[1].examples] == expected


def test_escape_codes_are_read_and_reach_no_terminal(cli, tmp_path, capsys):
    assert read("colour-codes.csv")[1].examples[0].text == "\x1b[32mA fine film.\x1b[0m"
    log = cli("inspect", train_file=write(tmp_path / "t.csv", "text,label,\x1b[1mid\nx,\x1b[2Ja,1\ny,b,2\n"))
    assert "\\x1b[2Ja" in log and "\x1b" not in log + capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "task", "message", "settled", "count"),
    [
        ("two-sheets.xlsx", "classification", "`sheet`", None, 0),
        ("stray-quotes-at-an-end.csv", "classification", "quotes join the lines 3 to 6", None, 0),
        ("rows-above-a-header-word.csv", "fill_mask", "line 4 looks like the header", None, 0),
        ("second-text-ignored.csv", "classification", "question and answer both", {"text_pair_column": "answer"}, 4),
        ("two-label-columns.csv", "classification", "category or sentiment", {"label_column": "sentiment"}, 4),
        ("two-tag-columns.conll", "entities", "columns 3 and 4", {"tag_column": 3}, 2),
        ("few-pairs-with-relevance.csv", "embedding", "passage .* relevance", {"where": "relevance=1"}, 2),
        ("whole-number-targets.csv", "classification", "`regression`", {"regression": True}, 100),
        ("decimal-codes.csv", "classification", "`regression=false`", {"regression": False}, 12),
        ("na-label.csv", "classification", "`skip_labels=N/A,-`", {"skip_labels": "n/a,-"}, 4),
        ("na-label.csv", "classification", "`keep_labels=N/A,-`", {"keep_labels": "N/A,-"}, 6),
        ("unannotated-rows.jsonl", "entities", "lines 2, 3: no spans", {"unannotated": "skip"}, 1),
        ("doccano-mostly-unannotated.jsonl", "entities", "the last .* rows", {"unannotated": "keep"}, 200),
        ("spans-key-missing.jsonl", "entities", "line 3: no spans", {"unannotated": "keep"}, 3),
        ("nested-spans.jsonl", "entities", "2 of the 2 LOC spans", {"skip_labels": "org"}, 2),
    ],
)
def test_what_cannot_be_known_is_refused_until_an_option_says(name, task, message, settled, count):
    with pytest.raises(InputError, match=message):
        read(name, task)
    if settled:
        assert len(read(name, task, **settled)[1].examples) == count


def test_ordinary_labels_need_no_option():
    def target(values, column="label"):
        return str(read([{"text": f"t{at}", column: value} for at, value in enumerate(values * 4)])[0].target)

    assert target(list(range(77))).startswith("77 classes") and target([1, 2, 3, 4, 5], "stars").startswith("5 classes")
    assert target([1, 1.5, 2, 3.5, 5]) == target([0, 0.33, 0.67, 1]) == "a number"
    with pytest.raises(InputError, match="`regression`"):
        target(list(range(101)), "score")


def test_a_letter_in_one_cell_is_no_stray_quote(tmp_path):
    letters = 'text,label\n"Hello,\nmy parcel is late, again\nThanks, Ada",bad\n"Dear all,\nfine",good\n'
    assert labels(write(tmp_path / "t.csv", letters)) == ["bad", "good"]


def test_a_sheet_of_notes_is_no_second_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported in May"])
    for row in (["text", "label"], ["a", "x"], ["b", "y"]):
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(tmp_path / "t.xlsx")
    assert labels(tmp_path / "t.xlsx") == ["x", "y"]


def test_a_title_above_one_column_needs_an_empty_line(tmp_path):
    assert len(read_table(Source(str(write(tmp_path / "t.csv", "May\n\ntext\na\nb\n"))), ["text"]).rows) == 2


def test_rows_with_no_labels_at_the_end_may_be_unannotated():
    rows = [{"text": f"t{at}", "label": ["ab"[at % 2]] if at < 10 else []} for at in range(40)]
    for data in (rows, [*rows[:10], {"text": "new"}]):
        with pytest.raises(InputError, match="`unannotated=skip`"):
            labels(data, multi_label=True)
        assert len(labels(data, multi_label=True, unannotated="skip")) == 10
    assert len(labels(random.Random(0).sample(rows, 40), multi_label=True)) == 40


def test_a_blank_cell_is_no_label_in_a_file_a_frame_and_records(tmp_path):
    path = write(tmp_path / "t.csv", "text,label\na,x|y\nb,\nc,y\n")
    frame = pandas.read_csv(path)
    for data in (path, frame, frame.to_dict("records")):
        assert labels(data, multi_label=True) == [(1, 1), (0, 0), (0, 1)]


def test_an_answer_moves_to_its_only_place_and_many_misses_are_refused():
    found = marked("offsets-shifted.jsonl", "question_answering")
    assert [text for text, _ in found] == ["Oslo", "1850", "The Old Mill"]
    right = {"question": "?", "context": "In Oslo, and later again in Oslo.", "answers": [{"text": "Oslo"}]}
    rows = [right | {"answers": [{"text": "Oslo", "answer_start": start}]} for start in (16, *[3] * 99)]
    assert len(marked(rows, "question_answering")) == 99
    with pytest.raises(InputError, match="in 1 question, answer_start misses"):
        marked(rows[:50], "question_answering")


def test_dates_and_addresses_in_a_quoted_cell_are_no_rows(tmp_path):
    clean = "".join(f"{at},text {at},{1 + at % 5}\n" for at in range(30))
    odd = '30,"Bought on May 3, 2024\nBroke in a week",1\n31,"Ship to:\n12, High Street",2\n'
    assert len(labels(write(tmp_path / "t.csv", f"id,text,stars\n{clean}{odd}"))) == 32


def test_a_header_with_a_number_stays_the_header(tmp_path):
    rows = "".join(f"text number {at},{at % 2}\n" for at in range(12))
    path = write(tmp_path / "t.csv", f"Feedback,2024\n{rows}")
    assert read_table(Source(str(path)), ["text"]).columns == ["Feedback", "2024"]


def test_points_that_may_mark_thousands_and_numbered_sections_are_refused():
    with pytest.raises(MixedNumbers, match="the point in"):
        numbers_in(["100.000", "425.500"])
    assert numbers_in(["3.800", "5.000"]) == [3.8, 5]
    rows = [{"text": f"t{at}", "label": code} for at, code in enumerate("1.1 1.2 1.3 2.1 2.2 2.3 3.1".split() * 5)]
    with pytest.raises(InputError, match="codes"):
        labels(rows)


def test_a_surveys_second_header_and_a_databases_null_are_no_classes(tmp_path):
    rows = "".join(f"text {at},{'ab'[at % 2]}\n" for at in range(30))
    survey = write(tmp_path / "t.csv", f"text,label\nOpen-Ended Response,Response\n{rows}")
    with pytest.raises(InputError, match=r"line 2: .* more of the header"):
        labels(survey)
    assert len(labels(survey, keep_labels="response")) == 31
    with pytest.raises(InputError, match="may mean no label"):
        labels(write(tmp_path / "t.csv", f"text,label\n{rows}new,\\N\n"))


def test_a_labels_spellings_are_one_in_rows_and_in_options():
    rows = {"text": list("uvwxyz"), "label": ["good", "good", "Good.", "bad", "Other", "other."]}
    assert labels(rows, skip_labels="OTHER") == ["good", "good", "good", "bad"]
