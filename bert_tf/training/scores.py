"""A run's scores: how they are compared, shown and stored."""

import os
import statistics

from data_prep.io import atomic, files
from data_prep.io.console import InputError, note
from data_prep.io.table_writing import write_table
from data_prep.io.text_files import read_lines

Scores = dict[str, float]

_SCORES_FILE = "eval_results.txt"


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.8g}"


def mean_and_deviation(scores: list[float], decimals: int) -> str:
    deviation = f" ± {statistics.stdev(scores):.{decimals}f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.{decimals}f}{deviation}"


def signed_score(scores: Scores, name: str) -> float:
    """Returns the named score, with the sign that makes higher better."""
    if name not in scores:
        raise InputError(f"`best_metric` is {name}, but the scores are {', '.join(scores)}.")
    return -scores[name] if name.endswith(("loss", "rmse", "mae")) else scores[name]


def _without_duplicate_loss(scores: Scores) -> Scores:
    """Where there is an `eval_loss`, `loss` is the same number under the original's other name for it."""
    return {name: value for name, value in scores.items() if not (name == "loss" and "eval_loss" in scores)}


def headline_first(scores: Scores, headline: str) -> Scores:
    names = sorted(_without_duplicate_loss(scores), key=lambda name: name != headline)
    return {name: scores[name] for name in names}


def summary(scores: Scores) -> str:
    """Formats the first five scores that are not counts, on one line."""
    names = [name for name, value in _without_duplicate_loss(scores).items() if not isinstance(value, int)]
    return ", ".join(f"{name} {scores[name]:.4f}" for name in names[:5])


def score_lines(scores: Scores) -> list[str]:
    return [f"{name} = {_number(value)}" for name, value in sorted(scores.items())]


def write_scores(folder: str | None, scores: Scores) -> None:
    """Prints the scores, and also writes them into `folder` if there is one."""
    lines = score_lines(scores)
    if folder:
        atomic.write_text(os.path.join(folder, _SCORES_FILE), "".join(f"{line}\n" for line in lines))
    note("\n  ".join([f"Scores, also in {os.path.join(folder, _SCORES_FILE)}:" if folder else "Scores:", *lines]))


def read_scores(folder: str) -> Scores:
    path = os.path.join(folder, _SCORES_FILE)
    lines = [line.partition(" = ") for line in read_lines(path)] if files.is_file(path) else []
    return {name: int(value) if value.isdigit() else float(value) for name, equals, value in lines if equals}


def write_label_table(path: str, kind: str, rows: list[tuple[str, float, float, float, int]]) -> None:
    """Writes and shows each label's precision, recall, F1 and count."""
    write_table(path, [kind, "precision", "recall", "f1", "support"], rows)
    note(f"  {kind:24} precision  recall      f1  support")
    for label, precision, recall, f1, support in rows[:30]:
        note(f"  {' '.join(label.split())[:24]:24} {precision:9.3f} {recall:7.3f} {f1:7.3f} {support:8,}")
    if len(rows) > 30:
        note(f"  The rest are in {path}.")
