"""Picks the rows to label next by margin sampling: those whose top two answers are closest (Schröder et al., 2022)."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import HashingVectorizer

from data_prep import options
from data_prep.datasets.cells import text_key
from data_prep.io.sources import Record

_NEAR_COPY = 0.8  # Two texts are near copies if the cosine of their sets of character 4-grams is at least this.
_COMPARED_CHARACTERS = 2000
_ROWS_AT_ONCE = 1000


class Count(options.Options):
    """Selection"""

    count: int = options.count(100, "The most rows that are picked.")


def margin(answer: Record) -> float:
    """Returns how sure the model is: the lower, the less sure. An answer without probabilities gives 0."""
    if "entities" in answer:
        return min((entity.get("score", 0.0) for entity in answer["entities"]), default=1.0)
    if "answer" in answer:
        return answer["score"]
    if "probabilities" not in answer or "tokens" in answer:
        return 0.0
    # The margin is in logits, so that calibrating the temperature does not change the order of the rows.
    probabilities = np.clip(answer["probabilities"], 1e-30, 1 - 1e-7)
    if "labels" in answer:
        return float(np.abs(np.log(probabilities / (1 - probabilities))).min())
    return float(np.ptp(np.log(np.sort(probabilities)[-2:])))


def _shingles(texts: Sequence[str]) -> scipy.sparse.csr_matrix:
    """Returns each text's set of character 4-grams. Numbers are masked, so texts that differ only there are copies."""
    plain = [re.sub(r"\d+", "0", text_key(text[:_COMPARED_CHARACTERS])) for text in texts]
    vectorizer = HashingVectorizer(analyzer="char", ngram_range=(4, 4), binary=True, alternate_sign=False)
    return vectorizer.transform([f"^^{text}$$" for text in plain])


def _texts(request: Record) -> list[str]:
    """Returns a text for each input. A lone text gets an empty second one, so that it lines up with pairs."""
    texts = [value if isinstance(value, str) else " ".join(value) for value in request.values()]
    return [*texts, ""] if len(texts) == 1 else texts


def _without_near_copies(requests: Sequence[Record], rows: Sequence[int]) -> Iterator[int]:
    """Yields the rows in order, except near copies of those already yielded. All inputs must be near for that."""
    kept: list[int] = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        both = [*kept, *block]
        kept_before = len(kept)
        columns = map(_shingles, zip(*(_texts(requests[row]) for row in both), strict=True))
        is_near = np.all([(each[kept_before:] @ each.T).toarray() >= _NEAR_COPY for each in columns], axis=0)
        is_kept = np.arange(len(both)) < kept_before
        for at, row in enumerate(block):
            if not (is_near[at] & is_kept).any():
                is_kept[kept_before + at] = True
                kept.append(row)
                yield row


def most_uncertain(
    requests: Sequence[Record], answers: Sequence[Record], count: int, is_trained_on: Sequence[bool]
) -> list[int]:
    """Returns the indices of up to `count` rows, the smallest margin first.

    Ties are broken at random, so that the order of a sorted file does not decide.
    """
    margins = [margin(answer) for _, answer in zip(requests, answers, strict=True)]
    shuffled = np.random.default_rng(0).permutation(len(requests)).tolist()
    useful = [row for row in shuffled if not is_trained_on[row] and "".join(_texts(requests[row])).strip()]
    return list(islice(_without_near_copies(requests, sorted(useful, key=margins.__getitem__)), count))
