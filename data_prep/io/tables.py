"""The one reader: a file of any format, or rows in memory, as records of named fields."""

import contextlib
import json
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from data_prep.io import files
from data_prep.io.console import InputError, counted, some
from data_prep.io.delimited import Line, column_key, delimited_lines
from data_prep.io.sources import Record, Source, class_names_in
from data_prep.io.text_files import MAX_LINE_CHARS, open_decompressed, parse_json, parse_json_object, read_lines

WORKBOOKS = (".xlsx", ".xlsm")
_MAX_JSON_CHARS = 500_000_000  # A whole JSON document often stands on one line.
_MAX_NESTED_KEYS = 200  # An object with more is a table of its own, and stays one cell.


class Fields(NamedTuple):
    """One record. Names may repeat, as a spreadsheet's do."""

    number: int
    names: Sequence[str]
    cells: Sequence[Any]


class Stream(NamedTuple):
    """`delimiter` is None but for spreadsheets. `types` are the columns' Arrow types, where the file states them."""

    source: Source
    records: Iterator[Fields]
    delimiter: str | None = None
    types: dict[str, Any] | None = None


class Table(NamedTuple):
    """A whole stream. Each row is its number in the source, and a cell for each column.

    `followed` names the fields that a filter or an adapter has already acted on.
    """

    source: Source
    columns: list[str]
    rows: list[tuple[int, list[Any]]]
    delimiter: str | None = None
    followed: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Source, records: list[tuple[int, Record]]) -> "Table":
        """Spellings of one key, such as label and Label, are one column unless a record has both."""
        keys = {name: column_key(name) for name in dict.fromkeys(name for _, record in records for name in record)}
        spellings = {tuple(record) for _, record in records}
        if any(len({keys[name] for name in names}) < len(names) for names in spellings):
            keys = {name: name for name in keys}
        columns = {key: name for name, key in reversed(keys.items())}
        order = list(dict.fromkeys(keys.values()))
        keyed = ((number, {keys[name]: cell for name, cell in record.items()}) for number, record in records)
        return cls(
            source, [columns[key] for key in order], [(number, list(map(row.get, order))) for number, row in keyed]
        )

    def records(self) -> list[tuple[int, Record]]:
        return [(number, dict(zip(self.columns, cells, strict=True))) for number, cells in self.rows]

    def column(self, index: int) -> list[tuple[int, Any]]:
        """Each cell with its row's number."""
        return [(number, cells[index]) for number, cells in self.rows]

    def find(self, names: Iterable[str]) -> int | None:
        """The column of the first of these names that the table has. Label Studio's data.text counts as text."""
        keys = [column_key(column) for column in self.columns]
        for key in chain.from_iterable((column_key(name), column_key(f"data.{name}")) for name in names):
            if keys.count(key) > 1:
                raise InputError(f"{self.source.name} has several columns named {key}. Rename all but one.")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, name: str, remedy: str = "") -> int:
        index = self.find([name])
        if index is None:
            raise InputError(
                f"{self.source.name} has no column {name!r}. Its columns: {some(self.columns, 12)}. {remedy}".strip()
            )
        return index

    def flattened(self) -> "Table":
        """A column of objects becomes a column for each of their keys, such as data.sentence."""
        for at, name in enumerate(self.columns):
            filled = [cells[at] for _, cells in self.rows if cells[at] is not None]
            if filled and all(isinstance(cell, dict) for cell in filled):
                keys = list(dict.fromkeys(chain.from_iterable(filled)))
                if len(keys) > _MAX_NESTED_KEYS:
                    continue
                columns = [*self.columns[:at], *(f"{name}.{key}" for key in keys), *self.columns[at + 1 :]]
                rows = [
                    (n, [*cells[:at], *map((cells[at] or {}).get, keys), *cells[at + 1 :]]) for n, cells in self.rows
                ]
                return self._replace(columns=columns, rows=rows).flattened()
        return self

    def with_class_numbers(self, column: int, values: Sequence[str]) -> list[str]:
        """The values, and the number of each that is the name of one of the column's classes."""
        names = self.source.class_names.get(self.columns[column], [])
        return [*values, *(str(names.index(value)) for value in values if value in names)]

    def with_class_names(self) -> "Table":
        """Class numbers become the names that the source has for them. A number with no name is no label."""

        def named(cell: Any, names: list[str] | None) -> Any:
            if names and isinstance(cell, list):
                return [named(value, names) for value in cell]
            return (names[cell] if 0 <= cell < len(names) else None) if names and isinstance(cell, int) else cell

        names = list(map(self.source.class_names.get, self.columns))
        return (
            self._replace(rows=[(n, list(map(named, cells, names))) for n, cells in self.rows]) if any(names) else self
        )


def is_json(path: str) -> bool:
    with open_decompressed(path) as file:
        start = file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")  # In any Unicode encoding.
    return path.endswith(".jsonl") or bool(re.match(rb"""\s*(\{\s*["'}]|\[\s*[{\]])""", start))


def json_lines(lines: Iterable[str], source: Source) -> Iterator[Fields]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            record = parse_json_object(line, source.place(number))
            yield Fields(number, tuple(record), tuple(record.values()))


def _of_objects(source: Source, rows: list[Any], first: int) -> Stream:
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{source.name}: expected a list of JSON objects.")
    records = (Fields(number, tuple(row), tuple(row.values())) for number, row in enumerate(rows, first))
    return Stream(replace(source, unit="row"), records)


def _of_json(source: Source) -> Stream:
    """JSON Lines, an array, or one object."""
    lines = read_lines(source.name, source.encoding, MAX_LINE_CHARS if ".jsonl" in source.name else _MAX_JSON_CHARS)
    head: list[str] = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    if not "".join(head).strip() or re.fullmatch(r"\s*\{.*\}\s*", head[-1]):
        return Stream(source, json_lines(chain(head, lines), source))
    document = parse_json("\n".join(chain(head, lines)), source.name)
    return _of_objects(source, document if isinstance(document, list) else [document], 1)


@contextlib.contextmanager
def _unpacking(source: Source) -> Iterator[None]:
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Each library has its own.
        raise InputError(f"{source.name} is truncated, or is not what its name says ({error}).") from None


def _of_parquet(source: Source) -> Stream:
    import pyarrow.parquet

    def records() -> Iterator[Fields]:
        with _unpacking(source), files.open_binary(source.name) as file:
            batches = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20).iter_batches(1024, use_threads=False)
            rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
            for number, cells in enumerate(chain.from_iterable(rows), 1):
                yield Fields(number, names, cells)

    with _unpacking(source), files.open_binary(source.name) as file:
        schema = pyarrow.parquet.read_schema(file)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    names = tuple(schema.names)
    described = replace(source, unit="row", class_names=class_names_in(features))
    return Stream(described, records(), types=dict(zip(names, schema.types, strict=True)))


def _filled_width(cells: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _under_header(source: Source, lines: Generator[Line, None, None]) -> Iterator[Fields]:
    with _unpacking(source), contextlib.closing(lines):
        names = tuple(name.strip() for name in next(lines, (0, []))[1])
        width = _filled_width(names)
        for number, cells in lines:
            if len(cells) < width or _filled_width(cells[len(names) :]):
                raise InputError(
                    f"{source.place(number)}: {counted(len(cells), 'cell')}, but the header has {width}. "
                    "Mend the row, quote any cell that holds the separator, or name the `delimiter`."
                )
            yield Fields(number, names, (cells + [""] * len(names))[: len(names)])


def stream_table(source: Source, expected: Collection[str] = ()) -> Stream:
    """`expected` holds likely column names, which help to find a header that has a title above it."""
    if source.rows is not None:
        return _of_objects(source, source.rows, 0)
    if source.name.lower().endswith(".parquet"):
        return _of_parquet(source)
    if source.name.lower().endswith(WORKBOOKS):
        from data_prep.io.workbooks import sheet_lines  # Its library is slow to import.

        source = replace(source, unit="row")
        return Stream(source, _under_header(source, sheet_lines(source, expected)), ",")
    if is_json(source.name):
        return _of_json(source)
    lines, delimiter = delimited_lines(source, expected)
    return Stream(source, _under_header(source, lines), delimiter)


def read_table(source: Source, expected: Collection[str] = ()) -> Table:
    source, stream, delimiter, _ = stream_table(source, expected)
    if not (records := list(stream)):
        raise InputError(f"{source.name} holds no rows.")
    if delimiter is None:
        return Table.of(source, [(number, dict(zip(names, cells, strict=True))) for number, names, cells in records])
    width = _filled_width(records[0].names)  # Spreadsheets save empty columns at the end.
    width += max(_filled_width(cells[width:]) for _, _, cells in records)
    rows = [(number, list(cells[:width])) for number, _, cells in records]
    return Table(source, list(records[0].names[:width]), rows, delimiter)
