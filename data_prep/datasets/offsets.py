"""What a file's offsets count. That is settled once for the file, by the texts that they must fit."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from data_prep.io.console import InputError, note
from data_prep.text.wordpiece import UNSPACED

# Each unit's encoding, its bytes for one unit, and whether \r\n counts as one, as it does in a browser.
UNITS = {
    "characters": ("utf-32-le", 4, False),
    "utf16": ("utf-16-le", 2, False),
    "characters_lf": ("utf-32-le", 4, True),
    "utf16_lf": ("utf-16-le", 2, True),
    "bytes": ("utf-8", 1, False),
}
_CLEAR_SHARE = 0.8


class StatedSpan(NamedTuple):
    """What a file says of one span. It may leave out the `end`, or the span's own text."""

    text: str
    start: int
    end: int | None
    stated: str | None


def _is_plain(text: str) -> bool:
    return text.isascii() and "\r" not in text


@lru_cache(maxsize=len(UNITS))
def _indices(text: str, unit: str) -> dict[int, int]:
    """From each offset that lies between two characters to its index in the text."""
    encoding, size, joins_crlf = UNITS[unit]
    indices, offset = {0: 0}, 0
    for at, char in enumerate(text, 1):
        if not (joins_crlf and text.startswith("\r\n", at - 1)):
            offset += len(char.encode(encoding, "surrogatepass")) // size
            indices[offset] = at
    return indices


def located(claim: StatedSpan, unit: str) -> tuple[int, int]:
    """Its start and end in characters. An offset that the text does not have becomes -1."""
    start, end = claim.start, claim.end
    if unit != "characters" and not _is_plain(claim.text):
        indices = _indices(claim.text, unit)
        start, end = indices.get(start, -1), None if end is None else indices.get(end, -1)
    return start, start + len(claim.stated or "") if end is None else end


def says_the_same(found: str, stated: str) -> bool:
    """But for case and white space. Label Studio spells a line break in a span's text as a backslash and an n."""
    first, second = ("".join(each.replace("\\n", "").casefold().split()) for each in (found, stated))
    return first == second


def _fits(claim: StatedSpan, start: int, end: int) -> bool:
    """Whether that is the stated text, or with none, whole words."""
    text, found = claim.text, claim.text[start:end]
    if not 0 <= start < end <= len(text):
        return False
    if claim.stated is not None:
        return says_the_same(found, claim.stated)
    edges = (text[at - 1 : at + 1] for at in (start, end) if 0 < at < len(text))
    return found == found.strip() and not any(edge.isalnum() and not UNSPACED.search(edge) for edge in edges)


def find_unit(claims: Sequence[StatedSpan], name: str, of_tool: str | None = None) -> str:
    """That of the tool that wrote the file, if no other fits better. Else characters, unless another clearly does."""
    claims = [claim for claim in claims if not _is_plain(claim.text)]
    if all(claim.stated is not None and _fits(claim, *located(claim, "characters")) for claim in claims):
        return "characters"
    places = {unit: [located(claim, unit) for claim in claims] for unit in UNITS}
    fits = {
        unit: sum(_fits(claim, *place) for claim, place in zip(claims, places[unit], strict=True)) for unit in UNITS
    }
    best = max(UNITS, key=fits.__getitem__)
    if of_tool and fits[of_tool] == fits[best]:
        if fits[of_tool] > fits["characters"]:
            note(f"{name}: reading with `offset_unit={of_tool}`, as the tool that wrote it counts.")
        return of_tool
    if best != "characters" and fits[best] >= _CLEAR_SHARE * len(claims):
        note(
            f"{name}: reading with `offset_unit={best}`. Of {len(claims):,} spans where the unit may matter, "
            f"{fits[best]:,} fit that, and {fits['characters']:,} fit characters."
        )
        return best
    for unit in UNITS:
        moved = [
            (claim, place)
            for claim, place, usual in zip(claims, places[unit], places["characters"], strict=True)
            if place != usual
        ]
        if fits[unit] >= fits["characters"] and any(_fits(claim, *place) for claim, place in moved):
            raise InputError(
                f"{name}: the offsets fit `offset_unit={unit}` as well as `offset_unit=characters`, which Python and "
                "SQuAD's tools count. Name the right one."
            )
    return "characters"
