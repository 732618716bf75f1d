"""Streams raw documents from corpus files of any format, in chunks that workers can clean."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from data_prep.corpus.detection import detect_format, is_hard_wrapped, is_html
from data_prep.corpus.documents import Format, RawDocument
from data_prep.corpus.dump import read_dump
from data_prep.corpus.gutenberg import MARKER, without_licences
from data_prep.datasets import user_data
from data_prep.io import files
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.sources import Reading, Record, Source
from data_prep.io.text_files import parse_json_object
from data_prep.io.workers import Parallel
from data_prep.options import Accepts, Data, PathLike, data, text

CHUNK_CHARS = 1_000_000
MAX_DOCUMENT_LINES = 1000
MAX_DOCUMENT_CHARS = 2_000_000

_WIKI_URL = re.compile(r"^$|curid=|/wiki/")
_TITLE = re.compile(r' title="(.*)">')
_DESCRIPTIONS = {
    Format.LINES: "one sentence a line",
    Format.PARAGRAPHS: "one paragraph a line",
    Format.BOOK: "book text",
    Format.JSONL: "JSON Lines",
    Format.EXTRACTOR: "WikiExtractor output",
    Format.DUMP: "a MediaWiki XML dump",
    Format.TABLE: "a table, a document a row",
}

# A reader sets a document's `origin` to 1 if it continues the text of the one before, and to 0 otherwise.
# `Corpus.chunks` then turns these flags into running numbers.
Reader = Callable[[Source], Iterator[RawDocument]]


class _Collector:
    """Gathers lines into a document, and cuts it where it grows past the limits.

    By default only the characters limit a document, since it cannot have more lines than characters.
    """

    def __init__(self, format: Format, max_lines: int = MAX_DOCUMENT_CHARS) -> None:
        self.format = format
        self.max_lines = max_lines
        self.title = ""
        self.was_cut = False
        self._lines: list[str] = []
        self._chars = 0
        self._continues = 0

    def add(self, line: str) -> list[RawDocument]:
        done = []
        if len(self._lines) >= self.max_lines or self._chars >= MAX_DOCUMENT_CHARS:
            done = self.finish()
            self.was_cut = True
            self._continues = 1
        self._lines.append(line)
        self._chars += len(line) + 1
        return done

    def finish(self) -> list[RawDocument]:
        document = RawDocument(self.format, "\n".join(self._lines), self.title, origin=self._continues)
        self._lines = []
        self._chars = 0
        self._continues = 0
        return [document] if document.text else []


def _read_blank_separated(source: Source, format: Format) -> Iterator[RawDocument]:
    collector = _Collector(format, MAX_DOCUMENT_LINES)
    for line in source.lines():
        line = line.lstrip("\ufeff").strip()  # Files joined with `cat` keep their byte order marks.
        yield from collector.add(line) if line else collector.finish()
    yield from collector.finish()
    if collector.was_cut:
        note(f"{source.name}: long runs with no blank line were cut into documents of {MAX_DOCUMENT_LINES:,} lines.")


def _read_books(source: Source) -> Iterator[RawDocument]:
    """Reads one book, or several in one file if Project Gutenberg's markers separate them."""
    collector = _Collector(Format.BOOK)
    for line in without_licences(source.lines()):
        yield from collector.finish() if line is None else collector.add(line.rstrip())
    yield from collector.finish()


def _read_extractor(source: Source) -> Iterator[RawDocument]:
    collector = _Collector(Format.EXTRACTOR)
    inside = False
    for line in source.lines():
        if line.lstrip("\ufeff ").startswith("<doc ") or line.strip() == "</doc>":
            yield from collector.finish()
            title = _TITLE.search(line[:1000])
            collector.title = title.group(1) if title else ""
            inside = "<doc " in line
        elif inside:
            yield from collector.add(line)
    if inside:
        warn(f'{source.name} ends inside the document "{collector.title}". It may be truncated.')
        yield from collector.finish()


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    if source.rows is not None:
        yield from enumerate(source.rows)
        return
    for number, line in enumerate(source.lines(), 1):
        if line.strip():
            yield number, parse_json_object(line.lstrip("\ufeff"), source.place(number))


def _table_records(source: Source, column: str | None) -> Iterator[tuple[int, Record]]:
    names = user_data.ColumnNames(text_column=column)
    table = user_data.open_table(source, names)
    found = user_data.find_columns(table, names, labelled=False)
    text_only = user_data.ColumnNames(text_column=found.text_column)
    for (number, _), example in zip(table.rows, user_data.texts_of(table, text_only), strict=True):
        yield number, {column or "text": example.text}


def _read_records(source: Source, records: Iterator[tuple[int, Record]], column: str) -> Iterator[RawDocument]:
    for number, row in records:
        if not isinstance(row.get(column), str):
            raise InputError(f'{source.place(number)}: no "{column}" string. Its fields are: {some(list(row), 8)}.')
        text = row[column].replace("\r\n", "\n")
        if {"id", "title"} <= row.keys() and _WIKI_URL.search(str(row.get("url"))):  # WikiExtractor wrote this JSON.
            yield RawDocument(Format.EXTRACTOR, text, str(row["title"]))
        elif MARKER.search(text):
            yield RawDocument(Format.BOOK, "\n".join(part or "" for part in without_licences(text.split("\n"))))
        else:
            wrapped = is_hard_wrapped([part.strip() for part in text[:20_000].split("\n")])
            yield RawDocument(Format.BOOK if wrapped else Format.JSONL, text)


_READERS: dict[Format, Reader] = {
    Format.LINES: lambda source: _read_blank_separated(source, Format.LINES),
    Format.PARAGRAPHS: lambda source: _read_blank_separated(source, Format.PARAGRAPHS),
    Format.BOOK: _read_books,
    Format.EXTRACTOR: _read_extractor,
    Format.DUMP: lambda source: read_dump(source.name),
}


class CorpusOptions(Reading, Parallel):
    """Text"""

    input_file: Accepts[Data | Sequence[PathLike]] = data(
        "Files, folders or globs, separated by commas: sentence-per-line text, MediaWiki dumps, WikiExtractor output, "
        "JSON Lines or books."
    )
    text_column: str | None = text(None, "The column or field with each document of a table or of JSON. Default: text.")
    input_format: str = text("auto", "auto detects each file's format.", ["auto", *map(str, Format)])


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


class Corpus:
    """The files or rows that `input_file` names. Opening a corpus detects the files' formats, and reports them."""

    def __init__(self, options: CorpusOptions) -> None:
        options.require("input_file")
        self._column = options.text_column
        named = options.input_file if isinstance(options.input_file, list | tuple) else [options.input_file]
        if not all(map(_is_path, named)):
            self.paths = ["the rows"]
            self.formats = {Source.of(options.input_file, "input_file", options): Format.JSONL}
            return
        self.paths = files.expand(",".join(map(str, named)), "input_file")
        self.formats = {}
        by_format = defaultdict(list)
        for path in self.paths:
            source = Source.of(path, "input_file", options)
            if options.input_format == "auto" and is_html(source):
                raise InputError(
                    f"{path} is HTML, whose tags would be learned as words. Save it as text, or leave it out."
                )
            if detected := detect_format(source):
                self.formats[source] = detected if options.input_format == "auto" else Format(options.input_format)
                by_format[self.formats[source]].append(path)
        if not self.formats:
            raise InputError(f"`input_file`: {some(self.paths)}: empty. Name files that hold text.")
        for format, paths in by_format.items():
            note(f"Reading as {_DESCRIPTIONS[format]} (`input_format={format}`): {some(paths, 2)}")

    def empty_error(self) -> InputError:
        return InputError(f"`input_file`: found no prose in {some(self.paths)}. Check the files and `input_format`.")

    def _documents(self, source: Source, format: Format) -> Iterator[RawDocument]:
        if format in _READERS:
            return _READERS[format](source)
        records = _table_records(source, self._column) if format == Format.TABLE else _records(source)
        return _read_records(source, records, self._column or "text")

    def chunks(self) -> Iterator[list[RawDocument]]:
        chunk: list[RawDocument] = []
        chars = 0
        origin = 0
        for source, format in self.formats.items():
            for document in self._documents(source, format):
                origin += 1 - document.origin
                chunk.append(document._replace(origin=origin))
                chars += len(document.text) + 1
                if chars >= CHUNK_CHARS:
                    yield chunk
                    chunk = []
                    chars = 0
        if chunk:
            yield chunk
