"""What a fine-tuning task gives the one trainer."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tensorflow as tf

from bert_tf.model.config import Head, Task
from bert_tf.training.gradients import Objective, Tensors
from bert_tf.training.reports import Scores
from bert_tf.weights.stored import ModelSpec, StoredModel, TextSettings
from data_prep.console import InputError
from data_prep.sequences import Features


@dataclass(frozen=True)
class Request:
    """What the user asked for. `head` and `text` hold the flags given."""

    do_train: bool = False
    do_eval: bool = False
    do_predict: bool = False
    train_file: str | None = None
    eval_file: str | None = None
    predict_file: str | None = None
    head: dict[str, Any] = field(default_factory=dict)
    text: dict[str, Any] = field(default_factory=dict)

    def read(self, reader: Callable[[str, str], Sequence[Any]]) -> tuple["Split | None", list["Split"], list["Split"]]:
        """The train, eval and predict splits that the actions need. `reader` takes a path and a role."""
        splits = []
        for role in ("train", "eval", "predict"):
            path, wanted = getattr(self, f"{role}_file"), getattr(self, f"do_{role}")
            if wanted and not path:
                raise InputError(f"--do_{role} needs --{role}_file.")
            splits.append([Split(role, reader(path, role))] if wanted else [])
        return next(iter(splits[0]), None), splits[1], splits[2]


@dataclass(frozen=True, eq=False)
class Split:
    """The examples of one input file. `role` is train, eval or predict, and `variant` tells several of a role apart."""

    role: str
    examples: Sequence[Any]
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.role}_{self.variant}" if self.variant else self.role

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for example in self.examples:
            digest.update(ascii(tuple(example)).encode())
        return digest.hexdigest()[:24]


class Problem(ABC):
    """A model to build, its data, and how to score it. Outputs have one row for each record of their split."""

    objective: Objective
    headline: str  # The score that picks the best model.

    def __init__(self, spec: ModelSpec, train: Split | None, evals: list[Split], predicts: list[Split]) -> None:
        self.spec, self.train, self.evals, self.predicts = spec, train, evals, predicts
        self.tokenizer = spec.tokenizer()
        self.length: int = spec.text.max_seq_length or 0

    @property
    def record_settings(self) -> dict[str, Any]:
        """What decides the records, besides the examples, the labels and the tokenizer."""
        return {"max_seq_length": self.length}

    @abstractmethod
    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        """The split's records, in slabs. It may count `sequences` and those `truncated`."""

    def prepare(self, batch: Features, position: int) -> Features:
        """Reshapes a batch of flat records for the model."""
        return batch

    def collect(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs

    @abstractmethod
    def score(self, split: Split, outputs: Features) -> Scores: ...

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:  # noqa: B027
        """Tables and plots beyond the scores."""

    @abstractmethod
    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None: ...


def spec_for(
    source: StoredModel, request: Request, task: Task, labels: tuple[str, ...], defaults: TextSettings
) -> ModelSpec:
    """Flags come first. Then, for a model that is used as it is, come its own head and text settings."""
    own = source.spec
    head = Head(task, labels, **request.head)
    length = min(defaults.max_seq_length or 128, own.config.max_position_embeddings)
    text = dataclasses.replace(defaults, max_seq_length=length)
    if not request.do_train and own.head.task == task:
        head = dataclasses.replace(own.head, labels=labels)
        text = dataclasses.replace(text, **{name: value for name, value in vars(own.text).items() if value is not None})
    spec = dataclasses.replace(own, head=head, text=dataclasses.replace(text, **request.text))
    spec.check_length(spec.text.max_seq_length or 0)
    if defaults.text_pair:
        spec.check_takes_pairs()
    return spec


def one_weight_each(batch: Tensors) -> Tensors:
    return {"loss": tf.ones(tf.shape(batch["input_ids"])[:1])}
