"""Picks the mistakes that a report shows, for any task."""

from collections.abc import Callable

import numpy as np

from bert_tf.report.content import MISTAKES_SHOWN, Mistake, Mistakes


def worst_rows(errors: np.ndarray) -> list[int]:
    """Returns the rows with the largest errors, largest first. A row with an error of 0 is right, and is left out."""
    highest = np.argsort(-errors, kind="stable")[:MISTAKES_SHOWN]
    return [int(row) for row in highest if errors[row] > 0]


def most_confident(confidence: np.ndarray, unit: str, describe: Callable[[int], Mistake]) -> Mistakes:
    """`confidence` is 0 for a row that is right. `unit` is what the rows are called."""
    summary = f"The model gets {np.count_nonzero(confidence):,} of the {len(confidence):,} {unit} wrong."
    return Mistakes("Most confident mistakes", summary, "Confidence", list(map(describe, worst_rows(confidence))))
