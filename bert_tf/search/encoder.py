"""Embeds queries and passages for an index, with the model's prompt for each and its own similarity."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.arguments import LoadOptions
from bert_tf.engines.base import Engine
from bert_tf.inference.versions import find_export
from bert_tf.predictor import Predictor
from bert_tf.search.passages import passages_of
from bert_tf.search.store import with_title
from bert_tf.weights.heads import HEADLESS
from bert_tf.weights.sentence_files import SIMILARITIES, prompt_names_by_role, similarity_of
from data_prep.io import files
from data_prep.io.console import InputError, muted_context

_SPARE_TOKENS = 2  # A passage alone may take a token or two more than it did within its document.


def open_predictor(model: Any, option: str, **options: Any) -> Predictor:
    """Opens a model, unless it is a `Predictor` already. `option` names it in messages. An export ignores `options`."""
    if isinstance(model, Predictor):
        return model
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"`{option}` must be a name, a folder or what `load` returns, not {type(model).__name__}.")
    name = os.path.expanduser(model)
    return Predictor.open(name, LoadOptions() if find_export(name) else LoadOptions(**options))


class Encoder:
    """A sentence encoder, as an index uses it.

    `origin` is the name or path that opens the model again. It is None for a model that came from memory, which may
    not be stored anywhere.
    """

    def __init__(self, model: Any) -> None:
        self.model = open_predictor(model, "model", task=HEADLESS).embedder()
        engine = self.model.engine
        self.fingerprint = engine.fingerprint or ""
        self.similarity = similarity_of(engine.spec)
        if self.similarity not in SIMILARITIES:
            raise InputError(f"The model's similarity is {self.similarity}, but must be {', '.join(SIMILARITIES)}.")
        self.length = engine.spec.text.max_seq_length or engine.spec.config.max_length
        self.origin = engine.folder
        if not (self.origin or isinstance(model, Predictor)):
            name = os.path.expanduser(model)
            self.origin = self.model.stored().hub_name or (name if files.is_remote(name) else os.path.abspath(name))
        self._query_engine, self._document_engine = (
            engine if name == engine.spec.text.prompt_name else engine.with_prompt(name)
            for name in prompt_names_by_role(engine.spec.text)
        )

    def _vectors(self, engine: Engine, texts: Sequence[str]) -> np.ndarray:
        answers = engine.model_answers([engine.checked({"text": text}) for text in texts], None)
        vectors = np.array([answer["embedding"] for answer in answers], np.float32)
        if not np.isfinite(vectors).all():
            raise InputError("The model's vectors are not numbers. Its weights are damaged.")
        if self.similarity == "cosine" and len(vectors):
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors

    def query_vectors(self, texts: Sequence[str]) -> np.ndarray:
        return self._vectors(self._query_engine, texts)

    def passage_vectors(self, passages: Sequence[tuple[str, str]], length: int) -> np.ndarray:
        """Embeds (title, text) pairs. `length` is the most tokens that a passage may have."""
        titles = {title: self._short_title(title, length) for title, _ in passages}
        texts = [with_title(titles[title], text) for title, text in passages]
        # A text is truncated only if the user chose not to split documents, so that needs no warning.
        return muted_context().run(self._vectors, self._document_engine, texts)

    def _short_title(self, title: str, length: int) -> str:
        """Shortens a title to half of a passage's length, since it goes before each passage."""
        return passages_of(title, self._document_engine.tokenizer, length // 2)[0].strip()

    def split(self, title: str, text: str, length: int) -> list[str]:
        tokenizer, spec = self._document_engine.tokenizer, self._document_engine.spec
        prefix_tokens = len(tokenizer.encode(spec.text.prompt + self._short_title(title, length)))
        room = tokenizer.vocabulary.template.room(length, 0) - prefix_tokens - _SPARE_TOKENS
        return passages_of(text, tokenizer, max(room, 2))
