"""The steps that every task's table goes through: selecting rows, common checks, and reporting unused columns."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress, takewhile
from typing import Any, NamedTuple

from data_prep.datasets import tools
from data_prep.datasets.cells import SPREADSHEET_ERROR, MixedNumbers, class_key, is_number, numbers_in, text_of
from data_prep.datasets.offsets import UNITS
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.tables import Table
from data_prep.options import Options, text
from data_prep.text.wordpiece import UNSPACED

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*")
# This matches a comma between conditions, but not one within a value such as "Coats, jackets".
_BETWEEN_CONDITIONS = re.compile(r",(?! [^,<>=!]*(?:,|$))")
_INEQUALITIES = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
# A field with such a name says which row it is, or where it came from, or what someone remarked.
_DESCRIPTIVE = """
    id idx index ind qid uid uuid guid hash unnamed date datetime time timestamp year month day paragraph note comment
    remark title url file filename source genre author user annotator
""".split()
_DESCRIPTIVE_STARTS = ("id", "unnamed", "date", "created", "updated", "note", "comment", "last")
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")
_FEW_VALUES = 8
_FREE_TEXT_WORDS = 4
_LONG_RUN = 10
_is_plain_number = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch


class Selection(Options):
    """Choosing rows and fields"""

    where: str | None = text(
        None, "Trains and scores only the rows that meet all conditions, such as lang=en|de,votes>=3,status!=draft."
    )
    ignore_columns: str | None = text(None, "Fields that are known not to matter, separated by commas.")
    unannotated: str | None = text(
        None, "What to do with rows that state no spans or labels, which nobody may have looked at.", ["skip", "keep"]
    )
    offset_unit: str | None = text(None, "What a file's offsets count. Default: what fits its texts.", [*UNITS])

    @property
    def conditions(self) -> list[tuple[str, ...]]:
        """The conditions in `where`, each as a column, a comparison and a value."""
        parts = _BETWEEN_CONDITIONS.split(self.where) if self.where else []
        matches = list(map(_CONDITION.fullmatch, parts))
        if not all(match and (match[2] not in _INEQUALITIES or _is_plain_number(match[3])) for match in matches):
            raise InputError(f"`where` is {self.where}, but must be like relevance=1, or lang=en|de,votes>=3.")
        return [match.groups() for match in matches if match]

    @property
    def ignored(self) -> list[str]:
        return [name.strip() for name in (self.ignore_columns or "").split(",") if name.strip()]

    def check(self) -> None:
        super().check()
        _ = self.conditions  # Parsing them raises if `where` is malformed.


class ColumnUsage(NamedTuple):
    used: list[str]
    unused: list[str]


def rows_matching(table: Table, at: int, comparison: str, values: Sequence[str]) -> list[bool]:
    """Whether each row meets a condition on the column `at`. Numeric columns and values are compared as numbers."""
    cells = [cell if isinstance(cell, list) else [cell] for _, cell in table.column(at)]
    texts = [text_of(cell[0]) if len(cell) == 1 else "" for cell in cells]
    if comparison not in _INEQUALITIES:
        keys = set(map(class_key, values))
        found = [not keys.isdisjoint(class_key(text_of(each)) for each in cell) for cell in cells]
        is_numeric = any("," in text for text in texts) and all(map(is_number, filter(None, texts)))
        if is_numeric and all(map(_is_plain_number, values)):
            numbers, wanted = column_numbers(table, texts), set(map(float, values))
            found = [is_found or number in wanted for is_found, number in zip(found, numbers, strict=True)]
        return [not is_found for is_found in found] if comparison == "!=" else found
    numbers = column_numbers(table, texts)
    for (row, _), cell, number in zip(table.rows, texts, numbers, strict=True):
        if cell and number is None:
            raise InputError(f"{table.source.place(row)}: {cell!r} is not a number, so `where` cannot compare it.")
    return [number is not None and _INEQUALITIES[comparison](number, float(values[0])) for number in numbers]


def column_numbers(table: Table, texts: Sequence[str]) -> list[float | None]:
    try:
        return numbers_in(texts)
    except MixedNumbers as error:
        raise InputError(f"{table.source.place(table.rows[error.index][0])}: {error}") from None


def _trailing_empty_rows(is_empty: Sequence[bool]) -> int:
    """Counts the empty rows at the end, if the rows before them make so many unlikely by chance. Else returns 0."""
    run = len(list(takewhile(bool, reversed(is_empty))))
    before = len(is_empty) - run
    share = (sum(is_empty[:before]) + 1) / (before + 2)
    return run if before and run >= _LONG_RUN and share**run < 1e-5 else 0


def annotated_rows(table: Table, cells: Sequence[Any], what: str, selection: Selection) -> Table:
    """Returns the table without the rows that nobody has annotated, as the option `unannotated` decides.

    `cells` has each row's list of annotations, or None if the row states none. `what` names them in messages.
    """
    if selection.unannotated == "keep":
        return table
    run = _trailing_empty_rows([not cell for cell in cells])
    doubtful = {row[0] for at, row in enumerate(table.rows) if cells[at] is None or at >= len(cells) - run}
    if not doubtful or len(doubtful) == len(cells):
        return table
    places = table.source.places(sorted(doubtful))
    if selection.unannotated is None:
        sign = f"the last {run:,} rows have no {what}" if run else f"no {what} are stated"
        raise InputError(
            f"{places}: {sign}. If nobody has annotated such rows yet, pass `unannotated=skip`. "
            "If they truly have none, pass `unannotated=keep`."
        )
    note(f"{places}: left out, as not annotated.")
    return table._replace(rows=[row for row in table.rows if row[0] not in doubtful])


def _check_header_is_not_repeated(table: Table) -> None:
    if len(table.columns) < 2:
        return
    for number, cells in table.rows:
        if str(cells[0]).strip("\ufeff ") == table.columns[0] and list(map(text_of, cells[1:])) == table.columns[1:]:
            raise InputError(f"{table.source.place(number)}: the header is repeated. Remove that row.")


def selected_rows(table: Table, selection: Selection, named: Collection[str] = (), strict: bool = True) -> Table:
    """Returns the rows to train on or to score, with nested fields flattened.

    `named` are the columns that the user asked for. Unless `strict`, a condition on a column that the table lacks is
    skipped.
    """
    _check_header_is_not_repeated(table)
    table = tools.adapt_export(table, [*named, *(name for name, *_ in selection.conditions)]).flattened()
    for name, comparison, value in selection.conditions:
        if not strict and table.find([name]) is None:
            warn(f"{table.source.name} has no column {name!r}, so that part of `where` does not apply to it.")
            continue
        at = table.require(name, "Check `where`.")
        wanted = table.with_class_numbers(at, value.split("|"))
        if not (rows := list(compress(table.rows, rows_matching(table, at, comparison, wanted)))):
            values = some(list(dict.fromkeys(repr(text_of(cell)) for _, cell in table.column(at))), 6)
            raise InputError(f"`where` leaves no row of {table.source.name}, whose {name} is {values}.")
        note(f"{table.source.name}: keeping {len(rows):,} of {len(table.rows):,} rows, with {name}{comparison}{value}.")
        table = table._replace(rows=rows, followed=(*table.followed, table.columns[at]))
    return table


def is_descriptive(name: str) -> bool:
    """Whether a field's name marks metadata, by its last word as in user_id, or by its first as in date_posted."""
    words = [word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return not words or words[-1] in _DESCRIPTIVE or words[0] in _DESCRIPTIVE_STARTS


def _may_matter(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether an unused field looks like a verdict, a flag or a rating."""
    values = set(texts)
    restates_label = len(set(zip(texts, labels, strict=False))) == len(values) == len(set(labels)) < len(texts) / 2
    is_free_text = 2 * sum(len(value.split()) > _FREE_TEXT_WORDS for value in values) > len(values - {""})
    is_counter = len(texts) > 2 and any(texts == [str(first + at) for at in range(len(texts))] for first in (0, 1))
    if len(values) < 2 or restates_label or is_free_text or is_counter or any(map(_DATE.match, values)):
        return False
    are_ratings = all(re.fullmatch(r"(-?(\d|10)([.,]\d+)?)?", value) for value in values)
    if are_ratings or (all(map(is_number, values - {""})) and len(values) <= min(20, len(texts) / 2)):
        return True
    return len(values) <= min(_FEW_VALUES, max(len(texts) - 1, 2))


def unused_columns(table: Table, used: Collection[int | None], selection: Selection) -> dict[str, list[str]]:
    """Returns the cells of each column that is not used, not ignored, and not named like metadata."""
    explained = {*used, *(table.find([each]) for each in (*selection.ignored, *table.followed, *tools.BOOKKEEPING))}
    return {
        name: [text_of(cell) if isinstance(cell, str | int | float) else "" for _, cell in table.column(at)]
        for at, name in enumerate(table.columns)
        if at not in explained and not is_descriptive(name)
    }


def is_free_text(texts: Sequence[str]) -> bool:
    """Whether most rows have a distinct text of several words."""
    values = {text for text in texts if len(text.split()) > 2 or len(UNSPACED.findall(text[:50])) > 6}
    return 2 * len({value for value in values if not _DATE.match(value)}) > len(texts)


def warn_of_inner_keys(name: str, kind: str, keys: set[str], selection: Selection) -> None:
    if keys := keys - set(selection.ignored):
        warn(
            f"{name}: its {kind} also hold {some(sorted(keys), 8)}, which is not used, but may change what they mean. "
            "If it does not, name such keys in `ignore_columns`."
        )


def _check_no_spreadsheet_error(table: Table, column: str, cells: list[tuple[int, Any]]) -> None:
    for number, cell in cells:
        if isinstance(cell, str) and cell.startswith("#") and SPREADSHEET_ERROR.fullmatch(cell.strip()):
            raise InputError(f"{table.source.place(number)}: the row has no {column}, but {cell}. Mend or remove it.")


def column_usage(
    table: Table,
    used: Collection[int | None],
    selection: Selection,
    label: int | None = None,
    known: Collection[str] = (),
) -> ColumnUsage:
    """Checks the `used` columns, lists the others, and warns of those that could change what the rows mean.

    `label` is the label's column. `known` are fields of the format that are known to change nothing.
    """
    name = table.source.name
    usage = ColumnUsage(used=list(table.followed), unused=[])
    labels = [] if label is None else [text_of(cell) for _, cell in table.column(label)]
    harmless = {table.find([each]) for each in (*selection.ignored, *known, *tools.BOOKKEEPING)}
    for at, column in enumerate(table.columns):
        column = column or f"column {at + 1}"
        cells = table.column(at)
        if at in used:
            usage.used.append(column)
            if table.delimiter:
                _check_no_spreadsheet_error(table, column, cells)
        elif column not in table.followed:
            usage.unused.append(column)
            texts = [text_of(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell) for _, cell in cells]
            is_flag = any(isinstance(cell, bool) for _, cell in cells)
            if at not in harmless and (is_flag or not is_descriptive(column)) and _may_matter(texts, labels):
                values = [value for value, _ in Counter(texts).most_common()]
                warn(
                    f"{name}: the field {column} ({some(list(map(repr, values)), 4)}) is not used, but may change what "
                    f"the rows mean. `where={column}={values[0] or values[1]}` keeps only such rows. "
                    f"If it does not matter, pass `ignore_columns={column}`."
                )
    if usage.unused:
        note(f"{name}: not using {some(usage.unused, 30)}.")
    return usage._replace(used=list(dict.fromkeys(usage.used)))
