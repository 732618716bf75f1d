"""The work that every contestant gets: one config, and the same real batches or texts in the same order."""

import pickle
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_tf.model.config import BertConfig
from data_prep.text.sequences import Features

LENGTH = 128
SINGLE_REQUESTS = 10  # In each round.
_BATCH_SIZES = (1, 4, 16)
LEARNING_RATE, WEIGHT_DECAY, EPSILON, MAX_GRAD_NORM = 2e-5, 0.01, 1e-6, 1.0

DISTILBERT = BertConfig(num_hidden_layers=6, type_vocab_size=0, pooler_act="relu", classifier_dropout=0.2)

Pair = tuple[str, str]


class Work(NamedTuple):
    """A round is a list of batches to train on, or of pairs to classify. `operations` counts each round's."""

    config: BertConfig
    rounds: list[list[Any]]
    examples: int
    operations: list[float]
    grouped_rounds: list[list[Any]] = []  # noqa: RUF012  # As many tokens in each batch, in rows of one length.
    used_words: np.ndarray | None = None  # The ids in all of the training rows, not only in these rounds.

    @property
    def pretrains(self) -> bool:
        return "masked_lm_ids" in self.rounds[0][0]

    def write(self, folder: Path) -> None:
        (folder / "work.pickle").write_bytes(pickle.dumps(self))


def read_work(folder: Path) -> Work:
    return pickle.loads((folder / "work.pickle").read_bytes())


def forward_operations(config: BertConfig, batch: Features, reads_every_token: bool) -> float:
    """The dense layers' floating-point operations that a batch needs: none on padding, or on unread outputs."""
    hidden, tokens = config.hidden_size, float(batch["input_mask"].sum())
    masked = float(np.sum(batch.get("masked_lm_weights", 0)))
    keys_and_values, the_rest = 2 * hidden**2, 2 * hidden**2 + 2 * hidden * config.intermediate_size
    encoder = tokens * (config.num_hidden_layers * (keys_and_values + the_rest) - the_rest)
    last_layer = (tokens if reads_every_token else len(batch["input_mask"]) + masked) * the_rest
    return 2 * (encoder + last_layer + masked * hidden * (hidden + config.vocab_size))


def config_of(size: str) -> BertConfig:
    return DISTILBERT if size == "distilbert" else BertConfig.preset(size)


def training_work(
    config: BertConfig, features: Features, batch_size: int, steps: int, rounds: int, reads_every_token: bool = False
) -> Work:
    order = np.random.default_rng(0).permutation(len(features["input_ids"]))
    picks = np.resize(order, (rounds + 1, steps, batch_size))
    batches = [[{name: values[rows] for name, values in features.items()} for rows in pick] for pick in picks]
    operations = [
        3 * sum(forward_operations(config, batch, reads_every_token) for batch in round_) for round_ in batches
    ]
    lengths = features["input_mask"].sum(axis=1)

    def grouped(rows: np.ndarray) -> Features:
        nearest = np.argsort(np.abs(lengths - lengths[rows].mean()))[:batch_size]
        return {name: values[nearest] for name, values in features.items()}

    grouped_rounds, used_words = [list(map(grouped, pick)) for pick in picks], np.unique(features["input_ids"])
    return Work(config, batches, steps * batch_size, operations, grouped_rounds, used_words)


def keras_optimizer(keras: Any) -> Any:
    """For Keras 2 or 3."""
    optimizer = keras.optimizers.AdamW(LEARNING_RATE, WEIGHT_DECAY, epsilon=EPSILON, global_clipnorm=MAX_GRAD_NORM)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


def playing(work: Work, step: Callable[[Features], Any]) -> Callable[[int], list[float]]:
    """Trains on a round's batches, each cut to its longest row, and gives their losses."""

    def cut(batch: Features) -> Features:
        width = batch["input_mask"].sum(axis=1).max()
        of_tokens = ["input_ids", "input_mask", "segment_ids", *["label_ids", "label_mask"] * ("label_mask" in batch)]
        return batch | {name: batch[name][:, :width] for name in of_tokens}

    return lambda number: [float(loss) for loss in [step(cut(batch)) for batch in work.rounds[number]]]


def classifying(
    work: Work, classify: Callable[[Sequence[Pair]], np.ndarray], batches_itself: bool = False
) -> Callable[[int], dict[str, Any]]:
    """Answers a round in bulk, sorted by length, and then some of it one by one.

    The warm-up picks the batch size, unless the contestant takes all texts in one call.
    """
    best = 0

    def run(pairs: list[Pair], size: int) -> tuple[float, np.ndarray]:
        started, size = time.perf_counter(), size or len(pairs)
        order = np.argsort([len(first + second) for first, second in pairs])
        parts = [classify([pairs[index] for index in order[at : at + size]]) for at in range(0, len(pairs), size)]
        return time.perf_counter() - started, np.concatenate(parts)[np.argsort(order)]

    def play(number: int) -> dict[str, Any]:
        nonlocal best
        pairs = work.rounds[number]
        if not number:
            classify(pairs[:2])
            best = min([0] if batches_itself else _BATCH_SIZES, key=lambda size: run(pairs, size)[0])
            return {}
        seconds, probabilities = run(pairs, best)
        singles = [run([pair], 1)[0] for pair in pairs[:SINGLE_REQUESTS]]
        return {"seconds": seconds, "probabilities": probabilities.tolist(), "singles": singles, "batch_size": best}

    return play
