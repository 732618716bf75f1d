"""Reads tagged words from a table that has a sentence, or a word, on each row."""

from itertools import pairwise
from typing import Any

from data_prep.datasets.cells import text_of, unpacked
from data_prep.datasets.tags import (
    TAG_PATTERN,
    Sentence,
    as_iob2,
)
from data_prep.io.console import InputError
from data_prep.io.tables import Table


def sentences_of_rows(table: Table, words_at: int, tags_at: int | None, document_at: int | None) -> list[Sentence]:
    """Reads rows that have a list of words, a list of tags, and perhaps the name of a document.

    Each sentence's `line` is the index of its row.
    """
    source = table.source
    labelled = tags_at is not None
    sentences: list[Sentence] = []
    documents: dict[Any, int] = {}
    for index, (number, cells) in enumerate(table.rows):
        words = unpacked(cells[words_at])
        tags = None if tags_at is None else unpacked(cells[tags_at])
        if not isinstance(words, list) or (labelled and not (isinstance(tags, list) and len(tags) == len(words))):
            raise InputError(f"{source.place(number)}: expected a list of words, and a list with a tag for each.")
        if wrong := [tag for tag in tags or () if not TAG_PATTERN.fullmatch(str(tag))]:
            raise InputError(f"{source.place(number)}: {wrong[0]!r} is not a tag such as O, B-PER or I-PER.")
        document = documents.setdefault(None if document_at is None else cells[document_at], len(documents))
        if words:
            sentences.append(Sentence(list(map(str, words)), tags and as_iob2(tags), index, document))
    return sentences


def with_a_row_for_each_sentence(table: Table, word_at: int, tag_at: int | None, sentence_at: int | None) -> Table:
    """Groups a table that has a word on each row into one that has a sentence on each row.

    A sentence ends where the name in the column `sentence_at` changes. Only its first row needs that name. Without
    names it ends at an empty row, and without those either, at its final punctuation.
    """
    is_named = sentence_at is not None and any(text_of(cell) for _, cell in table.column(sentence_at))
    filled = [number for number, cells in table.rows if text_of(cells[word_at])]
    has_gaps = any(later - earlier > 1 for earlier, later in pairwise(filled))
    rows: list[tuple[int, list[Any]]] = []
    words: list[str] = []
    tags: list[str] = []
    current_name: str | None = None
    previous_number: int | None = None
    for number, cells in table.rows:
        word, tag, name = ("" if at is None else text_of(cells[at]) for at in (word_at, tag_at, sentence_at))
        if not (word or tag):
            continue
        if not rows:
            starts_sentence = True
        elif is_named:
            starts_sentence = name not in ("", current_name)
        elif has_gaps:
            starts_sentence = number - 1 != previous_number
        else:
            starts_sentence = words[-1] in (".", "!", "?", "。")
        if starts_sentence:
            words, tags = [], []
            rows.append((number, [words, tags]))
        if tag_at is not None and not TAG_PATTERN.fullmatch(tag):
            raise InputError(f"{table.source.place(number)}: {tag!r} is not a tag such as O, B-PER or I-PER.")
        if not word:
            raise InputError(f"{table.source.place(number)}: the word is missing. pandas reads None and NA as blank.")
        words.append(word)
        tags.append(tag)
        current_name = name or current_name
        previous_number = number
    return table._replace(columns=["words", "tags"], rows=rows)
