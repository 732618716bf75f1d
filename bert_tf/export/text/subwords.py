"""The three ways to cut words into pieces, for all words at once.

Each takes symbols [n] and marks of the words' first symbols. It gives the pieces' ids, and their first symbols.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_tf.export.text.lookup import PairTable, Trie
from bert_tf.export.text.tokens import after, before, count_by, encode, indices_of, numbered, reached, spread
from bert_tf.export.text.wordpiece import matchable
from data_prep.text.vocab import CONTINUATION

_VECTOR = tf.TensorShape([None])
_UNKNOWN_PENALTY = 10.0


class WordPiece:
    def __init__(self, model: dict[str, Any]) -> None:
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        self._longest, self._unknown = model["max_input_chars_per_word"], model["unk_token"]
        self._unknown_id = model["vocab"][self._unknown]
        self._sizes = tf.constant([len(token.removeprefix(CONTINUATION)) for token in tokens])
        self._matcher = tensorflow_text.FastWordpieceTokenizer(
            matchable(tokens),
            max_bytes_per_word=4 * self._longest,
            token_out_type=tf.int32,
            no_pretokenization=True,
            unknown_token=self._unknown,
        )

    def __call__(self, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        bounds = tf.concat([indices_of(begins), [tf.size(codes)]], 0)
        word_sizes = bounds[1:] - bounds[:-1]
        pieces = self._matcher.tokenize(tf.where(word_sizes > self._longest, self._unknown, encode(codes, bounds)))
        ids, words = pieces.flat_values, spread(tf.cast(pieces.row_lengths(), tf.int32))[0]
        sizes = tf.where(ids == self._unknown_id, tf.gather(word_sizes, words), tf.gather(self._sizes, ids))
        return ids, tf.cumsum(sizes, exclusive=True)


def byte_characters() -> list[str]:
    """How byte-level vocabularies spell each byte: as itself if it is visible, and else from U+0100 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return [chr(256 + hidden.index(byte)) if byte in hidden else chr(byte) for byte in range(256)]


class BytePairs:
    """Its symbols are bytes. In each round, every word makes its best merge wherever that occurs."""

    def __init__(self, model: dict[str, Any]) -> None:
        ids = model["vocab"]
        merges = np.array([(ids[a], ids[b], ids[a + b]) for a, b in model["merges"]], np.int32).reshape(-1, 3)
        self._pairs, self._never = PairTable(merges[:, 0], merges[:, 1]), len(merges)
        self._ranks = tf.constant(np.append(self._never, self._pairs.order), tf.int32)
        self._merged = tf.constant(np.append(merges[:, 2], 0), tf.int32)
        self._of_byte = tf.constant([ids.get(char, 0) for char in byte_characters()])  # Some are in no UTF-8.

    def __call__(self, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = tf.size(codes)

        def merge(ids: tf.Tensor, firsts: tf.Tensor, words: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, ...]:
            following = tf.where(after(words, -1) == words, after(ids, -1), -1)
            ranks = tf.gather(self._ranks, self._pairs.find(ids, following) + 1)
            own = numbered(words != before(words, -1))
            best = tf.gather(tf.math.segment_min(ranks, own), own)
            finished = best == self._never
            chosen = (ranks == best) & ~finished
            # In a run such as "aaa" the pairs overlap, and every other one merges.
            runs = numbered(~(chosen & before(chosen, False)))
            places = tf.range(tf.size(ids))
            chosen &= (places - tf.gather(tf.math.segment_min(places, runs), runs)) % 2 == 0
            leaving = indices_of(finished)  # So that a long word does not keep all others in the loop.
            done = tf.tensor_scatter_nd_update(done, tf.gather(firsts, leaving)[:, None], tf.gather(ids, leaving))
            ids, kept = (
                tf.where(chosen, tf.gather(self._merged, ranks), ids),
                indices_of(~finished & ~before(chosen, False)),
            )
            return tf.gather(ids, kept), tf.gather(firsts, kept), tf.gather(words, kept), done

        start = tf.gather(self._of_byte, codes), tf.range(size), numbered(begins), tf.fill([size], -1)
        *_, done = tf.while_loop(lambda ids, *_: tf.size(ids) > 0, merge, start, shape_invariants=(_VECTOR,) * 4)
        firsts = indices_of(done >= 0)
        return tf.gather(done, firsts), firsts


class Unigram:
    """The likeliest cut of each word, by Viterbi's algorithm in float64, as the library computes it."""

    def __init__(self, model: dict[str, Any]) -> None:
        pieces, scores = zip(*model["vocab"], strict=True)
        self._trie, self._unknown = Trie([piece[::-1] for piece in pieces]), model["unk_id"]
        self._scores = tf.constant(np.array([-np.inf, *scores]))
        self._unknown_score = np.float64(min(scores) - _UNKNOWN_PENALTY)

    def __call__(self, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words, places = numbered(begins), tf.range(tf.size(codes))
        ending = tf.transpose(self._trie.matches(codes, words, -1))  # [symbols, length - 1]
        sizes = self._best_sizes(ending, indices_of(begins), count_by(words, tf.reduce_sum(tf.cast(begins, tf.int32))))
        previous = places - sizes
        is_first = tf.gather(begins, previous + 1)
        lasts = indices_of(reached(after(begins, True), tf.where(is_first, places, previous)))
        sizes = tf.gather(sizes, lasts)
        ids, firsts = tf.gather_nd(ending, tf.stack([lasts, sizes - 1], axis=1)), lasts + 1 - sizes
        kept = indices_of((ids >= 0) | before(ids >= 0, True) | tf.gather(begins, firsts))  # Unknown neighbours fuse.
        return tf.gather(tf.where(ids < 0, self._unknown, ids), kept), tf.gather(firsts, kept)

    def _best_sizes(self, ending: tf.Tensor, firsts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """[symbols]: the size of the last piece in the best cut of the word up to each symbol."""
        depth = self._trie.depth
        shortest = np.arange(depth) == 0

        def advance(
            step: tf.Tensor, places: tf.Tensor, left: tf.Tensor, recent: tf.Tensor, found: tf.TensorArray
        ) -> tuple:
            # `recent` [words, depth] holds the best scores that end 1, 2, ... symbols back.
            ids = tf.gather(ending, places)
            totals = recent + tf.where(shortest & (ids < 0), self._unknown_score, tf.gather(self._scores, ids + 1))
            best = tf.reduce_max(totals, axis=1, keepdims=True)
            sizes = tf.reduce_max(
                tf.where(totals == best, tf.range(1, depth + 1), 1), axis=1
            )  # The longest wins a tie.
            going, recent = indices_of(left > 1), tf.concat([best, recent[:, :-1]], 1)
            found = found.write(step, tf.stack([places, sizes], axis=1))
            return step + 1, tf.gather(places, going) + 1, tf.gather(left, going) - 1, tf.gather(recent, going), found

        recent = tf.tile(tf.constant(np.where(shortest, 0, -np.inf)[None]), [tf.size(firsts), 1])
        steps = tf.maximum(tf.reduce_max(lengths), 1)
        found = tf.TensorArray(tf.int32, steps, infer_shape=False, element_shape=[None, 2])
        shapes = (tf.TensorShape([]), _VECTOR, _VECTOR, tf.TensorShape([None, depth]), tf.TensorShape(None))
        *_, found = tf.while_loop(
            lambda step, *_: step < steps, advance, (0, firsts, lengths, recent, found), shape_invariants=shapes
        )
        pairs = tf.ensure_shape(found.concat(), [None, 2])
        return tf.scatter_nd(pairs[:, :1], pairs[:, 1], tf.shape(ending)[:1])
