"""Cuts tokenized documents into training sequences: sentence pairs, or full single segments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_prep.options import Options, count, share, switch
from data_prep.text.sequences import Features, Template, fit_pair
from data_prep.text.vocab import Vocab


class Pairing(Options):
    """Sequences"""

    max_seq_length: int = count(128, "Tokens in one record.", low=5, high=32768)
    dupe_factor: int = count(10, "Passes over the text, each with new pairs and masks. 1 with `mask_at_training`.")
    short_seq_prob: float = share(0.1, "The share of documents that are cut into shorter sequences.")
    next_sentence: bool = switch(True, "False writes full single sequences, with no next-sentence pairs.")


class Documents(NamedTuple):
    """Sentence `s` is `tokens[bounds[s]:bounds[s + 1]]`, and document `d` is sentences `firsts[d]` up to `ends[d]`.

    Documents that were cut from one long text share an origin.
    """

    bounds: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray
    origins: np.ndarray

    def end_of_run(self, document: np.ndarray, start: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The end of the shortest run of sentences from `start` that has `tokens` tokens, or else of the document."""
        end = self.bounds.searchsorted(self.bounds[start] + tokens)
        return np.minimum(np.maximum(end, start + 1), self.ends[document])


def with_long_sentences_cut(pool: Documents, room: int) -> Documents:
    """Cuts each sentence that is longer than `room` into pieces of a quarter of that, or its excess would be lost."""
    long = np.flatnonzero(np.diff(pool.bounds) > room)
    cuts = [np.arange(pool.bounds[at], pool.bounds[at + 1], max(room // 4, 1))[1:] for at in long]
    bounds = np.sort(np.concatenate([pool.bounds, *cuts]))
    firsts, ends = (bounds.searchsorted(pool.bounds[each]) for each in (pool.firsts, pool.ends))
    return Documents(bounds, firsts, ends, pool.origins)


def _random_below(limits: np.ndarray | int, size: int, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(size) * limits).astype(np.int64)


def _sentence_pairs(
    pool: Documents, document: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields the next pair of every unfinished document, until all are used up.

    The sentences that a random second text displaces begin the next pair.
    """
    bounds = pool.bounds
    total = len(pool.firsts)
    start = pool.firsts[document]
    while size := len(document):
        end = pool.end_of_run(document, start, target)
        split = start + 1 + _random_below(end - start - 1, size, rng)
        is_random = (split == end) | (rng.random(size) < 0.5)
        other = (document + 1 + _random_below(total - 1, size, rng)) % total
        random_start = pool.firsts[other] + _random_below(pool.ends[other] - pool.firsts[other], size, rng)
        random_end = pool.end_of_run(other, random_start, target - (bounds[split] - bounds[start]))
        second = bounds[np.where(is_random, random_start, split)], bounds[np.where(is_random, random_end, end)]
        same_origin = is_random & (pool.origins[other] == pool.origins[document])
        yield bounds[start], bounds[split], *second, is_random, same_origin
        start = np.where(is_random, split, end)
        unfinished = start < pool.ends[document]
        document, start, target = document[unfinished], start[unfinished], target[unfinished]


def _full_sequences(
    pool: Documents, document: np.ndarray, target: np.ndarray, room: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields every unfinished document's next sequence, as a pair with an empty second text.

    A sequence has as many whole sentences as fit. A longer sentence runs on into the next sequence.
    """
    bounds = pool.bounds
    start, stop = bounds[pool.firsts[document]], bounds[pool.ends[document]]
    while len(start):
        end = np.minimum(bounds[bounds.searchsorted(start + target, "right") - 1], stop)
        end = np.where(end > start, end, np.minimum(bounds[bounds.searchsorted(start, "right")], start + room))
        yield start, end, end, end, 0 * end, 0 * end
        unfinished = end < stop
        start, stop, target = end[unfinished], stop[unfinished], target[unfinished]


def choose_pairs(
    pool: Documents, num_own: int, pairing: Pairing, template: Template, rng: np.random.Generator
) -> np.ndarray:
    """Makes `dupe_factor` passes over the first `num_own` documents. All passes advance together, a pair at a time.

    The result is [pairs, 6]. A row holds the start and end of the first text and of the second, whether the second is
    random, and whether it is nonetheless from the first one's origin.
    """
    documents = np.repeat(np.arange(num_own), pairing.dupe_factor)
    room = template.room(pairing.max_seq_length, int(pairing.next_sentence))
    short = rng.random(len(documents)) < pairing.short_seq_prob
    targets = np.where(short, 2 + _random_below(room - 1, len(documents), rng), room)
    if pairing.next_sentence:
        steps = _sentence_pairs(pool, documents, targets, rng)
    else:
        steps = _full_sequences(pool, documents, targets, room)
    return np.concatenate([np.array(fields, np.int32) for fields in steps], axis=1).T


def row_dtype(vocab: Vocab) -> np.dtype:
    return np.dtype("<u2" if len(vocab) <= 1 << 16 else "<u4")


def build_rows(
    pairs: np.ndarray, tokens: np.ndarray, vocab: Vocab, pairing: Pairing, rng: np.random.Generator
) -> np.ndarray:
    """[pairs, max_seq_length + 3]: the ids, then the start of the second text, the length and the label.

    This compact form, of one size for all records, is what gets shuffled on disk. `tokens` has a margin of
    `max_seq_length` at each end, which `pairs` does not count.
    """
    length = pairing.max_seq_length
    paired = int(pairing.next_sentence)
    template = vocab.template
    first_start, first_end, second_start, second_end, is_random, _ = pairs.T
    first, second = fit_pair(first_end - first_start, second_end - second_start, template.room(length, paired))
    # Each excess token comes off the front or the back of its text, at even odds.
    first_start = first_start + rng.binomial(first_end - first_start - first, 0.5)
    second_start = second_start + rng.binomial(second_end - second_start - second, 0.5)
    second_columns = template.second_start(first)
    lengths = template.size(first, second, paired)

    # Each text is copied as a whole window of `tokens`, shifted so that the text lands in its own columns.
    windows = np.lib.stride_tricks.sliding_window_view(tokens, length)
    columns = np.arange(length, dtype=np.int32)
    ids = windows[length + second_start - second_columns]
    np.copyto(ids, windows[length + first_start - 1], where=columns < second_columns[:, None].astype(np.int32))
    rows = np.empty((len(pairs), length + 3), row_dtype(vocab))
    rows[:, :length] = template.pad
    np.copyto(rows[:, :length], ids, where=columns < lengths[:, None].astype(np.int32))
    for special_columns, token in template.special_tokens(first, second, paired):
        rows[np.arange(len(pairs)), special_columns] = token
    rows[:, length:] = np.stack([second_columns, lengths, is_random], axis=1)
    return rows


def features_of_rows(rows: np.ndarray, pairing: Pairing, template: Template) -> Features:
    second_columns, lengths, is_random = rows[:, -3:].T
    features = template.features(np.ascontiguousarray(rows[:, :-3]), second_columns, lengths)
    return features | {"next_sentence_labels": is_random} if pairing.next_sentence else features
