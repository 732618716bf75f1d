"""`bert-tf predict`"""

import contextlib
import json
import os
import pathlib
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from bert_tf import devices, runtime
from bert_tf.arguments import Batching, LoadOptions
from bert_tf.cli.flags import command
from bert_tf.weights.options import Named
from data_prep.datasets import user_data
from data_prep.io import atomic, files
from data_prep.io.console import InputError, progress
from data_prep.io.sources import Reading, Record, Source
from data_prep.io.tables import table_lines, unrounded
from data_prep.io.text_files import decode_lines, parse_json_object
from data_prep.io.workers import ready_batches
from data_prep.options import Path, path, text

if TYPE_CHECKING:
    from bert_tf.graphs import Graph

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")
_COLUMN_OPTIONS = ("text_column", "text_pair_column")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


class Input(Named, Reading, Batching):
    """Input and output"""

    input_file: Path = path("JSON Lines, or any table that training reads. Default: JSON Lines on standard input.")
    output_file: Path = path("A .csv, .tsv or JSON Lines file. Default: JSON Lines on standard output.")
    text_column: str | None = text(None, "A table's text. Default: the column that the model trained on.")
    text_pair_column: str | None = text(None, "Its second text.")


class _Row(NamedTuple):
    place: str
    kept: Record
    inputs: Record


def _row(place: str, record: Record, kept: Record, graph: "Graph") -> _Row:
    try:
        return _Row(place, kept, graph.request(record))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _json_rows(lines: Iterable[str], source: Source, given: Input, graph: "Graph") -> Iterator[_Row]:
    named = {option.removesuffix("_column"): name for option, name in given.given(*_COLUMN_OPTIONS).items()}
    for number, line in enumerate(lines, 1):
        if line.strip():
            record, place = parse_json_object(line, source.place(number)), source.place(number)
            if missing := set(named.values()) - record.keys():
                raise InputError(f'{place}: "{min(missing)}" is missing.')
            row = _row(place, {name: record[column] for name, column in named.items()} or record, record, graph)
            yield row._replace(kept={name: value for name, value in record.items() if named or name not in row.inputs})


def _table_rows(source: Source, given: Input, graph: "Graph") -> list[_Row]:
    """The flags name the columns, or else the model does, or else their own names."""
    names = user_data.ColumnNames.of(given)
    trained = user_data.ColumnNames(**{f"{name}_column": column for name, column in graph.columns.items()})
    table = user_data.open_table(source, names if names.text_column else trained)
    inputs: list[Record] = [record for _, record in table.records()]
    if "text" in graph.inputs(wants_pair=False):
        if not names.text_column and all(table.find([column]) is not None for column in graph.columns.values()):
            names = trained.changed(**given.given(*_COLUMN_OPTIONS))
        examples = user_data.texts_of(table, user_data.find_columns(table, names, labelled=False), stripped=False)
        inputs = [{"text": e.text} | ({} if e.text_pair is None else {"text_pair": e.text_pair}) for e in examples]
    elif given.given(*_COLUMN_OPTIONS):
        raise InputError(f"This model takes no text, but the columns {', '.join(graph.inputs(wants_pair=False))}.")
    return [
        _row(source.place(number), record, kept, graph)
        for (number, kept), record in zip(table.records(), inputs, strict=True)
    ]


def _is_table(source: Source) -> bool:
    if source.name.lower().endswith(_TABLES) or source.delimiter:
        return True
    first = next((line.strip() for line in source.lines(quiet=True) if line.strip()), "{")
    return not first.startswith("{")


def _rows(given: Input, graph: "Graph") -> tuple[Iterable[_Row], int | None]:
    """With their count, for a file, which is checked in full before the first answer."""
    file = None if given.input_file == "-" else given.input_file
    if not file or pathlib.Path(file).is_fifo():
        source = Source(file or "standard input")
        # Not through sys.stdin, whose lock a waiting thread would still hold when Python exits.
        stream = open(file or os.dup(0), "rb", buffering=0)  # noqa: SIM115
        return _json_rows(decode_lines(stream, source.name, given.encoding), source, given, graph), None
    source = Source.of(file, "input_file", given)
    if _is_table(source):
        rows = _table_rows(source, given, graph)
        return rows, len(rows)
    count = sum(1 for _ in _json_rows(source.lines(quiet=True), source, given, graph))
    return _json_rows(source.lines(), source, given, graph), count


def _answered(batch: list[_Row], graph: "Graph") -> Iterator[Record]:
    try:
        answers = graph.answer([row.inputs for row in batch], len(batch))
    except InputError as error:
        if len(batch) == 1:
            raise InputError(f"{batch[0].place}: {error}") from None
        for row in batch:  # One by one, to find the row at fault.
            yield from _answered([row], graph)
        return
    for row, answer in zip(batch, answers, strict=True):
        # The answer keeps its names. A column of the same name, such as the true label, gives way.
        names = [f"input_{name}" if name in answer else name for name in row.kept]
        yield dict(zip(names, unrounded(row.kept.values()), strict=True)) | answer


def _write(records: Iterator[Record], output: IO[bytes], delimiter: str | None) -> None:
    lines: Iterable[str] = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
    if delimiter and (first := next(records, None)):
        header = list(first)

        def cells(record: Record) -> list[Any]:
            if extra := record.keys() - first.keys():
                raise InputError(f'A later row has "{min(extra)}", which the first lacks. Write JSON Lines instead.')
            return [record.get(name) for name in header]

        lines = table_lines(header, map(cells, chain([first], records)), delimiter)
    for line in lines:
        output.write(line.encode(errors="backslashreplace"))
        if output is sys.stdout.buffer:
            output.flush()


@command("model")
def main(given: Input, options: LoadOptions) -> None:
    """Answers each row from a model or an export, and keeps the row's other columns."""
    extension = os.path.splitext(given.output_file or "")[1].lower()
    if given.output_file:
        files.check_outputs([given.output_file], [given.input_file or ""])
        if extension in set(_TABLES) - _DELIMITERS.keys():
            raise InputError(f"--output_file cannot be {extension}. Name it .csv, .tsv or .jsonl.")
    runtime.import_tensorflow()
    from bert_tf.predictor import Predictor

    devices.warn_of_unusable_gpu()
    graph = Predictor.open(given.model, options, quiet=False).graph
    rows, total = _rows(given, graph)
    target = atomic.new_file(given.output_file) if given.output_file else contextlib.nullcontext(sys.stdout.buffer)
    with (
        target as output,
        progress("Predicting", total, " examples", disable=sys.stdout.isatty() and not given.output_file) as bar,
    ):

        def records() -> Iterator[Record]:
            # Whatever has arrived is answered, so a program can send one request and wait for its answer.
            for batch in ready_batches(rows, given.batch_size):
                yield from _answered(batch, graph)
                bar.update(len(batch))

        _write(records(), output, _DELIMITERS.get(extension))
