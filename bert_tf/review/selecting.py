"""The rows to label next: those with the smallest margin between two answers (Schröder et al., 2022)."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import HashingVectorizer

from data_prep import options
from data_prep.datasets.cells import text_key
from data_prep.io.sources import Record

_NEAR = 0.8  # The cosine between two texts' sets of four characters.
_COMPARED_CHARACTERS, _ROWS_AT_ONCE = 2000, 1000


class Count(options.Options):
    """Selection"""

    count: int = options.count(100, "The most rows that are picked.")


def margin(answer: Record) -> float:
    """The lower, the less sure. An answer with no probabilities, such as a number, has 0."""
    if "entities" in answer:
        return min((entity.get("score", 0.0) for entity in answer["entities"]), default=1.0)
    if "answer" in answer:
        return answer["score"]
    if "probabilities" not in answer or "tokens" in answer:
        return 0.0
    # In logits, whose order no temperature changes.
    probabilities = np.clip(answer["probabilities"], 1e-30, 1 - 1e-7)
    if "labels" in answer:
        return float(np.abs(np.log(probabilities / (1 - probabilities))).min())
    return float(np.ptp(np.log(np.sort(probabilities)[-2:])))


def _shingles(texts: Sequence[str]) -> scipy.sparse.csr_matrix:
    """Texts that differ only in their numbers are copies too."""
    plain = [re.sub(r"\d+", "0", text_key(text[:_COMPARED_CHARACTERS])) for text in texts]
    return HashingVectorizer(analyzer="char", ngram_range=(4, 4), binary=True, alternate_sign=False).transform(
        [f"^^{text}$$" for text in plain]
    )


def _texts(request: Record) -> list[str]:
    """One for each input, with a second even where the model can do without."""
    texts = [value if isinstance(value, str) else " ".join(value) for value in request.values()]
    return texts + [""] * (len(texts) == 1)


def _without_near_copies(requests: Sequence[Record], rows: Sequence[int]) -> Iterator[int]:
    """Two rows are near copies where all of their inputs are."""
    kept: list[int] = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        both, earlier = [*kept, *some], len(kept)
        columns = map(_shingles, zip(*(_texts(requests[row]) for row in both), strict=True))
        is_near = np.all([(each[earlier:] @ each.T).toarray() >= _NEAR for each in columns], axis=0)
        is_kept = np.arange(len(both)) < earlier
        for at, row in enumerate(some):
            if not (is_near[at] & is_kept).any():
                is_kept[earlier + at] = True
                kept.append(row)
                yield row


def most_uncertain(
    requests: Sequence[Record], answers: Sequence[Record], count: int, has_learned: Sequence[bool]
) -> list[int]:
    """Rows of equal margin come in a random order, so that a sorted file does not decide."""
    margins = [margin(answer) for _, answer in zip(requests, answers, strict=True)]
    shuffled = np.random.default_rng(0).permutation(len(requests)).tolist()
    useful = [row for row in shuffled if not has_learned[row] and "".join(_texts(requests[row])).strip()]
    return list(islice(_without_near_copies(requests, sorted(useful, key=margins.__getitem__)), count))
