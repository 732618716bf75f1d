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

from bert_tf.export.text.characters import CharacterTable, run_length_table

SPACE, PUNCTUATION, LETTER, NUMBER, WORD, EXTENDS, CONTROL = (1 << bit for bit in range(7))
ITSELF = 0x10FFFF  # In a replacement this stands for the original character, so that all ideographs share one run.


class Normalizing(NamedTuple):
    """A normalizer as tables. `composed` holds (first, second, result) for the pairs of characters that become one."""

    table: CharacterTable
    composed: np.ndarray


def _characters() -> Iterator[str]:
    """Yields the characters to probe. Each also stands for the skipped code points that follow it.

    The library's Unicode may be newer than Python's, so unassigned code points are probed too.
    """
    blocks = range(0xD800), range(0xE000, 0x33480), range(0xE0000, 0xE01F1), (0xF0000, 0xFFFFE, 0x100000, 0x10FFFE)
    return map(chr, chain(*blocks))


def _word_count(splitter: Any, text: str) -> int:
    return len(splitter.pre_tokenize_str(text))


def _flags(char: str, is_byte_level: bool, bert: Any, byte_level: Any) -> int:
    """Classifies a character by its category, and by how the two pre-tokenizers split a text around it."""
    category = unicodedata.category(char)
    flags = 0
    if category[0] in "LM" or category in ("Nd", "Nl", "Pc"):
        flags |= WORD
    if category in ("Cc", "Cf", "Zl", "Zp") and char not in "\u200c\u200d":
        flags |= CONTROL  # No character extends the grapheme cluster of these.
    # Most characters are letters or for private use, and need no probing.
    if category in ("Lo", "Ll", "Lu"):
        return flags | LETTER
    if category == "Co":
        return flags
    flags |= {1: 0, 2: SPACE, 3: PUNCTUATION}[_word_count(bert, f"a{char}a")]
    if is_byte_level and not flags & SPACE:
        if _word_count(byte_level, f"a{char}") == 1:
            flags |= LETTER
        if _word_count(byte_level, f"1{char}") == 1:
            flags |= NUMBER
    return flags


@cache
def probe(steps: str, is_byte_level: bool) -> Normalizing:
    """Tabulates `steps`, which is a JSON list of normalizers that work character by character."""
    definition = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    definition["normalizer"] = {"type": "Sequence", "normalizers": json.loads(steps)}
    normalize = tokenizers.Tokenizer.from_str(json.dumps(definition)).normalizer.normalize_str
    by_cluster = '"Precompiled"' in steps  # SentencePiece's rules work on grapheme clusters.
    bert = pre_tokenizers.BertPreTokenizer()
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    behaviours = {}
    for char in _characters():
        flags = _flags(char, is_byte_level, bert, byte_level)
        result = normalize(char)
        # A short cluster is replaced as its first character is. So a character that vanishes after ª extends a cluster.
        if by_cluster and char > "\x7f" and ord(char) < 0x10000 and normalize(f"ª{char}") == "a" != "a" + result:
            flags |= EXTENDS
        behaviours[ord(char)] = flags, None if result == char else result.replace(char, chr(ITSELF))
    composed = _composed(normalize) if by_cluster else np.zeros((0, 3), np.int32)
    return Normalizing(run_length_table(behaviours.items()), composed)


def _composed(normalize: Any) -> np.ndarray:
    """Returns (first, second, result) for each base and combining mark that the normalizer turns into one character."""
    found = []
    for char in map(chr, range(0x3100)):
        parts = unicodedata.decomposition(char).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            first, second = (chr(int(part, 16)) for part in parts)
            for base in {first, first.upper()[:1]}:
                if len(result := normalize(base + second)) == 1 and result != normalize(base):
                    found.append((ord(base), ord(second), ord(result)))
    return np.array(sorted(set(found)), np.int32).reshape(-1, 3)
