"""Classifiers from few examples, as means over three draws. Run: python -m benchmarks.few_shot [part ...]

The part `setfit` needs that package. Name the Python of its environment in SETFIT_PYTHON.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegressionCV

import bert_tf
from benchmarks.measure import DATA, describe_cpu
from bert_tf import startup
from bert_tf.weights.hub import fetch

_MODEL, _DRAWS = "sentence-transformers/all-MiniLM-L6-v2", 3
Frame: TypeAlias = pandas.DataFrame
Figures = dict[str, float]


def _banking(split: str) -> Frame:
    return pandas.read_csv(DATA / f"banking77/{split}.csv").set_axis(["text", "label"], axis=1)


def _reviews(split: str) -> Frame:
    frame = pandas.read_csv(DATA / f"glue/SST-2/{split}.tsv", sep="\t", quoting=3).set_axis(["text", "label"], axis=1)
    return frame.assign(label=frame.label.map({0: "negative", 1: "positive"}))


def _some(frame: Frame, each: int, draw: int) -> Frame:
    return frame.groupby("label").sample(each, random_state=draw)


def _classes(count: int, draw: int) -> np.ndarray:
    return np.random.default_rng(draw).choice(sorted(set(_banking("test").label)), count, replace=False)


def _timed(train: Frame, min_precision: float | None = None) -> tuple[bert_tf.Predictor, float]:
    started = time.perf_counter()
    model = bert_tf.fine_tune(fetch(_MODEL), train, min_precision=min_precision, verbose=False)
    return model, time.perf_counter() - started


def _accuracy(model: bert_tf.Predictor, test: Frame) -> float:
    return float(np.mean([answer["label"] for answer in model.predict(test.text)] == test.label))


def _three_more_steps(change: str, model: bert_tf.Predictor, train: Frame, unchanged: Frame) -> Figures:
    further = bert_tf.fine_tune(model, train, max_steps=3, eval_fraction=0, verbose=False)
    return {f"before {change}": _accuracy(model, unchanged), f"after {change}": _accuracy(further, unchanged)}


def banking(draw: int) -> Figures:
    train, test = _some(_banking("train"), 8, draw), _banking("test")
    model, seconds = _timed(train, 0.95)
    scores = model.evaluate(test, eval_batch_size=64)
    embed = bert_tf.load(_MODEL).embed
    regression = LogisticRegressionCV(Cs=[1, 10, 30, 100, 1000], cv=4, max_iter=300).fit(embed(train.text), train.label)
    figures = {name: scores[f"eval_{name}"] for name in ("accuracy", "ece", "coverage", "sure_accuracy")}
    figures |= {"seconds": seconds, "reported": model.scores["eval_accuracy"], "steps": model.scores["global_step"]}
    figures["regression"] = regression.score(embed(test.text), test.label)

    renamed = _classes(1, draw)[0]
    changed = train.assign(label=train.label.replace(renamed, "another name"))
    return figures | _three_more_steps("renaming", model, changed, test[test.label != renamed])


def no_examples(draw: int) -> Figures:
    test = _banking("test")
    return {} if draw else {"accuracy": _accuracy(bert_tf.load(_MODEL, labels=sorted(set(test.label))), test)}


def unknown_classes(draw: int) -> Figures:
    train, test, left_out = _some(_banking("train"), 8, draw), _banking("test"), _classes(17, draw)
    model, _ = _timed(train[~train.label.isin(left_out)], 0.95)
    answers = model.predict(test.text[test.label.isin(left_out)])
    figures = {"called sure": float(np.mean([answer["is_sure"] for answer in answers]))}
    with_one_more = train[~train.label.isin(left_out[1:])]
    return figures | _three_more_steps("adding", model, with_one_more, test[~test.label.isin(left_out)])


def _beside_setfit(name: str, train: Frame, test: Frame) -> Figures:
    model, seconds = _timed(train)
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv"), test.to_csv(f"{folder}/test.csv")
        script = Path(__file__).parent / "contestants/setfit_peer.py"
        command = [os.environ.get("SETFIT_PYTHON", sys.executable), "-P", str(script), fetch(_MODEL)]
        output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    their_accuracy, their_seconds = map(float, output.split()[-2:])
    ours = {f"{name}: ours": _accuracy(model, test), f"{name}: our seconds": seconds}
    return ours | {f"{name}: SetFit": their_accuracy, f"{name}: its seconds": their_seconds}


def setfit(draw: int) -> Figures:
    train, test = (frame[frame.label.isin(_classes(10, draw))] for frame in (_banking("train"), _banking("test")))
    figures = _beside_setfit("10 intents", _some(train, 8, draw), test)
    return figures | _beside_setfit("SST-2", _some(_reviews("train"), 16, draw), _reviews("dev"))


def main(names: list[str]) -> None:
    startup.start()
    print(describe_cpu())
    parts: list[Callable[[int], Figures]] = [banking, no_examples, unknown_classes, setfit]
    for part in (part for part in parts if part.__name__ in names or not names):
        draws = pandas.DataFrame([part(draw) for draw in range(_DRAWS)]).T
        print(f"\n{part.__name__}\n{draws.assign(mean=draws.mean(axis=1)).round(4)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
