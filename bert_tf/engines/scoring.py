"""Scores an engine on labelled examples, as a run scores its model, but with no TensorFlow."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from bert_tf.engines.base import Engine
from bert_tf.inference.answerer import Answerer, Runtime, batches_by_length
from bert_tf.tasks.lookup import load_problem
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.problem import Problem
from bert_tf.tasks.reader import Split
from bert_tf.weights.stored import IN_MEMORY, StoredModel
from data_prep.io.console import progress
from data_prep.options import Data
from data_prep.text.sequences import SEQUENCE_INPUTS, Features

_RECORDS_AT_ONCE = 32
_MASKED_LOGIT = -1e4  # Padding gets this logit, and so does a label that the model lacks.


def read_problem(engine: Engine, data: Data, options: FineTuning, admits_new_labels: bool = False) -> Problem:
    """Returns the problem of the engine's task, with `data` as its one split to evaluate."""
    spec = engine.spec.with_text(text_pair=None) if engine.pair_is_optional else engine.spec
    model = StoredModel(spec, {}, engine.folder or IN_MEMORY)
    actions = Actions(eval_file=data, do_eval=True)
    problem = load_problem(spec.head.task)(spec.head.task, model, actions, options)
    problem.admits_new_labels = admits_new_labels
    return problem.load()


def _outputs_of_batch(problem: Problem, answerer: Answerer, batch: Features, batch_size: int) -> Features:
    """A record may hold several sequences, and some may be empty. They are batched by length, to save padding."""
    *leading, length = batch["input_ids"].shape
    inputs = {name: batch[name].reshape(-1, batch[name].shape[-1]).astype(np.int32) for name in answerer.model_inputs}
    sizes = np.count_nonzero(inputs["input_mask"], axis=1)
    (real,) = np.nonzero(sizes)
    outputs: Features = {}
    for places, width in batches_by_length(sizes[real].tolist(), batch_size):
        rows = real[places]
        cut = {name: each[rows, :width] if name in SEQUENCE_INPUTS else each[rows] for name, each in inputs.items()}
        for name, values in answerer.run(cut).items():
            shape = (length, *values.shape[2:]) if problem.outputs_each_token else values.shape[1:]
            if name not in outputs:
                outputs[name] = np.full((len(sizes), *shape), _MASKED_LOGIT, np.float32)
            if problem.outputs_each_token:
                outputs[name][rows, :width] = values
            else:
                outputs[name][rows] = values
    if new_labels := len(problem.spec.head.labels) - len(answerer.spec.head.labels):
        outputs["logits"] = np.insert(outputs["logits"], [outputs["logits"].shape[-1]] * new_labels, _MASKED_LOGIT, -1)
    return problem.merge_sequence_outputs(
        batch, {name: each.reshape(*leading, *each.shape[1:]) for name, each in outputs.items()}
    )


def _prepared(problem: Problem, split: Split) -> Iterator[Features]:
    """Yields the split's features, in the shapes that a run reads from its records."""
    position = 0
    for slab in problem.features(split, Counter()):
        count = len(slab["input_ids"])
        yield problem.prepare({name: values.reshape(count, -1) for name, values in slab.items()}, position)
        position += count


def outputs_of(problem: Problem, split: Split, answerer: Answerer, label: str = "Evaluating") -> Features:
    """Returns the outputs that the problem collects, with a row for each record."""
    batch_size = problem.options.given("eval_batch_size").get("eval_batch_size", answerer.runtime.batch_size)
    step = max(batch_size, _RECORDS_AT_ONCE)
    results = defaultdict(list)
    with progress(label, unit=" records", leave=False) as bar:
        for slab in _prepared(problem, split):
            order = np.argsort(slab["input_mask"].reshape(len(slab["input_mask"]), -1).sum(axis=1), kind="stable")
            parts = []
            for start in range(0, len(order), step):
                batch = {name: values[order[start : start + step]] for name, values in slab.items()}
                parts.append(problem.collect(batch, _outputs_of_batch(problem, answerer, batch, batch_size)))
                bar.update(len(batch["input_ids"]))
            for name in parts[0]:
                results[name].append(np.concatenate([part[name] for part in parts])[np.argsort(order)])
    return {name: np.concatenate(slabs) for name, slabs in results.items()}


def _answerer_with(engine: Engine, run: Callable[[Features], Features], batch_size: int | None = None) -> Answerer:
    return engine.kind(engine.spec, Runtime(run, batch_size or engine.answerer.runtime.batch_size))


def score_and_speed(
    problem: Problem, split: Split, engine: Engine, label: str, min_seconds: float = 0
) -> tuple[float, float]:
    """Returns the deciding score, and the runtime's own records a second, timed for at least `min_seconds`."""
    run = engine.answerer.runtime.run
    seconds: list[float] = []

    def timed(features: Features) -> Features:
        if not seconds:  # A runtime's first call is slow.
            run(features)
        started = time.perf_counter()
        outputs = run(features)
        seconds.append(time.perf_counter() - started)
        return outputs

    answerer = _answerer_with(engine, timed)
    records = 0
    while not records or sum(seconds) < min_seconds:
        outputs = outputs_of(problem, split, answerer, label)
        records += len(next(iter(outputs.values())))
    return problem.score(split, outputs)[problem.deciding_score], records / sum(seconds)


def model_inputs(problem: Problem, split: Split, engine: Engine) -> list[Features]:
    """Returns the inputs that the engine's runtime gets for these examples, one sequence at a time."""
    run = engine.answerer.runtime.run
    inputs: list[Features] = []

    def recorded(features: Features) -> Features:
        inputs.append(features)
        return run(features)

    outputs_of(problem, split, _answerer_with(engine, recorded, batch_size=1), "Reading the rows to calibrate on")
    return inputs
