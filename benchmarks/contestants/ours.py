"""bert-tf: the runners' own step with default flags, and `Predictor.predict` on raw text."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks.contest import Play
from benchmarks.measure import SCHEDULE, stepper_for, stepper_of
from benchmarks.small_steps import problem_of
from benchmarks.workloads import LENGTH, Work, classifying, read_work
from bert_tf import startup
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.sources import open_model


def _rows(work: Work) -> dict[str, np.ndarray]:
    return {} if work.pretrains or work.used_words is None else {WORD_EMBEDDINGS: work.used_words}


def train(folder: Path, precision: str = "float32") -> Play:
    startup.start()
    work = read_work(folder)
    stepper = stepper_for(
        work.config, len(work.rounds[0][0]["input_ids"]), work.pretrains, precision=precision, rows=_rows(work)
    )
    return lambda number: stepper.run(stepper.cluster.distribute(work.rounds[number])).loss


def small_step(folder: Path, task: str, precision: str) -> Play:
    """With the model, the loss and the optimizer that a run with no options has."""
    startup.start()
    from bert_tf.tasks.loading import load_model

    work, problem = read_work(folder), problem_of(task)
    model = load_model(problem.spec, problem.start, will_train=True, precision=precision)
    schedule = SCHEDULE.changed(**problem.options.given("optimizer", "weight_decay"))
    size = len(work.rounds[0][0]["input_ids"])
    stepper = stepper_of(model, size, False, precision, problem.objective, schedule, _rows(work))
    return lambda number: stepper.run(stepper.cluster.distribute(work.rounds[number])).loss


def write_exports(folder: Path, exports: dict[str, dict[str, Any]]) -> Play:
    startup.start()
    model = bert_tf.load(folder / "model", max_seq_length=LENGTH, text_pair=True)
    return lambda _: [model.export(folder / name, **options) for name, options in exports.items()]


def predict(folder: Path, export: str, runtime_name: str | None = None) -> Play:
    model = bert_tf.load(folder / export, runtime=runtime_name)

    def classify(pairs: list) -> np.ndarray:
        answers = model.predict([{"text": first, "text_pair": second} for first, second in pairs])
        return np.array([answer["probabilities"] for answer in answers])

    return classifying(read_work(folder), classify, batches_itself=True)  # type: ignore[arg-type]


def fine_tune(folder: Path, name: str, lora_rank: int | None = None) -> Play:
    """A published model."""
    startup.start()
    from bert_tf.model.adapters import train_only_a_part
    from bert_tf.tasks.loading import load_model

    work, source = read_work(folder), open_model(name)
    model = load_model(replace(source.spec, head=ClassifierHead(labels=("a", "b"))), source, will_train=True)
    del source
    if lora_rank:
        train_only_a_part(model, lora_rank, None, 0)
    stepper = stepper_of(model, len(work.rounds[0][0]["input_ids"]))
    return lambda number: stepper.run(stepper.cluster.distribute(work.rounds[number])).loss


def embed(folder: Path, name: str) -> Play:
    startup.start()
    work, model = read_work(folder), bert_tf.load(name, task="embedding", pooling="mean", max_seq_length=8192)
    return lambda number: model.embed(work.rounds[number]).tolist()
