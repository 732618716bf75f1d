"""Reads pairs for sentence encoders: an anchor, a text that matches it, and any number of texts that do not."""

import re

from data_prep.datasets.cells import unpacked
from data_prep.io.console import InputError, note, some
from data_prep.io.delimited import column_key
from data_prep.io.tables import Table

ANCHORS = ("anchor", "query", "question")
POSITIVES = ("positive", "passage", "context", "answer", "positives", "pos")
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")
_GRADE = re.compile("label|score|rel$|relevan|match|grade|rating|similar|correct|judg")
MAX_NEGATIVES = 15  # The limit exists because every row of a batch is padded to the widest.

# A pair holds the anchor, the positive, and the negatives. One empty text stands in if there are no negatives.
Pair = tuple[str, ...]


def pair_columns(table: Table) -> list[int]:
    anchor, positive = table.find(ANCHORS), table.find(POSITIVES)
    if anchor is None or positive is None:
        raise InputError(
            f"{table.source.name} needs the columns anchor and positive. It has: {some(table.columns, 12)}."
        )
    return [anchor, positive, *(at for at, name in enumerate(table.columns) if _NEGATIVE.fullmatch(column_key(name)))]


def may_grade(name: str, cells: list[str]) -> bool:
    """Whether a column may say how well each pair matches."""
    values = {cell.lower() for cell in cells} - {""}
    is_flag = values <= {"0", "1", "-1", "0.0", "1.0", "true", "false", "yes", "no"}
    return len(values) > 1 and (is_flag or bool(_GRADE.search(column_key(name))))


def _texts(cell: object) -> list:
    listed = unpacked(cell)
    return listed if isinstance(listed, list) and all(isinstance(each, str) for each in listed) else [cell]


def pairs_of(table: Table, columns: list[int]) -> tuple[Table, list[Pair]]:
    """A row with a list of positives gives a pair for each. The table that comes back has a row for each pair."""
    rows = []
    pairs = []
    truncated = []
    for number, cells in table.rows:
        anchor = cells[columns[0]]
        positives = _texts(cells[columns[1]])
        negatives = [text for at in columns[2:] for text in _texts(cells[at]) if text not in (None, "")]
        if not positives or not all(isinstance(text, str) and text.strip() for text in (anchor, *positives)):
            raise InputError(f"{table.source.place(number)}: the anchor and the positive must each be one text.")
        if not all(isinstance(text, str) for text in negatives):
            raise InputError(f"{table.source.place(number)}: each negative must be a text.")
        if len(negatives) > MAX_NEGATIVES:
            truncated.append(number)
        rows += [(number, cells)] * len(positives)
        pairs += [(anchor, positive, *(negatives[:MAX_NEGATIVES] or [""])) for positive in positives]
    if truncated:
        note(f"{table.source.places(truncated)}: only the first {MAX_NEGATIVES} negatives are used.")
    return table._replace(rows=rows), pairs
