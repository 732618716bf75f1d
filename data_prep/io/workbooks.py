"""Reads a workbook's sheet, with each cell as the text that a spreadsheet displays."""

import datetime
import re
import zipfile
from collections.abc import Collection, Generator, Iterator
from itertools import chain, islice
from typing import IO, Any

import openpyxl
from openpyxl.utils.escape import unescape

from data_prep.io import files
from data_prep.io.console import InputError, note, some
from data_prep.io.delimited import (
    HEADER_WITHIN,
    Line,
    check_only_a_title_is_above,
    column_key,
    header_index,
    lacks_header,
    positions,
)
from data_prep.io.limits import MAX_CELL_CHARS, MAX_SHEET_ROWS, long_cell
from data_prep.io.process_state import without_python_warnings
from data_prep.io.sources import Source

_MAX_COMPRESSION_RATIO = 300  # Real sheets compress by a factor of 100 at most.


class DisplayedCell(str):
    """A number, a date or a formula as its sheet shows it. A workbook that we write gets its `value` back."""

    value: Any
    number_format: str


def _displayed(cell: Any, holds_formula: bool) -> str:
    value = cell.value
    form = cell.number_format or ""
    if isinstance(value, str) or (value is None and not holds_formula):
        return unescape(value or "")
    text = "" if value is None else str(value)  # A formula has no value until a spreadsheet has saved it.
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in form.lower():
        text = str(value.date())
    elif isinstance(value, int | float) and form.endswith("%"):
        text = f"{value * 100:.12g}%"
    elif isinstance(value, int) and re.fullmatch("0+", form):
        text = text.zfill(len(form))
    shown = DisplayedCell(text)
    shown.value = value
    shown.number_format = form
    return shown


def _filled_rows(values: Any, formulas: Any, name: str) -> Iterator[Line]:
    """Yields the rows that are not empty, each up to its last filled cell.

    `values` and `formulas` are the same sheet, loaded with the formulas' results and with the formulas themselves.
    """
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # One stray format makes a sheet claim billions of cells.
    for number, (cells, written) in enumerate(zip(values.iter_rows(), formulas.values, strict=True), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"{name} numbers a row past the {MAX_SHEET_ROWS:,} of a sheet. Save it again.")
        if filled := [at for at, each in enumerate(written) if each is not None and str(each).strip()]:
            pairs = zip(cells[: filled[-1] + 1], written, strict=False)
            yield number, [_displayed(cell, each is not None) for cell, each in pairs]


def _check_unpacked_size(file: IO[bytes], name: str) -> None:
    """Refuses a zip bomb, since openpyxl reads all of a workbook's texts before any cell can be measured."""
    for part in zipfile.ZipFile(file).infolist():
        if part.file_size > max(MAX_CELL_CHARS, _MAX_COMPRESSION_RATIO * part.compress_size):
            raise long_cell(name)


def _padded(rows: list[Line]) -> list[list[str]]:
    width = max(len(cells) for _, cells in rows)
    return [cells + [""] * (width - len(cells)) for _, cells in rows]


def _only_table(heads: dict[str, list[Line]], expected: Collection[str], name: str) -> str:
    """The title of the one sheet that holds a table, judged by each sheet's first rows. Others may hold notes."""
    keys = set(map(column_key, expected))
    tables = [
        title for title, head in heads.items() if any(column_key(cell) in keys for _, row in head for cell in row)
    ]
    # A sheet with no expected column counts as a table too, if it has as many rows and more than one column.
    fewest = min((len(heads[title]) for title in tables), default=0)
    others = [title for title in heads if title not in tables]
    tables += [title for title in others if len(heads[title]) >= fewest and len(heads[title][-1][1]) > 1]
    if len(heads) > 1 and len(tables) != 1:
        raise InputError(f"{name} has the sheets {some(list(map(repr, tables or heads)), 8)}. Name one with `sheet`.")
    title = (tables or list(heads))[0]
    if len(heads) > 1:
        note(f"{name}: reading the sheet {title!r}, since no other has such columns.")
    return title


def sheet_lines(source: Source, expected: Collection[str]) -> Generator[Line, None, None]:
    """Streams the header and the rows."""
    with files.open_binary(source.name) as file:
        _check_unpacked_size(file, source.name)
        with without_python_warnings():
            values, formulas = (openpyxl.load_workbook(file, read_only=True, data_only=each) for each in (True, False))
        titles = [sheet.title for sheet in values.worksheets]
        if source.sheet not in (None, *titles):
            raise InputError(f"{source.name} has no sheet {source.sheet!r}. `sheet` may be one of: {some(titles, 12)}.")
        wanted = [source.sheet] if source.sheet else [name for name in titles if values[name].sheet_state == "visible"]
        sheets = {name: _filled_rows(values[name], formulas[name], source.name) for name in wanted}
        heads = {name: head for name, rows in sheets.items() if (head := list(islice(rows, HEADER_WITHIN)))}
        if not heads:
            return
        title = _only_table(heads, expected, source.name)
        head = heads[title]
        grid = _padded(head)
        start = header_index(grid, expected)
        width = len(grid[0])
        if start and head[start][0] == head[start - 1][0] + 1:
            check_only_a_title_is_above(grid, start, source.place(head[start][0]))
        if not start and lacks_header(grid, expected):
            note(f"{source.name} has no header, so its columns are named by position, from 1.")
            yield 0, positions(width)
        elif start:
            note(f"{source.name}: the header is on row {head[start][0]}. The rows above it are skipped.")
        for number, cells in chain(head[start:], sheets[title]):
            yield number, cells + [""] * (width - len(cells))
