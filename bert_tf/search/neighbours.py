"""Nearest-neighbour search with Faiss: exact in a small index, and in a large one over the nearest IVF clusters."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import numpy as np

from bert_tf.lazy import faiss
from bert_tf.search.store import PASSAGE_BITS
from data_prep.io.console import InputError, progress

MOST_EXACT = 200_000  # An index of up to this many passages is searched exactly.
_SCANNED = 100_000  # In a larger index, a query scans about this many vectors.
_SAMPLES_PER_CLUSTER = 40
# For cosine similarity the vectors are normalized, so it equals the inner product.
_METRICS = {"cosine": "INNER_PRODUCT", "dot": "INNER_PRODUCT", "euclidean": "L2", "manhattan": "L1"}

Blocks = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]  # Yields the passages' numbers and their vectors.


def _trained_ivf_index(blocks: Blocks, count: int, size: int, metric: int) -> Any:
    clusters = round(math.sqrt(count))
    codes = "Flat" if metric == faiss.METRIC_L1 else "SQfp16"  # float16 halves the memory, but Faiss lacks it for L1.
    index = faiss.index_factory(size, f"IVF{clusters},{codes}", metric)
    index.cp.min_points_per_centroid = 1  # Otherwise Faiss prints a warning of its own.
    share = _SAMPLES_PER_CLUSTER * clusters / count
    rng = np.random.default_rng(0)
    index.train(np.concatenate([vectors[rng.random(len(vectors)) < share] for _, vectors in blocks()]))
    return index


class Neighbours:
    """A Faiss index over the passages' vectors. `numbers` has the passage number of each of its rows."""

    def __init__(self, index: Any, numbers: np.ndarray) -> None:
        self._index, self._numbers = index, numbers
        self.is_exact = isinstance(index, faiss.IndexFlat)

    @classmethod
    def build(cls, blocks: Blocks, count: int, size: int, similarity: str) -> Self:
        metric = getattr(faiss, f"METRIC_{_METRICS[similarity]}")
        numbers = [np.zeros(0, np.int64)]
        with progress("Preparing the vectors", count, " passages", leave=False) as bar:
            if count <= MOST_EXACT:
                index = faiss.IndexFlat(size, metric)
            else:
                index = _trained_ivf_index(blocks, count, size, metric)
            for block_numbers, vectors in blocks():
                index.add(vectors)
                numbers.append(block_numbers)
                bar.update(len(block_numbers))
        return cls(index, np.concatenate(numbers))

    @classmethod
    def read(cls, index_path: str, numbers_path: str) -> Self:
        index = faiss.read_index(index_path)
        numbers = np.fromfile(numbers_path, "<i8")
        if len(numbers) != index.ntotal:
            raise InputError(f"{numbers_path} is truncated. Copy the index again.")
        return cls(index, numbers)

    def write(self, index_path: str, numbers_path: str) -> None:
        faiss.write_index(self._index, index_path)
        self._numbers.astype("<i8").tofile(numbers_path)

    def rows_of(self, documents: Collection[int]) -> np.ndarray:
        """Returns a mask of the rows that belong to these documents, bool [passages]."""
        return np.isin(self._numbers >> PASSAGE_BITS, np.fromiter(documents, np.int64))

    def nearest(self, vector: np.ndarray, count: int, rows: np.ndarray | None = None) -> dict[int, float]:
        """Maps the nearest passages to their similarities, the best first. A distance is negated.

        `rows` is a mask from `rows_of`, which limits the search.
        """
        candidates = len(self._numbers) if rows is None else int(rows.sum())
        if not candidates:
            return {}
        settings = faiss.SearchParameters() if self.is_exact else faiss.SearchParametersIVF()
        if not self.is_exact:  # The fewer rows a filter leaves, the more clusters must be probed to find as many.
            clusters = self._index.nlist
            settings.nprobe = min(math.ceil(clusters * max(_SCANNED, 4 * count) / candidates), clusters)
        if rows is not None:  # The local variable keeps the selector alive during the search.
            settings.sel = selector = faiss.IDSelectorBitmap(np.packbits(rows, bitorder="little"))  # noqa: F841
        (scores,), (found,) = self._index.search(vector[None], min(count, candidates), params=settings)
        scores, found = scores[found >= 0], found[found >= 0]
        if self._index.metric_type != faiss.METRIC_INNER_PRODUCT:
            scores = -np.sqrt(scores) if self._index.metric_type == faiss.METRIC_L2 else -scores
        return dict(zip(self._numbers[found].tolist(), scores.tolist(), strict=True))
