"""What the Python tokenizer does with each code point, as tables for the graph."""

import sys
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from data_prep.text.wordpiece import IDEOGRAPH, fold_case, is_invisible, is_punctuation

INVISIBLE, SPACE, ALONE, PUNCTUATION, CASED, CASE_IGNORABLE = (1 << bit for bit in range(6))


class CharacterTable(NamedTuple):
    """Runs of code points that behave alike, from `firsts[i]` on.

    Each becomes `counts[i]` characters: those from `replacements[offsets[i]]` on, or with offset 0, itself.
    """

    firsts: np.ndarray
    flags: np.ndarray
    counts: np.ndarray
    offsets: np.ndarray
    replacements: np.ndarray


def _behaviour(char: str, do_lower_case: bool) -> tuple[int, str | None]:
    """Its flags, and its replacement unless it stays."""
    if is_invisible(char):
        return INVISIBLE, ""
    if char.isspace():
        return SPACE, ""
    flags = ALONE * bool(IDEOGRAPH.match(char)) | PUNCTUATION * is_punctuation(char)
    if not do_lower_case:
        return flags, None
    # Python does not expose the two properties that decide a final sigma, but its own lower() shows them.
    if f"{char}Σ".lower().endswith("ς"):
        flags |= CASED
    elif f"A{char}Σ".lower().endswith("ς"):
        flags |= CASE_IGNORABLE
    folded = fold_case(char)
    return flags, None if folded == char else folded


@cache
def character_table(do_lower_case: bool) -> CharacterTable:
    runs, replacements, previous = [], [0], None
    for code, char in enumerate(map(chr, range(sys.maxunicode + 1))):
        if code >= 0x40000 and unicodedata.category(char) in ("Cn", "Co"):  # Most of the range, with nothing to learn.
            behaviour: tuple[int, str | None] = 0, None
        elif unicodedata.category(char) in ("Cn", "Co", "Cs"):
            behaviour = ALONE * bool(IDEOGRAPH.match(char)), None
        else:
            behaviour = _behaviour(char, do_lower_case)
        if behaviour != previous:
            flags, replacement = previous = behaviour
            runs.append(
                (code, flags, 1 if replacement is None else len(replacement), len(replacements) * bool(replacement))
            )
            replacements += map(ord, replacement or "")
    firsts, flags_column, counts, offsets = np.array(runs, np.int32).T
    return CharacterTable(firsts, flags_column, counts, offsets, np.array(replacements, np.int32))
