"""Writes tables in every format. A user's text stays text in them, even when a spreadsheet opens them."""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from data_prep.io import atomic
from data_prep.io.console import InputError
from data_prep.io.limits import MAX_SHEET_ROWS

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
_PARQUET_ROWS = 4096
_CELL_CHARS = 32_767
# Matches the characters that XML cannot hold, and an underscore that would be read as the start of an escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Rows = Iterable[Sequence[Any]]


class _Exact(float):
    """A float that is written with all its digits."""


def unrounded(cells: Iterable[Any]) -> list[Any]:
    """Marks a user's own cells to be written in full. A delimited table rounds any other float to float32's digits."""
    return [_Exact(cell) if isinstance(cell, float) else cell for cell in cells]


def _as_text(cell: Any) -> Any:
    """Formats a cell for a delimited table.

    A text that starts like a formula gets an apostrophe in front, or a spreadsheet would run it.
    """
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, float) and not isinstance(cell, _Exact):
        return f"{cell:.7g}"
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


@lru_cache(maxsize=16)
def _distinct_names(header: tuple[str, ...]) -> list[str]:
    """Makes the names unique, for formats that need that. A blank or repeated name gets its column's number."""
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        is_free = name and name not in names
        while not is_free:
            name = f"{name or 'column'}_{number}"
            is_free = name not in names and name not in header
        names[name] = None
    return list(names)


def json_line(header: Sequence[str], cells: Sequence[Any]) -> str:
    cells = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]  # JSON has no NaN.
    record = dict(zip(_distinct_names(tuple(header)), cells, strict=True))
    return json.dumps(record, ensure_ascii=False, default=str) + "\n"


def table_lines(header: Sequence[str] | None, rows: Iterable[Sequence[Any]], delimiter: str | None) -> Iterator[str]:
    """Yields the lines of a delimited table, or of JSON Lines if `delimiter` is None."""
    if delimiter is None:
        for row in rows:
            yield json_line(header or (), row)
        return
    # The csv writer quotes only the line-end characters that it uses itself. So it uses CRLF, and we change that to LF.
    # `writerow` returns whatever `write` does, which here is the line.
    writer = csv.writer(SimpleNamespace(write=lambda line: f"{line[:-2]}\n"), delimiter=delimiter)
    for row in chain([header] if header else [], rows):
        yield writer.writerow(map(_as_text, row))


def write_table(
    path: str, header: Sequence[str] | None, rows: Iterable[Sequence[Any]], delimiter: str | None = "\t"
) -> None:
    atomic.write_text(path, "".join(table_lines(header, rows, delimiter)))


def write_parquet(file: IO[bytes], header: Sequence[str], rows: Rows, types: dict[str, Any]) -> None:
    """Writes a Parquet file. `types` holds the Arrow types of the columns that are known beforehand.

    The other columns' types depend on all rows, so the rows wait in temporary files until the last has been seen.
    """
    import pyarrow.parquet

    names = _distinct_names(tuple(header))
    rows = iter(rows)
    schemas: list[Any] = []
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        try:
            while part := list(islice(rows, _PARQUET_ROWS)):
                columns = zip(names, zip(*part, strict=True), strict=True)
                table = pyarrow.table({name: pyarrow.array(cells, types.get(name)) for name, cells in columns})
                pyarrow.parquet.write_table(table, Path(scratch, str(len(schemas))))
                schemas.append(table.schema)
            schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"Parquet needs one type for each column ({error}). Write JSON Lines instead.") from None
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for index in range(len(schemas)):
                writer.write_table(pyarrow.parquet.read_table(Path(scratch, str(index))).cast(schema))


def check_fits_workbook(row_number: int, cells: Sequence[Any]) -> None:
    if row_number > MAX_SHEET_ROWS:
        raise InputError(f"A sheet holds at most {MAX_SHEET_ROWS:,} rows. Write another format.")
    texts = (_as_text(cell) if isinstance(cell, list | dict) else cell for cell in cells)
    if any(isinstance(text, str) and len(text) > _CELL_CHARS for text in texts):
        raise InputError(f"A workbook's cell holds at most {_CELL_CHARS:,} characters. Write another format.")


def write_workbook(file: IO[bytes], header: Sequence[str], rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell_of(given: Any) -> Any:
        value = getattr(given, "value", given)  # A cell from a workbook is written as it was.
        is_text = isinstance(value, str | list | dict | bytes) or getattr(value, "tzinfo", None)
        is_long_integer = isinstance(value, int) and abs(value) >= 10**15 and value is given  # Excel keeps 15 digits.
        if is_text or is_long_integer:
            value = _as_text(value) if isinstance(value, list | dict) else str(value)
            value = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
            check_fits_workbook(0, [value])
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            cell.data_type = "s"  # A text must never become a formula.
        cell.number_format = getattr(given, "number_format", None) or cell.number_format
        return cell

    try:
        for number, row in enumerate(chain([header], rows), 1):
            check_fits_workbook(number, [])
            sheet.append(list(map(cell_of, row)))
    finally:
        book.save(file)  # This runs after an error too, since only saving removes openpyxl's temporary file.
