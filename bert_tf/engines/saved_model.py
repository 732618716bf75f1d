"""The engine for a SavedModel, which tokenizes and decodes in its own graph, as it does in TF Serving."""

import re
from itertools import groupby, islice
from typing import Any

import tensorflow as tf
import tensorflow_text  # noqa: F401  # It registers the tokenizer's op.

from bert_tf.engines.base import Engine
from bert_tf.inference.answerer import Runtime
from bert_tf.inference.inputs import graph_names
from bert_tf.inference.options import MAX_WINDOWED_CHARS, TEXT_SIGNATURE, TOKENS_SIGNATURE
from bert_tf.weights.stored import ModelSpec
from data_prep.io.console import InputError
from data_prep.io.process_state import silenced
from data_prep.io.sources import Record
from data_prep.text.sequences import Features

_BATCH_SIZE = 32


def _decoded(values: Any) -> Any:
    if isinstance(values, list):
        return [_decoded(value) for value in values]
    return values.decode() if isinstance(values, bytes) else values


def _shape(request: Record) -> list[tuple[str, int]]:
    """Requests of one shape can share a batch."""
    return [(name, len(value) if isinstance(value, list) else 0) for name, value in request.items()]


def _size(request: Record) -> int:
    return sum(map(len, request.values()))


class SavedModelEngine(Engine):
    """Python answers what the graph cannot take, with the `tokens` signature, if the export has a tokenizer."""

    def __init__(self, spec: ModelSpec, folder: str, local: str, version: int) -> None:
        super().__init__(spec, self._on_tokens, folder, version)
        self.marks_empty_and_truncated = (
            version >= 4 and spec.vocab is not None
        )  # An older one answers as in TF Serving.
        with silenced():
            self._loaded = tf.saved_model.load(local)
        self._on_text = self._loaded.signatures.get(TEXT_SIGNATURE)
        if self._on_text is None and spec.vocab is None:
            raise InputError(f"{folder} takes only token ids. Export it again, without `signatures`.")

    def _on_tokens(self) -> Runtime:
        signature = self._loaded.signatures.get(TOKENS_SIGNATURE)
        if signature is None or self.spec.vocab is None:
            raise InputError(f"{self.folder} only predicts from raw text. Export it again, without `signatures`.")

        def run(features: Features) -> Features:
            outputs = signature(**{name: tf.constant(values) for name, values in features.items()})
            return {name: values.numpy() for name, values in outputs.items()}

        return Runtime(run, _BATCH_SIZE)

    def model_answers(self, requests: list[Record], batch_size: int | None) -> list[Record]:
        """Texts of similar length share a batch, since attention computes on the longest one's grid."""
        if self._on_text is None or (self.spec.vocab and any(_size(each) > MAX_WINDOWED_CHARS for each in requests)):
            return super().model_answers(requests, batch_size)
        order = sorted(range(len(requests)), key=lambda index: (_shape(requests[index]), _size(requests[index])))
        answers: dict[int, Record] = {}
        for _, group in groupby(order, lambda index: _shape(requests[index])):
            while batch := list(islice(group, batch_size or _BATCH_SIZE)):
                answers.update(zip(batch, self._answer_batch([requests[index] for index in batch]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def _answer_batch(self, batch: list[Record]) -> list[Record]:
        names = dict(zip(self.joined_columns, graph_names(self.joined_columns), strict=True))
        try:
            inputs = {names.get(name, name): tf.constant([row[name] for row in batch]) for name in batch[0]}
            outputs = self._on_text(**inputs)
        except tf.errors.InvalidArgumentError as error:
            if not (limit := re.search(r"assertion failed: \[(.*)\]", error.message)):
                raise
            if len(batch) == 1:
                raise InputError(limit.group(1)) from None
            # The caller did not choose this batch, so the limits of a whole request do not apply to it.
            return [answer for row in batch for answer in self._answer_batch([row])]
        columns = {name: _decoded(outputs[name].numpy().tolist()) for name in sorted(outputs)}
        return [self.kind.of_graph(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
