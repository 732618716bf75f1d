"""Character spans to tagged words."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any, NamedTuple

from data_prep.datasets.cells import text_of, unpacked
from data_prep.datasets.conll import ABBREVIATIONS, OUTSIDE, Sentence
from data_prep.datasets.fields import Selection, is_descriptive, warn_of_inner_keys
from data_prep.datasets.offsets import Claim, find_unit, located, says_the_same
from data_prep.datasets.tools import VERDICTS
from data_prep.io.console import InputError, note, warn
from data_prep.io.delimited import column_key
from data_prep.io.sources import Source
from data_prep.io.tables import Table
from data_prep.text.wordpiece import UNSPACED, is_punctuation

_KEYS = ("spans", "entities", "label", "labels", "annotations")
# U.S., Jean-Paul or 3.5, as serving joins them.
_JOINED = re.compile(
    rf"\b(?:(?:[^\W\d]\.)+|(?i:{'|'.join(ABBREVIATIONS)})\.)(?!\w)|\b\w++(?:(?!['’][sS]\b|--)[^\w\s—/]{{1,2}}\w++)+"
)
_RARE = 0.005

# What tools call a span's start, end, label and text.
_PARTS = (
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
    """Each character of a script without spaces is a word. So is each mark, or without `cuts_marks`, each outer one."""
    joined = [] if cuts_marks else [match for match in _JOINED.finditer(text) if not UNSPACED.search(match[0])]
    inner = {at for match in joined for at in range(*match.span())}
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


def _tags(text: str, words: list[tuple[int, int]], spans: list[Span], faults: set[str]) -> list[str]:
    tags, starts, ends = [OUTSIDE] * len(words), [start for start, _ in words], [end for _, end in words]
    for start, end, kind in sorted(spans, key=lambda span: span[0] - span[1]):
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if not 0 <= start < end <= len(text) or first >= last:
            raise ValueError(f"the span {start} to {end} holds no word of its text, which has {len(text)} characters")
        if set(tags[first:last]) != {OUTSIDE}:
            faults.add("overlap a longer one, and are left out")
            continue
        if starts[first] < start or ends[last - 1] > end:
            faults.add("cut through a word, and are widened to it")
        tags[first:last] = [f"B-{kind}"] + [f"I-{kind}"] * (last - first - 1)
    return tags


def _claim(text: str, entry: Any, unknown: set[str]) -> tuple[Claim, str] | None:
    """A span and its label, from an object or a list, unless it was rejected. Adds its other keys to `unknown`."""
    if not isinstance(entry, dict):
        entry = dict(zip(("start", "end", "label", "a fourth value"), entry, strict=False))
    rest = {column_key(name): name for name, value in entry.items() if value is not None}

    def take(*names: str) -> Any:
        return next((entry[rest.pop(name)] for name in names if name in rest), None)

    start, end, label, stated = (take(*names) for names in _PARTS)
    if isinstance(label, list) and len(label) > 1:
        unknown.add("a second label")
    is_rejected = entry.get("answer") in VERDICTS and take("answer") != "accept"
    unknown.update(name for name in rest.values() if not (is_descriptive(name) or name.startswith("token_")))
    label = text_of(label[0] if isinstance(label, list) else label)
    if None in (start, end) or not label:
        raise ValueError("one of them is missing")
    return None if is_rejected else (Claim(text, int(start), int(end), stated and str(stated)), label)


def _lists_spans(cell: Any) -> bool:
    """A list of texts is the whole text's classes, which a row may have beside its spans."""
    entries = unpacked(cell)
    return isinstance(entries, list) and any(isinstance(entry, list | tuple | dict) for entry in entries)


def span_columns(table: Table) -> list[int]:
    named = [at for key in _KEYS if (at := table.find([key])) is not None]
    found = [at for at in named if any(_lists_spans(cell) for _, cell in table.column(at))] or named[:1]
    if not found:
        raise InputError(
            f"{table.source.name} has no spans under any of: {', '.join(_KEYS)}. Name their column with `label_column`."
        )
    return found


def marked_texts(table: Table, text_at: int, span_columns: list[int], selection: Selection) -> list[Marked]:
    """A row's spans are in the first of the `span_columns` that it fills."""
    source, rows, unknown, unstated, doubled = table.source, [], set[str](), [], []
    for number, cells in table.rows:
        if not isinstance(text := cells[text_at], str):
            raise InputError(f"{source.place(number)}: no {table.columns[text_at]!r} text. Fill it, or remove the row.")
        stated = [unpacked(cells[at]) for at in span_columns if cells[at] not in (None, "")]
        filled = list(filter(None, stated))
        if not stated:
            unstated.append(number)
        if len(filled) > 1:
            doubled.append(number)
        try:
            claims = [_claim(text, entry, unknown) for entry in (filled[0] if filled else ())]
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{source.place(number)}: a span needs a start, an end and a label ({error}).") from None
        rows.append((number, text, list(filter(None, claims))))
    if doubled:
        names = " and ".join(table.columns[at] for at in span_columns)
        warn(f"{source.places(doubled)}: of {names}, the first is read. `label_column` picks one.")
    if unstated:
        warn(f"{source.places(unstated)}: no spans are stated, which counts as no entities.")
    warn_of_inner_keys(source.name, "spans", unknown, selection)
    unit = selection.offset_unit or find_unit([claim for *_, claims in rows for claim, _ in claims], source.name)

    def placed(number: int, claim: Claim, label: str) -> Span:
        start, end = located(claim, unit)
        if claim.stated and not says_the_same(claim.text[start:end], claim.stated):
            raise InputError(
                f"{source.place(number)}: a span says {claim.stated[:60]!r}, but its offsets "
                f"{claim.start} to {claim.end} hold {claim.text[start:end][:60]!r}. Mend it, or check `offset_unit`."
            )
        return start, end, label

    return [Marked(number, text, [placed(number, *each) for each in claims]) for number, text, claims in rows]


def needs_marks_cut(texts: list[Marked]) -> bool:
    """Whether spans end inside words such as Kenya-Peru. If not, those are easier to learn whole."""
    inside = total = 0
    for _, text, spans in texts:
        joined = [match.span() for match in _JOINED.finditer(text)]
        for span in spans or ():
            inside += any(start < edge < end for edge in span[:2] for start, end in joined)
            total += 1
    return inside > _RARE * total


def tagged_words(source: Source, texts: list[Marked], cuts_marks: bool) -> list[Sentence]:
    """Each text is a document of its own."""
    sentences, empty, faulty = [], [], defaultdict(list)
    for number, text, spans in texts:
        if spans is not None and not text.strip():
            empty.append(number)
            continue
        words, faults = word_spans(text, cuts_marks), set[str]()
        try:
            tags = None if spans is None else _tags(text, words, list(dict.fromkeys(spans)), faults)
        except ValueError as error:
            raise InputError(f"{source.place(number)}: {error}.") from None
        for fault in faults:
            faulty[fault].append(number)
        sentences.append(Sentence([text[start:end] for start, end in words], tags, number, number))
    if not sentences:
        raise InputError(f"{source.name} holds no annotated text.")
    if empty:
        note(f"{source.places(empty)}: left out, as empty.")
    for fault, numbers in sorted(faulty.items()):
        warn(f"{source.places(numbers)}: spans {fault}.")
    return sentences
