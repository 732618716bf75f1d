"""Raw text to answers in plain Python, around any model that takes arrays and gives arrays."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.texts import Text, fitted_pairs, prompted
from data_prep.io.console import warn
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.sequences import SEQUENCE_INPUTS, Features
from data_prep.text.tokenizer import Tokenizer

Pieces = tuple[Any, Any | None]  # The ids of one sequence's first text, and of its second if it has one.

_CHEAP_PADDING = 64  # Tokens. A sequence that needs more, and is half as long as the longest, waits for a later batch.
_TOKENS_PER_BATCH = 8192  # This bounds the memory of a batch, however long its texts are.


class Runtime(NamedTuple):
    """A model behind any library. `batch_size` is the count of sequences that suits that library."""

    run: Callable[[Features], Features]
    batch_size: int


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def log_sum_exp(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.logaddexp.reduce(logits, axis=axis)


def cross_entropy(logits: np.ndarray, true: np.ndarray) -> np.ndarray:
    """[..., classes] and the true classes [...] -> [...]"""
    logits = logits - logits.max(axis=-1, keepdims=True)
    return np.log(np.exp(logits).sum(axis=-1)) - np.take_along_axis(logits, true[..., None], axis=-1)[..., 0]


def stacked(rows: Sequence[Features]) -> Features:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def texts_in(spec: ModelSpec, request: Record) -> tuple[Text, str | None]:
    columns = spec.text.text_columns
    text = tuple(request[name] for name in columns) if columns else request["text"]
    return prompted(spec.text.prompt, text), request.get("text_pair")


def overflows(spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
    """Whether its texts are too long for one sequence."""
    (text, text_pair), length = texts_in(spec, request), spec.text.max_seq_length or spec.config.max_length
    if len("  ".join(("", *([text] if isinstance(text, str) else text), text_pair or "")).encode()) < length // 2:
        return False
    counts: Counter[str] = Counter()
    fitted_pairs([(text, text_pair)], tokenizer, length, counts, as_library=bool(spec.text.library_pairs))
    return bool(counts["truncated"])


def by_length(sizes: Sequence[int], batch_size: int) -> Iterator[tuple[list[int], int]]:
    """Each batch's places among sequences of these sizes, and its width. Sequences of like length share a batch."""
    order, start = sorted(range(len(sizes)), key=lambda at: -sizes[at]), 0
    while start < len(order):
        width = sizes[order[start]]
        places = order[start : start + max(1, min(batch_size, _TOKENS_PER_BATCH // width))]
        places = [at for at in places if 2 * sizes[at] > width or width - sizes[at] < _CHEAP_PADDING]
        yield places, width
        start += len(places)


class Answerer:
    """As it stands, it reads the start of each text and answers with the model's outputs. Most tasks do more."""

    usual_length = 512  # For a model that does not state its own.
    own_options: Collection[str] = ()  # Those that only this task takes.
    model_inputs: Collection[str] = SEQUENCE_INPUTS
    _has_warned = False

    def __init__(self, spec: ModelSpec, runtime: Runtime) -> None:
        self.spec, self.runtime, self.tokenizer = spec, runtime, spec.tokenizer()
        self.template = self.tokenizer.vocabulary.template
        self.length = spec.text.max_seq_length or spec.config.max_length

    @classmethod
    def can_serve(cls, spec: ModelSpec) -> bool:
        """Whether a model with this task's head can answer."""
        return True

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        """The model as it is served. A subclass applies its task's options, and fills in what it needs to know."""
        return spec

    @classmethod
    def with_prompt(cls, spec: ModelSpec, name: str | None) -> ModelSpec:
        """The served model, with another of its prompts before each text."""
        spec = spec.with_text(prompt_name=name)
        _ = spec.text.prompt  # Refuses an unknown name now.
        return spec

    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        """Each input's name, and whether one request has a list of texts there."""
        return {"text": False}

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        """One row of a SavedModel's padded outputs, as this class would answer."""
        return row

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        """Whether a part of the request is never read. Tasks that read in windows read all."""
        return False

    @classmethod
    def for_empty_text(cls, answer: Record) -> Record:
        return answer

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        rows = self.outputs(self.truncated(requests), batch_size)
        return [{name: row[name].tolist() for name in sorted(row)} for row in rows]

    def truncated(self, requests: Sequence[Record], keeps_tail: bool = False) -> list[Pieces]:
        texts = (texts_in(self.spec, request) for request in requests)
        counts: Counter[str] = Counter()
        pairs = fitted_pairs(texts, self.tokenizer, self.length, counts, keeps_tail, bool(self.spec.text.library_pairs))
        if counts["truncated"] and not (keeps_tail or self._has_warned):
            longest = self.spec.config.max_length
            remedy = f" This model can read {longest:,} with `max_seq_length`." if longest > self.length else ""
            warn(f"A text is longer than {self.length:,} tokens. Such texts are cut to that length.{remedy}")
            self._has_warned = True
        return pairs

    def run(self, features: Features) -> Features:
        """The model's outputs for a batch of `model_inputs`."""
        return self.runtime.run(features)

    def read(self, features: Features) -> Features:
        """What the answers need of a batch of sequences."""
        return self.run(features)

    def outputs(self, sequences: Sequence[Pieces], batch_size: int) -> list[Features]:
        """What was `read` of each sequence. Outputs for each token may be longer than the sequence."""
        sizes = [self.template.size(len(a), 0 if b is None else len(b), b is not None) for a, b in sequences]
        rows: list[Features] = [{}] * len(sequences)
        for places, width in by_length(sizes, batch_size):
            features = self.template.lay_out([sequences[at] for at in places], width)
            found = self.read({name: values.astype(np.int32) for name, values in features.items()})
            for row, at in enumerate(places):
                rows[at] = {name: values[row] for name, values in found.items()}
        return rows
