"""Pairs for sentence encoders: an anchor, a text that matches it, and any number of texts that do not."""

import re

from data_prep.datasets.cells import unpacked
from data_prep.io.console import InputError, some
from data_prep.io.delimited import column_key
from data_prep.io.tables import Table

ANCHORS = ("anchor", "query", "question")
POSITIVES = ("positive", "passage", "context", "answer", "positives", "pos")
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")

Pair = tuple[str, ...]  # The anchor, the positive, and the negatives. With none of those, one empty text.


def pair_columns(table: Table) -> list[int]:
    anchor, positive = table.find(ANCHORS), table.find(POSITIVES)
    if anchor is None or positive is None:
        raise InputError(
            f"{table.source.name} needs the columns anchor and positive. It has: {some(table.columns, 12)}."
        )
    return [anchor, positive, *(at for at, name in enumerate(table.columns) if _NEGATIVE.fullmatch(column_key(name)))]


def _texts(cell: object) -> list:
    listed = unpacked(cell)
    return listed if isinstance(listed, list) and all(isinstance(each, str) for each in listed) else [cell]


def pairs_of(table: Table, columns: list[int]) -> tuple[Table, list[Pair]]:
    """A row with a list of positives gives a pair for each. The table that comes back has a row for each pair."""
    rows, pairs = [], []
    for number, cells in table.rows:
        anchor, positives = cells[columns[0]], _texts(cells[columns[1]])
        negatives = [text for at in columns[2:] for text in _texts(cells[at]) if text not in (None, "")]
        if not positives or not all(isinstance(text, str) and text.strip() for text in (anchor, *positives)):
            raise InputError(f"{table.source.place(number)}: the anchor and the positive must each be one text.")
        if not all(isinstance(text, str) for text in negatives):
            raise InputError(f"{table.source.place(number)}: each negative must be a text.")
        rows += [(number, cells)] * len(positives)
        pairs += [(anchor, positive, *(negatives or [""])) for positive in positives]
    return table._replace(rows=rows), pairs
