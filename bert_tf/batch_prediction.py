"""Streams a file or a pipe through a model, and writes each row's own columns with its answer."""

import contextlib
import dataclasses
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from bert_tf.arguments import Batching
from bert_tf.engines.base import Engine, is_empty
from bert_tf.inference.inputs import with_nested_keys
from bert_tf.review.suggestions import TOOLS, Suggestion, check_can_suggest, label_studio_config, suggestion_lines
from data_prep.datasets.user_data import ColumnNames, likely_columns, listed_columns
from data_prep.io import atomic, files, table_writing
from data_prep.io.console import InputError, muted_context, note, progress, some, warn
from data_prep.io.sources import Reading, Record, Source
from data_prep.io.tables import Fields, Stream, Table, json_lines, stream_table
from data_prep.io.text_files import decode_lines
from data_prep.io.workers import ready_batches
from data_prep.options import Path, output, path, text

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ROWS_AT_ONCE = 256
_TABLES = (*_DELIMITERS, ".parquet", ".xlsx")

Choose = Callable[[list[Record], list[Record]], list[int]]  # (inputs, answers) -> the indices of the rows to write.


class Files(Reading, Batching):
    """Input and output"""

    input_file: Path = path("Any table that training reads. Default: JSON Lines on standard input.")
    output_file: Path = output(
        "A .csv, .tsv, .xlsx, .parquet or JSON Lines file. Default: JSON Lines on standard output."
    )
    output_format: str | None = text(
        None, "Writes the answers as suggestions that this annotation tool imports.", TOOLS
    )
    text_column: str | None = text(None, "The text column, or several. Default: the columns that the model trained on.")
    text_pair_column: str | None = text(None, "The column of the second text, for pairs.")

    @property
    def extension(self) -> str:
        return os.path.splitext(self.output_file or "")[1].lower()

    def check(self) -> None:
        super().check()
        if self.extension in (".xls", ".xlsm"):
            raise InputError(f"`output_file` cannot be {self.extension}. Name it .xlsx.")
        if self.output_format and self.extension in _TABLES:
            raise InputError(f"`output_format={self.output_format}` writes JSON. Name `output_file` .json or .jsonl.")


class _InputRow(NamedTuple):
    fields: Fields
    inputs: Record


class _Answered(NamedTuple):
    fields: Fields
    inputs: Record
    answer: Record


def _inputs(fields: Fields, options: Files, engine: Engine) -> Record:
    """Returns a row's checked inputs, from the columns that the options name, or else those that the model finds."""
    row = with_nested_keys(dict(zip(fields.names, fields.cells, strict=True)))
    input_names = engine.inputs(wants_pair=False)
    names = tuple(row) if len(row) >= len(fields.names) else fields.names  # The dict would hide a repeated name.
    if engine.joined_columns and options.text_column:
        table = Table(Source("It"), list(names), [])
        listed = listed_columns(table, options.text_column)
        if len(listed) != len(input_names) or options.text_pair_column:
            raise InputError(f"The model reads {', '.join(input_names)}. Name as many columns in `text_column`.")
        columns = {name: names[table.require(column)] for name, column in zip(input_names, listed, strict=True)}
    elif named := options.given("text_column", "text_pair_column"):
        if "text" not in input_names:
            raise InputError(f"This model takes no text, but the columns {', '.join(input_names)}.")
        table = Table(Source("It"), list(names), [])
        columns = {} if options.text_column else dict(engine.columns_for(tuple(names)))
        columns |= {option.removesuffix("_column"): names[table.require(name)] for option, name in named.items()}
    else:
        columns = engine.columns_for(tuple(names))
    if "text" in input_names and "text" not in columns:
        raise InputError(
            f'"text" is missing. Name its column with `text_column`. The row has: {some(list(names), 12)}.'
        )
    if repeated := [column for column in columns.values() if names.count(column) > 1]:
        raise InputError(f"Several columns are named {repeated[0]}. Rename all but one.")
    inputs = {name: row[column] for name, column in columns.items()}
    return engine.checked(inputs)


@contextlib.contextmanager
def _naming_row(source: Source, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source.place(number)}: {error}") from None


def _input_rows(stream: Stream, options: Files, engine: Engine) -> Iterator[_InputRow]:
    for fields in stream.records:
        with _naming_row(stream.source, fields.number):
            input_row = _InputRow(fields, _inputs(fields, options, engine))
        yield input_row


def _survey(stream: Stream, options: Files, engine: Engine) -> tuple[int, Sequence[str], bool]:
    """Checks a whole file before its first answer.

    Returns the number of rows, the columns, and whether a table output needs the column is_truncated.
    """
    count = 0
    truncates = False
    empty = []
    headers: dict[Sequence[str], None] = {}
    for fields, inputs in _input_rows(stream, options, engine):
        count += 1
        headers[fields.names] = None
        truncates = truncates or (options.extension in _TABLES and engine.cuts(inputs))
        if is_empty(inputs):
            empty.append(fields.number)
        if options.extension == ".xlsx":
            with _naming_row(stream.source, fields.number):
                table_writing.check_fits_workbook(count + 1, fields.cells)
    if empty:
        note(f"{stream.source.places(empty)}: the text is empty.")
    names = next(iter(headers)) if len(headers) == 1 else list(dict.fromkeys(chain.from_iterable(headers)))
    return count, names, truncates


def _answers(batch: list[_InputRow], source: Source, engine: Engine, batch_size: int | None) -> Iterator[_Answered]:
    try:
        answers = engine.answer([input_row.inputs for input_row in batch], batch_size)
    except InputError as error:
        if len(batch) == 1:
            raise InputError(f"{source.place(batch[0].fields.number)}: {error}") from None
        for input_row in batch:  # Retry the rows one by one, to find the one at fault.
            yield from _answers([input_row], source, engine, batch_size)
        return
    yield from (_Answered(*input_row, answer) for input_row, answer in zip(batch, answers, strict=True))


def _header(names: Sequence[str], answer: Record) -> list[str]:
    """The answer keeps its names. A column of the same name, such as the true label, becomes input_label."""

    def renamed(name: str) -> str:
        while name in answer or name in names:
            name = f"input_{name}"
        return name

    return [*(renamed(name) if name in answer else name for name in names), *answer]


def _cells(answered: _Answered, names: Sequence[str]) -> list[Any]:
    """Returns a row's own cells in the order of `names`, followed by its answer."""
    _, row_names, cells = answered.fields
    if row_names != names:
        record = dict(zip(row_names, cells, strict=True))
        if extra := record.keys() - set(names):
            raise InputError(f'A later row has "{min(extra)}", which the first lacks. Write JSON Lines instead.')
        cells = [record.get(name) for name in names]
    return [*table_writing.unrounded(cells), *answered.answer.values()]


def _write(rows: Iterator[_Answered], names: Sequence[str], stream: Stream, extension: str, output: IO[bytes]) -> None:
    lines: Iterable[str] = (
        table_writing.json_line(_header(fields.names, answer), [*fields.cells, *answer.values()])
        for fields, _, answer in rows
    )
    if extension in _TABLES and (first := next(rows, None)):
        names = names or first.fields.names
        header = _header(names, first.answer)
        cells = (_cells(row, names) for row in chain([first], rows))
        if extension == ".parquet":
            types = dict(zip(header, map((stream.types or {}).get, names), strict=False))
            return table_writing.write_parquet(output, header, cells, types)
        if extension == ".xlsx":
            return table_writing.write_workbook(output, header, cells)
        lines = table_writing.table_lines(header, cells, _DELIMITERS[extension])
    _write_lines(lines, output)


def _write_lines(lines: Iterable[str], output: IO[bytes]) -> None:
    for line in lines:
        output.write(line.encode(errors="backslashreplace"))
        if output is sys.stdout.buffer:
            output.flush()


def _check_fits_parquet(stream: Stream, names: Sequence[str]) -> None:
    """Writes the input to a scratch file, since only writing shows whether each column has one type."""
    with tempfile.TemporaryFile() as scratch:
        _write((_Answered(fields, {}, {}) for fields in stream.records), names, stream, ".parquet", scratch)


def _full_batches(input_rows: Iterator[_InputRow], size: int, context: Context) -> Iterator[list[_InputRow]]:
    while batch := context.run(lambda: list(islice(input_rows, size))):
        yield batch


def _source_and_columns(engine: Engine, options: Files) -> tuple[Source, list[str]]:
    """Returns the input file, and the columns that it is likely to have."""
    source = dataclasses.replace(Source.of(options.input_file, "input_file", options), keeps_spaces=True)
    usual = likely_columns(ColumnNames.of(options))
    return source, [*usual, *engine.columns.values(), *engine.inputs(wants_pair=False)]


def read_inputs(engine: Engine, options: Files) -> list[Record]:
    stream = stream_table(*_source_and_columns(engine, options))
    return [row.inputs for row in _input_rows(stream, options, engine)]


def _prepare_suggestions(engine: Engine, options: Files) -> None:
    """Checks that the tool can import this model's answers.

    For Label Studio it also writes a labelling interface, since a project shows only suggestions whose names match it.
    """
    inputs = engine.inputs(wants_pair=False)
    (sample,) = engine.answer([{name: ["a"] if is_list else "a" for name, is_list in inputs.items()}])
    check_can_suggest(str(options.output_format), sample)
    if options.output_format != "label_studio" or not options.output_file:
        return
    path = f"{os.path.splitext(options.output_file)[0]}.xml"
    config = label_studio_config(list(inputs), engine.labels, sample).encode()
    if files.is_file(path) and files.read_bytes(path) != config:
        return warn(f"{path} is left as it is, but may lack the model's labels. To get a new one, remove it.")
    atomic.write_bytes(path, config)
    note(f"Wrote {path}. In Label Studio, paste it as the code of the project's labelling interface.")


def _chosen(rows: list[_Answered], choose: Choose) -> Iterator[_Answered]:
    indices = choose([row.inputs for row in rows], [row.answer for row in rows])
    note(f"Picked {len(indices):,} of the {len(rows):,} rows.")
    return (rows[at] for at in indices)


def predict_file(engine: Engine, options: Files, choose: Choose | None = None) -> None:
    """Answers every input row. With `choose`, only the rows that it picks are written, in its order."""
    file = None if options.input_file == "-" else options.input_file
    total: int | None = None
    context: Context | None = None
    marks_truncation = options.extension in _TABLES
    names: Sequence[str] = ()
    if not file or pathlib.Path(file).is_fifo():
        source = Source(file or "standard input")
        # This avoids sys.stdin, whose lock a waiting thread would still hold when Python exits.
        pipe = open(file or os.dup(0), "rb", buffering=0)  # noqa: SIM115
        stream = Stream(source, json_lines(decode_lines(pipe, source.name, options.encoding), source))
    else:
        source, expected = _source_and_columns(engine, options)
        total, names, marks_truncation = _survey(stream_table(source, expected), options, engine)
        if not total and options.extension in _TABLES:
            raise InputError(f"{file} holds no rows.")
        context = muted_context()  # The first pass has already shown the file's notes and warnings.
        if options.extension == ".parquet":
            context.run(_check_fits_parquet, context.run(stream_table, source, expected), names)
        stream = context.run(stream_table, source, expected)
    if options.output_format:
        _prepare_suggestions(engine, options)
    target = atomic.new_file(options.output_file) if options.output_file else contextlib.nullcontext(sys.stdout.buffer)
    shows_answers = sys.stdout.isatty() and not (options.output_file or choose)
    with target as output, progress("Predicting", total, " examples", disable=shows_answers) as bar:

        def answered() -> Iterator[_Answered]:
            input_rows = _input_rows(stream, options, engine)
            size = max(options.batch_size or 0, _ROWS_AT_ONCE)
            # A pipe's rows are answered as they arrive, so a program can send one and wait for its answer. A file's
            # batches do not depend on timing, because the answers' rounding would then depend on it too.
            batches = _full_batches(input_rows, size, context) if context else ready_batches(input_rows, size)
            for batch in batches:
                for row in _answers(batch, stream.source, engine, options.batch_size):
                    flag = {"is_truncated": "is_truncated" in row.answer}  # Every row of a table has the same columns.
                    yield row._replace(answer=row.answer | flag) if marks_truncation else row
                bar.update(len(batch))

        rows = _chosen(list(answered()), choose) if choose else answered()
        if not options.output_format:
            return _write(rows, names, stream, options.extension, output)
        suggestions = (
            Suggestion(dict(zip(fields.names, fields.cells, strict=True)), inputs, answer)
            for fields, inputs, answer in rows
        )
        _write_lines(suggestion_lines(options.output_format, suggestions), output)
