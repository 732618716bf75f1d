"""The base class that turns raw text into answers in plain Python, with any model that maps arrays to arrays."""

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

SequenceIds = tuple[Any, Any | None]  # The ids of a sequence's first text, and of its second if it has one.

# A sequence waits for a later batch if it needs this many tokens of padding, and would be at least half padding.
_CHEAP_PADDING = 64
_TOKENS_PER_BATCH = 8192  # This bounds the memory of a batch, however long its texts are.


class Runtime(NamedTuple):
    """A model as some library runs it. `batch_size` is the number of sequences that suits that library."""

    run: Callable[[Features], Features]
    batch_size: int


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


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
    """Whether the request's texts are too long for one sequence."""
    text, text_pair = texts_in(spec, request)
    length = spec.text.max_seq_length or spec.config.max_length
    columns = [text] if isinstance(text, str) else text
    size_in_bytes = len("  ".join(("", *columns, text_pair or "")).encode())
    if size_in_bytes < length // 2:  # So short a text fits, and need not be tokenized.
        return False
    counts: Counter[str] = Counter()
    fitted_pairs([(text, text_pair)], tokenizer, length, counts, as_library=bool(spec.text.library_pairs))
    return bool(counts["truncated"])


def batches_by_length(sizes: Sequence[int], batch_size: int) -> Iterator[tuple[list[int], int]]:
    """Batches sequences of similar length, longest first. Yields each batch's indices in `sizes`, and its width."""
    order = sorted(range(len(sizes)), key=lambda at: -sizes[at])
    start = 0
    while start < len(order):
        width = sizes[order[start]]
        indices = order[start : start + max(1, min(batch_size, _TOKENS_PER_BATCH // width))]
        indices = [at for at in indices if 2 * sizes[at] > width or width - sizes[at] < _CHEAP_PADDING]
        yield indices, width
        start += len(indices)


class Answerer:
    """Answers one task's requests.

    This base class truncates each text, and returns the model's raw outputs. Most tasks override `__call__`.
    """

    usual_length = 512  # The default `max_seq_length`, for a model that does not state one.
    own_options: Collection[str] = ()  # The names of the serving options that only this task takes.
    model_inputs: Collection[str] = SEQUENCE_INPUTS
    _has_warned = False

    def __init__(self, spec: ModelSpec, runtime: Runtime) -> None:
        self.spec = spec
        self.runtime = runtime
        self.tokenizer = spec.tokenizer()
        self.template = self.tokenizer.vocabulary.template
        self.length = spec.text.max_seq_length or spec.config.max_length

    @classmethod
    def can_serve(cls, spec: ModelSpec) -> bool:
        """Whether a model with this task's head can answer."""
        return True

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        """Returns the spec to serve. A subclass applies its task's options, and fills in missing settings."""
        return spec

    @classmethod
    def with_prompt(cls, spec: ModelSpec, name: str | None) -> ModelSpec:
        """Returns a spec that puts the model's prompt of this name before each text."""
        spec = spec.with_text(prompt_name=name)
        _ = spec.text.prompt  # Reading the property raises an error for an unknown name.
        return spec

    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        """Maps each input's name to whether a single request holds a list of texts for it."""
        return {"text": False}

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        """Converts one row of a SavedModel's padded outputs to the answer that this class would give."""
        return row

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        """Whether the request is truncated. A task that reads its texts in sliding windows loses nothing."""
        return False

    @classmethod
    def for_empty_text(cls, answer: Record) -> Record:
        """Returns what to answer for an empty text, given the model's own answer to it."""
        return answer

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        rows = self.outputs(self.truncated(requests), batch_size)
        return [{name: row[name].tolist() for name in sorted(row)} for row in rows]

    def truncated(self, requests: Sequence[Record], keeps_tail: bool = False) -> list[SequenceIds]:
        """Tokenizes each request to fit one sequence. Warns once of truncation, unless the tail is kept."""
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
        """Returns the model's outputs for a batch of `model_inputs`."""
        return self.runtime.run(features)

    def read(self, features: Features) -> Features:
        """Runs a batch of sequences, and returns what decoding needs. A subclass may add inputs or reduce outputs."""
        return self.run(features)

    def outputs(self, sequences: Sequence[SequenceIds], batch_size: int) -> list[Features]:
        """Calls `read` in batches, and returns each sequence's row. Per-token outputs include the batch's padding."""
        sizes = [self.template.size(len(a), 0 if b is None else len(b), b is not None) for a, b in sequences]
        rows: list[Features] = [{}] * len(sequences)
        for indices, width in batches_by_length(sizes, batch_size):
            features = self.template.lay_out([sequences[at] for at in indices], width)
            found = self.read({name: values.astype(np.int32) for name, values in features.items()})
            for row, at in enumerate(indices):
                rows[at] = {name: values[row] for name, values in found.items()}
        return rows
