"""Answers rows of text from a model or from its export. Both run the same graph, so they give the same answers."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf.runtime import require_tensorflow_backend, silenced
from bert_tf.serving import int8
from bert_tf.serving.export import DESCRIPTION, FORMAT_VERSION, format_in, versions_in
from bert_tf.serving.inputs import input_columns, with_nested_keys
from bert_tf.serving.options import TEXT_SIGNATURE
from bert_tf.serving.pipeline import Servable
from bert_tf.serving.signatures import text_signature
from bert_tf.tasks.embedding.options import Pooling
from bert_tf.tasks.loading import load_model, load_task
from bert_tf.tasks.options import Serving
from bert_tf.weights.heads import HEADLESS, public_name, stored_name
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.io import atomic, files
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def _utf8(text: Any, name: str) -> bytes:
    if isinstance(text, bytes):
        return text
    if text is None or (isinstance(text, float) and math.isnan(text)):
        raise InputError(f'"{name}" is missing.')
    if not isinstance(text, str):
        raise InputError(f'"{name}" must be text, not {type(text).__name__}.')
    return _LONE_SURROGATE.sub("\ufffd", text).encode()  # One character for one, so offsets still hold.


def _utf8_list(texts: Any, name: str) -> list[bytes]:
    if not isinstance(texts, list | tuple | np.ndarray) or not len(texts):
        raise InputError(f'"{name}" must be a list of texts.')
    return [_utf8(text, name) for text in texts]


def _plain(values: Any) -> Any:
    if isinstance(values, list):
        return [_plain(value) for value in values]
    return values.decode() if isinstance(values, bytes) else values


def _shape(request: Record) -> list[tuple[str, int]]:
    """Requests of one shape can share a batch."""
    return [(name, len(value) if isinstance(value, list) else 0) for name, value in request.items()]


def _size(request: Record) -> int:
    return sum(map(len, request.values()))


def serving_spec(source: StoredModel, options: Serving) -> ModelSpec:
    """The options come first, then what the model states, then what is usual for its task."""
    spec = source.spec
    own_task = spec.head.task if load_task(spec.head.task).pipeline.can_serve(spec) else HEADLESS
    task = stored_name(options.task or own_task)
    if task not in (own_task, HEADLESS):
        raise InputError(f"{source.origin} has no trained head for {options.task}. Train one, or leave out `task`.")
    pipeline = load_task(task).pipeline
    if task != HEADLESS and (given := options.given(*Pooling.declared())):
        raise InputError(f"`{next(iter(given))}` shapes sentence vectors. Add `task={HEADLESS}`.")
    spec = spec.with_text(**options.given("max_seq_length", "text_pair", "prompt_name"))
    spec = pipeline.for_serving(spec, options)
    _ = spec.text.prompt  # Refuses an unknown name now.
    length = spec.text.max_seq_length or min(pipeline.usual_length, spec.config.max_length)
    spec.check_length(length)
    return spec.with_text(max_seq_length=length)


class Graph(ABC):
    """`columns` maps an input to the column that the model trained on."""

    needs_pair = False
    _last_columns: tuple[tuple[str, ...] | None, dict[str, str]] = None, {}

    def __init__(self, task: str, labels: Sequence[str], columns: dict[str, str] | None) -> None:
        trained = (columns or {}).items()
        self.columns = {option.removesuffix("_column"): name for option, name in trained if option.startswith("text")}
        self.task, self.labels = public_name(stored_name(task)), list(labels)
        self._unpadded = load_task(task).pipeline.unpadded

    @abstractmethod
    def _function(self, wants_pair: bool) -> Any: ...

    def inputs(self, wants_pair: bool) -> dict[str, bool]:
        """Each input's name, and whether one example has a list of texts there."""
        specs = self._function(wants_pair).structured_input_signature[1]
        return {name: specs[name].shape.rank > 1 for name in sorted(specs)}

    def columns_for(self, names: tuple[str, ...]) -> dict[str, str]:
        """Which of these names holds each input."""
        last = self._last_columns
        if last[0] != names:  # Rows mostly have the same names as the one before.
            last = self._last_columns = names, input_columns(names, self.inputs(wants_pair=False), self.columns)
        return last[1]

    def request(self, row: Record) -> Record:
        """The inputs that the graph takes, checked and encoded. Other keys are ignored."""
        row = with_nested_keys(row)
        return self.checked({name: row[column] for name, column in self.columns_for(tuple(row)).items()})

    def checked(self, row: Record) -> Record:
        """From the inputs under their own names."""
        wants_pair = row.get("text_pair") not in (None, "")
        inputs = self.inputs(wants_pair)
        if self.needs_pair and "text" in row and "text_pair" not in row:
            raise InputError('"text_pair" is missing. This model scores pairs, such as a query and a passage.')
        if missing := [name for name in inputs if name not in row]:
            raise InputError(f'"{missing[0]}" is missing. This {self.task} model takes: {", ".join(inputs)}.')
        if wants_pair and "text_pair" not in inputs:
            raise InputError(f'This {self.task} model takes no "text_pair", only: {", ".join(inputs)}.')
        return {name: (_utf8_list if is_list else _utf8)(row[name], name) for name, is_list in inputs.items()}

    def answer(self, requests: list[Record], batch_size: int = 32) -> list[Record]:
        """Texts of like length share a batch, since attention computes on the longest one's grid."""
        order = sorted(range(len(requests)), key=lambda at: (_shape(requests[at]), _size(requests[at])))
        answers: dict[int, Record] = {}
        for _, group in groupby(order, lambda at: _shape(requests[at])):
            while batch := list(islice(group, batch_size)):
                answers.update(zip(batch, self._answer_batch([requests[at] for at in batch]), strict=True))
        return [answers[at] for at in range(len(requests))]

    def _answer_batch(self, batch: list[Record]) -> list[Record]:
        function = self._function("text_pair" in batch[0])
        try:
            outputs = function(**{name: tf.constant([row[name] for row in batch]) for name in batch[0]})
        except tf.errors.InvalidArgumentError as error:
            if not (limit := re.search(r"assertion failed: \[(.*)\]", error.message)):
                raise
            if len(batch) == 1:
                raise InputError(limit.group(1)) from None
            # The caller did not choose this batch, so the limits of a whole request do not apply to it.
            return [answer for row in batch for answer in self._answer_batch([row])]
        columns = {name: _plain(outputs[name].numpy().tolist()) for name in sorted(outputs)}
        return [self._unpadded(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


class ModelGraph(Graph):
    def __init__(self, source: StoredModel, options: Serving) -> None:
        self.spec = serving_spec(source, options)
        super().__init__(self.spec.head.task, self.spec.head.labels, self.spec.task_settings.get("columns"))
        self.model = load_model(self.spec, source, will_train=False)
        self.servable = Servable(self.spec, self.model, load_task(self.spec.head.task).pipeline)
        # A published classifier does not say whether it reads pairs, so each request decides.
        self.takes_either = source.spec.text.text_pair is None and options.text_pair is None
        self.length_is_known = bool(source.spec.text.max_seq_length or options.max_seq_length)
        self.needs_pair = bool(self.spec.text.text_pair)
        self._functions: dict[bool, Any] = {}

    def _function(self, wants_pair: bool) -> Any:
        pair = wants_pair if self.takes_either else bool(self.spec.text.text_pair)
        if pair not in self._functions:
            require_tensorflow_backend("Predicting from a model")
            self._functions[pair] = text_signature(
                self.servable._replace(spec=self.spec.with_text(text_pair=pair))
            ).function
        return self._functions[pair]


class ExportGraph(Graph):
    def __init__(self, folder: str) -> None:
        self.folder = folder if files.is_remote(folder) else os.path.abspath(folder)
        path = os.path.join(folder, DESCRIPTION)
        if not files.is_file(path):
            raise InputError(f"{folder} is a SavedModel that bert-tf did not export.")
        description = read_json_object(path)
        check_format_version(description.get("format_version"), FORMAT_VERSION, path)
        if description.get("quantize"):
            int8.check_kernel()
        super().__init__(description["task"], description["labels"], description.get("columns"))
        try:
            with atomic.local_copy(folder) as local, silenced():
                self._loaded = tf.saved_model.load(local)
        except (tf.errors.OpError, OSError, IndexError, RuntimeError, ValueError, DecodeError) as error:
            if isinstance(error, OSError) and error.errno:  # The disk's or the store's fault, not the export's.
                raise
            raise InputError(f"{folder} is truncated or corrupt. Copy it again, or export again.") from error
        if TEXT_SIGNATURE not in self._loaded.signatures:
            raise InputError(f"{folder} takes only token ids. Export it again, without `signatures`.")

    def _function(self, wants_pair: bool) -> Any:
        return self._loaded.signatures[TEXT_SIGNATURE]


def find_export(folder: str) -> str | None:
    """The folder itself or its newest version, if that is an export."""
    for candidate in (folder, *(os.path.join(folder, str(version)) for version in versions_in(folder)[-1:])):
        if (kind := format_in(candidate)) == "saved_model":
            return candidate
        if files.is_file(os.path.join(candidate, DESCRIPTION)):
            if kind:
                raise InputError(f"{candidate} holds the format {kind}, which its own runtime opens. Name the model.")
            raise InputError(f"{candidate} is an incomplete export: its model is missing. Copy or export it again.")
    return None
