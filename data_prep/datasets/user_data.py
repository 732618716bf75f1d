"""Finds the text and label columns of a user's table, and reads its texts as examples."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from data_prep import options
from data_prep.datasets.cells import is_number, text_of
from data_prep.datasets.texts import Example
from data_prep.io.console import InputError, listed, some
from data_prep.io.delimited import positions
from data_prep.io.sources import Source
from data_prep.io.tables import Table, read_table

_PAIR_NAMES = [
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("text", "hypothesis"),
    ("question", "sentence"),
    ("query", "passage"),
    ("#1 String", "#2 String"),
]
_TEXT_NAMES = ["text", "sentence", "review", "comment", "content", "body", "message", "tweet", "document", "question"]
_LABEL_NAMES = ["label", "labels", "gold_label", "class", "category", "target", "sentiment", "intent", "topic"]
_LABEL_NAMES += ["is_duplicate", "score", "rating", "stars", "quality"]
_SURE_LABEL_NAMES = ["label", "labels", "gold_label"]
CLASS_NAMES = (*_SURE_LABEL_NAMES, "class", "category", "intent", "topic")


class ColumnNames(options.Options):
    """Your table's columns"""

    text_column: str | None = options.text(
        None, "Its text. A classifier also takes several, separated by commas. Default: a column with an obvious name."
    )
    text_pair_column: str | None = options.text(None, "Its second text, for pairs.")
    label_column: str | None = options.text(
        None, "Its label. Or several columns, separated by commas: of 0 and 1, or of numbers to predict."
    )

    @property
    def named(self) -> list[str]:
        """The given names, each whole and also split at its commas, since it may list several columns."""
        given = self.given(*ColumnNames.declared()).values()
        return list(dict.fromkeys(name.strip() for whole in given for name in (whole, *whole.split(","))))


def likely_columns(names: ColumnNames) -> list[str]:
    return [*names.named, *_TEXT_NAMES, *_LABEL_NAMES, *(name for pair in _PAIR_NAMES for name in pair)]


def open_table(source: Source, names: ColumnNames) -> Table:
    return read_table(source, likely_columns(names)).flattened()


def _by_position(table: Table, text: str | None, label: str | None) -> tuple[str | None, str | None]:
    """Chooses the text and label columns of a table with no header and at most two filled columns.

    The text is the column that is not numeric, or else has more distinct cells, or else is longer.
    """
    filled = [name for at, name in enumerate(table.columns) if any(cell for _, cell in table.column(at))]
    free = [name for name in filled or table.columns if name not in (text, label)]
    cells = {name: [text_of(cell) for _, cell in table.column(int(name) - 1)] for name in free}
    is_numeric = {name: all(map(is_number, cells[name])) for name in free}
    free.sort(key=lambda name: (is_numeric[name], -len(set(cells[name])), -sum(map(len, cells[name]))))
    if len(filled) > 2 or not free:
        return text, label
    text = text or free.pop(0)
    return text, label or next(iter(free), None)


def _what_was_read(table: Table) -> str:
    if len(table.rows) == 1 and table.delimiter is None:
        return "It is one object, where a list with an object for each row is expected. This layout is unknown."
    cells = [str(cell) for _, row in table.rows[:30] for cell in row]
    if any(re.search(r"(^|\s)B-\w+$", cell) for cell in cells):
        return "It seems to hold tagged words. `task=entities` reads those from a word on each row, or from lists."
    if table.columns == positions(len(table.columns)):
        return f"It has no header, so its columns are 1 to {len(table.columns)}."
    names = some([repr(column[:30]) for column in table.columns], 12)
    return f"The header was read as: {names}. If that is a row of data, name the columns by position, from 1."


def check_one_label_column(table: Table, chosen: str, unused: Collection[str]) -> None:
    """Refuses a table in which an unused column could also be the label, unless the chosen name is unmistakable."""
    places = [at for name in _LABEL_NAMES if (at := table.find([name])) is not None]
    others = [table.columns[at] for at in places if table.columns[at] in unused]
    if others and table.find(_SURE_LABEL_NAMES) != table.find([chosen]):
        raise InputError(
            f"{table.source.name}: {chosen} or {others[0]} could be the label. Name it with `label_column`."
        )


def find_columns(table: Table, names: ColumnNames, labelled: bool) -> ColumnNames:
    """Returns the `names` with the obvious ones filled in. They then apply to all of a run's files."""

    def first(candidates: Sequence[str]) -> str | None:
        index = table.find(candidates)
        return None if index is None else table.columns[index]

    text = names.text_column
    pair = names.text_pair_column
    label = names.label_column or first(_LABEL_NAMES)
    if not names.label_column and "annotations" in table.followed and (label or "").startswith("data."):
        label = None  # That column was imported into Label Studio. The annotators' labels are in other fields.
    if not text and not pair:
        pairs = ((first([a]), first([b])) for a, b in _PAIR_NAMES)
        text, pair = next(filter(all, pairs), (None, None))
    text = text or (table.stated_text and first([table.stated_text])) or first(_TEXT_NAMES)
    if table.columns == positions(len(table.columns)) and (table.rows or len(table.columns) == 1):
        text, label = _by_position(table, text, label)
    taken = [first([name]) for name in (text, pair, label, *(label or "").split(",")) if name]
    others = [name for name in table.columns if name and name not in taken]
    if not text and len(nested := [name for name in others if name.startswith("data.")]) == 1:
        text = nested[0]  # Label Studio's projects choose their own key.
    if len(others) == 1 and label and not text and not re.search(r"(^|\W|_)(id|index)$", others[0].lower()):
        text = others[0]
    needed = {"text_column": text, "label_column": label} if labelled else {"text_column": text}
    if missing := [f"`{option}`" for option, name in needed.items() if not name]:
        advice = "column to use. Name it" if len(missing) == 1 else "columns to use. Name them"
        raise InputError(
            f"{table.source.name}: cannot tell which {advice} with {listed(missing)}. {_what_was_read(table)}"
        )
    return ColumnNames(text_column=text, text_pair_column=pair, label_column=label)


def cell_text(cell: Any, where: str, stripped: bool = True) -> str:
    if isinstance(cell, list | dict):
        raise InputError(
            f"{where}: a cell holds a list or object, not one text or label. For labels, pass `multi_label`."
        )
    return cell if isinstance(cell, str) and not stripped else text_of(cell)


def texts_of(table: Table, names: ColumnNames, stripped: bool = True) -> list[Example]:
    columns = [
        table.require(name, f"Check `{option}`.")
        for option, name in (("text_column", names.text_column), ("text_pair_column", names.text_pair_column))
        if name
    ]
    rows = [[cell_text(cells[at], table.source.place(line), stripped) for at in columns] for line, cells in table.rows]
    if not all(map(any, zip(*rows, strict=True))):
        raise InputError(f"{table.source.name}: a text column is empty in every row. Check `text_column`.")
    return [Example(*texts) for texts in rows]


def joined_texts_of(table: Table, columns: Sequence[str], stripped: bool = True) -> list[Example]:
    """An example's text is a cell from each of several columns, any of which may be blank."""
    places = [table.require(name, "Check `text_column`.") for name in columns]
    return [
        Example(tuple(cell_text(cells[at], table.source.place(line), stripped) for at in places))
        for line, cells in table.rows
    ]


def listed_columns(table: Table, name: str) -> list[str]:
    """Returns the name if a column has it, and else the names that it lists between commas."""
    return [name] if table.find([name]) is not None else [part.strip() for part in name.split(",")]
