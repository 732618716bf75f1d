"""Lays token ids out as the model reads them: `[CLS] first [SEP] second [SEP]`, padded with zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data_prep.vocab import CLS, SEP, Vocab

Features = dict[str, np.ndarray]  # Name -> [records, ...]


def fit_pair(first: Any, second: Any, room: Any, ops: Any = np) -> tuple[Any, Any]:
    """The lengths left when the longer text, or on a tie the second, loses tokens until both fit.

    `ops` is NumPy or TensorFlow, so that records and exports truncate by one rule.
    """
    kept_first = ops.minimum(first, ops.maximum(room - second, (room + 1) // 2))
    return kept_first, ops.minimum(second, room - kept_first)


def with_mask_and_segments(input_ids: np.ndarray, first_ends: np.ndarray, lengths: np.ndarray) -> Features:
    """`first_ends` counts the tokens through the first [SEP], and `lengths` all real tokens."""
    columns = np.arange(input_ids.shape[1], dtype=np.int32)
    real = columns < lengths[:, None]
    second = real & (columns >= first_ends[:, None])
    return {"input_ids": input_ids, "input_mask": real.view(np.uint8), "segment_ids": second.view(np.uint8)}


def lay_out(pairs: Sequence[tuple[Any, Any | None]], vocab: Vocab, length: int) -> Features:
    """Features for (first ids, second ids or None) pairs that already fit in `length`."""
    input_ids = np.zeros((len(pairs), length), np.int32)
    first_ends = np.array([len(first) + 2 for first, _ in pairs])
    lengths = first_ends + np.array([0 if second is None else len(second) + 1 for _, second in pairs])
    for row, (first, second) in zip(input_ids, pairs, strict=True):
        row[1 : len(first) + 1] = first
        if second is not None:
            row[len(first) + 2 : len(first) + 2 + len(second)] = second
    rows = np.arange(len(pairs))
    input_ids[:, 0] = vocab.special(CLS)
    input_ids[rows, first_ends - 1] = input_ids[rows, lengths - 1] = vocab.special(SEP)
    return with_mask_and_segments(input_ids, first_ends, lengths)
