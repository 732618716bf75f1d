"""Finds the worst-ranked pairs, for the report."""

import numpy as np

from bert_tf.report.content import Mistake, Mistakes
from bert_tf.tasks.mistakes import worst_rows
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.reader import Split
from data_prep.text.sequences import Features


def worst_ranked(split: Split, outputs: Features, ranks: np.ndarray) -> Mistakes:
    """Lists the pairs whose positive ranks lowest, each with the nearest text that is not a positive of its anchor."""
    vectors, ids = outputs["vectors"], outputs["ids"]
    worst = []
    for row in worst_rows(ranks - 1):
        cosines = vectors[:, 1] @ vectors[row, 0]
        own_positives = ids[ids[:, 0] == ids[row, 0], 1]
        cosines[np.isin(ids[:, 1], own_positives)] = -np.inf
        anchor, positive, *_ = split.examples[row]
        nearest = split.examples[cosines.argmax()][1]
        worst.append(Mistake(place_of(split, row), [anchor], positive, nearest, int(ranks[row])))
    summary = f"For {np.count_nonzero(ranks > 1):,} of the {len(ranks):,} pairs, another text ranks above the true one."
    return Mistakes("Worst-ranked pairs", summary, "Rank", worst)
