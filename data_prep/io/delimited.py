"""Reads CSV and TSV as people save them: with a title above the header, any delimiter, and quoting or plain quotes."""

import csv
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from data_prep.io.console import InputError, note
from data_prep.io.limits import MAX_CELL_CHARS, MAX_COLUMNS, long_cell
from data_prep.io.process_state import shared_by_threads
from data_prep.io.sources import Source

HEADER_WITHIN = 30  # The header must be among this many first lines.
_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"  # A table of one column is parsed with this delimiter, which real text lacks.
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
# These limits bound the memory that the check for stray quotes takes.
_LABEL_CHARS_LIMIT = 60
_MAX_REMEMBERED = 10_000

Line = tuple[int, list[str]]  # A row's number in the file, and its cells.


@lru_cache(maxsize=2 * MAX_COLUMNS)
def column_key(name: str) -> str:
    """Normalises a column's name, so that case, spaces, underscores and hyphens do not matter."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


@shared_by_threads
def _with_our_cell_limit() -> Iterator[None]:
    limit = csv.field_size_limit(MAX_CELL_CHARS)
    yield
    csv.field_size_limit(limit)


def _expected_keys(expected: Collection[str]) -> set[str]:
    """The keys of the expected column names. Column numbers are left out, since a row of data may well hold those."""
    return {column_key(name) for name in expected if not name.isdecimal()}


def positions(count: int) -> list[str]:
    """The names of the columns of a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


def lacks_header(rows: list[list[str]], expected: Collection[str]) -> bool:
    """Whether the first row is data: it holds a label or a number as the rows below do, or it is a sentence."""
    first, *others = ([cell.strip() for cell in row] for row in rows)
    below = [[row[at] for row in others if at < len(row) and row != first] for at in range(len(first))]
    recurs = [bool(cell) and cell in column for cell, column in zip(first, below, strict=True)]
    has_sentence = any(len(cell.split()) > 2 for cell in first)
    if named := [at for at, cell in enumerate(first) if column_key(cell) in _expected_keys(expected)]:
        return has_sentence and all(recurs[at] for at in named)
    # A data frame with no column names is saved with column numbers as its header. Its index gets a blank name.
    numbers = first if first[0] else first[1:]
    if numbers in (positions(len(numbers)), ["0", *positions(len(numbers) - 1)]):
        return False
    if any(recurs):
        return True
    if any(len(column) >= 4 * len(set(column)) > 0 and all(column) for column in below):
        return False  # A column repeats a few labels, and its first cell is not one of them.
    selects_by_position = any(name.isdecimal() and name not in first for name in expected)
    columns = ([cell, *column] for cell, column in zip(first, below, strict=True))
    has_numbers = has_sentence and any(all(map(_NUMBER.fullmatch, column)) for column in columns)
    is_lone_sentence = has_sentence and len(first) == 1 and not first[0].endswith(("?", ":"))
    return selects_by_position or has_numbers or is_lone_sentence


def check_only_a_title_is_above(rows: list[list[str]], index: int, place: str) -> None:
    """Refuses a one-column header with text directly above it, since only an empty line tells a title from a row."""
    if (
        index
        and sum(map(bool, rows[index])) == 1
        and any(rows[index - 1])
        and not rows[index - 1][0].startswith("sep=")
    ):
        raise InputError(
            f"{place} looks like the header, but rows stand above it. Put the header first, or an empty line after "
            "a title."
        )


def _cells_of_each(lines: list[str], delimiter: str) -> list[list[str]]:
    """Parses each line alone, so that an unclosed quote cannot affect the next line."""
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines]


def _find_header(lines: list[str], expected: Collection[str], delimiters: Sequence[str]) -> tuple[int, str]:
    """The index and the delimiter of the first line that names an expected column, or looks like a header."""
    keys = _expected_keys(expected)
    candidates = []
    for delimiter in (*delimiters, _NO_DELIMITER):
        rows = _cells_of_each(lines, delimiter)
        for index, cells in enumerate(rows):
            filled = [cell for cell in cells if cell.strip()]
            has_expected_name = not keys.isdisjoint(map(column_key, cells))
            widths_below = [len(row) for row in rows[index + 1 :] if row]
            has_usual_width = not widths_below or 2 * widths_below.count(len(cells)) >= len(widths_below)
            # A row of data may hold a likely name too. It cannot be the header if a full row stands above it.
            is_data = len(filled) > 1 and any(len(row) == len(cells) and all(row) for row in rows[:index])
            suits_delimiter = (len(cells) > 1) == (delimiter != _NO_DELIMITER)
            if filled and not is_data and suits_delimiter:
                rank = has_expected_name, has_usual_width, len(filled) > 1, -index, len(cells), delimiter
                candidates.append((rank, (index, delimiter)))
    return max(candidates)[1] if candidates else (0, ",")


def header_index(rows: list[list[str]], expected: Collection[str]) -> int:
    """The header's index among rows that are already split into cells."""
    lines = ["\t".join(re.sub(r'[\s"]', " ", cell[:99]) for cell in cells) for cells in rows]
    return _find_header(lines, expected, "\t")[0]


def _parse_rows(
    name: str, lines: Iterable[str], first_number: int, delimiter: str, quoted: bool, skips_spaces: bool
) -> Iterator[Line]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    whole_lines = (line + "\n" for line in lines)
    reader = csv.reader(whole_lines, delimiter=delimiter, quoting=quoting, skipinitialspace=skips_spaces, strict=True)
    number = first_number
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or (cells == [""] and delimiter == _NO_DELIMITER and number > first_number):
                yield number, cells
            number = first_number + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise long_cell(f"{name}, line {number}") from None
        raise InputError(
            f'{name}, line {number}: a quote is not closed, or is not doubled ("") inside its cell.'
        ) from None


def _uses_quoting(name: str, plain: Iterator[Line], quoted: Iterator[Line], delimiter: str) -> bool:
    """Whether quotes enclose cells, judged from the rows as parsed without quoting (`plain`) and with it.

    In many TSV files quotes are plain characters, and reading them as quoting would silently merge rows.
    """
    plain_widths = {len(cells) for _, cells in plain}
    quoted_widths: set[int] = set()
    joined_line: int | None = None  # The number of the first row that spans several lines.
    try:
        for number, cells in quoted:
            quoted_widths.add(len(cells))
            joined_line = joined_line or (number if any("\n" in cell for cell in cells) else None)
    except InputError:
        return False
    if delimiter == _NO_DELIMITER:
        if joined_line:
            note(f"{name}: lines inside one pair of quotes are read as one text.")
        return True
    if len(plain_widths) == len(quoted_widths) == 1 and joined_line:
        note(f"{name}, line {joined_line}: quotes are read as plain characters, so each line is a row of its own.")
    return len(plain_widths) > 1 or (len(quoted_widths) == 1 and not joined_line)


def _holds_merged_rows(cells: list[str], delimiter: str, labels: list[set[str]]) -> bool:
    """Whether a row's lines look like rows themselves: most begin or end with a label, or they continue its numbering.

    `labels` holds the short values that were seen in the first column, and those in the last.
    """
    lines = delimiter.join(cells).split("\n")
    ends = [line.rpartition(delimiter)[2] if delimiter in line else "" for line in lines[:-1]]
    parts = [line.partition(delimiter) for line in lines[1:]]
    # In prose a space follows a comma, and no label starts with a space.
    starts = [start if rest[:1].strip() else "" for start, _, rest in parts]
    row_id = cells[0].strip()
    continues_numbering = row_id.isdecimal() and starts == [str(int(row_id) + step) for step in range(1, len(lines))]
    return continues_numbering or any(
        "\n" not in cells[at] and 2 * sum(bool(edge) and edge in labels[at] for edge in edges) > len(edges)
        for at, edges in ((0, starts), (-1, ends))
    )


def _refusing_merged_rows(name: str, rows: Iterator[Line], delimiter: str) -> Generator[Line, None, None]:
    """Yields the rows, and then fails if two stray quotes seem to have merged the rows between them into one cell."""
    labels: list[set[str]] = [set(), set()]
    joined: list[Line] = []
    with _with_our_cell_limit():
        for number, cells in rows:
            for at in (0, -1):
                if len(labels[at]) < _MAX_REMEMBERED and len(cells[at]) < _LABEL_CHARS_LIMIT:
                    labels[at].add(cells[at])
            if (
                len(cells) > 1
                and len(joined) < _MAX_REMEMBERED
                and any("\n" in cell and delimiter in cell for cell in cells)
            ):
                joined.append((number, cells))
            yield number, cells
    for number, cells in joined:
        if _holds_merged_rows(cells, delimiter, labels):
            last = number + sum(cell.count("\n") for cell in cells)
            raise InputError(
                f"{name}: quotes join the lines {number} to {last}, which look like rows of their own. "
                'Put each cell that holds a quote in quotes, and double its own (""), or save the table as .xlsx.'
            )


@_with_our_cell_limit()
def delimited_lines(source: Source, expected: Collection[str]) -> tuple[Generator[Line, None, None], str]:
    """Returns a stream of the header and the rows, and the delimiter."""
    head = list(islice(source.lines(quiet=True), HEADER_WITHIN)) or [""]
    index, delimiter = _find_header(head, expected, source.delimiter or _DELIMITERS)
    cells = _cells_of_each(head, delimiter)
    check_only_a_title_is_above(cells, index, source.place(index + 1))
    has_header = not (any(cells[index]) and lacks_header([row for row in cells[index:] if row], expected))
    if not has_header:
        if any(map(any, cells[:index])):
            raise InputError(f"{source.name} has no header, and line {index + 1} has other cells than those above it.")
        note(f"{source.name} has no header, so its columns are named by position, from 1.")
    elif any(map(any, cells[:index])):
        note(f"{source.name}: the header is on line {index + 1}. The lines above it are skipped.")
    # Spaces after a delimiter are skipped. A caller may keep them, unless the file shows that they are mere
    # formatting, by having them in its header or before an opening quote.
    opens_quote = re.compile(rf'{re.escape(delimiter)} +"')
    skips_spaces = (
        not source.keeps_spaces
        or f"{delimiter} " in head[index]
        or any(map(opens_quote.search, source.lines(quiet=True)))
    )

    def rows(quoted: bool, quiet: bool = True) -> Iterator[Line]:
        from_header = islice(source.lines(quiet), index, None)
        return _parse_rows(source.name, from_header, index + 1, delimiter, quoted, skips_spaces)

    quoted = delimiter not in ("\t", _NO_DELIMITER) or _uses_quoting(source.name, rows(False), rows(True), delimiter)
    header = [] if has_header else [(0, positions(len(cells[index])))]
    lines = _refusing_merged_rows(source.name, chain(header, rows(quoted, quiet=False)), delimiter)
    return lines, delimiter.replace(_NO_DELIMITER, ",")
