"""Detects a corpus file's format from its first lines."""

import json
import re
from itertools import pairwise

from data_prep.corpus.documents import Format
from data_prep.corpus.gutenberg import MARKER
from data_prep.corpus.sentences import ENDS_SENTENCE, split_sentences
from data_prep.io.sources import Source
from data_prep.io.text_files import open_decompressed

_DUMP_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*<(\?xml|!DOCTYPE (?!html)|mediawiki)")
_SAMPLE_CHARS = 100_000


def _sample(source: Source) -> list[str]:
    lines = []
    chars = 0
    for line in source.lines(quiet=True):
        lines.append(line[:_SAMPLE_CHARS].strip())
        chars += len(line) + 1
        if chars > _SAMPLE_CHARS:
            break
    return lines


def _starts_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return bool(re.match(r'\{\s*"[^"]*"\s*:', line))  # The object is broken, or the sample cut it short.


def is_hard_wrapped(lines: list[str]) -> bool:
    """Whether the lines are filled to one width, and break wherever it falls, not where sentences end."""
    inner = [line for line, following in pairwise(lines) if line and following]
    if len(inner) < 5:
        return False
    width = sorted(map(len, inner))[len(inner) * 9 // 10]
    filled = sum(0.75 * width <= len(line) <= 1.1 * width for line in inner)
    open_ended = sum(not ENDS_SENTENCE.search(line) for line in inner)
    with_break = sum(len(split_sentences(line)) > 1 for line in inner)
    return width <= 120 and min(filled, open_ended) > 0.6 * len(inner) and with_break > 0.1 * len(inner)


def _holds_paragraphs(lines: list[str]) -> bool:
    """Whether much of the text is in lines of three or more sentences. A short line may be a few exclamations."""
    in_paragraphs = sum(len(line) for line in lines if len(line.encode()) > 80 and len(split_sentences(line)) > 2)
    return in_paragraphs > 0.4 * sum(map(len, lines))


def is_html(source: Source) -> bool:
    return bool(re.match(r"(?i)<(!doctype html|html[\s>])", source.start))


def detect_format(source: Source) -> Format | None:
    """The file's format, or None for a file with no text."""
    if re.search(r"\.(csv|tsv|xlsx|parquet)(\.(gz|bz2|xz|zst))?$", source.name.lower()):
        return Format.TABLE
    with open_decompressed(source.name) as stream:
        if _DUMP_START.match(stream.read(400).replace(b"\0", b"")):
            return Format.DUMP
    lines = _sample(source)
    first = next((line for line in lines if line), None)
    if first is None:
        return Format.LINES if sum(len(line) + 1 for line in lines) > _SAMPLE_CHARS else None
    if first.startswith("<doc "):
        return Format.EXTRACTOR
    if re.match(r'\[\s*\{\s*"', "".join(lines[:9]).lstrip()):
        return Format.TABLE
    if _starts_json_object(first):
        return Format.JSONL
    # A book's header may have been left in text that is already one sentence a line.
    prepared = sum(bool(ENDS_SENTENCE.search(line)) for line in lines) > 0.8 * len(lines)
    if (any(MARKER.match(line[:200]) for line in lines) and not prepared) or is_hard_wrapped(lines):
        return Format.BOOK
    if not _holds_paragraphs(lines):
        return Format.LINES
    # Blank lines after most lines separate paragraphs, as in a book. Rarer ones separate documents.
    adjacent = sum(bool(line and following) for line, following in pairwise(lines))
    return Format.BOOK if adjacent < 0.1 * sum(map(bool, lines)) else Format.PARAGRAPHS
