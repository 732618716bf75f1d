"""Compares models on the same evaluation, by score, size and speed."""

import time
from typing import NamedTuple

from bert_tf.tasks.evaluation import Evaluator
from data_prep.io.console import note
from data_prep.io.table_writing import write_table


class Measurement(NamedTuple):
    name: str
    score: float
    megabytes: float
    records_per_second: float


def measure(name: str, evaluator: Evaluator, size: int) -> Measurement:
    """`size` is in bytes. The speed leaves out tokenization, and is measured at `eval_batch_size`."""
    problem = evaluator.problem
    evaluator.warm_up()
    evaluator.clear_outputs()
    started = time.perf_counter()
    records = len(next(iter(evaluator.outputs(problem.evals[0]).values())))
    speed = records / (time.perf_counter() - started)
    return Measurement(name, evaluator.scores()[problem.deciding_score], size / 1e6, speed)


def report(measurements: list[Measurement], score: str, path: str | None) -> None:
    note(f"  {'':30}{score:>20}{'MB':>10}{'records a second':>19}")
    for each in measurements:
        note(f"  {each.name:30}{each.score:20.4f}{each.megabytes:10,.1f}{each.records_per_second:19,.1f}")
    if path:
        write_table(path, ["model", score, *Measurement._fields[2:]], measurements)
