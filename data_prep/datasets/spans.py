"""Character spans to tagged words."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any, NamedTuple

from data_prep.datasets.cells import text_of, unpacked
from data_prep.datasets.conll import ABBREVIATIONS, OUTSIDE, Sentence
from data_prep.datasets.fields import Selection, is_descriptive
from data_prep.datasets.offsets import Claim, find_unit, located, says_the_same
from data_prep.datasets.tools import VERDICTS
from data_prep.io.console import InputError, note, some, warn
from data_prep.io.delimited import column_key
from data_prep.io.sources import Record, Source
from data_prep.io.tables import Table
from data_prep.text.wordpiece import UNSPACED, is_punctuation

_KEYS = ("spans", "entities", "label", "labels", "annotations")
# U.S., Jean-Paul or 3.5, as serving joins them.
_JOINED = re.compile(
    rf"\b(?:(?:[^\W\d]\.)+|(?i:{'|'.join(ABBREVIATIONS)})\.)(?!\w)|\b\w++(?:(?!['’][sS]\b|--)[^\w\s—/]{{1,2}}\w++)+"
)
_RARE = 0.005

# The names of each part of a span.
_PARTS = {
    "start": ("start", "startoffset", "begin"),
    "end": ("end", "endoffset"),
    "label": ("label", "labels", "type", "entity", "entitygroup", "tag"),
    "text": ("text", "word"),
    "other": ("answer", "tokenstart", "tokenend"),
}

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


def _span_parts(entry: Any, unknown: set[str]) -> Record:
    """From an object, or from a list of start, end and label. Adds what else it holds to `unknown`."""
    if not isinstance(entry, dict):
        entry = dict(zip(("start", "end", "label", "a fourth value"), entry, strict=False))
    values = {column_key(name): value for name, value in entry.items() if value is not None}
    keys = {part: next((name for name in names if name in values), "") for part, names in _PARTS.items()}
    known = {*keys.values(), *_PARTS["other"]} - (
        {"answer"} if values.get("answer", "accept") not in VERDICTS else set()
    )
    unknown.update(name for name in entry if column_key(name) in values.keys() - known and not is_descriptive(name))
    label = values[keys["label"] or "label"]
    if isinstance(label, list):
        unknown.update(["a second label"] * (len(label) > 1))
        label = label[0]
    start, end = (int(values[keys[part] or part]) for part in ("start", "end"))
    is_rejected = values.get("answer") in ("reject", "ignore")
    return {
        "start": start,
        "end": end,
        "label": text_of(label),
        "text": values.get(keys["text"]),
        "rejected": is_rejected,
    }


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
    """A row's spans are those in all of the `span_columns`."""
    source, rows, unknown, unstated = table.source, [], set[str](), []
    for number, cells in table.rows:
        if not isinstance(text := cells[text_at], str):
            raise InputError(f"{source.place(number)}: no {table.columns[text_at]!r} text. Fill it, or remove the row.")
        stated = [unpacked(cells[at]) for at in span_columns if cells[at] not in (None, "")]
        unstated += [str(number)] * (not stated)
        try:
            parts = [_span_parts(entry, unknown) for entries in stated for entry in entries]
        except (KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{source.place(number)}: a span needs a start, an end and a label ({error}).") from None
        claims = [
            (Claim(text, p["start"], p["end"], p["text"] and str(p["text"])), p["label"])
            for p in parts
            if not p["rejected"]
        ]
        rows.append((number, text, claims))
    if unstated:
        warn(f"{source.name}, {source.unit} {some(unstated)}: no spans are stated, which counts as no entities.")
    if unknown := unknown - set(selection.ignored):
        warn(
            f"{source.name}: its spans also hold {some(sorted(unknown), 8)}, which is not used, but may change what "
            "they mean. Every span is taught. If that is right, name such keys in `ignore_columns`."
        )
    unit = selection.offset_unit or find_unit([claim for *_, claims in rows for claim, _ in claims], source.name)

    def placed(number: int, claim: Claim, label: str) -> Span:
        start, end = located(claim, unit)
        if claim.stated and not says_the_same(claim.text[start:end], claim.stated):
            raise InputError(
                f"{source.place(number)}: a span says {claim.stated[:60]!r}, but its offsets "
                f"{claim.start} to {claim.end} hold {claim.text[start:end][:60]!r}. Mend it, or check `offset_unit`."
            )
        if not label:
            raise InputError(f"{source.place(number)}: a span has an empty label.")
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
            empty.append(str(number))
            continue
        words, faults = word_spans(text, cuts_marks), set[str]()
        try:
            tags = None if spans is None else _tags(text, words, list(dict.fromkeys(spans)), faults)
        except ValueError as error:
            raise InputError(f"{source.place(number)}: {error}.") from None
        for fault in faults:
            faulty[fault].append(str(number))
        sentences.append(Sentence([text[start:end] for start, end in words], tags, number, number))
    if not sentences:
        raise InputError(f"{source.name} holds no annotated text.")
    if empty:
        note(f"{source.name}, {source.unit} {some(empty)}: left out, as empty.")
    for fault, numbers in sorted(faulty.items()):
        warn(f"{source.name}, {source.unit} {some(numbers)}: spans {fault}.")
    return sentences
