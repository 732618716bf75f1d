"""Chooses the tokens to predict, for many sequences at once. This runs when records are written, or in training."""

import numpy as np

from data_prep.io.console import InputError
from data_prep.options import Options, count, share, switch
from data_prep.text.sequences import Features
from data_prep.text.vocab import Vocab

_SLAB_TOKENS = 1 << 16  # Rows are masked in slabs that are small enough to stay in the CPU's cache.


class Masking(Options):
    """Masking"""

    max_predictions_per_seq: int = count(
        20, "The most tokens to predict in one sequence. Unless given, it grows with a length over 128."
    )
    masked_lm_prob: float = share(0.15, "The share of tokens to predict.")
    do_whole_word_mask: bool = switch(False, "Choose whole words, not single pieces.")
    mask_token_prob: float = share(0.8, "The share of chosen tokens that become [MASK].")
    random_token_prob: float = share(0.1, "The share that become a random token. The rest stay as they are.")

    def check(self) -> None:
        super().check()
        if self.mask_token_prob + self.random_token_prob > 1 + 1e-9:
            raise InputError(
                f"`mask_token_prob` ({self.mask_token_prob}) and `random_token_prob` "
                f"({self.random_token_prob}) add up to more than 1. Lower one of them."
            )


def _noise(seed: list[int], first_row: int, rows: int, columns: int) -> np.ndarray:
    """[rows, columns] of random uint32. A row's numbers depend on its index alone, however the rows are batched."""
    bits = np.random.PCG64(seed)
    draws = (columns + 1) // 2  # Each 64-bit draw gives two numbers.
    bits.advance(first_row * draws)
    return bits.random_raw((rows, draws)).view(np.uint32)[:, :columns]


def _word_sizes(candidate: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """[rows, length]: the number of pieces in the word that starts at each position, or 0 where none starts."""
    joined = np.zeros_like(candidate)
    joined[:, 1:] = continues[:, 1:] & candidate[:, 1:] & candidate[:, :-1]
    starts = np.flatnonzero(~joined)
    sizes = np.zeros(candidate.size, np.int32)
    sizes[starts] = np.diff(starts, append=candidate.size)
    return sizes.reshape(candidate.shape) * candidate


def _choose(sizes: np.ndarray, noise: np.ndarray, budget: np.ndarray) -> np.ndarray:
    """[rows, length] bool: the tokens to predict.

    Words are taken in random order, and those that exceed the remaining budget are skipped.
    """
    rows, length = sizes.shape
    # One sort of (noise, position) packed in an integer is several times as fast as argsort.
    position_bits = (length - 1).bit_length()
    keys = noise & np.uint32((1 << 31) - (1 << position_bits))
    keys |= np.arange(length, dtype=np.uint32)
    keys |= (sizes == 0).astype(np.uint32) << np.uint32(31)  # Positions where no word starts sort last.
    order = np.sort(keys, axis=1)
    if sizes.max() <= 1:  # No word can exceed the budget, so the `budget` smallest keys are chosen.
        return (keys <= order[np.arange(rows), np.minimum(budget, length) - 1, None]) & (sizes != 0)
    chosen = np.zeros(rows * length, bool)
    flat_sizes = sizes.ravel()
    budget = budget.copy()
    active = np.arange(rows)  # The rows that still have budget and words left.
    for column in range(length):
        at = active * length + (order[active, column] & np.uint32((1 << position_bits) - 1))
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
    """Returns the features with some `input_ids` masked, and with `masked_lm_positions`, `_ids` and `_weights`."""
    ids = features["input_ids"]
    real = features["input_mask"] != 0
    step = max(1, _SLAB_TOKENS // ids.shape[1])
    slabs = [
        _mask_slab(ids[at : at + step], real[at : at + step], vocab, masking, seed, first_row + at)
        for at in range(0, len(ids), step)
    ]
    return features | {name: np.concatenate([slab[name] for slab in slabs]) for name in slabs[0]}


def _mask_slab(
    ids: np.ndarray, real: np.ndarray, vocab: Vocab, masking: Masking, seed: list[int], first_row: int
) -> Features:
    rows, length = ids.shape
    slots = masking.max_predictions_per_seq
    noise = _noise(seed, first_row, rows, length + 2 * slots)
    order_noise, action, replacement = np.split(noise, [length, length + slots], axis=1)

    candidate = real & (ids != vocab.template.start) & (ids != vocab.template.separator)
    sizes = _word_sizes(candidate, vocab.continues_word[ids]) if masking.do_whole_word_mask else candidate
    budget = np.clip(np.rint(real.sum(axis=1) * masking.masked_lm_prob), 1, slots).astype(np.int32)
    chosen = _choose(sizes, order_noise, budget)

    flat_positions = np.flatnonzero(chosen)
    used = np.arange(slots) < np.count_nonzero(chosen, axis=1)[:, None]  # [rows, slots]
    masked_ids = ids.copy()
    action = action[used] / 2**32  # Uniform in [0, 1). It decides among [MASK], a random token and no change.
    tokens = masked_ids.reshape(-1)[flat_positions]
    positions = np.zeros((rows, slots), np.int32)
    targets = np.zeros((rows, slots), ids.dtype)
    positions[used] = flat_positions % length
    targets[used] = tokens
    tokens = np.where(action >= 1 - masking.random_token_prob, replacement[used] % len(vocab), tokens)
    masked_ids.reshape(-1)[flat_positions] = np.where(action < masking.mask_token_prob, vocab.mask_id, tokens)
    return {
        "input_ids": masked_ids,
        "masked_lm_positions": positions,
        "masked_lm_ids": targets,
        "masked_lm_weights": used.astype(np.float32),
    }
