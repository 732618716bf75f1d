"""CSV and TSV as people save them: with a title above the header, any delimiter, and quotes of either meaning."""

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

HEADER_WITHIN = 30
_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_SHORT_CELL, _MOST_VALUES = 60, 10_000

Line = tuple[int, list[str]]  # Its number in the file, and its cells.


@lru_cache(maxsize=2 * MAX_COLUMNS)
def column_key(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name).casefold()


@shared_by_threads
def _with_our_cell_limit() -> Iterator[None]:
    limit = csv.field_size_limit(MAX_CELL_CHARS)
    yield
    csv.field_size_limit(limit)


def _names(expected: Collection[str]) -> set[str]:
    """Without the positions, which a row of data may well hold."""
    return {column_key(name) for name in expected if not name.isdecimal()}


def positions(count: int) -> list[str]:
    """The names of the columns of a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


def lacks_header(rows: list[list[str]], expected: Collection[str]) -> bool:
    """Whether the first row is data: a label or a number stands in it as in the rows below, or it is a sentence."""
    first, *others = ([cell.strip() for cell in row] for row in rows)
    below = [[row[at] for row in others if at < len(row) and row != first] for at in range(len(first))]
    recurs = [bool(cell) and cell in column for cell, column in zip(first, below, strict=True)]
    has_sentence = any(len(cell.split()) > 2 for cell in first)
    if named := [at for at, cell in enumerate(first) if column_key(cell) in _names(expected)]:
        return has_sentence and all(recurs[at] for at in named)
    counted = first[not first[0] :]
    if counted in (
        positions(len(counted)),
        ["0", *positions(len(counted) - 1)],
    ):  # As a data frame with no names is saved.
        return False
    if any(recurs):
        return True
    if any(len(column) >= 4 * len(set(column)) > 0 and all(column) for column in below):
        return False  # That column's labels all repeat, but for the first.
    is_asked = any(name.isdecimal() and name not in first for name in expected)
    columns = ([cell, *column] for cell, column in zip(first, below, strict=True))
    has_numbers = has_sentence and any(all(map(_NUMBER.fullmatch, column)) for column in columns)
    return is_asked or has_numbers or (has_sentence and len(first) == 1 and not first[0].endswith(("?", ":")))


def check_only_a_title_is_above(rows: list[list[str]], index: int, place: str) -> None:
    """In a table of one column, only an empty line tells a title from a row."""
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


def _find_header(lines: list[str], expected: Collection[str], delimiters: Sequence[str]) -> tuple[int, str]:
    """The header's index and delimiter. It is the first line that names an expected column, or looks like one."""
    keys = _names(expected)
    candidates = []
    for delimiter in (*delimiters, _NO_DELIMITER):
        rows = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines]
        for index, cells in enumerate(rows):
            filled = [cell for cell in cells if cell.strip()]
            named = not keys.isdisjoint(map(column_key, cells))
            later = [len(row) for row in rows[index + 1 :] if row]
            fits = not later or 2 * later.count(len(cells)) >= len(later)
            # A row of data may hold a likely name too. It cannot be the header if a full row stands above it.
            covered = len(filled) > 1 and any(sum(map(bool, row)) >= len(cells) == len(row) for row in rows[:index])
            if filled and not covered and (len(cells) > 1) == (delimiter != _NO_DELIMITER):
                rank = named, fits, len(filled) > 1, -index, len(cells), delimiter
                candidates.append((rank, (index, delimiter)))
    return max(candidates)[1] if candidates else (0, ",")


def header_index(rows: list[list[str]], expected: Collection[str]) -> int:
    """Among rows that are already split into cells."""
    lines = ["\t".join(re.sub(r'[\s"]', " ", cell[:99]) for cell in cells) for cells in rows]
    return _find_header(lines, expected, "\t")[0]


def _split(name: str, lines: Iterable[str], first: int, delimiter: str, quoted: bool, spaced: bool) -> Iterator[Line]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    whole_lines = (line + "\n" for line in lines)
    reader = csv.reader(whole_lines, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True)
    number = first
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or (cells == [""] and delimiter == _NO_DELIMITER and number > first):
                yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise long_cell(f"{name}, line {number}") from None
        raise InputError(
            f'{name}, line {number}: a quote is not closed, or is not doubled ("") inside its cell.'
        ) from None


def _reads_quotes(name: str, plain: Iterator[Line], quoted: Iterator[Line], delimiter: str) -> bool:
    """In many TSV files quotes are plain characters, and reading them as quoting would merge rows in silence."""
    plain_widths, quoted_widths, joined_line = {len(cells) for _, cells in plain}, set(), None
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


def _swallows_rows(cells: list[str], delimiter: str, labels: list[set[str]]) -> bool:
    """Whether most lines of the row end or begin as other rows do, with a label or the next number."""
    lines = delimiter.join(cells).split("\n")
    ends = [line.rpartition(delimiter)[2] if delimiter in line else "" for line in lines[:-1]]
    parts = [line.partition(delimiter) for line in lines[1:]]
    starts = [start if rest[:1].strip() else "" for start, _, rest in parts]
    own = cells[0].strip()
    counts_on = own.isdecimal() and starts == [str(int(own) + step) for step in range(1, len(lines))]
    # In prose a space follows a comma, and no label starts with one.
    return counts_on or any(
        "\n" not in cells[at] and 2 * sum(bool(edge) and edge in labels[at] for edge in edges) > len(edges)
        for at, edges in ((0, starts), (-1, ends))
    )


def _without_swallowed_rows(name: str, rows: Iterator[Line], delimiter: str) -> Generator[Line, None, None]:
    """Two stray quotes make one cell of the rows between them."""
    labels, joined = [set[str](), set[str]()], list[Line]()
    with _with_our_cell_limit():
        for number, cells in rows:
            for at in (0, -1):
                if len(labels[at]) < _MOST_VALUES and len(cells[at]) < _SHORT_CELL:
                    labels[at].add(cells[at])
            if (
                len(cells) > 1
                and len(joined) < _MOST_VALUES
                and any("\n" in cell and delimiter in cell for cell in cells)
            ):
                joined.append((number, cells))
            yield number, cells
    for number, cells in joined:
        if _swallows_rows(cells, delimiter, labels):
            last = number + sum(cell.count("\n") for cell in cells)
            raise InputError(
                f"{name}: quotes join the lines {number} to {last}, which look like rows of their own. "
                'Put each cell that holds a quote in quotes, and double its own (""), or save the table as .xlsx.'
            )


@_with_our_cell_limit()
def delimited_lines(source: Source, expected: Collection[str]) -> tuple[Generator[Line, None, None], str]:
    """Streams the header and the rows. Also gives the delimiter."""
    head = list(islice(source.lines(quiet=True), HEADER_WITHIN)) or [""]
    index, delimiter = _find_header(head, expected, source.delimiter or _DELIMITERS)
    cells = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in head]
    check_only_a_title_is_above(cells, index, source.place(index + 1))
    has_header = not (any(cells[index]) and lacks_header([row for row in cells[index:] if row], expected))
    if not has_header:
        if any(map(any, cells[:index])):
            raise InputError(f"{source.name} has no header, and line {index + 1} has other cells than those above it.")
        note(f"{source.name} has no header, so its columns are named by position, from 1.")
    elif any(map(any, cells[:index])):
        note(f"{source.name}: the header is on line {index + 1}. The lines above it are skipped.")
    # Spaces after the delimiter are the file's style, unless a caller wants them and nothing shows that they are.
    opens_quote = re.compile(rf'{re.escape(delimiter)} +"')
    spaced = (
        not source.keeps_spaces or f"{delimiter} " in head[index] or any(map(opens_quote.search, source.lines(True)))
    )

    def rows(quoted: bool, quiet: bool = True) -> Iterator[Line]:
        return _split(source.name, islice(source.lines(quiet), index, None), index + 1, delimiter, quoted, spaced)

    quoted = delimiter not in ("\t", _NO_DELIMITER) or _reads_quotes(source.name, rows(False), rows(True), delimiter)
    header = [] if has_header else [(0, positions(len(cells[index])))]
    lines = _without_swallowed_rows(source.name, chain(header, rows(quoted, quiet=False)), delimiter)
    return lines, delimiter.replace(_NO_DELIMITER, ",")
