"""Finds wrong labels from answers that a model gave without having learned them.

The score is the self-confidence of confident learning (Northcutt et al., 2021):

1. A row is made of decisions: its class, each of its several labels, or each of its words' tags.
2. Its score is 1 minus the probability of its least likely decision.
3. It is a suspect where the model decides otherwise, and finds that ten times as likely.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.grades import Grades
from data_prep.datasets.cells import text_key
from data_prep.io.sources import Record

_ODDS = 10
_FAR_OFF = 3.0  # Standard deviations of the errors.
_MAD_TO_DEVIATION = 1.4826
_CONFUSED_SHARE, _FEWEST_CONFUSED = 0.2, 3


def _decisions(grades: Grades, row: Record) -> tuple[np.ndarray, np.ndarray]:
    """For each decision, the probability of the given answer, and that of the likeliest."""
    if grades.kind == "tags":
        return row["label_probabilities"], row["predicted_probabilities"]
    shares = row["probabilities"]
    if grades.kind == "class":
        return shares[[grades.labels.index(row["label"])]], shares.max(keepdims=True)
    return np.where(np.isin(grades.labels, row["label"]), shares, 1 - shares), np.maximum(shares, 1 - shares)


def _of_labels(grades: Grades) -> list[tuple[float, bool]]:
    judged = []
    for row in grades.rows:
        given, likeliest = _decisions(grades, row)
        judged.append((1 - float(given.min()), bool(row["credit"] < 1 and (likeliest > _ODDS * given).any())))
    return judged


def _of_numbers(grades: Grades) -> list[tuple[float, bool]]:
    """The score is 0.5 where a row begins to be a suspect. The median keeps wrong rows from hiding each other."""
    errors = np.array([np.subtract(row["label"], row["predicted"]) for row in grades.rows])
    errors = errors.reshape(len(errors), -1)
    errors = np.abs(errors - np.median(errors, axis=0))
    deviations = (errors / (_MAD_TO_DEVIATION * np.median(errors, axis=0)).clip(1e-12)).max(axis=1)
    return [(each / (each + _FAR_OFF), each > _FAR_OFF) for each in deviations.tolist()]


def scores_and_suspects(grades: Grades) -> list[tuple[float, bool]]:
    """For each row."""
    return _of_numbers(grades) if grades.kind == "numbers" else _of_labels(grades)


def conflicting_copies(rows: Sequence[Record]) -> list[list[Record]]:
    """The rows of each text that has different labels."""
    copies = defaultdict(list)
    for row in rows:
        copies[tuple(map(text_key, row["texts"]))].append(row)
    return [own for own in copies.values() if any(row["label"] != own[0]["label"] for row in own)]


def confused_classes(rows: Sequence[Record]) -> list[Record]:
    """Pairs of classes of whose rows a large share is taken for the other, the worst first."""
    sizes = Counter(row["label"] for row in rows)
    swaps = Counter(tuple(sorted((row["label"], row["predicted"]))) for row in rows if not row["credit"])
    pairs = [
        {"first": first, "second": second, "swapped": count, "rows": sizes[first] + sizes[second]}
        for (first, second), count in swaps.items()
    ]
    pairs = [pair for pair in pairs if pair["swapped"] >= max(_CONFUSED_SHARE * pair["rows"], _FEWEST_CONFUSED)]
    return sorted(pairs, key=lambda pair: -pair["swapped"] / pair["rows"])
