"""Shows a confusion matrix: as a table in the page, which holds any script and many labels, and as a picture."""

import textwrap
from collections import Counter
from typing import NamedTuple

from bert_tf.report.content import Confusion
from bert_tf.report.drawing import chart_style, new_figure, save_figure

_MOST_LABELS, _MOST_LABELS_DRAWN, _MOST_PAIRS = 100, 40, 10


class Cell(NamedTuple):
    predicted: str
    times: int
    share: float  # The share of the true label's examples that lie in this cell.


class Matrix(NamedTuple):
    rows: dict[str, list[Cell]]  # By the true label.
    commonest: list[tuple[tuple[str, str], int]]  # The most often mistaken pairs, among all labels.


def matrix_of(confusion: Confusion, most_labels: int = _MOST_LABELS) -> Matrix:
    """Where there are more labels than `most_labels`, it keeps those with the most examples."""
    labels, counts = confusion
    totals: Counter[str] = Counter()
    mistaken: Counter[tuple[str, str]] = Counter()
    for (true, predicted), times in counts.items():
        totals[true] += times
        if true != predicted:
            mistaken[true, predicted] = times
    largest = set(sorted(labels, key=lambda label: -totals[label])[:most_labels])
    shown = [label for label in labels if label in largest]
    rows = {}
    for true in shown:
        total = max(totals[true], 1)
        rows[true] = [Cell(other, counts[true, other], counts[true, other] / total) for other in shown]
    return Matrix(rows, mistaken.most_common(_MOST_PAIRS))


def save_matrix(confusion: Confusion, path: str) -> None:
    rows = matrix_of(confusion, _MOST_LABELS_DRAWN).rows
    wrapped = [textwrap.wrap(" ".join(label.split()), 60, max_lines=4, placeholder="…") for label in rows]
    names = ["\n".join(lines) for lines in wrapped]
    # Sizes are in inches. The figure grows with the names, so that they take no room from the cells.
    margin = 0.11 * max((len(line) for lines in wrapped for line in lines), default=0)
    cell_size = max(0.35, 0.25 * max(map(len, wrapped)))
    side = max(3.5, 1.5 + margin) + cell_size * len(names)
    title = f"The {len(names)} largest classes" if len(names) < len(confusion.labels) else ""
    with chart_style():
        figure = new_figure(side, side)
        axes = figure.subplots()
        axes.imshow([[cell.share for cell in cells] for cells in rows.values()], cmap="Blues", vmin=0, vmax=1)
        for row, cells in enumerate(rows.values()):
            for column, cell in enumerate(cells):
                colour = "white" if cell.share > 0.5 else "black"
                axes.text(column, row, cell.times, ha="center", va="center", color=colour, in_layout=False)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="true", title=title)
        save_figure(figure, path)
