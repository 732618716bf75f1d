"""Tabulates what the Python tokenizer does with each code point, so that the graph can do the same."""

import sys
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from data_prep.text.wordpiece import IDEOGRAPH, fold_case, is_invisible, is_punctuation

INVISIBLE, SPACE, CJK, PUNCTUATION, CASED, CASE_IGNORABLE = (1 << bit for bit in range(6))

Behaviour = tuple[int, str | None]  # A character's flags, and its replacement, which is None if it stays as it is.


class CharacterTable(NamedTuple):
    """A run-length encoding of all code points' behaviour. Run `i` starts at the code point `firsts[i]`.

    Each code point of that run has `flags[i]`, and is normalized to `counts[i]` characters. Those start at
    `replacements[offsets[i]]`. An offset of 0 means that the character stays as it is, or with a count of 0 is removed.
    """

    firsts: np.ndarray
    flags: np.ndarray
    counts: np.ndarray
    offsets: np.ndarray
    replacements: np.ndarray


def run_length_table(behaviours: Iterable[tuple[int, Behaviour]]) -> CharacterTable:
    """Encodes (code point, behaviour) pairs, which must come in ascending order."""
    runs = []
    replacements = [0]  # Offset 0 is reserved.
    previous = None
    for code, behaviour in behaviours:
        if behaviour != previous:
            flags, replacement = previous = behaviour
            count = 1 if replacement is None else len(replacement)
            offset = len(replacements) if replacement else 0
            runs.append((code, flags, count, offset))
            replacements += map(ord, replacement or "")
    firsts, flags_column, counts, offsets = np.array(runs, np.int32).T
    return CharacterTable(firsts, flags_column, counts, offsets, np.array(replacements, np.int32))


def _behaviour(char: str, do_lower_case: bool) -> Behaviour:
    if is_invisible(char):
        return INVISIBLE, ""
    if char.isspace():
        return SPACE, ""
    flags = CJK if IDEOGRAPH.match(char) else 0
    if is_punctuation(char):
        flags |= PUNCTUATION
    if not do_lower_case:
        return flags, None
    # Python does not expose the two properties that decide a final sigma, but its own lower() shows them.
    if f"{char}Σ".lower().endswith("ς"):
        flags |= CASED
    elif f"A{char}Σ".lower().endswith("ς"):
        flags |= CASE_IGNORABLE
    folded = fold_case(char)
    return flags, None if folded == char else folded


def _behaviours(do_lower_case: bool) -> Iterator[tuple[int, Behaviour]]:
    for code, char in enumerate(map(chr, range(sys.maxunicode + 1))):
        category = unicodedata.category(char)
        # Most of the range is unassigned or for private use, and this high up it holds no ideographs.
        if code >= 0x40000 and category in ("Cn", "Co"):
            yield code, (0, None)
        elif category in ("Cn", "Co", "Cs"):
            yield code, (CJK if IDEOGRAPH.match(char) else 0, None)
        else:
            yield code, _behaviour(char, do_lower_case)


@cache
def character_table(do_lower_case: bool) -> CharacterTable:
    return run_length_table(_behaviours(do_lower_case))
