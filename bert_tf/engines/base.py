"""Checks requests, and hands them to a task's `Answerer`."""

from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bert_tf.inference.answerer import Answerer, Runtime
from bert_tf.inference.inputs import input_columns, with_nested_keys
from bert_tf.inference.versions import FORMAT_VERSION, exported_fingerprint
from bert_tf.tasks.lookup import load_answerer
from bert_tf.weights.heads import public_name, stored_name
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.cells import text_of, unpacked
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.io.text_files import without_lone_surrogates
from data_prep.text.tokenizer import Tokenizer

_REQUESTS_AT_ONCE = 1024


def _text(text: Any, name: str) -> str:
    if isinstance(text, bytes):
        return text.decode(errors="replace")
    if isinstance(text, Real | None):  # As in a table, a cell may be blank, or a number.
        return text_of(text)
    if not isinstance(text, str):
        raise InputError(f'"{name}" must be text, not {type(text).__name__}.')
    return without_lone_surrogates(text)


def _texts(texts: Any, name: str) -> list[str]:
    texts = unpacked(texts)
    if not isinstance(texts, list | tuple | np.ndarray) or not len(texts):
        raise InputError(f'"{name}" must be a list of texts.')
    return [_text(text, name) for text in texts]


def is_empty(request: Record) -> bool:
    return not any(isinstance(value, list) or value.strip() for value in request.values())


class Engine:
    """Answers requests with a model. It calls `runtime` only when the runtime is first needed.

    `folder` is the version folder of an export, and None for a model that is not one.
    """

    pair_is_optional = False  # A published classifier does not say if it reads pairs, so each request decides.
    may_suit_search = True  # This is False for a model that is known not to have been trained for sentence vectors.
    marks_empty_and_truncated = True  # Whether the answers to empty and truncated texts are changed to say so.
    _last_columns: tuple[tuple[str, ...] | None, dict[str, str]] = None, {}

    def __init__(
        self,
        spec: ModelSpec,
        runtime: Callable[[], Runtime],
        folder: str | None = None,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        self.format_version = format_version
        self.spec = spec
        self.folder = folder
        self._runtime = runtime
        self.task = public_name(stored_name(spec.head.task))
        self.labels = list(spec.head.labels)
        self.kind = load_answerer(spec.head.task)
        trained = (spec.task_settings.get("columns") or {}).items()
        self.columns = {option.removesuffix("_column"): name for option, name in trained if option.startswith("text")}
        self.joined_columns = spec.text.text_columns or []

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer does not need the runtime, which is slow to trace and which a SavedModel may lack."""
        return self.spec.tokenizer()

    @cached_property
    def answerer(self) -> Answerer:
        runtime = self._runtime()  # The runtime comes first, since its error says what an export lacks.
        answerer = self.kind(self.spec, runtime)
        self.tokenizer = answerer.tokenizer  # The two share one tokenizer, with its cache of words.
        return answerer

    @cached_property
    def fingerprint(self) -> str | None:
        """Identifies a sentence encoder. A model and its exports have the same fingerprint."""
        return self.folder and exported_fingerprint(self.folder)

    def with_prompt(self, name: str | None) -> "Engine":
        """Returns an engine that uses the named prompt, and shares this one's runtime."""
        spec = self.kind.with_prompt(self.spec, name)
        if spec.head != self.spec.head and self.format_version < 4:
            raise InputError(f"{self.folder} can pool only past the prompt that it was exported with. Export it again.")
        return Engine(spec, lambda: self.answerer.runtime, self.folder, self.format_version)

    def inputs(self, wants_pair: bool) -> dict[str, bool]:
        """Maps each input's name to whether one example has a list of texts there."""
        if self.joined_columns:
            return dict.fromkeys(self.joined_columns, False)
        return self.kind.inputs(bool(self.spec.text.text_pair) or (wants_pair and self.pair_is_optional))

    def columns_for(self, names: tuple[str, ...]) -> dict[str, str]:
        """Maps each input to the column, among `names`, that holds it."""
        last = self._last_columns
        if last[0] != names:  # Rows mostly have the same names as the one before.
            last = self._last_columns = names, input_columns(names, self.inputs(wants_pair=False), self.columns)
        return last[1]

    def request(self, row: Record) -> Record:
        """Returns the row's inputs to the model, checked. Other keys are ignored."""
        row = with_nested_keys(row)
        return self.checked({name: row[column] for name, column in self.columns_for(tuple(row)).items()})

    def checked(self, row: Record) -> Record:
        """Checks and cleans a row whose keys are already the names of the model's inputs."""
        wants_pair = bool(_text(row.get("text_pair"), "text_pair"))
        inputs = self.inputs(wants_pair)
        if "text_pair" in self.kind.inputs(bool(self.spec.text.text_pair)) and "text" in row and "text_pair" not in row:
            raise InputError('"text_pair" is missing. This model scores pairs, such as a query and a passage.')
        if missing := [name for name in inputs if name not in row]:
            raise InputError(f'"{missing[0]}" is missing. This {self.task} model takes: {", ".join(inputs)}.')
        if wants_pair and "text_pair" not in inputs:
            raise InputError(f'This {self.task} model takes no "text_pair", only: {", ".join(inputs)}.')
        return {name: (_texts if is_list else _text)(row[name], name) for name, is_list in inputs.items()}

    def cuts(self, request: Record) -> bool:
        return self.marks_empty_and_truncated and self.kind.cuts(self.spec, self.tokenizer, request)

    def _qualified(self, request: Record, answer: Record) -> Record:
        """An empty text gets no answer, and the answer to a truncated one is never sure."""
        if is_empty(request):
            return self.kind.for_empty_text(answer)
        if self.cuts(request):
            unsure = {"is_sure": False} if "is_sure" in answer else {}
            return answer | unsure | {"is_truncated": True}
        return answer

    def answer(self, requests: list[Record], batch_size: int | None = None) -> list[Record]:
        answers = self.model_answers(requests, batch_size)
        return list(map(self._qualified, requests, answers)) if self.marks_empty_and_truncated else answers

    def model_answers(self, requests: list[Record], batch_size: int | None) -> list[Record]:
        answers = []
        for start in range(0, len(requests), _REQUESTS_AT_ONCE):
            chunk = requests[start : start + _REQUESTS_AT_ONCE]
            answers += self.answerer(chunk, batch_size or self.answerer.runtime.batch_size)
        return answers
