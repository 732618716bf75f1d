"""Chooses held-out rows. A group's rows stay together, and each stratum gives up the same share of its groups.

The choice ignores `random_seed`, so that every run on a file is scored on the same rows.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

_QUANTILES = 10


def rows_of_groups(groups: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return rows


class Grouping(NamedTuple):
    """Each row's group, and its label. The groups of the `barred` rows are never held out."""

    groups: Sequence[Hashable]
    labels: Sequence[Any]
    barred: Collection[int] = ()

    def _strata(self) -> list[list[list[int]]]:
        """Returns the groups of each class, or for other labels, of each decile. A group is a list of rows."""
        barred = {self.groups[row] for row in self.barred}
        free = [rows for group, rows in rows_of_groups(self.groups).items() if group not in barred]
        strata = defaultdict(list)
        for rank, rows in enumerate(sorted(free, key=lambda rows: self.labels[rows[0]])):
            label = self.labels[rows[0]]
            strata[label if isinstance(label, str) else rank * _QUANTILES // len(free)].append(rows)
        return list(strata.values())

    def share(self, fraction: float) -> list[int]:
        """Returns the rows of about this `fraction` of the groups."""
        rng = random.Random(0)
        held = []
        quota = 0.5  # Starting at a half rounds to the nearest count. Each stratum's remainder carries over.
        for groups in self._strata():
            quota += fraction * len(groups)
            taken = min(int(quota), len(groups) - 1)  # Training keeps an example of every class.
            held += [row for rows in rng.sample(groups, taken) for row in rows]
            quota -= taken
        return sorted(held)

    def folds(self, count: int) -> list[list[int]]:
        """Returns the rows of at most `count` cross-validation folds.

        A class's only group is in no fold, since a model trained without it could not predict that class.
        """
        rng = random.Random(0)
        strata = self._strata()
        if all(isinstance(label, str) for label in self.labels) or len(strata) == 1:
            strata = [groups for groups in strata if len(groups) > 1]
        shuffled = [rows for groups in strata for rows in rng.sample(groups, len(groups))]
        return [sorted(row for rows in shuffled[at::count] for row in rows) for at in range(min(count, len(shuffled)))]


def from_each_class(examples: Sequence[Any], count: int) -> list[int]:
    """Samples up to `count` rows, taking one of each class in turn so that no class is left out."""
    by_class = defaultdict(list)
    for row in np.random.default_rng(0).permutation(len(examples)).tolist():
        label = examples[row].label
        by_class[label if isinstance(label, str) else None].append(row)
    in_turn = [row for row in chain.from_iterable(zip_longest(*by_class.values())) if row is not None]
    return sorted(in_turn[:count])
