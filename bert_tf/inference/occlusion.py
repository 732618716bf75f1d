"""Weighs words by occlusion: each is left out in turn, and its weight is how far the answer then falls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_prep.datasets.spans import word_spans

_TINY = 1e-30
_FILLER = "."  # Stands in for a text's only word, since an empty text gets no answer.


class Word(NamedTuple):
    """`input` is the place of its text among the example's texts."""

    input: int
    start: int
    end: int


def words_of(texts: Sequence[str]) -> list[Word]:
    return [Word(at, *span) for at, text in enumerate(texts) for span in word_spans(text, cuts_marks=False)]


def without(texts: Sequence[str], words: Sequence[Word]) -> list[str]:
    """The words are neighbours. One space goes with them, as if they had never been written."""
    changed = list(texts)
    for at in {word.input for word in words}:
        own = [word for word in words if word.input == at]
        before, after = texts[at][: own[0].start], texts[at][own[-1].end :]
        if before[-1:] in ("", " "):
            after = after.removeprefix(" ")
        changed[at] = before + after if (before + after).strip() else _FILLER
    return changed


def log_odds(probabilities: np.ndarray, label: int, are_exclusive: bool) -> np.ndarray:
    """[examples, labels] -> [examples]. A probability near 1 barely moves, where its log-odds still do."""
    own = probabilities[:, label]
    rest = np.delete(probabilities, label, axis=1).sum(axis=1) if are_exclusive else (1 - own).clip(1e-7)
    return np.log(own.clip(_TINY)) - np.log(rest.clip(_TINY))
