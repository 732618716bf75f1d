"""Learns what a `tokenizer.json` does with each character by asking the library, so that the graph does the same."""

import json
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from tokenizers import pre_tokenizers

from bert_tf.export.text.characters import CharacterTable

SPACE, PUNCTUATION, LETTER, NUMBER, WORD, EXTENDS, CONTROL = (1 << bit for bit in range(7))
ITSELF = 0x10FFFF  # In a replacement, so that all ideographs share one.


class Normalizing(NamedTuple):
    """`composed` holds (first, second, result) for the pairs of characters that become one."""

    table: CharacterTable
    composed: np.ndarray


def _characters() -> Iterator[str]:
    """The library's Unicode may be newer than Python's, so unnamed ones count too. The last stands for all above it."""
    blocks = range(0xD800), range(0xE000, 0x33480), range(0xE0000, 0xE01F1), (0xF0000, 0xFFFFE, 0x100000, 0x10FFFE)
    return map(chr, chain(*blocks))


def _words(splitter: Any, text: str) -> int:
    return len(splitter.pre_tokenize_str(text))


def _flags(char: str, is_byte_level: bool, bert: Any, pieces: Any) -> int:
    category = unicodedata.category(char)
    flags = WORD * (category[0] in "LM" or category in ("Nd", "Nl", "Pc"))
    flags |= CONTROL * (category in ("Cc", "Cf", "Zl", "Zp") and char not in "\u200c\u200d")  # Nothing extends these.
    if category in ("Lo", "Ll", "Lu", "Co"):  # Most characters, and none of them a doubt.
        return flags | LETTER * (category != "Co")
    flags |= {1: 0, 2: SPACE, 3: PUNCTUATION}[_words(bert, f"a{char}a")]
    if is_byte_level and not flags & SPACE:
        flags |= LETTER * (_words(pieces, f"a{char}") == 1) | NUMBER * (_words(pieces, f"1{char}") == 1)
    return flags


def _table(behaviours: dict[int, tuple[int, str | None]]) -> CharacterTable:
    runs, replacements, previous = [], [0], None
    for code, behaviour in behaviours.items():
        flags, text = behaviour
        if behaviour != previous:
            runs.append((code, flags, 1 if text is None else len(text), len(replacements) * bool(text)))
            replacements += map(ord, text or "")
        previous = behaviour
    firsts, flags_column, counts, offsets = np.array(runs, np.int32).T
    return CharacterTable(firsts, flags_column, counts, offsets, np.array(replacements, np.int32))


@cache
def probe(steps: str, is_byte_level: bool) -> Normalizing:
    """`steps` is a JSON list of normalizers that work character by character."""
    definition = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    definition["normalizer"] = {"type": "Sequence", "normalizers": json.loads(steps)}
    normalize = tokenizers.Tokenizer.from_str(json.dumps(definition)).normalizer.normalize_str
    by_cluster = '"Precompiled"' in steps
    bert, pieces = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.ByteLevel(add_prefix_space=False)
    behaviours = {}
    for char in _characters():
        flags, result = _flags(char, is_byte_level, bert, pieces), normalize(char)
        # A short cluster is replaced as its first character is, which shows what may extend one.
        if by_cluster and char > "\x7f" and ord(char) < 0x10000 and normalize(f"ª{char}") == "a" != "a" + result:
            flags |= EXTENDS
        behaviours[ord(char)] = flags, None if result == char else result.replace(char, chr(ITSELF))
    return Normalizing(_table(behaviours), _composed(normalize) if by_cluster else np.zeros((0, 3), np.int32))


def _composed(normalize: Any) -> np.ndarray:
    found = []
    for char in map(chr, range(0x3100)):
        parts = unicodedata.decomposition(char).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            first, second = (chr(int(part, 16)) for part in parts)
            for base in {first, first.upper()[:1]}:
                if len(result := normalize(base + second)) == 1 and result != normalize(base):
                    found.append((ord(base), ord(second), ord(result)))
    return np.array(sorted(set(found)), np.int32).reshape(-1, 3)
