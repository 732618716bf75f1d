"""Where examples come from: a file, or rows in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from data_prep.io.console import InputError, some
from data_prep.io.layouts import record_of
from data_prep.io.text_files import open_decompressed, read_lines
from data_prep.options import Data, Options, text

Record = dict[str, Any]


class Decoding(Options):
    """Reading files"""

    encoding: str | None = text(None, "The text files' encoding, such as cp1251. Default: detected.")

    def check(self) -> None:
        super().check()
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"`encoding={self.encoding}` is unknown. Name one such as utf-8 or cp1251.") from None


class Reading(Decoding):
    """Reading files"""

    delimiter: str | None = text(None, "The character between a table's cells, or tab. Default: as its header shows.")
    sheet: str | None = text(None, "The name of a workbook's sheet. Default: the only visible one with a table.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    def check(self) -> None:
        super().check()
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"`delimiter` is {self.delimiter!r}, but must be one character, or tab.")


@dataclass(frozen=True, eq=False)
class Source:
    """The file at `name`, or `rows` in memory, which messages then call by that name.

    `class_names` maps a column of class numbers to the names of its classes.
    """

    name: str
    rows: list[Record] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    keeps_spaces: bool = False  # Whether to keep the spaces at the start of an unquoted cell.
    unit: str = "line"  # Messages name a "line" or a "row". Those of a file count from 1, and rows in memory from 0.
    lists_labels: bool = False  # Whether the layout itself says that a row may have several labels.

    @classmethod
    def of(cls, data: Data, name: str, options: Options) -> "Source":
        reading = Reading.of(options)
        if isinstance(data, str | os.PathLike):
            return cls(os.fspath(data), None, reading.encoding, reading.separator, reading.sheet)
        return cls(name, rows_of(data, name), class_names=class_names_in(getattr(data, "features", None)), unit="row")

    @cached_property
    def start(self) -> str:
        """The file's start, decoded just well enough to recognise a layout by its ASCII, in any Unicode encoding."""
        with open_decompressed(self.name) as file:
            return file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1").lstrip()

    def lines(self, quiet: bool = False) -> Iterator[str]:
        return read_lines(self.name, self.encoding, quiet=quiet)

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def places(self, numbers: list[int]) -> str:
        """Names several lines or rows for a message, as in "data.csv, lines 8, 10"."""
        if len(numbers) == 1:
            return self.place(numbers[0])
        return f"{self.name}, {self.unit}s {some(list(map(str, numbers)))}"


def _plain(cell: Any) -> Any:
    """Converts NumPy values to Python's own types, and NaN to None."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, Mapping):
        return {name: _plain(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_plain(value) for value in cell]
    return None if isinstance(cell, float) and cell != cell else cell


def class_names_in(features: Any) -> dict[str, list[str]]:
    """Each column's class names, from a Hugging Face data set's features: objects, or the JSON in a Parquet file."""

    if not isinstance(features, dict):
        return {}

    def attribute(feature: Any, name: str) -> Any:
        return feature.get(name) if isinstance(feature, dict) else getattr(feature, name, None)

    found = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else attribute(feature, "feature") or feature
        if isinstance(names := attribute(inner, "names"), list | tuple):
            found[column] = list(names)
    return found


def _with_blanks(record: Record) -> Record:
    """Replaces None with a blank, since a data frame has a cell for each column, as a spreadsheet does."""
    return {name: "" if cell is None else cell for name, cell in record.items()}


def _cell(value: Any) -> Any:
    """The cell in Python's own types. NaN becomes a blank, since that is how a data frame stores one."""
    cell = _plain(value)
    return "" if cell is None and value is not None else cell


def _records(data: Any, name: str) -> Iterable[Any]:
    if hasattr(data, "to_dicts"):  # Polars
        return map(_with_blanks, data.to_dicts())
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        if data.columns.has_duplicates:
            raise InputError(f"{name} has several columns of one name. Rename all but one.")
        return map(_with_blanks, data.to_dict("records"))
    if isinstance(data, Mapping):
        sizes = {
            len(cells) if isinstance(cells, Sized) and not isinstance(cells, str) else None for cells in data.values()
        }
        if None in sizes or len(sizes) > 1:
            raise InputError(f"{name} must have a list under each name, all of one length.")
        return (_with_blanks(dict(zip(data, cells, strict=True))) for cells in zip(*data.values(), strict=True))
    return data


def rows_of(data: Data, name: str) -> list[Record]:
    """The records of a data frame, a dict of columns, or an iterable of dicts or of texts."""
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise InputError(f"{name} must be a path, a data frame or an iterable of dicts, not {type(data).__name__}.")
    rows = []
    for number, row in enumerate(_records(data, name)):
        if (record := record_of(row)) is None:
            raise InputError(f"{name}, row {number}: expected a dict, not {type(row).__name__}.")
        rows.append({str(key): _cell(cell) for key, cell in record.items()})
    if not rows:
        raise InputError(f"{name} holds no rows.")
    return rows
