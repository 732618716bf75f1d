"""Weighs each word's contribution to an answer by occlusion, which needs only forward passes."""

import math
from collections.abc import Sequence

import numpy as np

from bert_tf.inference.occlusion import log_odds, without_words, words_of
from data_prep.io.console import InputError, some
from data_prep.io.sources import Record

EXPLAINED_TASKS = ("classification", "multiple_choice")
_MOST_PASSES = 200


def check_can_explain(task: str, labels: Sequence[str], label: str | None) -> None:
    if task not in EXPLAINED_TASKS:
        raise InputError(f"Words are weighed for a class, a choice or a number, but this model's task is {task}.")
    if label is not None and label not in labels:
        raise InputError(f"`label` is {label!r}, but the model has {some(list(labels), 10) or 'no labels'}.")


def _support(answers: Sequence[Record], label: int | None) -> np.ndarray:
    """Returns each answer's log-odds or regression value for `label`, [answers].

    Without a label, it is for the first answer's likeliest class, or for the first regression output.
    """
    if "score" in answers[0]:
        return np.array([answer["score"] for answer in answers])
    values = np.array([answer.get("probabilities") or answer["scores"] for answer in answers])
    if "scores" in answers[0]:
        return values[:, label or 0]
    return log_odds(values, int(values[0].argmax()) if label is None else label, "labels" not in answers[0])


class Occlusion:
    """The inputs that weigh one request's words.

    The `variants` are the request itself, and then the request without each run of its words. A run is one word. In a
    long text it is several, which then share its weight.
    """

    def __init__(self, request: Record) -> None:
        self.texts = {name: text for name, text in request.items() if isinstance(text, str)}
        texts = list(self.texts.values())
        words = words_of(texts)
        size = math.ceil(len(words) / _MOST_PASSES) or 1
        self.runs = [words[at : at + size] for at in range(0, len(words), size)]
        changed = (dict(zip(self.texts, without_words(texts, run), strict=True)) for run in self.runs)
        self.variants = [request, *(request | each for each in changed)]

    def word_weights(self, answers: Sequence[Record], labels: Sequence[str], label: str | None = None) -> list[Record]:
        """Returns each word with its weight, given the model's answer to each variant."""
        if not self.runs:
            return []
        support = _support(answers, None if label is None else labels.index(label))
        names = list(self.texts)
        words = []
        for run, drop in zip(self.runs, (support[0] - support[1:]).tolist(), strict=True):
            for at, start, end in run:
                word = {"text": self.texts[names[at]][start:end], "start": start, "end": end, "weight": drop / len(run)}
                words.append(word | {"input": names[at]} if len(names) > 1 else word)
        return words
