"""What every task's table goes through: the choice of its rows, the common checks, and an account of each field."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from data_prep.datasets import tools
from data_prep.datasets.cells import SPREADSHEET_ERROR, class_key, number_in, text_of
from data_prep.datasets.offsets import UNITS
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.tables import Table
from data_prep.options import Options, text

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*")
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
# A field whose name has one of these words says which row it is, or where it came from, or what someone remarked.
_DESCRIPTIVE = """
    id idx index ind qid uid uuid guid hash unnamed date datetime time timestamp year month day created updated note
    comment remark title url file filename source genre author user annotator
""".split()
_FEW_VALUES, _HIGHEST_RATING, _FREE_TEXT_WORDS = 8, 10, 4


class Selection(Options):
    """Choosing rows and fields"""

    where: str | None = text(
        None, "Trains and scores only the rows that meet all conditions, such as lang=en|de,votes>=3,status!=draft."
    )
    ignore_columns: str | None = text(None, "Unused fields that need no warning, separated by commas.")
    offset_unit: str | None = text(None, "What a file's offsets count. Default: what fits its texts.", [*UNITS])

    @property
    def conditions(self) -> list[tuple[str, ...]]:
        """Each is a column, a comparison and a value."""
        matches = [_CONDITION.fullmatch(part) for part in self.where.split(",")] if self.where else []
        if not all(match and (match[2] not in _ORDERS or number_in(match[3]) is not None) for match in matches):
            raise InputError(f"`where` is {self.where}, but must be like relevance=1, or lang=en|de,votes>=3.")
        return [match.groups() for match in matches if match]

    @property
    def ignored(self) -> list[str]:
        return [name.strip() for name in (self.ignore_columns or "").split(",") if name.strip()]

    def check(self) -> None:
        super().check()
        _ = self.conditions


class Account(NamedTuple):
    used: list[str]
    unused: list[str]


def _meets(cell: Any, comparison: str, value: str) -> bool:
    if comparison in _ORDERS:
        number = number_in(text_of(cell))
        return number is not None and _ORDERS[comparison](number, number_in(value) or 0)
    found = {class_key(text_of(each)) for each in (cell if isinstance(cell, list) else [cell])}
    return found.isdisjoint(map(class_key, value.split("|"))) == (comparison == "!=")


def selected(table: Table, selection: Selection, named: Collection[str] = (), strict: bool = True) -> Table:
    """The rows to learn from or to score, with plain fields. `named` are the columns that the user asked for.

    Unless `strict`, a condition on a column that the table lacks does not apply to it.
    """
    for number, cells in table.rows if len(table.columns) > 1 else ():
        if str(cells[0]).strip("\ufeff ") == table.columns[0] and list(map(text_of, cells[1:])) == table.columns[1:]:
            raise InputError(f"{table.source.place(number)}: the header is repeated. Remove that row.")
    table = tools.adapted(table, [*named, *(name for name, *_ in selection.conditions)]).flattened()
    for name, comparison, value in selection.conditions:
        if not strict and table.find([name]) is None:
            warn(f"{table.source.name} has no column {name!r}, so that part of `where` does not apply to it.")
            continue
        at = table.require(name, "Check `where`.")
        if not (rows := [row for row in table.rows if _meets(row[1][at], comparison, value)]):
            values = some(list(dict.fromkeys(repr(text_of(cell)) for _, cell in table.column(at))), 6)
            raise InputError(f"`where` leaves no row of {table.source.name}, whose {name} is {values}.")
        note(f"{table.source.name}: keeping {len(rows):,} of {len(table.rows):,} rows, with {name}{comparison}{value}.")
        table = table._replace(rows=rows, followed=(*table.followed, table.columns[at]))
    return table


def is_descriptive(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return name.startswith("_") or any(word.lower().removesuffix("s") in _DESCRIPTIVE for word in words)


def _may_matter(cells: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Whether an unused field looks like a verdict, a flag or a rating, and is not just the label in other words."""
    texts = [text_of(cell) for cell in cells]
    values = set(texts)
    if (
        len(values) < 2
        or len(set(zip(texts, labels, strict=False))) == len(values) == len(set(labels)) < len(texts) / 2
    ):
        return False
    if any(len(value.split()) > _FREE_TEXT_WORDS or re.match(r"\d+[-/.]\d+[-/.]\d+", value) for value in values):
        return False
    numbers = [number_in(value) for value in values - {""}]
    if all(number is not None and abs(number) <= _HIGHEST_RATING for number in numbers):
        is_counter = len(texts) > 2 and all(number_in(text) == at + (texts[0] == "1") for at, text in enumerate(texts))
        return not is_counter
    return len(values) <= _FEW_VALUES and (len(values) < len(texts) or (len(texts) == 2 and " " not in "".join(values)))


def account_for(
    table: Table,
    used: Collection[int | None],
    selection: Selection,
    label: int | None = None,
    known: Collection[str] = (),
) -> Account:
    """Checks the `used` columns, lists the others, and warns of those that could change what the rows mean.

    `label` is the label's column. `known` are fields of the format that are known to change nothing.
    """
    name, account = table.source.name, Account(list(table.followed), [])
    labels = [] if label is None else [text_of(cell) for _, cell in table.column(label)]
    harmless = {table.find([each]) for each in (*selection.ignored, *known, *tools.BOOKKEEPING)}
    for at, column in enumerate(table.columns):
        column, cells = column or f"column {at + 1}", table.column(at)
        if at in used:
            account.used.append(column)
            for number, cell in cells:
                if isinstance(cell, str) and cell.startswith("#") and SPREADSHEET_ERROR.fullmatch(cell.strip()):
                    raise InputError(
                        f"{table.source.place(number)}: the row has no {column}, but {cell}. Mend or remove it."
                    )
        elif column not in table.followed:
            account.unused.append(column)
            if at not in harmless and not is_descriptive(column) and _may_matter([cell for _, cell in cells], labels):
                values = [value for value, _ in Counter(text_of(cell) for _, cell in cells).most_common()]
                warn(
                    f"{name}: the field {column} ({some(list(map(repr, values)), 4)}) is not used, but may change what "
                    f"the rows mean. `where={column}={values[0]}` keeps only such rows. If it does not matter, "
                    f"pass `ignore_columns={column}`."
                )
    if account.unused:
        note(f"{name}: not using {some(account.unused, 30)}.")
    return account._replace(used=list(dict.fromkeys(account.used)))
