"""CSV, TSV and JSON Lines as people save them, and tables that are safe to open in a spreadsheet."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

from data_prep.io import atomic, files
from data_prep.io.console import InputError, note, some
from data_prep.io.process_state import shared_by_threads
from data_prep.io.sources import Record, Source, rows_of
from data_prep.io.text_files import parse_json, parse_json_object

_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"
_HEADER_WITHIN = 30
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")

Row = tuple[int, list[Any]]  # Its line in the file, and its cells.


class _Exact(float):
    pass


class Table(NamedTuple):
    """`delimiter` is None for JSON, and for rows in memory."""

    source: Source
    columns: list[str]
    rows: list[Row]
    delimiter: str | None

    def records(self) -> list[tuple[int, Record]]:
        return [(number, dict(zip(self.columns, cells, strict=True))) for number, cells in self.rows]

    def find(self, names: Iterable[str]) -> int | None:
        """The column of the first of these names that the table has."""
        keys = [column_key(column) for column in self.columns]
        for key in map(column_key, names):
            if keys.count(key) > 1:
                raise InputError(f"{self.source.name} has several columns named {key}. Rename all but one.")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, name: str, remedy: str = "") -> int:
        index = self.find([name])
        if index is None:
            raise InputError(
                f"{self.source.name} has no column {name!r}. Its columns: {some(self.columns, 12)}. {remedy}".strip()
            )
        return index


def column_key(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name).casefold()


def _table_of(source: Source, records: list[tuple[int, Record]]) -> Table:
    columns = list(dict.fromkeys(key for _, row in records for key in row))
    return Table(source, columns, [(number, [row.get(column) for column in columns]) for number, row in records], None)


def json_records(text: str, source: Source) -> list[tuple[int, Record]]:
    """Of JSON Lines, or of a JSON array."""
    if not text.lstrip().startswith("["):
        lines = enumerate(text.split("\n"), 1)
        return [(number, parse_json_object(line, source.place(number))) for number, line in lines if line.strip()]
    rows = parse_json(text, source.name)
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{source.name}: expected a list of JSON objects.")
    return list(enumerate(rows, 1))


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*(\{\s*"|\[\s*\{)', text))


def _split_rows(path: str, lines: list[str], first_line: int, delimiter: str, quoted: bool) -> list[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[Row] = []
    number = first_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) or (cells == [""] and delimiter == _NO_DELIMITER and rows):
                rows.append((number, cells))
            number = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f'{path}, line {number}: a quote is not closed, or is not doubled ("") inside its cell.'
        ) from None
    return rows


def _find_header(lines: list[str], expected: Collection[str], delimiters: Sequence[str]) -> tuple[int, str]:
    """The header's index and delimiter. It is the first line that names an expected column, or looks like one."""
    keys = set(map(column_key, expected))
    candidates = []
    for delimiter in (*delimiters, _NO_DELIMITER):
        rows = [
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines[:_HEADER_WITHIN]
        ]
        for index, cells in enumerate(rows):
            filled = [cell for cell in cells if cell.strip()]
            named = not keys.isdisjoint(map(column_key, cells))
            later = [len(row) for row in rows[index + 1 :] if row]
            fits = not later or 2 * later.count(len(cells)) >= len(later)
            # A row of data may hold a likely name too. It cannot be the header if a full row stands above it.
            covered = len(filled) > 1 and any(sum(map(bool, row)) >= len(cells) == len(row) for row in rows[:index])
            if filled and not covered and (len(cells) > 1) == (delimiter != _NO_DELIMITER):
                merit = named, fits, len(filled) > 1, -index, len(cells), delimiter
                candidates.append((merit, (index, delimiter)))
    return max(candidates)[1] if candidates else (0, ",")


def _note_swallowed_rows(path: str, rows: list[Row], delimiter: str) -> None:
    """Two stray quotes make one cell of the rows between them."""
    spans = []
    for number, cells in rows:
        inner = [line for cell in cells for line in cell.split("\n")[1:]]
        if inner and all(line.count(delimiter) == len(cells) - 1 for line in inner):
            spans.append(f"{number} to {number + len(inner)}")
    if spans:
        note(f"{path}: quotes join the lines {some(spans)}, which look like rows of their own. Check those quotes.")


def _rows(path: str, lines: list[str], first_line: int, delimiter: str) -> list[Row]:
    if delimiter not in ("\t", _NO_DELIMITER):
        rows = _split_rows(path, lines, first_line, delimiter, quoted=True)
        _note_swallowed_rows(path, rows, delimiter)
        return rows
    # In many TSV files quotes are plain characters, and reading them as quoting would merge rows in silence.
    plain = _split_rows(path, lines, first_line, delimiter, quoted=False)
    try:
        quoted = _split_rows(path, lines, first_line, delimiter, quoted=True)
    except InputError:
        return plain
    is_regular = [len({len(cells) for _, cells in rows}) == 1 for rows in (plain, quoted)]
    if delimiter == _NO_DELIMITER and sum("\n" in cells[0] for _, cells in quoted):
        note(f"{path}: lines inside one pair of quotes are read as one text.")
    merges = len(quoted) < len(plain) and delimiter == "\t"
    if not (is_regular[0] and (merges or not is_regular[1])):
        return quoted
    if merges and is_regular[1]:
        line = next(number for number, cells in quoted if any("\n" in cell for cell in cells))
        note(f"{path}, line {line}: quotes are read as plain characters, so each line is a row of its own.")
    return plain


def _delimited_table(source: Source, lines: list[str], expected: Collection[str]) -> Table:
    index, delimiter = _find_header(lines, expected, source.delimiter or _DELIMITERS)
    if any(line.strip(delimiter + " ") for line in lines[:index]):
        note(f"{source.name}: the header is on line {index + 1}. The lines above it are skipped.")
    (_, header), *rows = _rows(source.name, lines[index:], index + 1, delimiter) or [(0, [])]
    width = _filled_width(header)
    for number, cells in rows:
        if len(cells) < width or _filled_width(cells) > len(header):
            raise InputError(
                f"{source.place(number)}: {len(cells)} cells, but the header has {width}. "
                "Mend the row, quote any cell that holds the separator, or name the `delimiter`."
            )
    width = max([width, *(_filled_width(cells) for _, cells in rows)])
    rows = [(number, (cells + [""] * width)[:width]) for number, cells in rows]
    return Table(source, [name.strip() for name in header[:width]], rows, delimiter.replace(_NO_DELIMITER, ","))


def _filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _parquet_rows(content: io.BytesIO) -> list[Record]:
    import pyarrow.parquet

    return pyarrow.parquet.read_table(content).to_pylist()


def _sheet_lines(content: io.BytesIO) -> list[str]:
    """The one sheet that has cells, as CSV, with the values that its formulas last had."""
    import openpyxl

    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(content, data_only=True).worksheets}
    filled = [title for title, rows in sheets.items() if any(map(any, rows))]
    if len(filled) > 1:
        note(f"Reading the sheet {filled[0]!r}, and not {some(filled[1:])}.")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(sheets[filled[0]] if filled else [])
    return text.getvalue().split("\n")


def _opened(source: Source, read: Callable[[io.BytesIO], list]) -> list:
    content = io.BytesIO(files.read_bytes(source.name))
    try:
        return read(content)
    except Exception as error:  # Each library has its own.
        raise InputError(f"{source.name} is truncated, or is not what its name says ({error}).") from None


@shared_by_threads
def _cells_of_any_size() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    yield
    csv.field_size_limit(limit)


def read_table(source: Source, expected: Collection[str]) -> Table:
    """`expected` holds likely column names, which help to find a header that has a title above it."""
    if source.rows is not None:
        table = _table_of(source, list(enumerate(source.rows)))
    elif source.name.lower().endswith(".parquet"):
        table = _table_of(source, list(enumerate(rows_of(_opened(source, _parquet_rows), source.name), 1)))
    elif source.name.lower().endswith((".xlsx", ".xlsm")):
        table = _delimited_table(dataclasses.replace(source, delimiter=","), _opened(source, _sheet_lines), expected)
    elif is_json(text := source.text()):
        table = _table_of(source, json_records(text, source))
    else:
        with _cells_of_any_size():
            table = _delimited_table(source, text.split("\n"), expected)
    if not table.rows:
        raise InputError(f"{source.name} holds no rows.")
    return table


def unrounded(cells: Iterable[Any]) -> list[Any]:
    """The user's own cells. A delimited table rounds any other float to float32's digits."""
    return [_Exact(cell) if isinstance(cell, float) else cell for cell in cells]


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, float) and not isinstance(cell, _Exact):
        return f"{cell:.7g}"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def table_lines(header: Sequence[str] | None, rows: Iterable[Sequence[Any]], delimiter: str | None) -> Iterator[str]:
    """With no delimiter, JSON Lines."""
    if delimiter is None:
        for row in rows:
            yield json.dumps(dict(zip(header or (), row, strict=True)), ensure_ascii=False, default=str) + "\n"
        return
    # The writer quotes only the line ends that it uses itself. So it uses both, and we keep one.
    writer = csv.writer(SimpleNamespace(write=lambda line: f"{line[:-2]}\n"), delimiter=delimiter)
    for row in chain([header] if header else [], rows):
        yield writer.writerow(map(_as_text, row))


def write_table(
    path: str, header: Sequence[str] | None, rows: Iterable[Sequence[Any]], delimiter: str | None = "\t"
) -> None:
    atomic.write_text(path, "".join(table_lines(header, rows, delimiter)))
