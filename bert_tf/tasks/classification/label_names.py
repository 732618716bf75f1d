"""Uses labels' names as texts: as more examples for the head's first fit, and for zero-shot classification."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bert_tf.model.names import CLASSIFIER
from bert_tf.tasks.classification.targets import Categorical, Classes, Target
from bert_tf.tasks.embedding.answerer import with_prompt_tokens
from bert_tf.weights.heads import SentenceHead, classifier_on, sentence_part
from bert_tf.weights.labels import is_entailment
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.texts import Example
from data_prep.io.console import InputError, warn
from data_prep.io.text_files import read_json_object

_SCALE = 20.0  # It turns cosines into logits, as in sentence-transformers' training.
_SAME_COSINE = 1 - 1e-6
_RECOMMENDED = "sentence-transformers/all-MiniLM-L6-v2"


def as_text(label: str) -> str:
    """Splits a label such as card_arrival, card-arrival or cardArrival into words."""
    return re.sub(r"[_\-\s]+|(?<=[a-z])(?=[A-Z])", " ", label).strip()


def _has_words(label: str) -> bool:
    return any(map(str.isalpha, label.removeprefix("LABEL_")))


def name_examples(target: Target) -> list[Example]:
    """Returns an example for each label's name. There are none for regression, or if a name has no words."""
    if not (isinstance(target, Categorical) and all(map(_has_words, target.names))):
        return []
    if isinstance(target, Classes):
        return [Example(as_text(name), label=name) for name in target.names]
    return [Example(as_text(name), label=tuple(float(name == each) for each in target.names)) for name in target.names]


def sentence_spec(source: StoredModel) -> ModelSpec:
    """Describes the source as a sentence encoder with unit vectors, from its own pooling or else from the mean."""
    spec = source.spec
    head = sentence_part(spec.head_as(SentenceHead))
    if not (source.is_sentence_encoder and head.has_known_pooling):
        head = SentenceHead(pooling="mean")
    head = dataclasses.replace(head, normalize=True, truncate_dim=0)
    spec = dataclasses.replace(spec, head=head, task_settings={}, trained_rows=b"", familiarity=None)
    return with_prompt_tokens(spec.with_text(text_pair=False, text_columns=None))


def _descriptions(labels: Any) -> dict[str, str]:
    if isinstance(labels, str):
        labels = read_json_object(labels) if labels.endswith(".json") else [name.strip() for name in labels.split(",")]
    if not isinstance(labels, Iterable):
        raise InputError("`labels` must be a list of names, or a dict with a description for each.")
    names = list(labels)
    texts = list(labels.values()) if isinstance(labels, Mapping) else names
    for text in texts:
        if not (isinstance(text, str) and _has_words(text)):
            raise InputError(
                f"Each of the `labels` needs words, as its name or as one description. {text!r} is not that."
            )
    if len(set(map(str, names))) != len(names) or len(names) < 2:
        raise InputError("`labels` needs two or more names, all different.")
    return dict(zip(map(str, names), texts if isinstance(labels, Mapping) else map(as_text, names), strict=True))


def zero_shot(source: StoredModel, labels: Any, embed: Callable[[StoredModel, list[str]], np.ndarray]) -> StoredModel:
    """Builds a classifier whose logits are a text's scaled cosines to the labels' names or descriptions."""
    descriptions = _descriptions(labels)
    spec = sentence_spec(source)
    if is_entailment(source.spec.head.labels):
        raise InputError(
            f"{source.origin} judges pairs, but `labels` needs a sentence encoder, such as {_RECOMMENDED}."
        )
    if not source.is_sentence_encoder:
        warn(f"{source.origin} is no sentence encoder. One such as {_RECOMMENDED} does far better with no examples.")
    elif not (head := source.spec.head_as(SentenceHead)).has_known_pooling:
        raise InputError(f"The vectors of {source.origin} need {head.pooling}, which bert-tf lacks.")
    if source.spec.head.labels:
        warn(f"`labels` replaces the trained classifier of {source.origin}, which is not used.")
    vectors = embed(dataclasses.replace(source, spec=spec), list(descriptions.values()))
    names = list(descriptions)
    equal_pairs = np.argwhere(np.triu(vectors @ vectors.T > _SAME_COSINE, 1))
    if len(equal_pairs):
        first, second = equal_pairs[0]
        raise InputError(
            f"{source.origin} reads the labels {names[first]!r} and {names[second]!r} as the same. "
            "Describe them in other words, or choose a model for their language."
        )
    weights = {f"{CLASSIFIER}weight": _SCALE * vectors, f"{CLASSIFIER}bias": np.zeros(len(vectors), np.float32)}
    spec = dataclasses.replace(spec, head=classifier_on(spec.head_as(SentenceHead), tuple(descriptions)))
    return dataclasses.replace(source, spec=spec, tensors=source.tensors | weights)
