"""Splits a document into passages that a model reads whole."""

import re
from bisect import bisect_left
from itertools import pairwise

from data_prep.text.tokenizer import Tokenizer

# In order of preference, a passage ends at the end of a paragraph, a sentence, a line or a word.
_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"[.!?…।؟][\"'”’)\]]*\s|[。！？]", r"\n", r"\s")]


def _best_break(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest


def passages_of(text: str, tokenizer: Tokenizer, room: int) -> list[str]:
    """Splits a text into passages of up to `room` tokens, which concatenate to the text again.

    Each ends at the best break in its second half.
    """
    if len(tokenizer.encode(text)) <= room:
        return [text]
    starts = tokenizer.encode_with_offsets(text).starts
    cuts = [0]  # These are character offsets.
    first = 0  # The current passage starts at this token.
    while first + room < len(starts):
        cuts.append(_best_break(text, starts[first + room // 2], starts[first + room]))
        first = max(bisect_left(starts, cuts[-1]), first + 1)
    return [text[start:end] for start, end in pairwise([*cuts, len(text)]) if end > start]
