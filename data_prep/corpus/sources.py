"""Streams raw documents from corpus files of any format, in chunks that workers can clean."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from data_prep import files
from data_prep.console import InputError, note, some, warn
from data_prep.corpus.detection import detect_format, is_hard_wrapped
from data_prep.corpus.documents import Format, RawDocument
from data_prep.corpus.dump import read_dump
from data_prep.corpus.gutenberg import MARKER, without_licences
from data_prep.text_files import parse_json_object, read_lines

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
}

# A reader yields documents whose `origin` is 1 where they continue the text of the one before, and else 0.
Reader = Callable[[str], Iterator[RawDocument]]


class _Collector:
    """Gathers lines into a document, and cuts it where it grows past the limits."""

    def __init__(self, format: Format, max_lines: int = MAX_DOCUMENT_CHARS) -> None:
        self.format, self.max_lines = format, max_lines
        self.title = ""
        self.was_cut = False
        self._lines: list[str] = []
        self._chars = self._continues = 0

    def add(self, line: str) -> list[RawDocument]:
        done = []
        if len(self._lines) >= self.max_lines or self._chars >= MAX_DOCUMENT_CHARS:
            done = self.finish()
            self.was_cut, self._continues = True, 1
        self._lines.append(line)
        self._chars += len(line) + 1
        return done

    def finish(self) -> list[RawDocument]:
        document = RawDocument(self.format, "\n".join(self._lines), self.title, origin=self._continues)
        self._lines, self._chars, self._continues = [], 0, 0
        return [document] if document.text else []


def _read_blank_separated(path: str, format: Format) -> Iterator[RawDocument]:
    collector = _Collector(format, MAX_DOCUMENT_LINES)
    for line in read_lines(path):
        line = line.lstrip("\ufeff").strip()  # Files joined with `cat` keep their byte order marks.
        yield from collector.add(line) if line else collector.finish()
    yield from collector.finish()
    if collector.was_cut:
        note(f"{path}: long runs with no blank line were cut into documents of {MAX_DOCUMENT_LINES:,} lines.")


def _read_books(path: str) -> Iterator[RawDocument]:
    """One book, or several end to end where Project Gutenberg's markers part them."""
    collector = _Collector(Format.BOOK)
    for line in without_licences(read_lines(path)):
        yield from collector.finish() if line is None else collector.add(line.rstrip())
    yield from collector.finish()


def _read_extractor(path: str) -> Iterator[RawDocument]:
    collector, inside = _Collector(Format.EXTRACTOR), False
    for line in read_lines(path):
        if line.lstrip("\ufeff ").startswith("<doc ") or line.strip() == "</doc>":
            yield from collector.finish()
            title = _TITLE.search(line[:1000])
            collector.title, inside = title.group(1) if title else "", "<doc " in line
        elif inside:
            yield from collector.add(line)
    if inside:
        warn(f'{path} ends inside the document "{collector.title}". It may be truncated.')
        yield from collector.finish()


def _read_jsonl(path: str) -> Iterator[RawDocument]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        row = parse_json_object(line.lstrip("\ufeff"), f"{path}, line {number}")
        if not isinstance(row.get("text"), str):
            raise InputError(f'{path}, line {number}: no "text" string. Its fields are: {some(list(row), 8)}.')
        text = row["text"].replace("\r\n", "\n")
        if {"id", "title"} <= row.keys() and _WIKI_URL.search(str(row.get("url"))):
            yield RawDocument(Format.EXTRACTOR, text, str(row["title"]))
        elif MARKER.search(text):
            yield RawDocument(Format.BOOK, "\n".join(part or "" for part in without_licences(text.split("\n"))))
        else:
            wrapped = is_hard_wrapped([part.strip() for part in text[:20_000].split("\n")])
            yield RawDocument(Format.BOOK if wrapped else Format.JSONL, text)


_READERS: dict[Format, Reader] = {
    Format.LINES: lambda path: _read_blank_separated(path, Format.LINES),
    Format.PARAGRAPHS: lambda path: _read_blank_separated(path, Format.PARAGRAPHS),
    Format.BOOK: _read_books,
    Format.JSONL: _read_jsonl,
    Format.EXTRACTOR: _read_extractor,
    Format.DUMP: read_dump,
}


class Corpus:
    """The files behind `--input_file`. Opening it detects their formats and says what it saw."""

    def __init__(self, patterns: str, input_format: str = "auto") -> None:
        self.paths = files.expand(patterns, "--input_file")
        detected = {path: detect_format(path) for path in self.paths}
        self.formats = {
            path: format if input_format == "auto" else Format(input_format)
            for path, format in detected.items()
            if format
        }
        if not self.formats:
            raise InputError(f"--input_file: {some(self.paths)}: empty. Name files that hold text.")
        by_format = defaultdict(list)
        for path, format in self.formats.items():
            by_format[format].append(path)
        for format, paths in by_format.items():
            note(f"Reading as {_DESCRIPTIONS[format]} (--input_format={format}): {some(paths, 2)}")

    def empty_error(self) -> InputError:
        return InputError(f"--input_file: found no prose in {some(self.paths)}. Check the files and --input_format.")

    def chunks(self) -> Iterator[list[RawDocument]]:
        chunk, chars, origin = [], 0, 0
        for path, format in self.formats.items():
            for document in _READERS[format](path):
                origin += 1 - document.origin
                chunk.append(document._replace(origin=origin))
                chars += len(document.text) + 1
                if chars >= CHUNK_CHARS:
                    yield chunk
                    chunk, chars = [], 0
        if chunk:
            yield chunk
