"""The shared steps of occlusion, which weighs a word by how far the answer's score falls when it is left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_prep.datasets.spans import word_spans

_TINY = 1e-30
_FILLER = "."  # This replaces a text's only word, since an empty text gets no answer.


class Word(NamedTuple):
    """A word's character offsets. `input` is the index of its text among the example's texts."""

    input: int
    start: int
    end: int


def words_of(texts: Sequence[str]) -> list[Word]:
    """A punctuation mark counts as a word of its own, unless it is inside one such as U.S. or 3.5."""
    return [Word(at, *span) for at, text in enumerate(texts) for span in word_spans(text, cuts_marks=False)]


def without_words(texts: Sequence[str], words: Sequence[Word]) -> list[str]:
    """Removes a run of adjacent words from the texts. One space goes too, as if they had never been written."""
    changed = list(texts)
    for at in {word.input for word in words}:
        chosen = [word for word in words if word.input == at]
        before, after = texts[at][: chosen[0].start], texts[at][chosen[-1].end :]
        if before[-1:] in ("", " "):
            after = after.removeprefix(" ")
        changed[at] = before + after if (before + after).strip() else _FILLER
    return changed


def log_odds(probabilities: np.ndarray, label: int, are_exclusive: bool) -> np.ndarray:
    """[examples, labels] -> [examples]. A probability near 1 barely moves, while its log-odds still do."""
    chosen = probabilities[:, label]
    rest = np.delete(probabilities, label, axis=1).sum(axis=1) if are_exclusive else (1 - chosen).clip(1e-7)
    return np.log(chosen.clip(_TINY)) - np.log(rest.clip(_TINY))
