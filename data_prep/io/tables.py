"""The one table reader. It gives a file of any format, or rows in memory, as records of named fields."""

import contextlib
import json
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from data_prep.io import files, layouts
from data_prep.io.console import InputError, counted, some
from data_prep.io.delimited import Line, column_key, delimited_lines
from data_prep.io.limits import MAX_CELL_CHARS, MAX_COLUMNS, MAX_JSON_CHARS, MAX_NESTING, long_cell
from data_prep.io.sources import Record, Source, class_names_in
from data_prep.io.text_files import parse_json, read_lines

WORKBOOKS = (".xlsx", ".xlsm")
_FEW_COLUMNS = 500  # Up to this many different keys are accepted, however few of them each record has.
_MAX_NESTED_KEYS = 200  # A column of objects with more keys than this is not flattened.
_UNKNOWN_LAYOUTS = {
    "XML or HTML": r"(?i)<(\?xml|!doctype|html|table)",
    "an old Office file": "\xd0\xcf\x11\xe0",
    "a zip archive or an Office file": "PK\x03\x04",
    "a PDF": "%PDF-",
    "an Arrow or SQLite file": "ARROW1|SQLite format",
    "a pickle": "\x80[\x02-\x05]",
    "brat's standoff": r"T\d+\t\S+ \d+ \d+",
    "ARFF": r"(?i)(%.*\s+)*@relation",
}


class Fields(NamedTuple):
    """One record. Names may repeat, as a spreadsheet's do."""

    number: int
    names: Sequence[str]
    cells: Sequence[Any]


class Stream(NamedTuple):
    """A table's records, read one at a time.

    `delimiter` is None except for delimited files and workbooks. `types` holds the columns' Arrow types, where the file
    states them.
    """

    source: Source
    records: Iterator[Fields]
    delimiter: str | None = None
    types: dict[str, Any] | None = None


@lru_cache(maxsize=16)
def _indices_by_key(columns: tuple[str, ...]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for at, column in enumerate(columns):
        indices.setdefault(column_key(column), []).append(at)
    return indices


def _flattened_columns(name: str, cells: Sequence[Any], depth: int = 0) -> list[tuple[str, Sequence[Any]]]:
    filled = [cell for cell in cells if cell not in (None, "")]
    if depth == MAX_NESTING or not (filled and all(isinstance(cell, dict) for cell in filled)):
        return [(name, cells)]
    if len(keys := dict.fromkeys(chain.from_iterable(filled))) > _MAX_NESTED_KEYS:
        return [(name, cells)]
    inner = ((f"{name}.{key}", [(cell or {}).get(key) for cell in cells]) for key in keys)
    return [column for each in inner for column in _flattened_columns(*each, depth + 1)]


class Table(NamedTuple):
    """A whole table in memory. Each row is its number in the source, and a cell for each column.

    `followed` names the fields that a filter or an adapter has already acted on. `stated_text` is the column that holds
    the text, where the format says so.
    """

    source: Source
    columns: list[str]
    rows: list[tuple[int, list[Any]]]
    delimiter: str | None = None
    followed: tuple[str, ...] = ()
    stated_text: str | None = None
    is_partly_judged: bool = False  # Whether people judged only some spans or labels of a text, as Prodigy allows.

    @classmethod
    def of(cls, source: Source, records: list[tuple[int, Record]]) -> "Table":
        """Builds a table from records.

        Spellings of one key, such as label and Label, become one column unless a record has both.
        """
        keys = {name: column_key(name) for name in dict.fromkeys(name for _, record in records for name in record)}
        num_cells = sum(len(record) for _, record in records)
        if len(keys) > max(_FEW_COLUMNS, 100 * num_cells / len(records)):
            raise InputError(
                f"{source.name}: its rows have {len(keys):,} different keys, such as {list(keys)[-1]!r}, and each has "
                "few of them. Put such keys in one object."
            )
        spellings = {tuple(record) for _, record in records}
        if any(len({keys[name] for name in names}) < len(names) for names in spellings):
            keys = {name: name for name in keys}
        first_spellings = {key: name for name, key in reversed(keys.items())}
        order = list(dict.fromkeys(keys.values()))
        keyed = ((number, {keys[name]: cell for name, cell in record.items()}) for number, record in records)
        rows = [(number, list(map(row.get, order))) for number, row in keyed]
        return cls(source, [first_spellings[key] for key in order], rows)

    def records(self) -> list[tuple[int, Record]]:
        return [(number, dict(zip(self.columns, cells, strict=True))) for number, cells in self.rows]

    def column(self, index: int) -> list[tuple[int, Any]]:
        """The column's cells, each with its row's number."""
        return [(number, cells[index]) for number, cells in self.rows]

    def find(self, names: Iterable[str]) -> int | None:
        """The index of the first of these columns that the table has. Label Studio's data.text counts as text."""
        indices = _indices_by_key(tuple(self.columns))
        for key in chain.from_iterable((column_key(name), column_key(f"data.{name}")) for name in names):
            if len(found := indices.get(key, [])) > 1:
                raise InputError(f"{self.source.name} has several columns named {key}. Rename all but one.")
            if found:
                return found[0]
        return None

    def require(self, name: str, remedy: str = "") -> int:
        index = self.find([name])
        if index is None:
            raise InputError(
                f"{self.source.name} has no column {name!r}. Its columns: {some(self.columns, 12)}. {remedy}".strip()
            )
        return index

    def flattened(self) -> "Table":
        """Replaces each column of objects with a column for each of their keys, such as data.sentence."""
        if not any(isinstance(cell, dict) for _, cells in self.rows for cell in cells):
            return self
        columns_before = zip(self.columns, zip(*(cells for _, cells in self.rows), strict=True), strict=True)
        flat = [column for name, cells in columns_before for column in _flattened_columns(name, cells)]
        rows = [(number, [cells[at] for _, cells in flat]) for at, (number, _) in enumerate(self.rows)]
        return self._replace(columns=[name for name, _ in flat], rows=rows)

    def with_class_numbers(self, column: int, values: Sequence[str]) -> list[str]:
        """Returns the values, followed by the class number of each value that names one of the column's classes."""
        names = self.source.class_names.get(self.columns[column], [])
        return [*values, *(str(names.index(value)) for value in values if value in names)]

    def with_class_names(self) -> "Table":
        """Replaces class numbers with the source's names for them. A number that has no name becomes None."""

        def named(cell: Any, names: list[str] | None) -> Any:
            if names and isinstance(cell, list):
                return [named(value, names) for value in cell]
            if names and isinstance(cell, int):
                return names[cell] if 0 <= cell < len(names) else None
            return cell

        names = list(map(self.source.class_names.get, self.columns))
        if not any(names):
            return self
        return self._replace(rows=[(number, list(map(named, cells, names))) for number, cells in self.rows])


def _is_json(path: str, start: str) -> bool:
    is_named = re.search(r"\.jsonl?(\.\w+)?$", path) and start[:1] in ("", "[", "{")
    return bool(is_named or re.match(r"""\{\s*["'}]|\[\s*([{\]]|\[\s*")""", start))


def has_records(source: Source) -> bool:
    """Whether the source's format shows that it holds records, and not plain lines of text."""
    if source.rows is not None or source.name.lower().endswith((".parquet", *WORKBOOKS)):
        return True
    start = source.start
    return _is_json(source.name, start) or start.startswith(layouts.WEBANNO)


def _fields(source: Source, number: int, row: Any) -> Fields:
    if (record := layouts.record_of(row)) is None:
        raise InputError(f"{source.place(number)}: expected a JSON object, in braces. This layout is unknown.")
    return Fields(number, tuple(record), tuple(record.values()))


def json_lines(lines: Iterable[str], source: Source) -> Iterator[Fields]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield _fields(source, number, parse_json(line, source.place(number)))


def _of_objects(source: Source, rows: list[Any], first_number: int) -> Stream:
    source = replace(source, unit="row")
    return Stream(source, (_fields(source, number, row) for number, row in enumerate(rows, first_number)))


def _of_json(source: Source) -> Stream:
    """Streams a file that holds JSON Lines, an array, or one object."""
    lines = read_lines(source.name, source.encoding, MAX_CELL_CHARS if ".jsonl" in source.name else MAX_JSON_CHARS)
    head: list[str] = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    first = "".join(head).strip()
    is_whole_object = first.startswith("{") and first.endswith("}")
    is_spacy_pair = first.startswith('["') and first.endswith("}]")
    if not first or is_whole_object or is_spacy_pair:
        return Stream(source, json_lines(chain(head, lines), source))
    document = parse_json("\n".join(chain(head, lines)), source.name)
    return _of_objects(source, document if isinstance(document, list) else [document], 1)


def _of_lines(source: Source, expected: Collection[str]) -> Stream:
    start = source.start
    if _is_json(source.name, start):
        return _of_json(source)
    if start.startswith(layouts.WEBANNO):
        records = layouts.webanno_records(source.lines(), source.name)
        return Stream(source, (_fields(source, *each) for each in records))
    if layouts.FASTTEXT.search(start.partition("\n")[0]):
        records = layouts.fasttext_records(source.lines())
        return Stream(replace(source, lists_labels=True), (_fields(source, *each) for each in records))
    check_layout_may_be_known(source)
    lines, delimiter = delimited_lines(source, expected)
    return Stream(source, _under_header(source, lines), delimiter)


def check_layout_may_be_known(source: Source) -> None:
    """Refuses a file that starts like a format that we cannot read."""
    start = source.start
    for kind, pattern in _UNKNOWN_LAYOUTS.items():
        if re.match(pattern, start):
            raise InputError(f"{source.name} is {kind}, a layout that is unknown here. Save it as CSV or JSON Lines.")


@contextlib.contextmanager
def _explaining_errors(source: Source) -> Iterator[None]:
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Each library has its own error types.
        raise InputError(f"{source.name} is truncated, or is not what its name says ({error}).") from None


def _parquet_batch_size(metadata: Any, name: str) -> int:
    """How many rows to read at once, judged by the sizes in the file's metadata.

    A batch decompresses a long cell once for each row that repeats it, so such a file is read a row at a time.
    """
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    rows = 1024
    for chunk in (group.column(at) for group in groups for at in range(group.num_columns)):
        size, compressed = chunk.total_uncompressed_size, chunk.total_compressed_size
        # A dictionary page holds each text once, and distinct texts never compress a thousandfold, so that is one cell.
        cells = 1 if chunk.has_dictionary_page and size > 1000 * compressed else max(chunk.num_values, 1)
        if size / cells > 4 * MAX_CELL_CHARS:  # A character has up to four bytes.
            raise long_cell(name)
        if size > max(MAX_CELL_CHARS, 100 * compressed):
            rows = 1
    return rows


def _of_parquet(source: Source) -> Stream:
    import pyarrow.parquet

    def records() -> Iterator[Fields]:
        with _explaining_errors(source), files.open_binary(source.name) as file:
            opened = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20)
            batches = opened.iter_batches(_parquet_batch_size(opened.metadata, source.name), use_threads=False)
            rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
            for number, cells in enumerate(chain.from_iterable(rows), 1):
                yield Fields(number, names, cells)

    with _explaining_errors(source), files.open_binary(source.name) as file:
        schema = pyarrow.parquet.read_schema(file)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    names = tuple(schema.names)
    described = replace(source, unit="row", class_names=class_names_in(features))
    return Stream(described, records(), types=dict(zip(names, schema.types, strict=True)))


def _filled_width(cells: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _under_header(source: Source, lines: Generator[Line, None, None]) -> Iterator[Fields]:
    """Names each row's cells after the header, which is the first of the `lines`."""
    with _explaining_errors(source), contextlib.closing(lines):
        names = tuple(name.strip() for name in next(lines, (0, []))[1])
        width = _filled_width(names)
        for number, cells in lines:
            if len(cells) < width or _filled_width(cells[len(names) :]):
                raise InputError(
                    f"{source.place(number)}: {counted(len(cells), 'cell')}, but the header has {width}. "
                    "Mend the row, quote any cell that holds the separator, or name the `delimiter`."
                )
            yield Fields(number, names, (cells + [""] * len(names))[: len(names)])


def _stream(source: Source, expected: Collection[str]) -> Stream:
    if source.rows is not None:
        return _of_objects(source, source.rows, 0)
    if source.name.lower().endswith(".parquet"):
        return _of_parquet(source)
    if source.name.lower().endswith(WORKBOOKS):
        from data_prep.io.workbooks import sheet_lines  # Its library is slow to import.

        source = replace(source, unit="row")
        return Stream(source, _under_header(source, sheet_lines(source, expected)), ",")
    return _of_lines(source, expected)


def _within_limits(source: Source, records: Iterator[Fields]) -> Iterator[Fields]:
    for fields in records:
        if len(fields.cells) > MAX_COLUMNS:
            raise InputError(f"{source.place(fields.number)} has more than the limit of {MAX_COLUMNS:,} columns.")
        if any(isinstance(cell, str) and len(cell) > MAX_CELL_CHARS for cell in fields.cells):
            raise long_cell(source.place(fields.number))
        yield fields


def stream_table(source: Source, expected: Collection[str] = ()) -> Stream:
    """Streams a table. `expected` holds likely column names, which help to find a header that has a title above it."""
    stream = _stream(source, expected)
    return stream._replace(records=_within_limits(stream.source, stream.records))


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
