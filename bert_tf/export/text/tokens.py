"""Tokens in a graph, and the small operations on ragged data that every tokenizer needs."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import tensorflow as tf

from data_prep.text.wordpiece import MAX_WORD_CHARS

_BYTES_PER_TOKEN = 6  # This is a generous first guess, since English has about 4.5.
_GROWTH = 4  # A prefix that gave too few tokens grows by this factor.


class Tokens(NamedTuple):
    """All texts' tokens, end to end. Text `i` has `counts[i]` of them, from `firsts[i]` on.

    `starts` and `ends` are character offsets within a token's own text. Only `PlainTokenizer`, for a vocab.txt, sets
    `is_ideograph` and `is_punctuation`, which hold even where the token is [UNK].
    """

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    is_ideograph: tf.Tensor
    is_punctuation: tf.Tensor
    firsts: tf.Tensor
    counts: tf.Tensor


class Symbols(NamedTuple):
    """All texts' characters or bytes, end to end, at some step of tokenizing.

    Symbol `i` comes from the raw characters `starts[i]` to `ends[i]` of text `rows[i]`. An added token is one symbol,
    with the code -1 - id.
    """

    codes: tf.Tensor
    rows: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    def taken(self, indices: tf.Tensor) -> "Symbols":
        return Symbols(*(tf.gather(values, indices) for values in self))

    @property
    def begins_section(self) -> tf.Tensor:
        """Marks where a section begins. Sections end with each text and around each added token. No step spans two."""
        added = self.codes < 0
        return (self.rows != before(self.rows, -1)) | added | before(added, False)


def before(values: tf.Tensor, fill: object) -> tf.Tensor:
    """Returns each element's predecessor, and `fill` for the first."""
    return tf.concat([tf.constant([fill], values.dtype), values], 0)[:-1]


def after(values: tf.Tensor, fill: object) -> tf.Tensor:
    """Returns each element's successor, and `fill` for the last."""
    return tf.concat([values, tf.constant([fill], values.dtype)], 0)[1:]


def indices_of(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def spread(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Lays groups of these sizes end to end, and returns each member's group and its position within it.

    [2, 0, 1] gives [0, 0, 2] and [0, 1, 0].
    """
    ends = tf.cumsum(counts)
    members = tf.range(tf.reduce_sum(counts))
    groups = tf.searchsorted(ends, members, side="right")
    return groups, members - tf.gather(ends - counts, groups)


def decode(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns all texts' code points, end to end, and their row splits. A byte that is not UTF-8 becomes U+FFFD."""
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    return decoded.char_values, decoded.row_splits


def encode(codes: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(input_values=codes, input_splits=bounds, output_encoding="UTF-8")


def substrings(texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """`texts[rows[i]][starts[i]:ends[i]]`, counted in the characters that `decode` sees."""
    codes, bounds = decode(texts)
    owners, places = spread(ends - starts)
    picked = tf.gather(codes, tf.gather(tf.gather(bounds, rows) + starts, owners) + places)
    return encode(picked, tf.concat([[0], tf.cumsum(ends - starts)], 0))


def around(texts: tf.Tensor, tokens: Tokens, places: tf.Tensor, back: int, ahead: int) -> tf.Tensor:
    """[tokens]: each token's text from `back` characters before its offset in `places` to `ahead` after, clipped."""
    rows, _ = spread(tokens.counts)
    _, bounds = decode(texts)
    sizes = tf.gather(bounds[1:] - bounds[:-1], rows)
    return substrings(texts, rows, tf.maximum(places - back, 0), tf.minimum(places + ahead, sizes))


def has(flags: tf.Tensor, wanted: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(flags, wanted) != 0


def at(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`values[indices]`, with zeros for indices that are out of range."""
    padded = tf.concat([values, tf.zeros([1], values.dtype)], 0)
    return tf.gather(padded, tf.where((indices >= 0) & (indices < tf.size(values)), indices, tf.size(values)))


def count_by(groups: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
    """[total]: the number of elements in each group. Elements of a negative group are not counted."""
    return tf.math.unsorted_segment_sum(tf.ones_like(groups), groups, total)


def group_ids(begins: tf.Tensor) -> tf.Tensor:
    """Numbers the groups that begin at the true values, and returns each element's group."""
    return tf.cumsum(tf.cast(begins, tf.int32)) - 1


def reachable(starts: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Marks the elements on a path from one of `starts`. `steps[i]` follows `i`, and a path's end follows itself.

    This is pointer jumping: each round doubles the jumps' length, so a path of n elements takes about log n rounds.
    """

    def double(marks: tf.Tensor, jumps: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
        more = marks | (count_by(tf.where(marks, jumps, -1), tf.size(marks)) > 0)
        return more, tf.gather(jumps, jumps), tf.reduce_any(more != marks)

    shapes = (tf.TensorShape([None]), tf.TensorShape([None]), tf.TensorShape([]))
    first = starts, steps, tf.constant(True)
    return tf.while_loop(lambda *state: state[2], double, first, shape_invariants=shapes)[0]


class GraphTokenizer(ABC):
    @abstractmethod
    def __call__(self, texts: tf.Tensor) -> Tokens: ...

    @abstractmethod
    def settled_counts(self, texts: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        """[texts]: a lower bound on the number of tokens that would stay the same if the text went on."""

    def squeezed(self, texts: tf.Tensor) -> tf.Tensor:
        """A subclass may shorten the texts here, in ways that keep their token ids."""
        return texts

    def leading_ids(self, texts: tf.Tensor, wanted: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the ids of each text's first `wanted` tokens or more, end to end, and their counts.

        Only a prefix of each text is tokenized. It grows until `wanted` of its tokens are settled, which means that
        the rest of the text cannot change them, or until it is the whole text.
        """

        def read(texts: tf.Tensor, sizes: tf.Tensor, unsettled: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            texts = tf.where(unsettled, self.squeezed(tf.where(unsettled, texts, "")), texts)
            prefixes = tf.strings.substr(texts, tf.zeros_like(sizes), sizes)
            tokens = self(prefixes)
            settled = self.settled_counts(prefixes, tokens) >= wanted
            unsettled = ~settled & (tf.strings.length(texts) > sizes)
            return (
                texts,
                tf.where(unsettled, _GROWTH * sizes, sizes),
                unsettled,
                tokens.ids,
                tokens.counts,
                tf.constant(True),
            )

        sizes = tf.fill(tf.shape(texts), _BYTES_PER_TOKEN * (wanted + MAX_WORD_CHARS))
        nothing = tf.zeros([0], tf.int32)
        vector = tf.TensorShape([None])
        *_, ids, counts, _ = tf.while_loop(
            lambda texts, sizes, unsettled, ids, counts, has_read: ~has_read | tf.reduce_any(unsettled),
            read,
            (texts, sizes, tf.zeros_like(sizes, tf.bool), nothing, nothing, tf.constant(False)),
            shape_invariants=(*[vector] * 5, tf.TensorShape([])),
        )
        return ids, counts
