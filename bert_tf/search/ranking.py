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
from data_prep.datasets.fields import meeting
from data_prep.io.sources import Source
from data_prep.io.tables import Table

MIXED = 100  # The results of each method that a hybrid score is made from.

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


def _best(scores_of: Callable[[int], dict[int, float]], count: int, shift: int) -> dict[int, Ranked]:
    """The best passage of each of the best `count` units. A passage's unit is its number after that `shift`."""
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


def _scaled(best: dict[int, Ranked], weight: float, least: float | None = None) -> dict[int, Ranked]:
    """From 0 for the last, or for the `least` score, to `weight` for the first."""
    scores = [each.score for each in best.values()]
    low, high = min(scores, default=0) if least is None else least, max(scores, default=0)
    return {
        unit: Ranked(passage, weight * ((score - low) / (high - low) if high > low else 1))
        for unit, (passage, score) in best.items()
    }


def _mixed(*methods: dict[int, Ranked]) -> list[Ranked]:
    """A unit's scores add up, and its passage is that of the method which gives it the most."""
    units = dict.fromkeys(unit for method in methods for unit in method)
    found = ([method[unit] for method in methods if unit in method] for unit in units)
    sums = (Ranked(max(own, key=lambda each: each.score).passage, sum(each.score for each in own)) for own in found)
    return sorted(sums, key=lambda each: -each.score)


class Ranker:
    """It holds what follows from the store as it is now, so a change needs a new one."""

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

    def _meeting(self, name: str, comparison: str, wanted: Sequence[str]) -> set[int]:
        name = self._columns.columns[self._columns.require(name, "Check `where`.")]
        values = self._values(name)
        table = Table(Source("The index", unit="document"), [name], [(own[0], [value]) for value, own in values])
        return {number for _, own in compress(values, meeting(table, 0, comparison, wanted)) for number in own}

    def _find_filter(self, conditions: Conditions) -> _Filter:
        if not conditions:
            return _Filter()
        documents = set.intersection(*(self._meeting(*condition) for condition in conditions))
        return _Filter(documents, self.neighbours.rows_of(documents))

    def ranked(
        self, query: str, vector: np.ndarray | None, options: Searching, count: int, by_document: bool = True
    ) -> list[Ranked]:
        """The best `count` passages, or with `by_document`, the best passage of each of so many documents."""
        allowed, shift = self._filter(tuple(options.conditions)), PASSAGE_BITS if by_document else 0
        depth = max(count, MIXED) if options.method == "hybrid" else count
        by_words = by_vectors = {}
        if options.method != "dense":
            by_words = _best(lambda most: self._store.matches(any_word(query), most, allowed.documents), depth, shift)
        if options.method != "bm25":
            assert vector is not None
            by_vectors = _best(lambda most: self.neighbours.nearest(vector, most, allowed.rows), depth, shift)
        if options.method != "hybrid":
            return list((by_words or by_vectors).values())
        # Where few passages have any of the words, the next best has a score of 0.
        by_words = _scaled(by_words, 1 - options.dense_weight, 0 if len(by_words) < depth else None)
        return _mixed(_scaled(by_vectors, options.dense_weight), by_words)[:count]
