"""Turns the logits of a question's windows into its best answers."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_prep.datasets.squad import Windows
from data_prep.text.windows import best_windows


class Candidate(NamedTuple):
    text: str
    start_logit: float
    end_logit: float
    window: int = 0
    span: tuple[int, int] = 0, 0  # In characters.

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


class Answers(NamedTuple):
    """`spans` are distinct texts, best first, and empty if the context has no span. `null` is [CLS]."""

    spans: list[Candidate]
    null: Candidate

    @property
    def best_text(self) -> str:
        return self.spans[0].text if self.spans else ""

    @property
    def null_odds(self) -> float:
        return self.null.score - self.spans[0].score if self.spans else 1e6

    def chosen(self, threshold: float | None) -> Candidate:
        return self.null if not self.spans or (threshold is not None and self.null_odds > threshold) else self.spans[0]

    def text(self, threshold: float | None) -> str:
        return self.chosen(threshold).text


def _at_word_edge(text: str, places: Sequence[int]) -> np.ndarray:
    """No edge lies between two digits, or two letters of a script with case. Others join words without spaces."""
    pairs = (set(map(unicodedata.category, text[at - 1 : at + 1])) if 0 < at < len(text) else {""} for at in places)
    return np.array([not (pair <= {"Lu", "Ll"} or pair == {"Nd"}) for pair in pairs], bool)


def find_answers(windows: Windows, starts: np.ndarray, ends: np.ndarray, count: int, max_length: int) -> Answers:
    """`starts` and `ends` are logits [windows, length].

    Every span of whole words and up to `max_length` tokens competes. A span counts only in the
    window that gives its first token the most context.
    """
    encoding, offset = windows.encoding, windows.offset
    tokens = len(encoding.ids)
    owners = best_windows(tokens, windows.room, windows.starts)
    begins, closes = (_at_word_edge(windows.context, places) for places in (encoding.starts, encoding.ends))
    found = []
    for index, first_token in enumerate(windows.starts if tokens else ()):
        size = min(windows.room, tokens - first_token)
        start, end = starts[index, offset : offset + size], ends[index, offset : offset + size]
        own = slice(first_token, first_token + size)
        start, end = np.where((owners[own] == index) & begins[own], start, -np.inf), np.where(closes[own], end, -np.inf)
        later_ends = np.lib.stride_tricks.sliding_window_view(np.append(end, [-np.inf] * (max_length - 1)), max_length)
        scores = (start[:, None] + later_ends).ravel()  # [size * max_length]
        keep = min(2 * count, len(scores))  # Some will spell the same text.
        for at in np.sort(np.argpartition(-scores, keep - 1)[:keep]).tolist():
            if scores[at] > -np.inf:
                first, extra = divmod(at, max_length)
                span = encoding.starts[first_token + first], encoding.ends[first_token + first + extra]
                logits = float(start[first]), float(end[first + extra])
                found.append(Candidate(windows.context[slice(*span)], *logits, index, span))
    distinct: dict[str, Candidate] = {}
    for candidate in sorted(found, key=lambda candidate: -candidate.score):
        distinct.setdefault(candidate.text, candidate)
    weakest = int((starts[:, 0] + ends[:, 0]).argmin())  # The window that is surest of holding an answer.
    null = Candidate("", float(starts[weakest, 0]), float(ends[weakest, 0]), weakest)
    return Answers(list(distinct.values())[:count], null)
