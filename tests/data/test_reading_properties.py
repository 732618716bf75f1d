"""For every task: a data set reads the same in every format, and a field that changes its meaning is named."""

import csv
import json
import random

import openpyxl
import pandas
import pytest
from helpers import data, read, write

from data_prep.io.console import InputError

WORDS = ["Ada", "Oslo", "boat", "très", "naïve", "Привет", "🙂", "it's", '"so"', "a,b", "x;y", "=1", "007", "NULL"]
TASKS = ["classification", "entities", "question_answering", "multiple_choice", "embedding", "fill_mask"]


def sentence(rng, number):
    return f"Row{number} " + " ".join(rng.choices(WORDS, k=rng.randint(2, 6))) + " ends"


def rows_for(task, rng):
    rows = []
    for number in range(rng.randint(12, 20)):
        text, other = sentence(rng, number), sentence(rng, number)
        start = len(text) - len("ends")
        rows.append(
            {
                "classification": {"text": text, "label": "abc"[number % 3]},
                "entities": {"text": text, "spans": [{"start": start, "end": len(text), "label": rng.choice("AB")}]},
                "question_answering": {
                    "context": text,
                    "question": other,
                    "answers": [{"text": "ends", "answer_start": start}],
                },
                "multiple_choice": {"context": text, "choices": [other, sentence(rng, 0)], "label": number % 2},
                "embedding": {"anchor": text, "positive": other, "negatives": [sentence(rng, 0), sentence(rng, 1)]},
                "fill_mask": {"text": text},
            }[task]
        )
    return rows


def in_every_format(rows, folder):
    names = list(rows[0])
    flat = [[json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows]
    yield from (rows, pandas.DataFrame(rows), {name: [row[name] for row in rows] for name in names})
    yield write(folder / "t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    yield write(folder / "t.json", json.dumps(rows, indent=1, ensure_ascii=False), "utf-16")
    pandas.DataFrame(rows).to_parquet(folder / "t.parquet")
    pandas.DataFrame(rows).to_csv(folder / "printed.csv.gz", index=False)
    for name, delimiter in (("t.csv", ","), ("t.tsv", "\t"), ("semicolons.csv", ";")):
        with open(folder / name, "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([names, *flat])
    book = openpyxl.Workbook()
    for row in (names, *flat):
        book.active.append(row)
    book.save(folder / "t.xlsx")
    yield from (folder / name for name in ("t.parquet", "printed.csv.gz", "t.csv", "t.tsv", "semicolons.csv", "t.xlsx"))


def in_the_tasks_own_formats(task, rows, folder):
    if task == "question_answering":
        paragraphs = [
            {"context": row["context"], "qas": [{n: row[n] for n in ("question", "answers")}]} for row in rows
        ]
        yield write(folder / "squad.json", json.dumps({"version": "1.1", "data": [{"paragraphs": paragraphs}]}))
        yield [row | {"answers": {key: [value] for key, value in row["answers"][0].items()}} for row in rows]
    if task == "entities":
        sentences = read(rows, task)[1].examples
        yield [{"tokens": each.words, "ner_tags": each.tags} for each in sentences]
        lines = [
            "".join(f"{word}\t{tag}\n" for word, tag in zip(each.words, each.tags, strict=True)) for each in sentences
        ]
        yield write(folder / "t.conll", "\n".join(lines))
        utf16 = [len(row["text"].encode("utf-16-le")) // 2 for row in rows]
        yield [
            {"text": r["text"], "label": [[end - 4, end, r["spans"][0]["label"]]]}
            for r, end in zip(rows, utf16, strict=True)
        ]
        results = [
            [{"value": span | {"labels": [span["label"]], "label": None}} for span in row["spans"]] for row in rows
        ]
        yield [
            {"data": {"text": r["text"]}, "annotations": [{"result": each}]}
            for r, each in zip(rows, results, strict=True)
        ]
    if task == "embedding":
        yield [
            {"query": r["anchor"], "pos": [r["positive"]], "neg_1": r["negatives"][0], "neg_2": r["negatives"][1]}
            for r in rows
        ]


def items(source, task):
    reader, split = read(source, task)
    return [item for example in split.examples for item in reader.items(example)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", TASKS)
def test_every_format_gives_the_same_examples(task, seed, tmp_path):
    rows = rows_for(task, random.Random(seed))
    expected = items(rows, task)
    assert len(expected) >= len(rows)
    for source in (*in_every_format(rows, tmp_path), *in_the_tasks_own_formats(task, rows, tmp_path)):
        assert items(source, task) == expected, source


def warnings_in(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", TASKS)
def test_a_field_that_changes_the_meaning_is_named_and_ids_dates_and_notes_are_only_listed(
    task, seed, tmp_path, caplog
):
    rng = random.Random(seed)
    rows, name = rows_for(task, rng), "".join(rng.choices("bcdfgklmprtvz", k=7))
    values = rng.choice([(0, 1), (True, False), ("keep", "drop"), ("x", ""), (0.1, 0.55, 0.9, 0.35), (1, 2, 3)])
    verdicts = rng.sample([values[at % len(values)] for at in range(len(rows))], len(rows))
    harmless = [
        {"row": at, "userId": at % 2, "when": f"2024-03-0{1 + at % 2}", "notes": "ab"[at % 2], "ticket": f"T-{at * 7}"}
        for at in range(len(rows))
    ]
    rows = [row | extra | {name: verdict} for row, extra, verdict in zip(rows, harmless, verdicts, strict=True)]
    for source in in_every_format(rows, tmp_path):
        caplog.clear()
        if task == "embedding" and values == (0, 1):  # Beside pairs, a flag may mark those that do not match.
            with pytest.raises(InputError, match=f"ignore_columns={name}"):
                read(source, task)
            continue
        read(source, task, **{"text_column": "text"} if task == "fill_mask" else {})
        assert warnings_in(caplog).count("the field") == 1 and f"the field {name} " in warnings_in(caplog), source
        assert f"not using row, userId, when, notes, ticket, {name}." in caplog.text
    caplog.clear()
    read(rows, task, ignore_columns=name)
    assert not warnings_in(caplog)


@pytest.mark.parametrize(("task", "key"), [("entities", "spans"), ("question_answering", "answers")])
def test_an_unknown_key_inside_a_span_is_named(task, key, caplog):
    rows = rows_for(task, random.Random(0))
    rows[3][key][0] |= {"id": 7, "negated": True}
    read(rows, task)
    assert "also hold negated, which" in warnings_in(caplog)


@pytest.mark.slow
def test_no_clean_file_causes_a_warning_about_fields(caplog):
    tables = [path for path in data("glue").glob("*/*.tsv") if path.stem.startswith(("train", "dev"))]
    # CoLA has no header, and SST-2's large file has the same two columns as its small one.
    tables = [path for path in tables if path.parent.name != "CoLA" and path != data("glue/SST-2/train.tsv")]
    runs = [("classification", path, {}) for path in (*tables, *data("banking77").glob("*.csv"))]
    runs += [("multiple_choice", path, {}) for path in data("swag").glob("*.csv")]
    runs += [("question_answering", path, {"version_2_with_negative": True}) for path in data("squad").glob("*.json")]
    runs += [("entities", data(f"conll2003/{name}"), {}) for name in ("eng.testa", "eng.testb", "iob2/valid.txt")]
    assert len(runs) > 25
    for task, path, options in runs:
        assert read(path, task, **options)[1].examples and not warnings_in(caplog), path
