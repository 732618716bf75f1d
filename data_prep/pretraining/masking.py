"""Chooses the tokens to predict, for many sequences at once. Runs when records are written, or in training."""

from dataclasses import dataclass

import numpy as np

from data_prep.console import InputError
from data_prep.sequences import Features
from data_prep.vocab import CLS, MASK, SEP, Vocab


@dataclass(frozen=True)
class Masking:
    """A chosen token becomes [MASK] or a random token at these rates, and otherwise stays as it is."""

    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    mask_token_prob: float = 0.8
    random_token_prob: float = 0.1

    def __post_init__(self) -> None:
        if self.mask_token_prob + self.random_token_prob > 1 + 1e-9:
            raise InputError(
                f"--mask_token_prob ({self.mask_token_prob}) and --random_token_prob "
                f"({self.random_token_prob}) add up to more than 1. Lower one of them."
            )


def _uniform(seed: list[int], first_row: int, rows: int, columns: int) -> np.ndarray:
    """[rows, columns] in [0, 1). A row's numbers depend on its index alone, however the rows are batched."""
    bits = np.random.PCG64(seed)
    bits.advance(first_row * columns)
    return np.random.Generator(bits).random((rows, columns))


def _word_sizes(candidate: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """[rows, length]: the pieces in the word that starts at each position, or 0 where none starts."""
    joined = np.zeros_like(candidate)
    joined[:, 1:] = continues[:, 1:] & candidate[:, 1:] & candidate[:, :-1]
    heads = np.flatnonzero(~joined)
    sizes = np.zeros(candidate.size, np.int32)
    sizes[heads] = np.diff(heads, append=candidate.size)
    return sizes.reshape(candidate.shape) * candidate


def _choose(sizes: np.ndarray, noise: np.ndarray, budget: np.ndarray) -> np.ndarray:
    """[rows, length] bool. Takes words in random order, and passes over those that exceed the budget left."""
    rows, length = sizes.shape
    # One sort of (noise, position) packed in an integer is several times as fast as argsort.
    position_bits = (length - 1).bit_length()
    keys = (noise * (1 << 31 - position_bits)).astype(np.uint32) << np.uint32(position_bits)
    keys |= np.arange(length, dtype=np.uint32)
    keys |= (sizes == 0).astype(np.uint32) << np.uint32(31)
    keys.sort(axis=1)
    chosen = np.zeros(rows * length, bool)
    flat_sizes, budget, active = sizes.ravel(), budget.copy(), np.arange(rows)
    for column in range(length):
        at = active * length + (keys[active, column] & np.uint32((1 << position_bits) - 1))
        size = flat_sizes[at]
        taken = size * (size <= budget[active])
        for piece in range(int(taken.max())):
            chosen[at[taken > piece] + piece] = True
        budget[active] -= taken
        active = active[(budget[active] > 0) & (size > 0)]
        if not len(active):
            break
    return chosen.reshape(rows, length)


def mask(features: Features, vocab: Vocab, masking: Masking, seed: list[int], first_row: int = 0) -> Features:
    """The features with some `input_ids` hidden, and with `masked_lm_positions`, `_ids` and `_weights`."""
    ids, real = features["input_ids"], features["input_mask"] != 0
    rows, length = ids.shape
    slots = masking.max_predictions_per_seq
    noise = _uniform(seed, first_row, rows, length + 2 * slots)
    order_noise, action, replacement = np.split(noise, [length, length + slots], axis=1)

    candidate = real & (ids != vocab.special(CLS)) & (ids != vocab.special(SEP))
    sizes = _word_sizes(candidate, vocab.continues_word[ids]) if masking.do_whole_word_mask else candidate
    budget = np.clip(np.rint(real.sum(axis=1) * masking.masked_lm_prob), 1, slots).astype(np.int32)
    chosen = _choose(sizes, order_noise, budget)

    row, position = np.nonzero(chosen)
    used = np.arange(slots) < np.bincount(row, minlength=rows)[:, None]  # [rows, slots]
    positions, targets = np.zeros((rows, slots), np.int32), np.zeros((rows, slots), ids.dtype)
    positions[used], targets[used] = position, ids[row, position]
    hidden = ids.copy()
    hidden[row, position] = np.select(
        [action[used] < masking.mask_token_prob, action[used] >= 1 - masking.random_token_prob],
        [vocab.special(MASK), (replacement[used] * len(vocab)).astype(np.int64)],
        targets[used],
    )
    return features | {
        "input_ids": hidden,
        "masked_lm_positions": positions,
        "masked_lm_ids": targets,
        "masked_lm_weights": used.astype(np.float32),
    }
