"""The WordPiece tokenizer as graph ops, equal to the Python one in ids and offsets.

tensorflow-text's BERT tokenizers differ from the original on thousands of code points, and use ops that stock
TF Serving lacks. So characters are normalised by table, and only the WordPiece matching is tensorflow-text's.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_tf.export import limits
from bert_tf.export.text import characters
from bert_tf.export.text.tokens import GraphTokenizer, Tokens, after, before, decode, encode, has, indices_of, spread
from data_prep.text.vocab import CONTINUATION, Vocab
from data_prep.text.wordpiece import MAX_WORD_CHARS

_CAPITAL_SIGMA, _FINAL_SIGMA = ord("Σ"), ord("ς")
_LONGEST_MATCHABLE_BYTES = 250  # The matcher's own limit on a vocabulary entry.
_SIGMA_LOOKS_PAST = characters.CASE_IGNORABLE | characters.INVISIBLE


def matchable(tokens: Sequence[str]) -> list[str]:
    """The matcher rejects repeated, empty and very long entries. Each gets a stand-in that no word can equal."""
    ids = {token: index for index, token in enumerate(tokens)}
    return [
        token
        if ids[token] == index and 0 < len(token.removeprefix(CONTINUATION).encode()) <= _LONGEST_MATCHABLE_BYTES
        else f" {index}"
        for index, token in enumerate(tokens)
    ]


class PlainTokenizer(GraphTokenizer):
    def __init__(self, vocab: Vocab, do_lower_case: bool) -> None:
        self.vocab, self.do_lower_case = vocab, do_lower_case
        self._table = characters.CharacterTable(*map(tf.constant, characters.character_table(do_lower_case)))
        self._piece_sizes = tf.constant(np.array([len(t.removeprefix(CONTINUATION)) for t in vocab.tokens], np.int32))
        self._matcher = tensorflow_text.FastWordpieceTokenizer(
            matchable(vocab.tokens),
            max_bytes_per_word=4 * MAX_WORD_CHARS,
            token_out_type=tf.int32,
            no_pretokenization=True,
            unknown_token=vocab.specials.unknown,
        )

    def __call__(self, texts: tf.Tensor) -> Tokens:
        table = self._table
        codes, bounds = decode(limits.readable(texts))
        rows, places = spread(bounds[1:] - bounds[:-1])
        runs = self._runs(codes)
        flags, counts = tf.gather(table.flags, runs), tf.gather(table.counts, runs)
        alone = has(flags, characters.ALONE)
        # A chunk lies between spaces, ideographs and the ends of its text.
        chunks = tf.cumsum(
            tf.cast(has(flags, characters.SPACE) | alone | before(alone, False) | (places == 0), tf.int32)
        )

        # From here on: the normalised characters, each with the raw character that is its source.
        sources, within = spread(counts)
        offsets = tf.gather(table.offsets, tf.gather(runs, sources))
        normal = tf.where(offsets > 0, tf.gather(table.replacements, offsets + within), tf.gather(codes, sources))
        starts, normal_chunks = tf.gather(places, sources), tf.gather(chunks, sources)
        ends = starts + 1
        if self.do_lower_case:
            normal = tf.where(tf.gather(_final_sigmas(codes, flags, chunks), sources), _FINAL_SIGMA, normal)
            # A stripped accent belongs to the character before it.
            accents = indices_of((counts == 0) & ~has(flags, characters.SPACE | characters.INVISIBLE))
            letters = tf.gather(tf.cumsum(counts), accents)  # Counted from 1, so that 0 is "none".
            attached = tf.gather(tf.concat([[-1], normal_chunks], 0), letters) == tf.gather(chunks, accents)
            reach = tf.where(attached, tf.gather(places, accents) + 1, 0)
            ends = tf.maximum(ends, tf.math.unsorted_segment_max(reach, letters - 1, tf.size(ends)))

        punctuation = has(tf.gather(table.flags, self._runs(normal)), characters.PUNCTUATION)
        word_starts = indices_of(
            punctuation | before(punctuation, False) | (normal_chunks != before(normal_chunks, -1))
        )
        ids, sizes = self._pieces(normal, tf.concat([word_starts, [tf.size(normal)]], 0))

        last = tf.cumsum(sizes) - 1  # The pieces tile the normalised characters.
        first = last + 1 - sizes
        first_sources = tf.gather(sources, first)
        per_text = tf.math.unsorted_segment_sum(tf.ones_like(ids), tf.gather(rows, first_sources), tf.size(texts))
        return Tokens(
            ids,
            tf.gather(starts, first),
            tf.gather(ends, last),
            tf.gather(alone, first_sources),
            tf.gather(punctuation, first),
            tf.cumsum(per_text, exclusive=True),
            per_text,
        )

    def settled_counts(self, texts: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        """The last word may go on. A Σ looks past marks for a letter, so all after the last one may change."""
        codes, bounds = decode(texts)
        rows, places = spread(bounds[1:] - bounds[:-1])
        passed_over = has(tf.gather(self._table.flags, self._runs(codes)), _SIGMA_LOOKS_PAST)
        last = tf.math.unsorted_segment_max(tf.where(passed_over, 0, places), rows, tf.size(texts))
        owners, _ = spread(tokens.counts)
        return -MAX_WORD_CHARS + tf.math.unsorted_segment_sum(
            tf.cast(tokens.ends <= tf.gather(last, owners), tf.int32), owners, tf.size(texts)
        )

    def squeezed(self, texts: tf.Tensor) -> tf.Tensor:
        """The same tokens, without the long runs that give few: spaces, and the inside of a word too long to match."""
        texts = tf.strings.regex_replace(texts, r"[ \t\r\n]{8,}", " ")
        return tf.strings.regex_replace(texts, rf"\B[0-9A-Za-z]{{{MAX_WORD_CHARS},}}\B", "a" * MAX_WORD_CHARS)

    def _runs(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._table.firsts, codes, side="right") - 1

    def _pieces(self, normal: tf.Tensor, word_bounds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each piece's id, and its length in normalised characters."""
        word_sizes = word_bounds[1:] - word_bounds[:-1]
        words = tf.where(word_sizes > MAX_WORD_CHARS, self.vocab.specials.unknown, encode(normal, word_bounds))
        pieces = self._matcher.tokenize(words)
        ids = pieces.flat_values
        whole_word = tf.gather(word_sizes, spread(tf.cast(pieces.row_lengths(), tf.int32))[0])
        return ids, tf.where(ids == self.vocab.unknown_id, whole_word, tf.gather(self._piece_sizes, ids))


def _final_sigmas(codes: tf.Tensor, flags: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
    """Where Σ lower-cases to ς: after a cased letter and not before one, looking past marks and apostrophes."""
    counted = indices_of(~has(flags, _SIGMA_LOOKS_PAST))
    own = tf.gather(chunks, counted)
    cased = tf.where(has(tf.gather(flags, counted), characters.CASED), own, -1)
    final = (tf.gather(codes, counted) == _CAPITAL_SIGMA) & (before(cased, -1) == own) & (after(cased, -1) != own)
    return tf.math.unsorted_segment_sum(tf.cast(final, tf.int32), counted, tf.size(codes)) > 0
