"""Finds wrong labels from a model's predictions for rows that it was not trained on.

The score is the self-confidence of confident learning (Northcutt et al., 2021):

1. A row is made of decisions: its class, each of its several labels, or each of its words' tags.
2. Its score is 1 minus the probability of its least likely decision.
3. It is a suspect if the model predicts otherwise, and finds its own decision over ten times as likely.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.grades import Grades
from data_prep.datasets.cells import text_key
from data_prep.io.sources import Record

_SUSPECT_ODDS = 10
_OUTLIER_DEVIATIONS = 3.0  # A number is a suspect if its error is over this many standard deviations of the errors.
_MAD_TO_DEVIATION = 1.4826  # For normal data, this turns the median absolute deviation into the standard deviation.
_CONFUSED_SHARE = 0.2
_FEWEST_CONFUSED = 3


def _decisions(grades: Grades, row: Record) -> tuple[np.ndarray, np.ndarray]:
    """Returns the probability of the given label and that of the likeliest one, each [decisions]."""
    if grades.kind == "tags":
        return row["label_probabilities"], row["predicted_probabilities"]
    probabilities = row["probabilities"]
    if grades.kind == "class":
        return probabilities[[grades.labels.index(row["label"])]], probabilities.max(keepdims=True)
    given = np.where(np.isin(grades.labels, row["label"]), probabilities, 1 - probabilities)
    return given, np.maximum(probabilities, 1 - probabilities)


def _judge_labels(grades: Grades) -> list[tuple[float, bool]]:
    judged = []
    for row in grades.rows:
        given, likeliest = _decisions(grades, row)
        is_suspect = bool(row["credit"] < 1 and (likeliest > _SUSPECT_ODDS * given).any())
        judged.append((1 - float(given.min()), is_suspect))
    return judged


def _judge_numbers(grades: Grades) -> list[tuple[float, bool]]:
    """Scores regression rows by the robust z-score of their error, so that the suspects are those above 0.5.

    The spread is measured with medians, so that wrong rows do not hide each other.
    """
    errors = np.array([np.subtract(row["label"], row["predicted"]) for row in grades.rows])
    errors = errors.reshape(len(errors), -1)
    errors = np.abs(errors - np.median(errors, axis=0))
    deviations = (errors / (_MAD_TO_DEVIATION * np.median(errors, axis=0)).clip(1e-12)).max(axis=1)
    return [(each / (each + _OUTLIER_DEVIATIONS), each > _OUTLIER_DEVIATIONS) for each in deviations.tolist()]


def scores_and_suspects(grades: Grades) -> list[tuple[float, bool]]:
    """Returns each row's score, and whether it is a suspect."""
    return _judge_numbers(grades) if grades.kind == "numbers" else _judge_labels(grades)


def conflicting_copies(rows: Sequence[Record]) -> list[list[Record]]:
    """Returns the rows of each text that occurs with different labels."""
    copies = defaultdict(list)
    for row in rows:
        copies[tuple(map(text_key, row["texts"]))].append(row)
    return [group for group in copies.values() if any(row["label"] != group[0]["label"] for row in group)]


def confused_classes(rows: Sequence[Record]) -> list[Record]:
    """Returns the pairs of classes that are often predicted for each other, the worst first."""
    sizes = Counter(row["label"] for row in rows)
    swaps = Counter(tuple(sorted((row["label"], row["predicted"]))) for row in rows if not row["credit"])
    pairs = [
        {"first": first, "second": second, "swapped": count, "rows": sizes[first] + sizes[second]}
        for (first, second), count in swaps.items()
    ]
    pairs = [pair for pair in pairs if pair["swapped"] >= max(_CONFUSED_SHARE * pair["rows"], _FEWEST_CONFUSED)]
    return sorted(pairs, key=lambda pair: -pair["swapped"] / pair["rows"])
