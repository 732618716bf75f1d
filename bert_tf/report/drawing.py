"""Places a chart's ticks and points in pixels, for the template that writes them as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bert_tf.report.content import Chart, Point

_MOST_INTERVALS = 6
_MOST_DOTS_ON_A_LINE = 30
# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("none", "8 3", "2 2")  # For when the colours run out.
_GUIDE_COLOUR, _GUIDE_DASHES = "#888888", "5 4"


class Frame(NamedTuple):
    width: int = 520
    height: int = 290
    left: int = 72
    right: int = 494
    top: int = 12
    bottom: int = 244


class Axis(NamedTuple):
    """The first tick is at the pixel `start`, and the last at `end`."""

    values: list[float]
    start: int
    end: int

    def pixel(self, value: float) -> float:
        share = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.pixel(value), f"{value:,.8g}") for value in self.values]


class Trace(NamedTuple):
    name: str
    colour: str
    dashes: str
    line: list[Point]
    dots: list[Point]


class Drawing(NamedTuple):
    frame: Frame
    x: Axis
    y: Axis
    traces: list[Trace]


def tick_values(values: Sequence[float]) -> list[float]:
    """Two or more round numbers, evenly spaced, that enclose the values."""
    low, high = min(values, default=0), max(values, default=0)
    if math.isclose(low, high, rel_tol=1e-6):  # A single value is shown against zero.
        low, high = min(low, 0), max(high, 0)
    if low == high:
        high = 1
    least_step = (high - low) / _MOST_INTERVALS
    if all(isinstance(value, int) for value in values):
        least_step = max(least_step, 1)
    power = 10 ** math.floor(math.log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
    # Rounded, since 0.3 / 0.1 is a little under 3.
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return [number * step for number in range(first, last + 1)]


def _finite(points: Sequence[Point]) -> list[Point]:
    return [(x, y) for x, y in points if math.isfinite(x) and math.isfinite(y)]


def draw(chart: Chart) -> Drawing:
    frame = Frame()
    everything = [point for series in chart.series for point in _finite(series.points)]
    x_axis = Axis(tick_values([x for x, _ in everything]), frame.left, frame.right)
    y_axis = Axis(tick_values([y for _, y in everything]), frame.bottom, frame.top)
    traces = []
    for number, (name, points, style) in enumerate(chart.series):
        pixels = [(x_axis.pixel(x), y_axis.pixel(y)) for x, y in _finite(points)]
        colour = _COLOURS[number % len(_COLOURS)]
        if style == "guide":
            traces.append(Trace(name, _GUIDE_COLOUR, _GUIDE_DASHES, line=pixels, dots=[]))
        elif style == "dots":
            traces.append(Trace(name, colour, "none", line=[], dots=pixels))
        else:
            dashes = _DASHES[number // len(_COLOURS) % len(_DASHES)]
            dots = pixels if len(pixels) <= _MOST_DOTS_ON_A_LINE else []
            traces.append(Trace(name, colour, dashes, line=pixels, dots=dots))
    return Drawing(frame, x_axis, y_axis, traces)
