"""Lays a confusion matrix out as the rows of a table."""

from collections import Counter
from typing import NamedTuple

from bert_tf.report.content import Confusion

_MOST_LABELS, _MOST_PAIRS = 100, 10


class Cell(NamedTuple):
    predicted: str
    times: int
    share: float  # Of its true label's examples.


class Matrix(NamedTuple):
    rows: dict[str, list[Cell]]  # By the true label.
    commonest: list[tuple[tuple[str, str], int]]  # The mistaken pairs, among all labels.


def matrix_of(confusion: Confusion) -> Matrix:
    """Of very many labels, those with the most examples."""
    labels, counts = confusion
    totals: Counter[str] = Counter()
    mistaken: Counter[tuple[str, str]] = Counter()
    for (true, predicted), times in counts.items():
        totals[true] += times
        if true != predicted:
            mistaken[true, predicted] = times
    largest = set(sorted(labels, key=lambda label: -totals[label])[:_MOST_LABELS])
    shown = [label for label in labels if label in largest]
    rows = {}
    for true in shown:
        total = max(totals[true], 1)
        rows[true] = [Cell(other, counts[true, other], counts[true, other] / total) for other in shown]
    return Matrix(rows, mistaken.most_common(_MOST_PAIRS))
