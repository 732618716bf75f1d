"""The nearest vectors, by Faiss: exactly among few, and among many in the clusters that lie nearest to the query."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import numpy as np

from bert_tf.lazy import faiss
from bert_tf.search.store import PASSAGE_BITS
from data_prep.io.console import InputError, progress

MOST_EXACT = 200_000  # Of width 384, these take about 20 ms to compare.
_SCANNED = 100_000  # Of a larger index, a query reads about so many vectors.
_SAMPLED_FOR_A_CLUSTER = 40
# For the cosine, the vectors have length 1.
_METRICS = {"cosine": "INNER_PRODUCT", "dot": "INNER_PRODUCT", "euclidean": "L2", "manhattan": "L1"}

Blocks = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]  # Gives the passages' numbers and their vectors.


def _with_clusters(blocks: Blocks, count: int, size: int, metric: int) -> Any:
    clusters = round(math.sqrt(count))
    codes = "Flat" if metric == faiss.METRIC_L1 else "SQfp16"  # Half the memory, and Faiss lacks it for that metric.
    index = faiss.index_factory(size, f"IVF{clusters},{codes}", metric)
    index.cp.min_points_per_centroid = 1  # Else Faiss prints a warning of its own.
    share, rng = _SAMPLED_FOR_A_CLUSTER * clusters / count, np.random.default_rng(0)
    index.train(np.concatenate([vectors[rng.random(len(vectors)) < share] for _, vectors in blocks()]))
    return index


class Neighbours:
    """`numbers` has the passage of each of Faiss's vectors."""

    def __init__(self, index: Any, numbers: np.ndarray) -> None:
        self._index, self._numbers = index, numbers
        self.is_exact = isinstance(index, faiss.IndexFlat)

    @classmethod
    def build(cls, blocks: Blocks, count: int, size: int, similarity: str) -> Self:
        metric, numbers = getattr(faiss, f"METRIC_{_METRICS[similarity]}"), [np.zeros(0, np.int64)]
        with progress("Preparing the vectors", count, " passages", leave=False) as bar:
            index = (
                faiss.IndexFlat(size, metric) if count <= MOST_EXACT else _with_clusters(blocks, count, size, metric)
            )
            for own, vectors in blocks():
                index.add(vectors)
                numbers.append(own)
                bar.update(len(own))
        return cls(index, np.concatenate(numbers))

    @classmethod
    def read(cls, index_path: str, numbers_path: str) -> Self:
        index, numbers = faiss.read_index(index_path), np.fromfile(numbers_path, "<i8")
        if len(numbers) != index.ntotal:
            raise InputError(f"{numbers_path} is truncated. Copy the index again.")
        return cls(index, numbers)

    def write(self, index_path: str, numbers_path: str) -> None:
        faiss.write_index(self._index, index_path)
        self._numbers.astype("<i8").tofile(numbers_path)

    def rows_of(self, documents: Collection[int]) -> np.ndarray:
        """[passages] bool"""
        return np.isin(self._numbers >> PASSAGE_BITS, np.fromiter(documents, np.int64))

    def nearest(self, vector: np.ndarray, count: int, rows: np.ndarray | None = None) -> dict[int, float]:
        """The similarities of the best passages, the best first, among those `rows`. A distance counts as negative."""
        among = len(self._numbers) if rows is None else int(rows.sum())
        if not among:
            return {}
        settings = faiss.SearchParameters() if self.is_exact else faiss.SearchParametersIVF()
        if not self.is_exact:  # The fewer rows a filter leaves, the more clusters it takes to find as many.
            settings.nprobe = min(math.ceil(self._index.nlist * max(_SCANNED, 4 * count) / among), self._index.nlist)
        if rows is not None:
            settings.sel = selector = faiss.IDSelectorBitmap(np.packbits(rows, bitorder="little"))  # noqa: F841
        (scores,), (found,) = self._index.search(vector[None], min(count, among), params=settings)
        scores, found = scores[found >= 0], found[found >= 0]
        if self._index.metric_type != faiss.METRIC_INNER_PRODUCT:
            scores = -np.sqrt(scores) if self._index.metric_type == faiss.METRIC_L2 else -scores
        return dict(zip(self._numbers[found].tolist(), scores.tolist(), strict=True))
