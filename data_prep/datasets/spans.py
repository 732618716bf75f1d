"""Reads texts with labelled character spans, and converts them to tagged words."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from data_prep.datasets.cells import class_key, text_of, unpacked
from data_prep.datasets.fields import Selection, annotated_rows, is_descriptive, warn_of_inner_keys
from data_prep.datasets.offsets import StatedSpan, character_offsets, find_unit, says_the_same
from data_prep.datasets.tags import OUTSIDE, UNJUDGED, Entity, Sentence, entities_of
from data_prep.datasets.tools import VERDICTS, offset_unit_of
from data_prep.datasets.word_cuts import ABBREVIATIONS, lacks_its_space
from data_prep.io.console import InputError, note, warn
from data_prep.io.delimited import column_key
from data_prep.io.sources import Source
from data_prep.io.tables import Table
from data_prep.text.wordpiece import UNSPACED, is_punctuation

_SPAN_COLUMNS = ("spans", "entities", "label", "labels", "annotations")
# This matches words with inner punctuation, such as U.S., Jean-Paul or 3.5, which serving also keeps whole.
_JOINED = re.compile(
    rf"\b(?:(?:[^\W\d]\.)+|(?i:{'|'.join(ABBREVIATIONS)})\.)(?!\w)|\b\w++(?:(?!['’][sS]\b|--)[^\w\s—/]{{1,2}}\w++)+"
)
_RARE = 0.005

# These are the names that tools give to a span's start, end, label and text.
_SPAN_KEYS = (
    ("start", "startoffset", "begin"),
    ("end", "endoffset"),
    ("label", "labels", "type", "entity", "entitygroup", "tag"),
    ("text", "word"),
)

Span = tuple[int, int, str]


class Marked(NamedTuple):
    """A text and its spans, in characters. `spans` is None for a text to predict."""

    number: int
    text: str
    spans: list[Span] | None


def word_spans(text: str, cuts_marks: bool) -> list[tuple[int, int]]:
    """Returns the start and end of each word. Each character of a script without spaces is a word.

    With `cuts_marks`, so is every punctuation mark. Without it, marks inside a word such as U.S. stay part of it.
    """
    joined = [] if cuts_marks else [match for match in _JOINED.finditer(text) if not UNSPACED.search(match[0])]
    inner = {at for match in joined for at in range(*match.span()) if not lacks_its_space(text, at)}
    words: list[tuple[int, int]] = []
    is_open = False
    for at, char in enumerate(text):
        alone = (is_punctuation(char) and at not in inner) or bool(UNSPACED.match(char))
        if is_open and not (alone or char.isspace()):
            words[-1] = words[-1][0], at + 1
        elif not char.isspace():
            words.append((at, at + 1))
        is_open = not (alone or char.isspace())
    return words


def _tags(
    text: str, words: list[tuple[int, int]], spans: list[Span], is_partial: bool
) -> tuple[list[str], tuple[Entity, ...], bool]:
    """Returns the words' tags, the entities that overlap a longer one, and whether any span was widened to words."""
    untagged = UNJUDGED if is_partial else OUTSIDE
    tags = [untagged] * len(words)
    starts = [start for start, _ in words]
    ends = [end for _, end in words]
    nested = []
    is_widened = False
    # Longer spans are tagged first, and rejected ones last.
    for start, end, kind in sorted(spans, key=lambda span: (span[2] == OUTSIDE, span[0] - span[1])):
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if not 0 <= start < end <= len(text) or first >= last:
            raise ValueError(f"the span {start} to {end} holds no word of its text, which has {len(text)} characters")
        if kind == OUTSIDE:
            tags[first:last] = [OUTSIDE if tag == untagged else tag for tag in tags[first:last]]
        elif set(tags[first:last]) != {untagged}:
            nested.append(Entity(kind, first, last))
        else:
            is_widened |= starts[first] < start or ends[last - 1] > end
            tags[first:last] = [f"B-{kind}"] + [f"I-{kind}"] * (last - first - 1)
    return tags, tuple(nested), is_widened


def _stated_span(text: str, entry: Any, unknown: set[str]) -> tuple[StatedSpan, str]:
    """Parses one span and its label, which is O if the span was rejected. Adds unrecognized keys to `unknown`."""
    if not isinstance(entry, dict):
        entry = dict(zip(("start", "end", "label", "a fourth value"), entry, strict=False))
    rest = {column_key(name): name for name, value in entry.items() if value is not None}

    def take(*names: str) -> Any:
        return next((entry[rest.pop(name)] for name in names if name in rest), None)

    start, end, label, stated = (take(*names) for names in _SPAN_KEYS)
    if isinstance(label, list) and len(label) > 1:
        unknown.add("a second label")
    is_rejected = entry.get("answer") in VERDICTS and take("answer") != "accept"
    unknown.update(name for name in rest.values() if not (is_descriptive(name) or name.startswith("token_")))
    label = text_of(label[0] if isinstance(label, list) else label)
    if None in (start, end) or not label:
        raise ValueError("one of them is missing")
    return StatedSpan(text, int(start), int(end), stated and str(stated)), OUTSIDE if is_rejected else label


def _lists_spans(cell: Any) -> bool:
    """Whether the cell is a list of spans. A list of strings holds the whole text's classes instead."""
    entries = unpacked(cell)
    return isinstance(entries, list) and any(isinstance(entry, list | tuple | dict) for entry in entries)


def span_columns(table: Table) -> list[int]:
    named = [at for key in _SPAN_COLUMNS if (at := table.find([key])) is not None]
    found = [at for at in named if any(_lists_spans(cell) for _, cell in table.column(at))] or named[:1]
    if not found:
        raise InputError(
            f"{table.source.name} has no spans under any of: {', '.join(_SPAN_COLUMNS)}. "
            "Name their column with `label_column`."
        )
    return found


def _span_entries(table: Table, row: tuple[int, list[Any]], columns: list[int]) -> Any:
    """Returns the row's spans as its file has them, or None if all of its span columns are blank."""
    number, cells = row
    stated = {table.columns[at]: unpacked(cells[at]) for at in columns if cells[at] not in (None, "")}
    filled = [name for name, spans in stated.items() if spans]
    if len(filled) > 1 and stated[filled[0]] != stated[filled[1]]:
        both = " and ".join(filled)
        raise InputError(f"{table.source.place(number)}: {both} both hold spans. Name one with `label_column`.")
    if filled:
        return stated[filled[0]]
    return [] if stated else None


def marked_texts(table: Table, text_at: int, span_columns: list[int], selection: Selection) -> list[Marked]:
    """A row's spans are in whichever of the `span_columns` it fills."""
    source = table.source
    all_rows = table.rows
    entries_by_row = [_span_entries(table, row, span_columns) for row in all_rows]
    table = annotated_rows(table, entries_by_row, "spans", selection)
    kept = {number for number, _ in table.rows}
    rows = []
    unknown: set[str] = set()
    for (number, cells), entries in zip(all_rows, entries_by_row, strict=True):
        if number not in kept:
            continue
        if not isinstance(text := cells[text_at], str):
            raise InputError(f"{source.place(number)}: no {table.columns[text_at]!r} text. Fill it, or remove the row.")
        try:
            labelled_spans = [_stated_span(text, entry, unknown) for entry in entries or []]
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{source.place(number)}: a span needs a start, an end and a label ({error}).") from None
        rows.append((number, text, labelled_spans))
    warn_of_inner_keys(source.name, "spans", unknown, selection)
    stated_spans = [span for *_, labelled_spans in rows for span, _ in labelled_spans]
    unit = selection.offset_unit or find_unit(stated_spans, source.name, offset_unit_of(table))

    def in_characters(number: int, span: StatedSpan, label: str) -> Span:
        start, end = character_offsets(span, unit)
        if span.stated and not says_the_same(span.text[start:end], span.stated):
            raise InputError(
                f"{source.place(number)}: a span says {span.stated[:60]!r}, but its offsets "
                f"{span.start} to {span.end} hold {span.text[start:end][:60]!r}. Mend it, or check `offset_unit`."
            )
        return start, end, label

    return [
        Marked(number, text, [in_characters(number, span, label) for span, label in labelled_spans])
        for number, text, labelled_spans in rows
    ]


def needs_marks_cut(texts: list[Marked]) -> bool:
    """Whether spans start or end inside words such as Kenya-Peru. If not, such words are easier to learn whole."""
    inside = total = 0
    for _, text, spans in texts:
        inner = {at for match in _JOINED.finditer(text) for at in range(match.start() + 1, match.end())}
        inner -= {edge for at in inner if lacks_its_space(text, at) for edge in (at, at + 1)}
        edges = [span[:2] for span in spans or () if span[2] != OUTSIDE]
        inside += sum(not inner.isdisjoint(each) for each in edges)
        total += len(edges)
    return inside > _RARE * total


def without_types(texts: list[Marked], skipped: Collection[str]) -> list[Marked]:
    keys = set(map(class_key, skipped))
    return [
        each._replace(spans=[span for span in each.spans or () if class_key(span[2]) not in keys]) for each in texts
    ]


def check_nesting(source: Source, sentences: list[Sentence]) -> None:
    """A word has one tag, so a type that mostly lies within others cannot be learned beside them."""
    taught = Counter(class_key(entity.type) for each in sentences for entity in entities_of(each.tags or ()))
    for kind, count in Counter(entity.type for each in sentences for entity in each.nested).items():
        if count > taught[class_key(kind)]:
            raise InputError(
                f"{source.name}: {count:,} of the {count + taught[class_key(kind)]:,} {kind} spans overlap a longer "
                f"one, and a word has one tag. Pass `skip_labels={kind}`, or skip the outer types to learn this one."
            )


def tagged_words(source: Source, texts: list[Marked], cuts_marks: bool, is_partial: bool = False) -> list[Sentence]:
    """Each text is a document of its own. If `is_partial`, nobody judged the words outside its spans."""
    sentences = []
    empty = []
    widened = []
    for number, text, spans in texts:
        if spans is not None and not text.strip():
            empty.append(number)
            continue
        words = word_spans(text, cuts_marks)
        try:
            tags, nested, is_widened = _tags(text, words, list(dict.fromkeys(spans or ())), is_partial)
        except ValueError as error:
            raise InputError(f"{source.place(number)}: {error}.") from None
        if is_widened:
            widened.append(number)
        word_texts = [text[start:end] for start, end in words]
        sentences.append(Sentence(word_texts, None if spans is None else tags, number, number, nested))
    if not sentences:
        raise InputError(f"{source.name} holds no annotated text.")
    if empty:
        note(f"{source.places(empty)}: left out, as empty.")
    if overlapping := [each.line for each in sentences if each.nested]:
        note(f"{source.places(overlapping)}: spans overlap a longer one. They are not taught, but are scored.")
    if widened:
        warn(f"{source.places(widened)}: spans cut through a word, and are widened to it.")
    return sentences
