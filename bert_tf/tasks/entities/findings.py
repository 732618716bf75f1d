"""Finds the wrongly tagged sentences and the confusion of entity types, for the report."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from bert_tf.report.content import Confusion, Mistake, Mistakes
from bert_tf.tasks.mistakes import most_confident
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.reader import Reader, Split
from data_prep.datasets.tags import UNJUDGED, entities_of
from data_prep.text.sequences import Features

_NONE = "(no such span)"


def wrong_sentences(reader: Reader, split: Split, predicted: list[list[str]], outputs: Features) -> Mistakes:
    """Lists the wrong sentences, ranked by the probability of each one's most confident wrong tag."""
    word_confidences = iter(outputs["confidence"][outputs["tags"] >= 0].tolist())
    confidence = np.zeros(len(predicted))
    for row, (sentence, tags) in enumerate(zip(split.examples, predicted, strict=True)):
        words = zip(sentence.tags, tags, islice(word_confidences, len(tags)), strict=True)
        confidence[row] = max(
            (probability for true, tag, probability in words if true not in (tag, UNJUDGED)), default=0
        )

    def describe(row: int) -> Mistake:
        (true,) = reader.items(split.examples[row])
        (found,) = reader.items(split.examples[row]._replace(tags=predicted[row]))
        return Mistake(place_of(split, row), (), "", "", float(confidence[row]), true.texts[0], true.spans, found.spans)

    return most_confident(confidence, "sentences", describe)


def _types_by_span(tags: Sequence[str]) -> dict[tuple[int, int], str]:
    return {(first, end): kind for kind, first, end in entities_of(tags)}


def confusion_of_types(split: Split, predicted: list[list[str]]) -> Confusion:
    """Counts true against predicted types. As in the scores, two entities match only if they span the same words."""
    counts: Counter[tuple[str, str]] = Counter()
    for sentence, tags in zip(split.examples, predicted, strict=True):
        true, found = _types_by_span(sentence.tags), _types_by_span(tags)
        counts.update((true.get(span, _NONE), found.get(span, _NONE)) for span in true | found)
    types = {kind for pair in counts for kind in pair} - {_NONE}
    return Confusion([*sorted(types), _NONE], counts)
