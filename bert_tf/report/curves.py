"""A training's losses and scores as charts, from what a run's folder or a predictor's history holds."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.report.content import Chart, Point, Series
from bert_tf.weights.locate import state_file
from data_prep.io.console import InputError
from data_prep.io.text_files import read_json_object


class Plateau(NamedTuple):
    """The loss of a trivial baseline, that baseline's name, and advice for a run whose loss stays there."""

    loss: float
    name: str
    remedy: str


class Curves(NamedTuple):
    losses: Sequence[Point] = ()
    evaluations: Sequence[tuple[int, Mapping[str, float]]] = ()

    def of_score(self, name: str) -> list[Point]:
        return [(step, scores[name]) for step, scores in self.evaluations if name in scores]


def read_curves(run_folder: str) -> Curves:
    """The curves are empty if the folder holds no training, or if its checkpoints were removed or damaged."""
    try:
        state = read_json_object(state_file(run_folder))
    except InputError:
        return Curves()
    return Curves(state.get("losses", ()), state.get("evaluations", ()))


def _over_steps(title: str, y_name: str, series: Sequence[Series]) -> list[Chart]:
    """Returns a list of one chart, or an empty list if there is nothing to draw."""
    drawn = [each for each in series if each.points]
    return [Chart(title, "step", y_name, drawn)] if drawn else []


def training_charts(curves: Curves, headline: str, plateau: Plateau | None = None) -> list[Chart]:
    losses = [Series("training", curves.losses), Series("evaluation", curves.of_score("loss"))]
    if plateau and curves.losses:
        last_step = curves.losses[-1][0]
        losses.append(Series(plateau.name, [(0, plateau.loss), (last_step, plateau.loss)], "guide"))
    scores = [Series("evaluation", curves.of_score(headline))]
    return _over_steps("Loss", "loss", losses) + _over_steps("Score", headline, scores)


def charts_side_by_side(runs: Mapping[str, Curves], headline: str) -> list[Chart]:
    losses = [Series(name, curves.losses) for name, curves in runs.items()]
    scores = [Series(name, curves.of_score(headline)) for name, curves in runs.items()]
    return _over_steps("Training loss of each run", "loss", losses) + _over_steps("Score of each run", headline, scores)


def history_charts(history: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """Charts the loss in a call's progress reports. In a search over rates, each run gets its own line."""
    points = defaultdict(list)
    for report in history:
        if report["kind"] == "train":
            points[os.path.basename(report.get("run", "training"))].append((report["step"], report["loss"]))
        elif "loss" in report and "run" not in report:
            points["evaluation"].append((report["step"], report["loss"]))
    return _over_steps("Loss", "loss", [Series(name, line) for name, line in points.items()])
