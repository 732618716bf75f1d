"""The second half of Unicode's NFC as graph ops: canonical ordering, and then canonical composition."""

import sys
import unicodedata
from functools import cache

import numpy as np
import tensorflow as tf
from tokenizers import normalizers

from bert_tf.export.text.lookup import PairTable
from bert_tf.export.text.tokens import Symbols, before, group_ids, indices_of

_ROUNDS = 3  # No character decomposes into more than four.
_LAST_MARK = "\u0345"  # Every other mark sorts before it.
_SYLLABLES = range(0xAC00, 0xD7A4)  # Hangul syllables decompose by rule, so `decomposition` lists none.


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Returns rows of (code, combining class) for marks, and of (first, second, result) for compositions.

    The `tokenizers` library has an older Unicode than Python, so only the entries that it knows are kept.
    """
    decompose, compose = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
    marks, pairs = [], []
    for char in map(chr, range(min(0x30000, sys.maxunicode))):
        if unicodedata.combining(char) and (char == _LAST_MARK or decompose(_LAST_MARK + char)[0] != _LAST_MARK):
            marks.append((ord(char), unicodedata.combining(char)))
        parts = [int(part, 16) for part in unicodedata.decomposition(char).split() if not part.startswith("<")]
        if ord(char) in _SYLLABLES:
            letters = unicodedata.normalize("NFD", char)
            parts = [ord(unicodedata.normalize("NFC", letters[:-1])), ord(letters[-1])]
        if len(parts) == 2 and compose("".join(map(chr, parts))) == char:
            pairs.append((*parts, ord(char)))
    return np.array(marks, np.int32), np.array(sorted(pairs), np.int32)


class Composer:
    """Turns symbols in NFD into NFC."""

    def __init__(self) -> None:
        marks, pairs = _tables()
        self._marks = PairTable(marks[:, 0], 0 * marks[:, 0])
        self._classes = tf.constant(np.append(0, marks[:, 1]), tf.int32)
        self._pairs = PairTable(pairs[:, 0], pairs[:, 1])
        self._results = tf.constant(np.append(0, pairs[:, 2]), tf.int32)

    def _classes_of(self, symbols: Symbols) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each symbol's combining class and group. A group is a starter (class 0) with the marks after it."""
        classes = tf.gather(self._classes, self._marks.find(symbols.codes, 0 * symbols.codes) + 1)
        return classes, group_ids((classes == 0) | symbols.begins_section)

    def _composed_once(self, symbols: Symbols) -> Symbols:
        """Composes each starter with the first later symbol that pairs with it, and that no symbol between blocks."""
        classes, groups = self._classes_of(symbols)
        places = tf.range(tf.size(classes))
        previous = before(classes, 0)
        # A symbol can only join the starter of its predecessor's group.
        starters = before(tf.gather(tf.math.segment_min(places, groups), groups), 0)
        is_unblocked = ((previous == 0) | (previous < classes)) & ~symbols.begins_section
        pairs = self._pairs.find(tf.gather(symbols.codes, starters), tf.where(is_unblocked, symbols.codes, -1))
        # Of the symbols that could join a starter, the first does. The result replaces the starter.
        firsts = tf.math.unsorted_segment_min(places, tf.where(pairs >= 0, starters, -1), tf.size(places))
        joins = tf.gather(firsts, starters) == places
        joining = indices_of(joins)
        results = tf.gather(self._results, tf.gather(pairs, joining) + 1)
        codes = tf.tensor_scatter_nd_update(symbols.codes, tf.gather(starters, joining)[:, None], results)
        return symbols._replace(codes=codes).taken(indices_of(~joins))

    def __call__(self, symbols: Symbols) -> Symbols:
        classes, groups = self._classes_of(symbols)
        # Canonical ordering sorts each group's marks by their combining class.
        order = tf.argsort(tf.cast(groups, tf.int64) * 256 + tf.cast(classes, tf.int64), stable=True)
        symbols = symbols._replace(
            codes=tf.gather(symbols.codes, order)
        )  # As in `tokenizers`, the offsets do not move.
        for _ in range(_ROUNDS):
            symbols = self._composed_once(symbols)
        return symbols
