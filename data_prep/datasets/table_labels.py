"""Reads the labels of a user's table, and decides whether they are classes, several labels or numbers."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from data_prep.datasets.cells import (
    SPREADSHEET_ERROR,
    MixedNumbers,
    class_key,
    is_number,
    numbers_in,
    unpacked,
    usual_spellings,
)
from data_prep.datasets.user_data import CLASS_NAMES, ColumnNames, cell_text, listed_columns
from data_prep.io.console import InputError, counted, note, some
from data_prep.io.delimited import column_key
from data_prep.io.tables import Table

_QUOTED = re.compile(r"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'[^']*')""")
_NO_LABEL = {"n/a", "na", "nan", "null", "none", "-", "?", "\\n"}
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)
_BITS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "0.": 0, "1.": 1, "false": 0, "true": 1}
_USUAL_CLASS_ROWS = 10
_FEW_CLASSES = 20
_MOST_CODES = 50
_MOST_LONE_CLASSES = 100


class LabelCell(NamedTuple):
    text: str
    where: str


def _label_cell(cell: Any, where: str) -> LabelCell:
    if isinstance(cell, list) and len(cell) < 2:  # Annotation tools put even one label in a list.
        cell = cell[0] if cell else None
    return LabelCell(cell_text(cell, where), where)


def _label_column(table: Table, names: ColumnNames) -> int:
    return table.require(names.label_column or "label", "Check `label_column`.")


def _check_no_totals_row(table: Table, labels: list[LabelCell]) -> None:
    counts = Counter(label.text for label in labels)
    for (_, cells), (label, where) in zip(table.rows[-3:], labels[-3:], strict=True):
        if counts[label] == 1 and is_number(label) and any(_TOTALS.fullmatch(str(c).strip()) for c in cells):
            raise InputError(f"{where}: this looks like a row of totals. Remove it, or if it is data, move it up.")


def label_cells(table: Table, names: ColumnNames) -> list[LabelCell]:
    column = _label_column(table, names)
    labels = [_label_cell(cell, table.source.place(number)) for number, cell in table.column(column)]
    if missing := [cell.where for cell in labels if not cell.text or SPREADSHEET_ERROR.fullmatch(cell.text)]:
        others = f" (nor do {len(missing) - 1:,} more rows)" if len(missing) > 1 else ""
        raise InputError(f"{missing[0]}: the row has no label{others}. Label it or remove it.")
    if table.delimiter:
        _check_no_totals_row(table, labels)
    return labels


def _check_no_comma_joined_classes(cells: list[LabelCell]) -> None:
    """Refuses a label such as `1,2` beside `1` and `2`. If all end in `,0` or `,5`, they are decimal ratings."""
    labels = {cell.text for cell in cells}
    lists = {label: [part.strip() for part in label.split(",")] for label in labels if "," in label}
    of_classes = all(len(set(parts)) == len(parts) and set(parts) <= labels for parts in lists.values())
    if of_classes and any(parts[1:] not in (["0"], ["5"]) for parts in lists.values()):
        text, where = next(cell for cell in cells if cell.text in lists)
        raise InputError(
            f"{where}: the label {text} looks like several classes, but a row has one. Pass `multi_label`, "
            "or `regression` if it is a decimal, or `regression=false` to make each combination a class."
        )


def _is_a_scale(values: list[float]) -> bool:
    """Whether these sorted numbers fill a good part of a regular scale, as ratings do."""
    step = min(later - earlier for earlier, later in pairwise(values))
    steps = [(value - values[0]) / step for value in values]
    return all(abs(each - round(each)) < 0.02 * (1 + each) for each in steps) and steps[-1] < 2 * len(values)


def _may_be_codes(values: list[float], spellings: set[str], rows: int) -> bool:
    """Whether numbers with fractions, such as 401.9, may be the codes of classes."""
    # Only codes would tell 401.90 from 401.9.
    if len(spellings) <= _MOST_CODES and any(
        re.fullmatch(r"\d+\.[1-9]0", each) and each[:-1] in spellings for each in spellings
    ):
        return True
    is_rating = max(map(abs, values)) <= 10 and len(values) > _FEW_CLASSES
    return 1 < len(values) <= rows / 3 and not (is_rating or _is_a_scale(values))


def _may_be_quantities(values: list[float], column: str, rows: int) -> bool:
    """Whether whole numbers may be quantities.

    Classes are few, or are numbered from -1, 0 or 1 in a column whose name suggests classes.
    """
    is_numbered = values[0] in (-1, 0, 1) and values[-1] < 1.2 * len(values) and rows >= 2 * len(values)
    if is_numbered and column_key(column) in map(column_key, CLASS_NAMES):
        return False
    return len(values) > _FEW_CLASSES or (len(values) > max(5, rows / 2) and values[-1] - values[0] > 2 * len(values))


def are_quantities(cells: list[LabelCell], column: str) -> bool:
    """Whether the labels are numbers to predict. Refuses numbers that could as well name classes."""
    numeric = [cell for cell in cells if is_number(cell.text)]
    if len(numeric) <= 0.5 * len(cells):
        return False
    spellings = {cell.text for cell in numeric}
    is_whole_either_way = all(re.fullmatch(r"\d+(,000)?", each) for each in spellings)
    if is_whole_either_way and len(spellings) < min(len(cells), 6):
        return False
    values = sorted(set(targets_of(numeric)))
    has_fractions = any(value % 1 for value in values)
    if not has_fractions and len(values) > 0.5 * len(cells) and any("," in each for each in spellings):
        return True  # Nobody writes a class's code with commas.
    if has_fractions:
        is_ambiguous = _may_be_codes(values, spellings, len(cells))
    else:
        is_ambiguous = _may_be_quantities(values, column, len(cells))
    if is_ambiguous:
        raise InputError(
            f"{numeric[0].where}: the labels ({some(sorted(spellings))}) may be quantities, or the codes of classes. "
            "Pass `regression` for quantities, or `regression=false` for classes."
        )
    return has_fractions


def targets_of(cells: list[LabelCell]) -> list[float]:
    try:
        numbers = numbers_in([cell.text for cell in cells])
    except MixedNumbers as error:
        raise InputError(f"{cells[error.index].where}: {error}") from None
    for (text, where), number in zip(cells, numbers, strict=True):
        if number is None:
            raise InputError(f"{where}: the label {text!r} is not a number. For classes, pass `regression=false`.")
    return [number or 0.0 for number in numbers]


def _joined_labels(cells: list[LabelCell]) -> LabelCell | None:
    """Returns the first label that is made of others, such as `billing|bug` beside `billing`."""
    first_cells: dict[str, LabelCell] = {}
    for cell in cells:
        first_cells.setdefault(cell.text, cell)
    labels = set(map(class_key, first_cells))
    for text, cell in first_cells.items():
        parts = split_labels(text, _separator([text]))
        if len(parts) > 1 and text[:1] + text[-1:] == "[]" and isinstance(unpacked(text), list):
            return cell
        if len(parts) > 1 and labels & set(map(class_key, parts)) and not any(map(is_number, parts)):
            return cell
        if len(parts := re.split(r"\s*[#\n]\s*", text)) > 1 and labels >= set(map(class_key, parts)):
            return cell
    return None


def check_labels_are_single(cells: list[LabelCell]) -> None:
    _check_no_comma_joined_classes(cells)
    if cell := _joined_labels(cells):
        raise InputError(
            f"{cell.where}: the label {cell.text} looks like several classes. Pass `multi_label`, or "
            "`multi_label=false` to make each combination a class."
        )


def check_labels_are_parted(cells: list[LabelCell]) -> None:
    if cell := _joined_labels(cells):
        raise InputError(
            f"{cell.where}: the label {cell.text} looks like several. Name the `label_separator`, "
            "and use only that one between labels."
        )


def check_no_label_means_none(cells: list[LabelCell], kept: Collection[str], can_skip: bool = True) -> None:
    """Refuses labels such as n/a, which may mean that the row has none, unless they are `kept`.

    -1 is a class beside 0 and 1, as in sentiment. Beside 0, 1 and 2 it marks rows with no agreed label.
    """
    keys = {text: class_key(text) for text in {cell.text for cell in cells}}
    numbers = {number for number, _ in keys.values()}
    marks = _NO_LABEL | ({"-1"} if {0, 1, 2} <= numbers and -2 not in numbers else set())
    doubtful = set(map(class_key, marks)) - set(map(class_key, kept))
    if found := [cell for cell in cells if keys[cell.text] in doubtful]:
        names = ",".join(dict.fromkeys(cell.text for cell in found))
        places = some([found[0].where, *(cell.where.rpartition(" ")[2] for cell in found[1:])], 6)
        remedy = f"`skip_labels={names}` leaves such rows out" if can_skip else "If so, empty those cells"
        raise InputError(f"{places}: {names} may mean no label. {remedy}. `keep_labels={names}` makes it a class.")


def check_no_second_header(cells: list[LabelCell], kept: Collection[str]) -> None:
    """Survey tools write up to two more rows under the header, whose labels no other row has."""
    counts = Counter(class_key(cell.text) for cell in cells)
    lone = list(takewhile(lambda cell: counts[class_key(cell.text)] == 1, cells[:2]))
    lone = [cell for cell in lone if class_key(cell.text) not in map(class_key, kept)]
    if lone and sum(count < _USUAL_CLASS_ROWS for count in counts.values()) == len(lone) < len(counts) - 1:
        raise InputError(
            f"{lone[0].where}: no other row has the label {lone[0].text!r}, so this looks like more of the header. "
            "Remove such rows, or if they are data, name their labels in `keep_labels`."
        )


def without_labels(table: Table, names: ColumnNames, skipped: Sequence[str]) -> Table:
    column = _label_column(table, names)
    keys = set(map(class_key, table.with_class_numbers(column, skipped)))
    rows = [
        (line, cells)
        for line, cells in table.rows
        if class_key(_label_cell(cells[column], table.source.place(line)).text) not in keys
    ]
    if not rows:
        raise InputError(f"`skip_labels` leaves no row of {table.source.name}.")
    note(f"{table.source.name}: leaving out {counted(len(table.rows) - len(rows), 'row')} for `skip_labels`.")
    return table._replace(rows=rows)


def _separator(cells: Sequence[Any]) -> str:
    """Detects the separator between labels.

    doccano's # counts only between labels that also occur alone, which rules out C# and FOOD#QUALITY.
    """
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    has_hashes = any(re.search(r"\w#\w", text) and texts & set(text.split("#")) for text in texts)
    return next((mark for mark in "|;" if any(mark in text for text in texts)), "#" if has_hashes else ",")


def split_labels(cell: Any, separator: str) -> list[str]:
    """Returns the labels in a list, in a list as some program printed it, or in text with the `separator`."""
    if not isinstance(cell, list):
        text = "" if cell is None else str(cell).strip()
        if text[:1] + text[-1:] in ("[]", "{}") or re.fullmatch(r"\((['\"].*)?\)", text):
            cell = list(map(_unquoted, _QUOTED.findall(text))) or re.split(",|(?<=[\\d.])\\s+(?=\\d)", text[1:-1])
        else:
            cell = text.split(separator)
    return [label for part in cell if (label := str(part).strip())]


def _unquoted(text: str) -> str:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text[1:-1]


def label_columns(table: Table, names: ColumnNames) -> list[str]:
    return listed_columns(table, names.label_column or "label")


def column_targets(table: Table, columns: Sequence[str], binary: bool) -> list[tuple[float, ...]]:
    """Returns for each row a number from each of the `columns`."""
    targets = []
    for name in columns:
        cells = label_cells(table, ColumnNames(label_column=name))
        values = targets_of(
            [LabelCell({"true": "1", "false": "0"}.get(text.lower(), text), where) for text, where in cells]
        )
        for value, (text, where) in zip(values, cells, strict=True):
            if binary and value not in (0, 1):
                raise InputError(f"{where}: {name} is {text}, but must be 0 or 1.")
        targets.append(values)
    return list(zip(*targets, strict=True))


def stated_labels(table: Table, names: ColumnNames) -> list[list[str] | None]:
    """Returns each row's labels, or None if it states nothing. In a column of texts, a blank cell means no label."""
    cells = [cell for _, cell in table.column(_label_column(table, names))]
    has_lists = any(isinstance(cell, list) for cell in cells)
    is_unstated = [cell is None or (has_lists and cell == "") for cell in cells]
    return [None if lacks else split_labels(cell, ",") for cell, lacks in zip(cells, is_unstated, strict=True)]


def listed_labels(table: Table, names: ColumnNames, separator: str | None = None) -> list[list[LabelCell]]:
    """Returns each row's labels. Multi-hot lists, all of one length, give the positions of their ones."""
    column = table.column(_label_column(table, names))
    for number, cell in column:
        if isinstance(cell, dict) or (isinstance(cell, list) and None in cell):
            raise InputError(f"{table.source.place(number)}: a label is missing. For a row with none, write [].")
    separator = separator or _separator([cell for _, cell in column])
    rows = [split_labels(cell, separator) for _, cell in column]
    have_one_length = len(set(map(len, rows))) == 1
    if have_one_length and len(rows[0]) > 1 and all(text.lower() in _BITS for row in rows for text in row):
        rows = [[str(at) for at, text in enumerate(row) if _BITS[text.lower()]] for row in rows]
    places = (table.source.place(number) for number, _ in column)
    return [[LabelCell(text, where) for text in row] for row, where in zip(rows, places, strict=True)]


def classes_of(cells: list[LabelCell], path: str) -> tuple[str, ...]:
    """Returns each class in its commonest spelling."""
    spellings = usual_spellings(cell.text for cell in cells)
    if len(spellings) < 2:
        raise InputError(f"{path}: every row has the label {cells[0].text!r}. A classifier needs at least two.")
    if len(spellings) > max(_MOST_LONE_CLASSES, len(cells) / 2):
        raise InputError(
            f"{path} has {len(spellings):,} different labels in {len(cells):,} rows. Check `label_column`, "
            "or pass `regression` if they are quantities."
        )
    return tuple(spellings.values())


def class_names(cells: list[LabelCell], classes: Sequence[str]) -> list[str]:
    known = {class_key(name): name for name in classes}
    # A model with unnamed classes calls the class 0 LABEL_0.
    known = {class_key(name.removeprefix("LABEL_")): name for name in classes} | known
    for text, where in cells:
        if class_key(text) not in known:
            raise InputError(
                f"{where}: the label {text!r} was not seen in training, which had: {some(list(classes), 10)}."
            )
    return [known[class_key(cell.text)] for cell in cells]
