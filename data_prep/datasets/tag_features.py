"""Encodes tagged sentences as windows of features."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice

import numpy as np

from data_prep.datasets.tags import (
    UNJUDGED,
    Sentence,
    label_ids,
)
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.windows import best_windows, window_starts

_WINDOWS_PER_SLAB = 2048


def _passages(sentences: list[Sentence], document_context: bool) -> Iterator[list[Sentence]]:
    passage: list[Sentence] = []
    for sentence in sentences:
        if passage and not (document_context and sentence.document == passage[-1].document):
            yield passage
            passage = []
        passage.append(sentence)
    yield passage


def word_windows(pieces: list[list[int]], room: int) -> Iterator[tuple[list[int], np.ndarray, slice]]:
    """Splits the words' `pieces` into windows that overlap by half.

    Yields each window's tokens, the positions of the words that it tags, and the slice of those words.
    """
    tokens = list(chain.from_iterable(pieces))
    firsts = np.array([0, *accumulate(map(len, pieces))][:-1])
    starts = window_starts(len(tokens), room, room // 2)
    owners = best_windows(len(tokens), room, starts)[firsts]  # These never decrease, so the words stay in order.
    bounds = owners.searchsorted(np.arange(len(starts) + 1))
    for start, first, end in zip(starts, bounds, bounds[1:], strict=False):
        if first < end:
            yield tokens[start : start + room], 1 + firsts[first:end] - start, slice(first, end)


def _labelled_windows(
    passage: list[Sentence], ids: dict[str, int], tokenizer: Tokenizer, room: int
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """Yields each window's tokens, and the positions and label ids of the words that it tags."""
    unknown = [tokenizer.vocabulary.unknown_id]
    pieces = [tokenizer.encode_word(word) or unknown for sentence in passage for word in sentence.words]
    tag_ids: list[int] = []
    for sentence in passage:
        tag_ids += [ids[tag] for tag in sentence.tags] if sentence.tags else [0] * len(sentence.words)
    labels = np.array(tag_ids)
    return ((tokens, positions, labels[words]) for tokens, positions, words in word_windows(pieces, room))


def tagging_features(
    sentences: list[Sentence],
    labels: Sequence[str],
    tokenizer: Tokenizer,
    length: int,
    document_context: bool,
    for_training: bool = False,
) -> Iterator[Features]:
    """`label_mask` marks each word's first piece, exactly once, in the window that gives it the most context.

    For training, it leaves out the words that nobody judged.
    """
    ids = label_ids(labels) | {UNJUDGED: -1 if for_training else 0}
    template = tokenizer.vocabulary.template
    passages = _passages(sentences, document_context)
    windows = (
        window
        for passage in passages
        if any(s.words for s in passage)
        for window in _labelled_windows(passage, ids, tokenizer, template.room(length, 0))
    )
    while slab := list(islice(windows, _WINDOWS_PER_SLAB)):
        features = template.lay_out([(tokens, None) for tokens, _, _ in slab], length)
        targets, mask = np.zeros((2, len(slab), length), np.int32)
        for row, (_, positions, tags) in enumerate(slab):
            targets[row, positions] = np.maximum(tags, 0)
            mask[row, positions] = tags >= 0
        yield features | {"label_ids": targets, "label_mask": mask}
