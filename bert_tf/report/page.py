"""Fills the templates. They escape every value, and nothing marks a value as safe."""

import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from bert_tf.report.content import Report
from bert_tf.report.curves import history_charts
from bert_tf.report.drawing import svg_address
from bert_tf.report.excerpts import excerpt, shaded
from bert_tf.report.matrix import matrix_of
from data_prep.io import atomic
from data_prep.io.console import note

FILE = "report.html"


def _number(value: float) -> str:
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    return f"{value:,.2f}" if abs(value) >= 10 else f"{value:.4f}"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bert_tf.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, short="{:,.7g}".format, percent="{:.1%}".format)
    environment.globals.update(svg_address=svg_address, excerpt=excerpt, shaded=shaded, matrix_of=matrix_of)
    return environment


def page(report: Report) -> str:
    return _templates().get_template("report.html").render(report=report)


def write_page(folder: str, report: Report, name: str = FILE) -> None:
    path = os.path.join(folder, name)
    atomic.write_text(path, page(report))
    note(f"Wrote {path}.")


def short_form(
    task: str, labels: Sequence[str], scores: Mapping[str, float], history: Sequence[Mapping[str, Any]]
) -> str:
    """Returns the HTML fragment that a notebook shows for a `Predictor`."""
    template = _templates().get_template("short.html")
    return template.render(task=task, labels=labels, scores=scores, charts=history_charts(history))
