"""Cuts tokenized documents into training sequences: sentence pairs, or full single segments."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from data_prep.sequences import Features, fit_pair, with_mask_and_segments
from data_prep.vocab import CLS, SEP, Vocab


@dataclass(frozen=True)
class Pairing:
    max_seq_length: int = 128
    dupe_factor: int = 10
    short_seq_prob: float = 0.1
    next_sentence: bool = True


class Document(NamedTuple):
    """Sentence `i` is `tokens[bounds[i]:bounds[i + 1]]`. Cuts of one long text share an `origin`."""

    bounds: list[int]
    origin: int


# The start and end of the first text and of the second, whether the second is random, and whether it is
# nonetheless from the first one's origin. A plain tuple, because there are hundreds of millions of them.
Pair = tuple[int, int, int, int, bool, bool]


def _end_of_run(bounds: list[int], start: int, tokens: int) -> int:
    """Where the shortest run of sentences from `start` with that many tokens, or else the document, ends."""
    return bisect_left(bounds, bounds[start] + tokens, start + 1, len(bounds) - 1)


def _target_length(room: int, pairing: Pairing, rng: random.Random) -> int:
    return rng.randint(2, room) if rng.random() < pairing.short_seq_prob else room


def _sentence_pairs(document: Document, pool: list[Document], pairing: Pairing, rng: random.Random) -> Iterator[Pair]:
    """One pass over a document. Sentences that a random second text displaces begin the next pair."""
    bounds, draw = document.bounds, rng.random
    target = _target_length(pairing.max_seq_length - 3, pairing, rng)
    start = 0
    while start < len(bounds) - 1:
        end = _end_of_run(bounds, start, target)
        split = start + 1 + int(draw() * (end - start - 1))
        if split < end and draw() < 0.5:
            yield bounds[start], bounds[split], bounds[split], bounds[end], False, False
            start = end
            continue
        other = document
        while other is document:
            other = pool[int(draw() * len(pool))]
            if len(pool) == 1:
                break
        first = int(draw() * (len(other.bounds) - 1))
        last = _end_of_run(other.bounds, first, target - (bounds[split] - bounds[start]))
        same_origin = other.origin == document.origin
        yield bounds[start], bounds[split], other.bounds[first], other.bounds[last], True, same_origin
        start = split


def _full_sequences(document: Document, pairing: Pairing, rng: random.Random) -> Iterator[Pair]:
    """One pass over a document: as many whole sentences as fit. A longer sentence runs on into the next."""
    bounds, room = document.bounds, pairing.max_seq_length - 2
    target = _target_length(room, pairing, rng)
    start = bounds[0]
    while start < bounds[-1]:
        end = bounds[bisect_left(bounds, start + target + 1) - 1]
        if end <= start:
            end = min(bounds[bisect_left(bounds, start + 1)], start + room)
        yield start, end, end, end, False, False
        start = end


def choose_pairs(documents: list[Document], pool: list[Document], pairing: Pairing, rng: random.Random) -> np.ndarray:
    """[pairs, fields of `Pair`] for `dupe_factor` passes. Random second texts come from `pool`."""
    passes = (
        _sentence_pairs(document, pool, pairing, rng)
        if pairing.next_sentence
        else _full_sequences(document, pairing, rng)
        for _ in range(pairing.dupe_factor)
        for document in documents
    )
    return np.fromiter(chain.from_iterable(chain.from_iterable(passes)), np.int32).reshape(-1, 6)


def row_dtype(vocab: Vocab) -> np.dtype:
    return np.dtype("<u2" if len(vocab) <= 1 << 16 else "<u4")


def build_rows(
    pairs: np.ndarray, tokens: np.ndarray, vocab: Vocab, pairing: Pairing, rng: np.random.Generator
) -> np.ndarray:
    """[pairs, max_seq_length + 3]: the ids, then the end of the first segment, the length and the label.

    This compact form, of one size for all records, is what gets shuffled on disk.
    """
    length, paired = pairing.max_seq_length, int(pairing.next_sentence)
    first_start, first_end, second_start, second_end, is_random, _ = pairs.T
    first, second = fit_pair(first_end - first_start, second_end - second_start, length - 2 - paired)
    # Each excess token comes off the front or the back of its text, at even odds.
    first_start = first_start + rng.binomial(first_end - first_start - first, 0.5)
    second_start = second_start + rng.binomial(second_end - second_start - second, 0.5)
    first_ends = first + 2
    lengths = first_ends + second + paired

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(tokens, length), length)
    columns = np.arange(length, dtype=np.int32)
    rows = np.empty((len(pairs), length + 3), row_dtype(vocab))
    rows[:, :length] = np.where(
        columns < first_ends[:, None], windows[length + first_start - 1], windows[length + second_start - first_ends]
    ) * (columns < lengths[:, None])
    index = np.arange(len(pairs))
    rows[:, 0] = vocab.special(CLS)
    rows[index, first_ends - 1] = rows[index, lengths - 1] = vocab.special(SEP)
    rows[:, length:] = np.stack([first_ends, lengths, is_random], axis=1)
    return rows


def features_of_rows(rows: np.ndarray, pairing: Pairing) -> Features:
    first_ends, lengths, is_random = rows[:, -3:].T
    features = with_mask_and_segments(np.ascontiguousarray(rows[:, :-3]), first_ends, lengths)
    return features | {"next_sentence_labels": is_random} if pairing.next_sentence else features
