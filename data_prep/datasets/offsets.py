"""Detects the unit of a file's span offsets, once for the file, by how well the spans fit their texts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from data_prep.io.console import InputError, note
from data_prep.text.wordpiece import UNSPACED

# Each unit has an encoding, a size in bytes, and whether \r\n counts as one unit, as it does in a browser.
UNITS = {
    "characters": ("utf-32-le", 4, False),
    "utf16": ("utf-16-le", 2, False),
    "characters_lf": ("utf-32-le", 4, True),
    "utf16_lf": ("utf-16-le", 2, True),
    "bytes": ("utf-8", 1, False),
}
_CLEAR_SHARE = 0.8


class StatedSpan(NamedTuple):
    """A span as its file states it, with offsets in the file's unit.

    `text` is the whole text, and `stated` is the span's own. A file may leave out `end` or `stated`.
    """

    text: str
    start: int
    end: int | None
    stated: str | None


def _is_plain(text: str) -> bool:
    """Whether all units give the same offsets in this text."""
    return text.isascii() and "\r" not in text


@lru_cache(maxsize=len(UNITS))
def _indices(text: str, unit: str) -> dict[int, int]:
    """Maps each offset in `unit` that lies between two characters to its index in the text."""
    encoding, size, joins_crlf = UNITS[unit]
    indices, offset = {0: 0}, 0
    for at, char in enumerate(text, 1):
        if not (joins_crlf and text.startswith("\r\n", at - 1)):
            offset += len(char.encode(encoding, "surrogatepass")) // size
            indices[offset] = at
    return indices


def character_offsets(span: StatedSpan, unit: str) -> tuple[int, int]:
    """Returns the span's start and end in characters.

    In the conversion from another unit, an offset that lies within a character or outside the text becomes -1.
    """
    start, end = span.start, span.end
    if unit != "characters" and not _is_plain(span.text):
        indices = _indices(span.text, unit)
        start = indices.get(start, -1)
        if end is not None:
            end = indices.get(end, -1)
    if end is None:
        end = start + len(span.stated or "")
    return start, end


def says_the_same(found: str, stated: str) -> bool:
    """Compares texts, ignoring case and white space. Label Studio writes a line break as a backslash and an n."""
    first, second = ("".join(each.replace("\\n", "").casefold().split()) for each in (found, stated))
    return first == second


def _fits(span: StatedSpan, start: int, end: int) -> bool:
    """Whether these character offsets hold the stated text, or if none is stated, whole words."""
    text = span.text
    found = text[start:end]
    if not 0 <= start < end <= len(text):
        return False
    if span.stated is not None:
        return says_the_same(found, span.stated)
    edges = (text[at - 1 : at + 1] for at in (start, end) if 0 < at < len(text))
    return found == found.strip() and not any(edge.isalnum() and not UNSPACED.search(edge) for edge in edges)


def find_unit(spans: Sequence[StatedSpan], name: str, tool_unit: str | None = None) -> str:
    """Returns the unit of the spans' offsets. `name` is their file's name, for messages.

    `tool_unit` is the unit of the tool that wrote the file, and is chosen if no other fits better. Otherwise the unit
    is characters, unless another clearly fits better. An ambiguous file is refused.
    """
    spans = [span for span in spans if not _is_plain(span.text)]
    if all(span.stated is not None and _fits(span, *character_offsets(span, "characters")) for span in spans):
        return "characters"
    places = {unit: [character_offsets(span, unit) for span in spans] for unit in UNITS}
    fits = {unit: sum(_fits(span, *place) for span, place in zip(spans, places[unit], strict=True)) for unit in UNITS}
    best = max(UNITS, key=fits.__getitem__)
    if tool_unit and fits[tool_unit] == fits[best]:
        if fits[tool_unit] > fits["characters"]:
            note(f"{name}: reading with `offset_unit={tool_unit}`, as the tool that wrote it counts.")
        return tool_unit
    if best != "characters" and fits[best] >= _CLEAR_SHARE * len(spans):
        note(
            f"{name}: reading with `offset_unit={best}`. Of {len(spans):,} spans where the unit may matter, "
            f"{fits[best]:,} fit that, and {fits['characters']:,} fit characters."
        )
        return best
    for unit in UNITS:
        moved = [
            (span, place)
            for span, place, usual in zip(spans, places[unit], places["characters"], strict=True)
            if place != usual
        ]
        if fits[unit] >= fits["characters"] and any(_fits(span, *place) for span, place in moved):
            raise InputError(
                f"{name}: the offsets fit `offset_unit={unit}` as well as `offset_unit=characters`, which Python and "
                "SQuAD's tools count. Name the right one."
            )
    return "characters"
