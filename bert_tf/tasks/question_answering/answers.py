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
    span: tuple[int, int] = 0, 0  # These are character offsets in the context.

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


class Answers(NamedTuple):
    """One question's candidates.

    `spans` have distinct texts, best first, and are empty if the context has no span. `null` is the empty answer,
    which is scored at [CLS].
    """

    spans: list[Candidate]
    null: Candidate

    @property
    def best_text(self) -> str:
        return self.spans[0].text if self.spans else ""

    @property
    def null_odds(self) -> float:
        """How far the empty answer's score leads the best span's."""
        return self.null.score - self.spans[0].score if self.spans else 1e6

    def chosen(self, threshold: float | None) -> Candidate:
        if not self.spans or (threshold is not None and self.null_odds > threshold):
            return self.null
        return self.spans[0]

    def text(self, threshold: float | None) -> str:
        return self.chosen(threshold).text


def _at_word_edge(text: str, places: Sequence[int]) -> np.ndarray:
    """Marks the offsets at which an answer may begin or end.

    It may not do so between two digits, or between two cased letters. Scripts without case may join words without
    spaces, so there any offset will do.
    """
    pairs = (set(map(unicodedata.category, text[at - 1 : at + 1])) if 0 < at < len(text) else {""} for at in places)
    return np.array([not (pair <= {"Lu", "Ll"} or pair == {"Nd"}) for pair in pairs], bool)


def find_answers(windows: Windows, starts: np.ndarray, ends: np.ndarray, count: int, max_length: int) -> Answers:
    """Returns the `count` best spans and the empty answer. `starts` and `ends` are logits [windows, length].

    Every span of whole words and up to `max_length` tokens competes. A span counts only in the
    window that gives its first token the most context.
    """
    encoding, offset = windows.encoding, windows.offset
    tokens = len(encoding.ids)
    owners = best_windows(tokens, windows.room, windows.starts)
    may_begin, may_end = (_at_word_edge(windows.context, places) for places in (encoding.starts, encoding.ends))
    found = []
    for index, first_token in enumerate(windows.starts):
        size = min(windows.room, tokens - first_token)
        if not size:  # An empty context has one window, with no token in it.
            continue
        own = slice(first_token, first_token + size)
        start = np.where((owners[own] == index) & may_begin[own], starts[index, offset : offset + size], -np.inf)
        end = np.where(may_end[own], ends[index, offset : offset + size], -np.inf)
        later_ends = np.lib.stride_tricks.sliding_window_view(np.append(end, [-np.inf] * (max_length - 1)), max_length)
        scores = (start[:, None] + later_ends).ravel()  # [size * max_length]
        keep = min(2 * count, len(scores))  # Twice as many are kept, since some spans will have the same text.
        for at in np.sort(np.argpartition(-scores, keep - 1)[:keep]).tolist():
            if scores[at] > -np.inf:
                first, extra = divmod(at, max_length)
                span = encoding.starts[first_token + first], encoding.ends[first_token + first + extra]
                logits = float(start[first]), float(end[first + extra])
                found.append(Candidate(windows.context[slice(*span)], *logits, index, span))
    distinct: dict[str, Candidate] = {}
    for candidate in sorted(found, key=lambda candidate: -candidate.score):
        distinct.setdefault(candidate.text, candidate)
    # The empty answer is scored in the window where it is least likely.
    null_window = int((starts[:, 0] + ends[:, 0]).argmin())
    null = Candidate("", float(starts[null_window, 0]), float(ends[null_window, 0]), null_window)
    return Answers(list(distinct.values())[:count], null)
