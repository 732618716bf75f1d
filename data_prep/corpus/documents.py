"""Turns a raw document, in any source format, into its sentences of prose."""

import hashlib
import html
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from data_prep.corpus import wikitext
from data_prep.corpus.sentences import ENDS_SENTENCE, split_sentences
from data_prep.io.console import warn


class Format(StrEnum):
    LINES = "lines"
    PARAGRAPHS = "paragraphs"
    BOOK = "book"
    JSONL = "jsonl"
    EXTRACTOR = "extractor"
    DUMP = "dump"
    TABLE = "table"


class RawDocument(NamedTuple):
    """A document as it was read, which a worker cleans later. Those cut from one long text share an `origin`."""

    format: str
    text: str
    title: str = ""
    namespaces: Sequence[str] = ()
    origin: int = 0


_INCOMPLETE = re.compile(rf"\{{\{{|\}}\}}|\[\[|\]\]|</?ref|&amp;|\{{\||\|\}}|\b(?:formula|codice)_\d|{wikitext.GAP}")
# Matches what is left of brackets whose pronunciation guide or template was removed.
_EMPTY_BRACKETS = re.compile(r" ?[(（][ ,;:，；]*+[)）]|(?<=[(（])[ ,;，；]++|(?<![ ,;])[ ,;]++(?=[)）])")
_VERB_OR_PRONOUN = re.compile(
    r"\b(is|are|was|were|has|have|had|he|she|it|they|born|can|may|will|lies)\b|[a-z]{2}ed (?:[A-Z]|the|in|a\b)",
    re.IGNORECASE,
)
_ENGLISH = re.compile(r"\b(the|and|of)\b")
_BOOK_HEADING = re.compile(
    r"(Chapter|CHAPTER|Book|BOOK|Part|PART|Volume|VOLUME|Letter|LETTER|Act|ACT|Scene|SCENE) +"
    r"(\d+|[IVXLC]+)\b(?! +[a-z]|,)"
)
_BOOK_NOTICE = re.compile(
    r"project gutenberg|gutenberg\.(org|net)|^(produced|transcribed|e-?text prepared) by|^\[illustration|"
    r"^\[?(original )?transcriber|^copyright (©|\(c\)|\d{4})|smashwords|all rights reserved|^this e-?book is licensed",
    re.IGNORECASE,
)
_EMPHASIS = re.compile(r"(?<!\w)_|_(?!\w)")
_UNSPACED_BREAK = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[\u3000-\u9fff\uff00-\uffef])")


def _is_prose(paragraph: str) -> bool:
    """Whether the paragraph is prose. Headings and list items are short, and hold no whole sentence."""
    return (
        len(paragraph.encode(errors="replace")) > 120
        or bool(ENDS_SENTENCE.search(paragraph))
        or len(split_sentences(paragraph)) > 1
    )


def _is_extractor_heading(line: str, in_english: bool) -> bool:
    """Whether the line is a heading, which WikiExtractor writes as a line of its own with a full stop added.

    In English a missing verb gives it away. In other languages only its shortness does.
    """
    short = len(line) < 60 and len(line.split()) <= (6 if in_english else 2) and line.endswith(".")
    return line.startswith(("Section::::", "BULLET::::", "* ", "## ")) or (short and not _VERB_OR_PRONOUN.search(line))


def _extractor_paragraphs(raw: RawDocument) -> list[str]:
    text = html.unescape(wikitext.without_elements(html.unescape(raw.text)))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if lines and lines[0] == html.unescape(raw.title).strip():
        del lines[0]
    english = len(_ENGLISH.findall(text, 0, 2000)) > len(text[:2000]) / 200
    ends = (0, len(lines) - 1)  # An article neither begins nor ends with a heading.
    return [line for at, line in enumerate(lines) if at in ends or not _is_extractor_heading(line, english)]


def _wiki_sentences(paragraphs: list[str]) -> list[str]:
    tidied = (_EMPTY_BRACKETS.sub("", " ".join(text.replace("\u200b", "").split())) for text in paragraphs)
    sentences = (sentence for text in tidied if _is_prose(text) for sentence in split_sentences(text))
    return [sentence for sentence in sentences if not _INCOMPLETE.search(sentence)]


def _book_paragraphs(text: str) -> Iterator[list[str]]:
    """Yields each paragraph's lines. Blank lines separate paragraphs, or indents do in a long stretch that has none."""
    for block in re.split(r"\n\s*\n", text):
        parts = re.split(r"\n(?=[ \t\u3000])", block) if block.count("\n") > 60 else [block]
        for part in parts:
            lines = [line.strip() for line in part.strip().split("\n")]
            if len(lines) > 8:  # This is too long to be one notice, so only the matching lines are dropped.
                yield [line for line in lines if not (_BOOK_NOTICE.search(line) or _is_book_heading(line))]
            elif not _BOOK_NOTICE.search(" ".join(lines)):
                yield [line for line in lines if not _is_book_heading(line)]


def _is_book_heading(line: str) -> bool:
    return len(line) < 120 and bool(_BOOK_HEADING.match(line))


def _book_sentences(text: str) -> list[str]:
    sentences = []
    for lines in _book_paragraphs(text):
        paragraph = _EMPHASIS.sub("", " ".join(_UNSPACED_BREAK.sub("", "\n".join(lines)).split()))
        in_capitals = len(paragraph) < 120 and all(char.isupper() for char in paragraph if char.isalpha())
        runs_on = paragraph.endswith((":", ",", ";", "—", "--")) and len(paragraph) > 40
        if (runs_on or paragraph.endswith(tuple('"”」』»')) or _is_prose(paragraph)) and not in_capitals:
            sentences += split_sentences(paragraph)
    return sentences


def sentences_of(raw: RawDocument) -> list[str]:
    match raw.format:
        case Format.LINES:
            return raw.text.split("\n")
        case Format.BOOK:
            return _book_sentences(raw.text)
        case Format.EXTRACTOR:
            return _wiki_sentences(_extractor_paragraphs(raw))
        case Format.DUMP:
            return _wiki_sentences(wikitext.paragraphs_of_wikitext(raw.text, raw.namespaces))
        case _:
            return [sentence for line in raw.text.split("\n") for sentence in split_sentences(line)]


def clean_chunk(chunk: list[RawDocument]) -> Iterator[tuple[RawDocument, list[str]]]:
    """Yields the documents that hold any prose, each with its sentences."""
    for raw in chunk:
        try:
            if sentences := sentences_of(raw):
                yield raw, sentences
        except wikitext.TooDeep:
            warn(f'Skipped the page "{raw.title}": its markup is nested past the limit of {wikitext.MAX_NESTING}.')


def content_hash(sentences: list[str]) -> int:
    digest = hashlib.blake2b("\n".join(sentences).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
