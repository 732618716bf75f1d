"""The WordPiece tokenizer as graph ops, equal to the Python one in ids and offsets.

tensorflow-text's BERT tokenizers differ from the original on thousands of code points, and use ops that stock
TF Serving lacks. So characters are normalized by table, and only the WordPiece matching is tensorflow-text's.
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
_LONGEST_MATCHABLE_BYTES = 250  # This is the matcher's own limit on a vocabulary entry.
_SIGMA_LOOKS_PAST = characters.CASE_IGNORABLE | characters.INVISIBLE


def matchable(tokens: Sequence[str]) -> list[str]:
    """Replaces the entries that the matcher rejects (repeated, empty or very long) by ones that no word can equal."""
    ids = {token: index for index, token in enumerate(tokens)}
    return [
        token
        if ids[token] == index and 0 < len(token.removeprefix(CONTINUATION).encode()) <= _LONGEST_MATCHABLE_BYTES
        else f" {index}"
        for index, token in enumerate(tokens)
    ]


class PlainTokenizer(GraphTokenizer):
    """BERT's original tokenizer, for a model with a plain list of tokens as its vocabulary."""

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
        # 1. Look up each raw character's flags, and how many characters it is normalized to.
        codes, bounds = decode(limits.within_size_limit(texts))
        rows, places = spread(bounds[1:] - bounds[:-1])
        runs = self._runs(codes)
        flags, counts = tf.gather(table.flags, runs), tf.gather(table.counts, runs)
        is_ideograph = has(flags, characters.CJK)
        # A chunk lies between spaces, ideographs and the ends of its text.
        chunks = tf.cumsum(
            tf.cast(has(flags, characters.SPACE) | is_ideograph | before(is_ideograph, False) | (places == 0), tf.int32)
        )

        # 2. Normalize. `sources` holds the raw character that each normalized one comes from.
        sources, within = spread(counts)
        offsets = tf.gather(table.offsets, tf.gather(runs, sources))
        normalized = tf.where(offsets > 0, tf.gather(table.replacements, offsets + within), tf.gather(codes, sources))
        starts = tf.gather(places, sources)
        normalized_chunks = tf.gather(chunks, sources)
        ends = starts + 1
        if self.do_lower_case:
            normalized = tf.where(tf.gather(_final_sigmas(codes, flags, chunks), sources), _FINAL_SIGMA, normalized)
            # A stripped accent extends the end offset of the character before it.
            accents = indices_of((counts == 0) & ~has(flags, characters.SPACE | characters.INVISIBLE))
            letters = tf.gather(tf.cumsum(counts), accents)  # These count from 1, so that 0 means none.
            attached = tf.gather(tf.concat([[-1], normalized_chunks], 0), letters) == tf.gather(chunks, accents)
            reach = tf.where(attached, tf.gather(places, accents) + 1, 0)
            ends = tf.maximum(ends, tf.math.unsorted_segment_max(reach, letters - 1, tf.size(ends)))

        # 3. Split the chunks into words at punctuation, and the words into pieces.
        punctuation = has(tf.gather(table.flags, self._runs(normalized)), characters.PUNCTUATION)
        word_starts = indices_of(
            punctuation | before(punctuation, False) | (normalized_chunks != before(normalized_chunks, -1))
        )
        ids, sizes = self._pieces(normalized, tf.concat([word_starts, [tf.size(normalized)]], 0))

        # 4. The pieces cover the normalized characters without gaps, so their sizes give their offsets.
        last = tf.cumsum(sizes) - 1
        first = last + 1 - sizes
        first_sources = tf.gather(sources, first)
        per_text = tf.math.unsorted_segment_sum(tf.ones_like(ids), tf.gather(rows, first_sources), tf.size(texts))
        return Tokens(
            ids,
            tf.gather(starts, first),
            tf.gather(ends, last),
            tf.gather(is_ideograph, first_sources),
            tf.gather(punctuation, first),
            tf.cumsum(per_text, exclusive=True),
            per_text,
        )

    def settled_counts(self, texts: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        """Counts the tokens before the last character that is not case-ignorable, less one longest word's pieces.

        The last word may go on. How Σ lower-cases depends on the next letter, however many marks lie between.
        """
        codes, bounds = decode(texts)
        rows, places = spread(bounds[1:] - bounds[:-1])
        passed_over = has(tf.gather(self._table.flags, self._runs(codes)), _SIGMA_LOOKS_PAST)
        last = tf.math.unsorted_segment_max(tf.where(passed_over, 0, places), rows, tf.size(texts))
        owners, _ = spread(tokens.counts)
        return -MAX_WORD_CHARS + tf.math.unsorted_segment_sum(
            tf.cast(tokens.ends <= tf.gather(last, owners), tf.int32), owners, tf.size(texts)
        )

    def squeezed(self, texts: tf.Tensor) -> tf.Tensor:
        """Shortens the long runs that give few tokens: spaces, and the inside of a word that is too long to match."""
        texts = tf.strings.regex_replace(texts, r"[ \t\r\n]{8,}", " ")
        return tf.strings.regex_replace(texts, rf"\B[0-9A-Za-z]{{{MAX_WORD_CHARS},}}\B", "a" * MAX_WORD_CHARS)

    def _runs(self, codes: tf.Tensor) -> tf.Tensor:
        """Returns each code point's row in the character table."""
        return tf.searchsorted(self._table.firsts, codes, side="right") - 1

    def _pieces(self, normalized: tf.Tensor, word_bounds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each piece's id, and its length in normalized characters."""
        word_sizes = word_bounds[1:] - word_bounds[:-1]
        words = tf.where(word_sizes > MAX_WORD_CHARS, self.vocab.specials.unknown, encode(normalized, word_bounds))
        pieces = self._matcher.tokenize(words)
        ids = pieces.flat_values
        whole_word = tf.gather(word_sizes, spread(tf.cast(pieces.row_lengths(), tf.int32))[0])
        return ids, tf.where(ids == self.vocab.unknown_id, whole_word, tf.gather(self._piece_sizes, ids))


def _final_sigmas(codes: tf.Tensor, flags: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
    """Marks where Σ lower-cases to ς: after a cased letter and not before one, looking past marks and apostrophes."""
    counted = indices_of(~has(flags, _SIGMA_LOOKS_PAST))
    own = tf.gather(chunks, counted)
    cased = tf.where(has(tf.gather(flags, counted), characters.CASED), own, -1)
    final = (tf.gather(codes, counted) == _CAPITAL_SIGMA) & (before(cased, -1) == own) & (after(cased, -1) != own)
    return tf.math.unsorted_segment_sum(tf.cast(final, tf.int32), counted, tf.size(codes)) > 0
