"""A workbook's sheet, with each cell as it looks."""

import datetime
import re
from collections.abc import Collection, Generator, Iterator
from itertools import chain, islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from data_prep.io import files
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.delimited import HEADER_WITHIN, Line, header_index
from data_prep.io.process_state import without_python_warnings
from data_prep.io.sources import Source


class Shown(str):
    """A number, a date or a formula as its sheet shows it. A workbook that we write gets its `value` back."""

    value: Any
    number_format: str


def _shown(cell: Any, holds_formula: bool) -> str:
    value, form = cell.value, cell.number_format or ""
    if isinstance(value, str) or (value is None and not holds_formula):
        return unescape(value or "")
    text = "" if value is None else str(value)  # A formula has no value until a spreadsheet has saved it.
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and "h" not in form.lower():
        text = str(value.date())
    elif isinstance(value, int | float) and form.endswith("%"):
        text = f"{value * 100:.12g}%"
    elif isinstance(value, int) and re.fullmatch("0+", form):
        text = text.zfill(len(form))
    shown = Shown(text)
    shown.value, shown.number_format = value, form
    return shown


def _filled_rows(values: Any, formulas: Any) -> Iterator[Line]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # One stray format makes a sheet claim billions of cells.
    for number, (cells, written) in enumerate(zip(values.iter_rows(), formulas.values, strict=True), 1):
        if any(each is not None and str(each).strip() for each in written):
            yield number, [_shown(cell, each is not None) for cell, each in zip(cells, written, strict=True)]


def sheet_lines(source: Source, expected: Collection[str]) -> Generator[Line, None, None]:
    """Streams the header and the rows."""
    with files.open_binary(source.name) as file:
        with without_python_warnings():
            values, formulas = (openpyxl.load_workbook(file, read_only=True, data_only=each) for each in (True, False))
        titles = [sheet.title for sheet in values.worksheets]
        if source.sheet not in (None, *titles):
            raise InputError(f"{source.name} has no sheet {source.sheet!r}. `sheet` may be one of: {some(titles, 12)}.")
        wanted = [source.sheet] if source.sheet else [name for name in titles if values[name].sheet_state == "visible"]
        filled = [name for name in wanted if any(_filled_rows(values[name], formulas[name]))]
        if len(filled) > 1:
            warn(f"{source.name}: reading the sheet {filled[0]!r}, and not {some(filled[1:])}. `sheet` picks another.")
        for name in filled[:1]:
            rows = _filled_rows(values[name], formulas[name])
            head = list(islice(rows, HEADER_WITHIN))
            width = max(len(cells) for _, cells in head)
            start = header_index([cells + [""] * (width - len(cells)) for _, cells in head], expected)
            if start:
                note(f"{source.name}: the header is on row {head[start][0]}. The rows above it are skipped.")
            for number, cells in chain(head[start:], rows):
                yield number, cells + [""] * (width - len(cells))
