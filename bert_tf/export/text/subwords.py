"""WordPiece, byte-level BPE and Unigram as graph ops, which cut all words into pieces at once.

Each is called with the symbols' `codes` [n], and with `begins` [n], which marks each word's first symbol. It returns
the pieces' ids, and the index of each piece's first symbol.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_tf.export.text.lookup import PairTable, Trie
from bert_tf.export.text.tokens import after, before, count_by, encode, group_ids, indices_of, reachable, spread
from bert_tf.export.text.wordpiece import matchable
from data_prep.text.vocab import CONTINUATION

_VECTOR = tf.TensorShape([None])
_UNKNOWN_PENALTY = 10.0  # As in `tokenizers`, an unknown character scores this far below the rarest piece.


class WordPiece:
    """Greedy longest-match pieces, by tensorflow-text's matcher. A word that it cannot match is one unknown token."""

    def __init__(self, model: dict[str, Any]) -> None:
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        self._longest = model["max_input_chars_per_word"]
        self._unknown = model["unk_token"]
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
        ids = pieces.flat_values
        words, _ = spread(tf.cast(pieces.row_lengths(), tf.int32))
        sizes = tf.where(ids == self._unknown_id, tf.gather(word_sizes, words), tf.gather(self._sizes, ids))
        return ids, tf.cumsum(sizes, exclusive=True)


def byte_characters() -> list[str]:
    """Returns how byte-level vocabularies spell each byte: as itself if it is visible, and else from U+0100 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return [chr(256 + hidden.index(byte)) if byte in hidden else chr(byte) for byte in range(256)]


class BytePairs:
    """Byte-level BPE. In each round, every word applies its lowest-ranked merge wherever that pair occurs."""

    def __init__(self, model: dict[str, Any]) -> None:
        ids = model["vocab"]
        merges = np.array([(ids[a], ids[b], ids[a + b]) for a, b in model["merges"]], np.int32).reshape(-1, 3)
        self._pairs = PairTable(merges[:, 0], merges[:, 1])
        self._no_merge = len(merges)  # This is the rank of a pair that has no merge.
        self._ranks = tf.constant(np.append(self._no_merge, self._pairs.order), tf.int32)
        self._merged = tf.constant(np.append(merges[:, 2], 0), tf.int32)
        # The vocabulary may lack the bytes that never occur in UTF-8.
        self._of_byte = tf.constant([ids.get(char, 0) for char in byte_characters()])

    def __call__(self, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = tf.size(codes)

        def merge(ids: tf.Tensor, firsts: tf.Tensor, words: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # `ids`, `firsts` and `words` describe the pieces of unfinished words. `done` [symbols] holds each finished
            # piece's id at its first symbol, and -1 elsewhere.
            following = tf.where(after(words, -1) == words, after(ids, -1), -1)
            ranks = tf.gather(self._ranks, self._pairs.find(ids, following) + 1)
            own = group_ids(words != before(words, -1))
            best = tf.gather(tf.math.segment_min(ranks, own), own)
            finished = best == self._no_merge
            chosen = (ranks == best) & ~finished
            # In a run such as "aaa" the pairs overlap, and every other one merges.
            runs = group_ids(~(chosen & before(chosen, False)))
            places = tf.range(tf.size(ids))
            chosen &= (places - tf.gather(tf.math.segment_min(places, runs), runs)) % 2 == 0
            # Finished words leave the loop, so that one long word does not keep all the others in it.
            leaving = indices_of(finished)
            done = tf.tensor_scatter_nd_update(done, tf.gather(firsts, leaving)[:, None], tf.gather(ids, leaving))
            # A merged piece replaces the left one of its pair, and the right one is dropped.
            ids = tf.where(chosen, tf.gather(self._merged, ranks), ids)
            kept = indices_of(~finished & ~before(chosen, False))
            return tf.gather(ids, kept), tf.gather(firsts, kept), tf.gather(words, kept), done

        start = tf.gather(self._of_byte, codes), tf.range(size), group_ids(begins), tf.fill([size], -1)
        *_, done = tf.while_loop(lambda ids, *_: tf.size(ids) > 0, merge, start, shape_invariants=(_VECTOR,) * 4)
        firsts = indices_of(done >= 0)
        return tf.gather(done, firsts), firsts


class Unigram:
    """Finds each word's likeliest segmentation by Viterbi's algorithm, in float64 as `tokenizers` does."""

    def __init__(self, model: dict[str, Any]) -> None:
        pieces, scores = zip(*model["vocab"], strict=True)
        self._trie = Trie([piece[::-1] for piece in pieces])  # Reversed pieces are found from their last symbol.
        self._unknown = model["unk_id"]
        self._scores = tf.constant(np.array([-np.inf, *scores]))
        self._unknown_score = np.float64(min(scores) - _UNKNOWN_PENALTY)

    def __call__(self, codes: tf.Tensor, begins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words = group_ids(begins)
        places = tf.range(tf.size(codes))
        # [symbols, depth]: the piece of each length that ends at each symbol, or -1.
        ending = tf.transpose(self._trie.matches(codes, words, direction=-1))
        sizes = self._best_sizes(ending, indices_of(begins), count_by(words, tf.reduce_sum(tf.cast(begins, tf.int32))))
        # Backtrack from each word's last symbol, to find the last symbol of each of its pieces.
        previous = places - sizes
        is_first = tf.gather(begins, previous + 1)
        lasts = indices_of(reachable(after(begins, True), tf.where(is_first, places, previous)))
        sizes = tf.gather(sizes, lasts)
        ids = tf.gather_nd(ending, tf.stack([lasts, sizes - 1], axis=1))
        firsts = lasts + 1 - sizes
        # Adjacent unknown characters of a word become one token.
        kept = indices_of((ids >= 0) | before(ids >= 0, True) | tf.gather(begins, firsts))
        return tf.gather(tf.where(ids < 0, self._unknown, ids), kept), tf.gather(firsts, kept)

    def _best_sizes(self, ending: tf.Tensor, firsts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Viterbi's forward pass, which advances all words by one symbol in each step.

        Returns [symbols]: the size of the last piece in the best segmentation of the word up to each symbol.
        """
        depth = self._trie.depth
        shortest = np.arange(depth) == 0

        def advance(
            step: tf.Tensor, places: tf.Tensor, remaining: tf.Tensor, recent: tf.Tensor, found: tf.TensorArray
        ) -> tuple:
            # `recent` [words, depth] holds the best scores that end 1, 2, ... symbols back.
            ids = tf.gather(ending, places)
            totals = recent + tf.where(shortest & (ids < 0), self._unknown_score, tf.gather(self._scores, ids + 1))
            best = tf.reduce_max(totals, axis=1, keepdims=True)
            # The longest piece wins a tie.
            sizes = tf.reduce_max(tf.where(totals == best, tf.range(1, depth + 1), 1), axis=1)
            unfinished = indices_of(remaining > 1)
            recent = tf.concat([best, recent[:, :-1]], 1)
            found = found.write(step, tf.stack([places, sizes], axis=1))
            return (
                step + 1,
                tf.gather(places, unfinished) + 1,
                tf.gather(remaining, unfinished) - 1,
                tf.gather(recent, unfinished),
                found,
            )

        recent = tf.tile(tf.constant(np.where(shortest, 0, -np.inf)[None]), [tf.size(firsts), 1])
        steps = tf.maximum(tf.reduce_max(lengths), 1)
        found = tf.TensorArray(tf.int32, steps, infer_shape=False, element_shape=[None, 2])
        shapes = (tf.TensorShape([]), _VECTOR, _VECTOR, tf.TensorShape([None, depth]), tf.TensorShape(None))
        *_, found = tf.while_loop(
            lambda step, *_: step < steps, advance, (0, firsts, lengths, recent, found), shape_invariants=shapes
        )
        pairs = tf.ensure_shape(found.concat(), [None, 2])
        return tf.scatter_nd(pairs[:, :1], pairs[:, 1], tf.shape(ending)[:1])
