"""What the tasks share in picking the mistakes for a report."""

from collections.abc import Callable

import numpy as np

from bert_tf.report.content import MISTAKES_SHOWN, Mistake, Mistakes


def worst_rows(measures: np.ndarray) -> list[int]:
    """Those with the highest measures, of the rows where it is above 0."""
    highest = np.argsort(-measures, kind="stable")[:MISTAKES_SHOWN]
    return [int(row) for row in highest if measures[row] > 0]


def most_confident(confidence: np.ndarray, unit: str, describe: Callable[[int], Mistake]) -> Mistakes:
    """`confidence` is 0 for a row that is right. `unit` is what the rows are called."""
    summary = f"The model gets {np.count_nonzero(confidence):,} of the {len(confidence):,} {unit} wrong."
    return Mistakes("Most confident mistakes", summary, "Confidence", list(map(describe, worst_rows(confidence))))
