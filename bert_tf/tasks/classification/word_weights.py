"""Weighs the words of a classifier's worst mistakes by occlusion, for its report."""

from collections.abc import Sequence

import numpy as np

from bert_tf.inference.occlusion import Word, log_odds, without_words, words_of
from bert_tf.report.content import SHOWN_CHARACTERS, WeightedSpan
from bert_tf.tasks.classification.targets import Categorical, Classes, Target
from bert_tf.tasks.mistakes import worst_rows
from bert_tf.tasks.problem import Evaluate, Evaluation
from bert_tf.tasks.reader import Split
from data_prep.datasets.texts import Example

_MOST_WORDS = 96
# This limits the words that all forward passes read together. The worst mistake is explained even if it needs more.
_MOST_WORDS_READ = 10_000


def _shown_words(example: Example) -> list[Word]:
    return [word for word in words_of(example.texts) if word.end <= SHOWN_CHARACTERS][:_MOST_WORDS]


def _without(example: Example, word: Word) -> Example:
    texts = without_words(example.texts, [word])
    pair = None if example.text_pair is None else texts.pop()
    return example._replace(text=texts[0] if isinstance(example.text, str) else tuple(texts), text_pair=pair)


def _support(target: Target, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Returns how much each variant of a text supports the wrong answer. Row 0 of `logits` is the whole text's."""
    values = target.values(logits).astype(np.float64)
    if isinstance(target, Classes):
        return log_odds(values, int(values[0].argmax()), are_exclusive=True)
    errors = values[0] - true
    if isinstance(target, Categorical):
        errors *= target.predicted(logits[0]) != true
    worst = int(np.abs(errors).argmax())
    return np.sign(errors[worst]) * logits[:, worst]


def word_weights(target: Target, scored: Evaluation, evaluate: Evaluate) -> np.ndarray:
    """Returns how much each word supports its row's wrong answer, as [rows, words]. Unexplained rows are NaN."""
    examples, true = scored.split.examples, scored.outputs["targets"]
    variants: dict[int, list[Example]] = {}
    budget = _MOST_WORDS_READ
    for row in worst_rows(target.mistake_sizes(true, scored.outputs["logits"])):
        words = _shown_words(examples[row])
        budget -= len(words) * len(words_of(examples[row].texts))
        if budget < 0 and variants:
            break
        variants[row] = [examples[row], *(_without(examples[row], word) for word in words)]
    weights = np.full((len(examples), _MOST_WORDS), np.nan, np.float32)
    if variants:
        logits = evaluate(Split("eval", [each for own in variants.values() for each in own])).outputs["logits"]
        ends = np.cumsum(list(map(len, variants.values())))
        for row, row_logits in zip(variants, np.split(logits, ends[:-1]), strict=True):
            support = _support(target, true[row], row_logits)
            weights[row, : len(row_logits) - 1] = support[0] - support[1:]
    return weights


def weighted_spans(example: Example, weights: np.ndarray) -> Sequence[Sequence[WeightedSpan]]:
    """Returns spans for each of the example's texts, from its row of `word_weights`, scaled to at most 1 in size."""
    if np.isnan(weights[0]):
        return ()
    shares = weights / max(np.nanmax(np.abs(weights)), 1e-9)
    words = list(zip(_shown_words(example), shares.tolist(), strict=False))
    return [
        [(start, end, share) for (at, start, end), share in words if at == text] for text in range(len(example.texts))
    ]
