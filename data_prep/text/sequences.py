"""The one rule for how texts are laid out in a sequence. Records and serving graphs both follow it.

Lengths may be integers, NumPy arrays or tensors. `paired` is 1 where there is a second text, and 0 otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Features = dict[str, np.ndarray]  # Name -> [records, ...]
SEQUENCE_INPUTS = ("input_ids", "input_mask", "segment_ids")


def fit_pair(first: Any, second: Any, room: Any, ops: Any = np, as_library: bool = False) -> tuple[Any, Any]:
    """The lengths of two texts, after the longer one has lost tokens until both fit in `room`.

    If both lose tokens and `room` is odd, the spare token goes to the first text. With `as_library` it goes, as in the
    `tokenizers` library, to the text that was longer, and on a tie to the second.
    """
    spare = ops.where(first > second, 1, 0) if as_library else 1
    kept_first = ops.minimum(first, ops.maximum(room - second, (room + spare) // 2))
    return kept_first, ops.minimum(second, room - kept_first)


def fit_columns(counts: Any, room: int, ops: Any = np) -> Any:
    """[rows, columns]: the texts' lengths, after the longest in each row have lost tokens until all fit in `room`."""
    total = ops.reduce_sum if hasattr(ops, "reduce_sum") else ops.sum
    caps = np.arange(1, room + 1, dtype=np.int32)
    fits = total(ops.minimum(counts[:, :, None], caps), axis=1) <= room  # [rows, caps]
    return ops.minimum(counts, total(ops.where(fits, 1, 0), axis=1, keepdims=True))


@dataclass(frozen=True)
class Template:
    """A sequence's layout: `start first separator`, or `start first separators second separator`, and then padding.

    `start`, `separator` and `pad` are token ids. `separators` is how many stand between the texts of a pair.
    """

    start: int
    separator: int
    pad: int = 0
    separators: int = 1
    second_segment: int = 1

    def room(self, length: int, paired: Any) -> Any:
        """How many tokens are left for the texts, after the special tokens."""
        return length - 2 - paired * self.separators

    def second_start(self, first: Any) -> Any:
        return 1 + first + self.separators

    def size(self, first: Any, second: Any, paired: Any) -> Any:
        return first + 2 + paired * (second + self.separators)

    def special_tokens(self, first: Any, second: Any, paired: Any) -> list[tuple[Any, int]]:
        """The column and the id of each special token."""
        between = [(first + 1 + paired * index, self.separator) for index in range(self.separators)]
        return [(0 * first, self.start), *between, (self.size(first, second, paired) - 1, self.separator)]

    def features(self, input_ids: np.ndarray, second_starts: np.ndarray, sizes: np.ndarray) -> Features:
        columns = np.arange(input_ids.shape[1], dtype=np.int32)
        real = columns < sizes[:, None]
        second = real & (columns >= second_starts[:, None]) if self.second_segment else np.zeros_like(real)
        return {"input_ids": input_ids, "input_mask": real.view(np.uint8), "segment_ids": second.view(np.uint8)}

    def lay_out(self, pairs: Sequence[tuple[Any, Any | None]], length: int) -> Features:
        """Builds the features of (first ids, second ids or None) pairs that already fit in `length`."""
        input_ids = np.full((len(pairs), length), self.pad, np.int32)
        counts = np.zeros((3, len(pairs)), np.int64)  # Its rows are the two texts' lengths, and `paired`.
        for row, (first, second) in enumerate(pairs):
            input_ids[row, 1 : 1 + len(first)] = first
            counts[0, row] = len(first)
            if second is not None:
                start = self.second_start(len(first))
                input_ids[row, start : start + len(second)] = second
                counts[1:, row] = len(second), 1
        for columns, token in self.special_tokens(*counts):
            input_ids[np.arange(len(pairs)), columns] = token
        return self.features(input_ids, self.second_start(counts[0]), self.size(*counts))
