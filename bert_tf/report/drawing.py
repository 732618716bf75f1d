"""Draws every chart with Matplotlib: as SVG inside a page, or as a PNG file."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.report.content import Chart
from data_prep.io import atomic
from data_prep.io.process_state import shared_by_threads, without_python_warnings

_WIDTH, _HEIGHT = 5.4, 3.2  # Of one chart, in inches.
_AXES_BOX = (0.16, 0.15, 0.80, 0.74)  # Left, bottom, width and height. Automatic layout would draw everything twice.
_MOST_DOTS_ON_A_LINE = 30
_LEGEND_ROWS = 6
# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("solid", "dashed", "dotted")  # For when the colours run out.


@shared_by_threads
def chart_style() -> Iterator[None]:
    """Create and save figures inside this. A user's text stays text, and equal charts give equal bytes."""
    import matplotlib

    settings = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "bert-tf"}
    # The font warns of each letter that it lacks. A PNG shows those as boxes, and a browser uses its own fonts.
    with matplotlib.rc_context(settings), without_python_warnings():
        yield


def new_figure(width: float, height: float, layout: Any = "constrained") -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout=layout)


def save_figure(figure: Any, path: str) -> None:
    with atomic.new_file(path) as file:
        figure.savefig(file, format="png")


def _plot(axes: Any, chart: Chart) -> None:
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    for (_, points, style), (dashes, colour) in zip(chart.series, looks, strict=False):
        xs, ys = [x for x, _ in points], [y for _, y in points]
        if style == "guide":
            axes.plot(xs, ys, color="gray", linestyle="dashed")
        elif style == "dots":
            axes.plot(xs, ys, "o", color=colour, markersize=4, alpha=0.45)
        else:
            marker = "o" if len(points) <= _MOST_DOTS_ON_A_LINE else ""
            axes.plot(xs, ys, color=colour, linestyle=dashes, marker=marker, markersize=4)
    axes.set(xlabel=chart.x_name, ylabel=chart.y_name)
    axes.set_title(chart.title, y=1)  # A given place spares Matplotlib the search for one.
    axes.grid(alpha=0.25)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=6)
    if all(isinstance(x, int) for series in chart.series for x, _ in series.points):
        axes.set_xlim(left=0)
        axes.locator_params("x", integer=True)
    names = [series.name for series in chart.series]
    axes.legend(axes.lines, names, fontsize="small", ncols=1 + (len(names) - 1) // _LEGEND_ROWS)


def _side_by_side(charts: Sequence[Chart]) -> Any:
    figure = new_figure(_WIDTH * len(charts), _HEIGHT, layout="none")
    left, bottom, width, height = _AXES_BOX
    for place, chart in enumerate(charts):
        _plot(figure.add_axes(((place + left) / len(charts), bottom, width / len(charts), height)), chart)
    return figure


def save_charts(charts: Sequence[Chart], path: str) -> None:
    with chart_style():
        save_figure(_side_by_side(charts), path)


def svg_address(chart: Chart) -> str:
    """Returns a `data:` address for an image tag, so that a page loads nothing else and needs no unescaped markup."""
    picture = io.BytesIO()
    with chart_style():
        _side_by_side([chart]).savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
