"""CSV and TSV as people save them: with a title above the header, any delimiter, and quotes of either meaning."""

import csv
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from data_prep.io.console import InputError, note, some
from data_prep.io.process_state import shared_by_threads
from data_prep.io.sources import Source

HEADER_WITHIN = 30
_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"

Line = tuple[int, list[str]]  # Its number in the file, and its cells.


def column_key(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name).casefold()


@shared_by_threads
def _cells_of_any_size() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    yield
    csv.field_size_limit(limit)


def _find_header(lines: list[str], expected: Collection[str], delimiters: Sequence[str]) -> tuple[int, str]:
    """The header's index and delimiter. It is the first line that names an expected column, or looks like one."""
    keys = set(map(column_key, expected))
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
    except csv.Error:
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


def _noting_swallowed_rows(name: str, rows: Iterator[Line], delimiter: str) -> Generator[Line, None, None]:
    """Two stray quotes make one cell of the rows between them."""
    spans = []
    with _cells_of_any_size():
        for number, cells in rows:
            inner = [line for cell in cells for line in cell.split("\n")[1:]]
            if inner and len(cells) > 1 and all(line.count(delimiter) == len(cells) - 1 for line in inner):
                spans.append(f"{number} to {number + len(inner)}")
            yield number, cells
    if spans:
        note(f"{name}: quotes join the lines {some(spans)}, which look like rows of their own. Check those quotes.")


@_cells_of_any_size()
def delimited_lines(source: Source, expected: Collection[str]) -> tuple[Generator[Line, None, None], str]:
    """Streams the header and the rows. Also gives the delimiter."""
    head = list(islice(source.lines(quiet=True), HEADER_WITHIN)) or [""]
    index, delimiter = _find_header(head, expected, source.delimiter or _DELIMITERS)
    if any(line.strip(delimiter + " ") for line in head[:index]):
        note(f"{source.name}: the header is on line {index + 1}. The lines above it are skipped.")
    # Spaces after the delimiter are the file's style, unless a caller wants them and nothing shows that they are.
    opens_quote = re.compile(rf'{re.escape(delimiter)} +"')
    spaced = (
        not source.keeps_spaces or f"{delimiter} " in head[index] or any(map(opens_quote.search, source.lines(True)))
    )

    def rows(quoted: bool, quiet: bool = True) -> Iterator[Line]:
        return _split(source.name, islice(source.lines(quiet), index, None), index + 1, delimiter, quoted, spaced)

    quoted = delimiter not in ("\t", _NO_DELIMITER) or _reads_quotes(source.name, rows(False), rows(True), delimiter)
    lines = _noting_swallowed_rows(source.name, rows(quoted, quiet=False), delimiter)
    return lines, delimiter.replace(_NO_DELIMITER, ",")
