"""Reads CoNLL files, which have a word on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise

from data_prep.datasets.fields import ColumnUsage
from data_prep.datasets.tags import (
    OUTSIDE,
    TAG_PATTERN,
    Sentence,
    as_iob2,
)
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.sources import Source

_DOCUMENT_MARK = "-DOCSTART-"
_UNKNOWN_LAYOUT = "This layout is unknown. If it is a table, name its `text_column` and its `label_column`."
_LONGEST_SENTENCE = 200


def _cells(line: str) -> list[str]:
    """Splits a line into columns. Where tabs separate them, a word may hold a space."""
    if "\t" not in line.strip():
        return line.split()
    cells = [cell.strip(" ") for cell in line.rstrip().split("\t")]
    return cells[:1] + [cell for cell in cells[1:] if cell]


def _is_comment(line: str, cells: list[str]) -> bool:
    """Whether a line above a sentence is a comment. A line with the word # differs in that it has a tag."""
    if not re.match(r"#\s+\S", line):
        return False
    is_tagged_word = cells[0] == "#" and any(map(TAG_PATTERN.fullmatch, cells[1:])) and "=" not in cells
    return not is_tagged_word


def _blocks(source: Source) -> Iterator[tuple[int, int, list[list[str]]]]:
    """Yields each sentence's first line number, its document's number, and its rows of cells."""
    rows: list[list[str]] = []
    document = 0
    for number, line in enumerate(chain(source.lines(), [""]), 1):
        cells = _cells(line)
        if cells and cells[0] != _DOCUMENT_MARK:
            if rows or not _is_comment(line, cells):
                rows.append(cells)
            continue
        if rows:
            yield number - len(rows), document, rows
        rows = []
        if cells:  # The line is a document mark.
            document += 1


def _tag_in(cell: str) -> str:
    """Returns the tag in a cell. CoNLL-U keeps it among other fields, as in `SpaceAfter=No|NER=B-PER`."""
    if "=" not in cell and cell != "_":
        return cell
    fields = (field.partition("=")[2] for field in cell.split("|"))
    return next((value for value in fields if len(value) > 1 and TAG_PATTERN.fullmatch(value)), OUTSIDE)


def _word_column(blocks: list[list[list[str]]], labelled: bool) -> int:
    """Returns the index of the words' column: 1 if the first column only numbers each sentence's words, else 0."""
    min_cells = 3 if labelled else 2
    numbered = sum(
        all(len(row) >= min_cells for row in rows)
        and any([row[0] for row in rows] == list(map(str, range(first, first + len(rows)))) for first in (0, 1))
        for rows in blocks
    )
    return 1 if numbered > 0.5 * len(blocks) else 0


def _tag_column(rows: list[list[str]], word_column: int, name: str) -> int:
    """Returns the negative index of the one column that holds tags, or -1 if none seems to. Refuses several."""
    found = []
    for column in range(-1, word_column - min(map(len, rows)), -1):
        cells = Counter(row[column] for row in rows)
        tagged = sum(count for cell, count in cells.items() if TAG_PATTERN.fullmatch(_tag_in(cell)))
        if tagged > 0.9 * len(rows) and (set(map(_tag_in, cells)) != {OUTSIDE} or rows[0][column] == OUTSIDE):
            found.append(column)
    # The chunk tags of CoNLL-2003 are not entities.
    found = [column for column in found if all(row[column] not in ("B-NP", "I-NP") for row in rows)] or [-1]
    numbers = [str(len(rows[0]) + column + 1) for column in found]
    if len(found) > 1:
        both = " and ".join(reversed(numbers))
        raise InputError(f"{name}: columns {both} hold tags. Name the one to learn with `tag_column`.")
    if found != [-1] or word_column:
        note(f"{name}: the word is column {word_column + 1}, and the tag column {numbers[0]}.")
    return found[0]


def read_conll(
    source: Source, labelled: bool, word_column: int | None = None, tag_column: int | None = None
) -> tuple[list[Sentence], ColumnUsage]:
    """Reads a file in which blank lines end sentences.

    `word_column` and `tag_column` count from 1. If they are not given, they are detected once for the whole file.
    """
    blocks = list(_blocks(source))
    if not blocks:
        raise InputError(f"{source.name} holds no words.")
    word_at = word_column - 1 if word_column else _word_column([rows for *_, rows in blocks], labelled)
    tag_at = tag_column - 1 if tag_column else -1
    if labelled and not tag_column:
        tag_at = _tag_column([row for *_, rows in blocks for row in rows], word_at, source.name)
    sentences: list[Sentence] = []
    for line, document, rows in blocks:
        for number, row in enumerate(rows, line):
            if len(row) <= word_at or not row[word_at]:
                raise InputError(f"{source.place(number)}: column {word_at + 1} holds no word.")
            if labelled and (len(row) <= max(tag_at, 1) or not TAG_PATTERN.fullmatch(_tag_in(row[tag_at]))):
                remedy = "Mend it, or check `tag_column`." if sentences or tag_column else _UNKNOWN_LAYOUT
                raise InputError(
                    f"{source.place(number)}: expected a word and a tag such as O or B-PER, parted by spaces or tabs, "
                    f"and a blank line after each sentence. {remedy}"
                )
        tags = as_iob2([_tag_in(row[tag_at]) for row in rows]) if labelled else None
        sentences.append(Sentence([row[word_at] for row in rows], tags, line, document))
    pairs = [pair for sentence in sentences for pair in pairwise(sentence.words)]
    if len(pairs) > 5 and not word_column and sum(first == second for first, second in pairs) > len(pairs) / 2:
        raise InputError(
            f"{source.name}: column {word_at + 1} mostly repeats itself, as a sentence's number would. "
            "Name the `word_column`, and put a blank line after each sentence."
        )
    if len(sentences) == 1 and len(pairs) > _LONGEST_SENTENCE:
        warn(f"{source.name} has no blank lines, so all of its words count as one sentence.")
    _, _, first_rows = blocks[0]
    columns = [f"column {number}" for number in range(1, len(first_rows[0]) + 1)]
    used = [columns[word_at], columns[tag_at]] if labelled else []
    unused = [column for column in columns if column not in used]
    if labelled and unused:
        note(f"{source.name}: not using {some(unused, 30)}.")
    return sentences, ColumnUsage(used, unused)
