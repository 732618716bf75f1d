"""One set of limits holds for every format, and an odd shape costs no more than its content."""

import gzip
import json
import tracemalloc
import zipfile

import openpyxl
import pandas
import pytest
from helpers import read, write

from data_prep.datasets.pairs import MAX_NEGATIVES
from data_prep.io.console import InputError
from data_prep.io.limits import MAX_CELL_CHARS


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def workbook(path, rows, replacing=(b"", b""), bold=None):
    book = openpyxl.Workbook()
    for row in (["text", "label"], *rows):
        book.active.append(row)
    if bold:
        book.active[bold].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    with zipfile.ZipFile(path) as saved:
        parts = {name: saved.read(name).replace(*replacing) for name in saved.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as changed:
        for name, content in parts.items():
            changed.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["frame", "csv.gz", "jsonl", "json", "parquet", "xlsx"])
def test_a_cell_has_the_same_limit_in_every_format(tmp_path, kind):
    long, path = "ab ab ab \n" * (MAX_CELL_CHARS // 10 + 1), tmp_path / f"t.{kind}"
    frame = pandas.DataFrame({"text": ["fine", long], "label": ["a", "b"]})
    writers = {
        "csv.gz": lambda: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode(), 1)),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "json": lambda: frame.to_json(path, orient="records"),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: workbook(path, [["fine", "a"], ["LONG", "b"]], (b"LONG", long.encode())),
    }
    writers.get(kind, list)()
    with pytest.raises(InputError, match="limit of 10,000,000 characters"):
        read(frame if kind == "frame" else path)


def test_a_format_in_the_last_column_costs_nothing(tmp_path):
    rows = [[f"text {at}", "ab"[at % 2]] for at in range(300)]
    assert peak_of(lambda: read(workbook(tmp_path / "t.xlsx", rows, bold="XFD1"))) < 15e6


def test_a_row_past_a_sheets_end_is_refused(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [["x", "a"], ["y", "b"]], (b'<row r="3"', b'<row r="2000000000"'))
    with pytest.raises(InputError, match="past the 1,048,576"):
        read(path)


def test_many_objects_are_read_and_keys_of_each_rows_own_are_refused(tmp_path):
    rows = [{"text": f"t{at}", "label": "ab"[at % 2]} for at in range(1000)]
    wide = [row | {f"c{at}": {"v": 1} for at in range(1500)} for row in rows[:4]]
    assert len(read(write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, wide))))[1].examples) == 4
    with pytest.raises(InputError, match="1,002 different keys"):
        read([row | {f"seen_by_{at}": "yes"} for at, row in enumerate(rows)])


def test_one_row_cannot_widen_all_by_its_negatives():
    rows = [{"query": "q", "pos": ["p"], "neg": [f"n{at}" for at in range(200)]}]
    assert len(read(rows, "embedding")[1].examples[0]) == 2 + MAX_NEGATIVES
