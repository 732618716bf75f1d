"""Ranks an index's passages for a query: by BM25, by their vectors, or by a mix of both."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from bert_tf.search.neighbours import Neighbours
from bert_tf.search.options import Searching
from bert_tf.search.store import PASSAGE_BITS, Store
from bert_tf.search.words import any_word
from data_prep.datasets.fields import rows_matching
from data_prep.io.sources import Source
from data_prep.io.tables import Table

_FUSION_DEPTH = 100  # A hybrid score is computed from at least this many results of each method.

Conditions = tuple[tuple[str, str, tuple[str, ...]], ...]


class Ranked(NamedTuple):
    passage: int
    score: float

    @property
    def document(self) -> int:
        return self.passage >> PASSAGE_BITS


class _Filter(NamedTuple):
    documents: set[int] | None = None
    rows: np.ndarray | None = None


def _top_units(scores_of: Callable[[int], dict[int, float]], count: int, shift: int) -> dict[int, Ranked]:
    """Returns the best passage of each of the top `count` units, by unit.

    A unit is `passage >> shift`: a document, or with a shift of 0 the passage itself. `scores_of(depth)` gives the top
    `depth` passages, and is asked for more until they cover enough units.
    """
    depth = 3 * count if shift else count
    while True:
        scores = scores_of(depth)
        best: dict[int, Ranked] = {}
        for passage, score in scores.items():
            best.setdefault(passage >> shift, Ranked(passage, score))
            if len(best) == count:
                return best
        if len(scores) < depth:
            return best
        depth *= 4


def _min_max_scaled(best: dict[int, Ranked], weight: float, floor: float | None = None) -> dict[int, Ranked]:
    """Scales the scores linearly, so that the lowest (or else `floor`) becomes 0 and the highest becomes `weight`."""
    scores = [each.score for each in best.values()]
    low = min(scores, default=0) if floor is None else floor
    high = max(scores, default=0)
    return {
        unit: Ranked(passage, weight * ((score - low) / (high - low) if high > low else 1))
        for unit, (passage, score) in best.items()
    }


def _fused(*methods: dict[int, Ranked]) -> list[Ranked]:
    """Sums each unit's scores over the methods. Its passage comes from the method that scores it highest."""
    fused = []
    for unit in dict.fromkeys(unit for method in methods for unit in method):
        hits = [method[unit] for method in methods if unit in method]
        best = max(hits, key=lambda hit: hit.score)
        fused.append(Ranked(best.passage, sum(hit.score for hit in hits)))
    return sorted(fused, key=lambda hit: -hit.score)


class Ranker:
    """Ranks the passages of a store. It caches what it derives from the store, so each change needs a new `Ranker`."""

    def __init__(self, store: Store, neighbours: Callable[[], Neighbours]) -> None:
        self._store, self._neighbours = store, neighbours
        self._filter = lru_cache(maxsize=8)(self._find_filter)
        self._values = lru_cache(maxsize=8)(store.documents_by_value)

    @cached_property
    def neighbours(self) -> Neighbours:
        return self._neighbours()

    @cached_property
    def _columns(self) -> Table:
        return Table(Source("The index"), self._store.field_names(), [])

    def _documents_meeting(self, name: str, comparison: str, wanted: Sequence[str]) -> set[int]:
        name = self._columns.columns[self._columns.require(name, "Check `where`.")]
        values = self._values(name)
        # Each distinct value is tested once, in a row that has the number of a document with that value.
        rows = [(numbers[0], [value]) for value, numbers in values]
        table = Table(Source("The index", unit="document"), [name], rows)
        matching = compress(values, rows_matching(table, 0, comparison, wanted))
        return {number for _, numbers in matching for number in numbers}

    def _find_filter(self, conditions: Conditions) -> _Filter:
        if not conditions:
            return _Filter()
        documents = set.intersection(*(self._documents_meeting(*condition) for condition in conditions))
        return _Filter(documents, self.neighbours.rows_of(documents))

    def ranked(
        self, query: str, vector: np.ndarray | None, options: Searching, count: int, by_document: bool = True
    ) -> list[Ranked]:
        """Returns the top `count` passages, or with `by_document` the best passage of each of the top documents."""
        allowed = self._filter(tuple(options.conditions))
        shift = PASSAGE_BITS if by_document else 0
        depth = max(count, _FUSION_DEPTH) if options.method == "hybrid" else count
        bm25: dict[int, Ranked] = {}
        dense: dict[int, Ranked] = {}
        if options.method != "dense":
            bm25 = _top_units(lambda most: self._store.matches(any_word(query), most, allowed.documents), depth, shift)
        if options.method != "bm25":
            assert vector is not None
            dense = _top_units(lambda most: self.neighbours.nearest(vector, most, allowed.rows), depth, shift)
        if options.method != "hybrid":
            return list((bm25 or dense).values())
        # If BM25 found fewer than `depth`, all others score 0, so its scale starts there.
        bm25 = _min_max_scaled(bm25, 1 - options.dense_weight, 0 if len(bm25) < depth else None)
        return _fused(_min_max_scaled(dense, options.dense_weight), bm25)[:count]
