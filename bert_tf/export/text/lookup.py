"""Look-ups by binary search in constants, so that an export needs no tables to initialise."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.export.text.tokens import at

_BASE = 1 << 21  # This exceeds every code point and every id, so that a pair packs into one int64 key.


class PairTable:
    """A sorted table of integer pairs. `order` maps an index in the table to the pair's index as it was given."""

    def __init__(self, firsts: np.ndarray, seconds: np.ndarray) -> None:
        keys = np.asarray(firsts, np.int64) * _BASE + np.asarray(seconds, np.int64)
        self.order = np.argsort(keys, kind="stable")
        self._keys = tf.constant(np.append(keys[self.order], np.iinfo(np.int64).max))

    def find(self, firsts: tf.Tensor, seconds: tf.Tensor) -> tf.Tensor:
        """Returns each pair's index in the sorted table, or -1. A pair with a negative number is never found."""
        keys = tf.cast(firsts, tf.int64) * _BASE + tf.cast(seconds, tf.int64)
        places = tf.searchsorted(self._keys, keys)
        return tf.where((tf.gather(self._keys, places) == keys) & (firsts >= 0) & (seconds >= 0), places, -1)


class Trie:
    """Finds words in a row of code points. Node 0 is the root, and node `i + 1` the end of edge `i`."""

    def __init__(self, words: Sequence[str]) -> None:
        sizes = np.array([len(word) for word in words])
        codes = np.frombuffer("".join(words).encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
        firsts = np.cumsum(sizes) - sizes
        nodes = np.zeros(len(words), np.int64)  # The node that each word has reached.
        edges = np.zeros(0, np.int64)  # An edge is a packed pair of its parent node and its code point.
        self.depth = int(sizes.max())
        for level in range(self.depth):  # Later levels have later parents, so the edges come out sorted.
            longer = sizes > level
            new, which = np.unique(nodes[longer] * _BASE + codes[firsts[longer] + level], return_inverse=True)
            nodes[longer] = 1 + len(edges) + which
            edges = np.concatenate([edges, new])
        words_at = np.full(len(edges) + 1, -1, np.int32)
        words_at[nodes] = np.arange(len(words))
        self._edges = PairTable(*np.divmod(edges, _BASE))
        self._words = tf.constant(np.append(-1, words_at[1:]), tf.int32)  # The word that ends at each node, or -1.

    def matches(self, codes: tf.Tensor, groups: tf.Tensor, direction: int) -> tf.Tensor:
        """Walks the trie from every position at once, forwards (`direction` 1) or backwards (-1).

        Returns [depth, codes]: the index of the word of each length that is read from each position, or -1.
        A word must lie within one of the `groups`.
        """
        places = tf.range(tf.size(codes))

        def walk(level: tf.Tensor, nodes: tf.Tensor, found: tf.TensorArray) -> tuple:
            ahead = places + direction * level
            # `at` gives 0 past either end. Adding 1 keeps that apart from the first group.
            edges = self._edges.find(nodes, tf.where(at(groups + 1, ahead) == groups + 1, at(codes, ahead), -1))
            return level + 1, tf.where(edges < 0, -1, edges + 1), found.write(level, tf.gather(self._words, edges + 1))

        found = tf.TensorArray(tf.int32, self.depth, infer_shape=False)
        shapes = (tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None))
        *_, found = tf.while_loop(
            lambda level, *_: level < self.depth, walk, (0, 0 * places, found), shape_invariants=shapes
        )
        return tf.reshape(found.stack(), [self.depth, tf.size(codes)])
