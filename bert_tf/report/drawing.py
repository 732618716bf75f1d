"""Draws every chart with Matplotlib: as SVG inside a page, or as a PNG file."""

import base64
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.report.content import Chart
from data_prep.io import atomic
from data_prep.io.process_state import shared_by_threads, without_python_warnings

# Sizes are in inches. The layout is fixed, since an automatic one would draw everything twice.
_WIDTH, _AXES_WIDTH, _AXES_HEIGHT = 5.4, 4.3, 2.4
_LEFT_MARGIN, _TOP_MARGIN, _X_AXIS_HEIGHT = 0.85, 0.35, 0.5
_LEGEND_ROW, _LEGEND_MARK, _LEGEND_LETTER = 0.2, 0.65, 0.07
_MOST_DOTS_ON_A_LINE = 30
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


def _legend_shape(chart: Chart) -> tuple[int, int]:
    """Returns the rows and the columns that fit below the chart."""
    longest = max(len(series.name) for series in chart.series)
    columns = max(int(_WIDTH / (_LEGEND_MARK + _LEGEND_LETTER * longest)), 1)
    return math.ceil(len(chart.series) / columns), columns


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
    below = (_WIDTH / 2 - _LEFT_MARGIN) / _AXES_WIDTH, -_X_AXIS_HEIGHT / _AXES_HEIGHT  # In shares of the axes' size.
    place = {"loc": "upper center", "bbox_to_anchor": below, "borderaxespad": 0, "ncols": _legend_shape(chart)[1]}
    axes.legend(axes.lines, names, fontsize="small", frameon=False, **place)


def _side_by_side(charts: Sequence[Chart]) -> Any:
    legend_rows = max(_legend_shape(chart)[0] for chart in charts)
    bottom = _X_AXIS_HEIGHT + _LEGEND_ROW * (legend_rows + 0.5)
    width, height = _WIDTH * len(charts), bottom + _AXES_HEIGHT + _TOP_MARGIN
    figure = new_figure(width, height, layout="none")
    for place, chart in enumerate(charts):
        left = _WIDTH * place + _LEFT_MARGIN
        _plot(figure.add_axes((left / width, bottom / height, _AXES_WIDTH / width, _AXES_HEIGHT / height)), chart)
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
