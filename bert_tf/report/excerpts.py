"""Cuts a text into plain and marked pieces, and shortens a long one around its marks."""

from collections.abc import Sequence
from typing import NamedTuple

from bert_tf.report.content import SHOWN_CHARACTERS, Span, WeightedSpan

_AROUND = 100  # The characters that a longer text keeps on each side of a mark.
_MOST_MARKS = 12  # A longer text keeps only this many marks.


class Piece(NamedTuple):
    """`label` is None for plain text."""

    text: str
    label: str | None = None
    is_disputed: bool = False


def _shortened(text: str, head: int, tail: int) -> str:
    if len(text) <= head + tail:
        return text
    return f"{text[:head]}…{text[len(text) - tail :]}"


def excerpt(text: str, spans: Sequence[Span] = (), rivals: Sequence[Span] | None = None) -> list[Piece]:
    """`rivals` are the spans to compare with, such as the predicted ones. A span that they lack is disputed."""
    if not spans:
        return [Piece(_shortened(text, SHOWN_CHARACTERS, 0))]
    disputed = set() if rivals is None else set(spans) - set(rivals)
    around = len(text)
    if len(text) > SHOWN_CHARACTERS:
        around = _AROUND
        spans = sorted(spans, key=lambda span: span not in disputed)[:_MOST_MARKS]
    pieces: list[Piece] = []
    done = 0
    for span in sorted(spans):
        start, end, label = span
        pieces.append(Piece(_shortened(text[done:start], around if pieces else 0, around)))
        pieces.append(Piece(_shortened(text[max(start, done) : end], SHOWN_CHARACTERS, 0), label, span in disputed))
        done = max(done, end)
    return [*pieces, Piece(_shortened(text[done:], around, 0))]


def shaded(text: str, words: Sequence[WeightedSpan]) -> list[tuple[str, float]]:
    """Cuts the text's start into pieces, each with its weight. The text between the words has a weight of 0."""
    pieces, done = [], 0
    for start, end, weight in words:
        pieces += [(text[done:start], 0.0), (text[start:end], weight)]
        done = end
    return [*pieces, (_shortened(text, SHOWN_CHARACTERS, 0)[done:], 0.0)]
