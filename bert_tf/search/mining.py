"""Mines training rows for an encoder: each query, a relevant passage, and a hard negative from the corpus."""

from collections.abc import Iterator

import numpy as np

from bert_tf.search.contents import Contents
from bert_tf.search.judgements import Judgements
from bert_tf.search.store import PASSAGE_BITS, with_title
from data_prep.datasets.cells import text_key
from data_prep.io.console import progress
from data_prep.io.sources import Record

# A negative must score this share below the positive. A nearer one may be a false negative (Moreira et al., 2024).
_MARGIN = 0.05
_CANDIDATES = 200


def _text(contents: Contents, passage: int) -> str:
    _, title, _, text = contents.store.passage(passage)
    return with_title(title, text)


def _rows_of(contents: Contents, judgements: Judgements, id: str, vector: np.ndarray) -> Iterator[Record]:
    """Yields a row for each relevant document, with that document's nearest passage as the positive."""
    neighbours, store = contents.ranker.neighbours, contents.store
    relevant = {store.number_of(document): document for document, grade in judgements.grades[id].items() if grade > 0}
    nearest = neighbours.nearest(vector, _CANDIDATES).items()
    candidates = [(passage, score) for passage, score in nearest if passage >> PASSAGE_BITS not in relevant]
    taken: set[str] = set()
    for number in filter(None, relevant):
        best = neighbours.nearest(vector, 1, neighbours.rows_of([number]))
        if not best:  # An empty document has no passages.
            continue
        best_passage, best_score = best.popitem()
        positive = judgements.positives.get((id, relevant[number])) or _text(contents, best_passage)
        limit = best_score - _MARGIN * abs(best_score)
        taken.add(text_key(positive))
        below = (_text(contents, passage) for passage, score in candidates if score < limit)
        negative = next((text for text in below if text_key(text) not in taken), "")
        taken.add(text_key(negative))
        negatives = [negative] if negative else []
        negatives += dict.fromkeys(judgements.negatives.get(id, ()))
        yield {"anchor": judgements.queries[id], "positive": positive, "negatives": negatives}


def mined_rows(contents: Contents, judgements: Judgements) -> list[Record]:
    queries = judgements.queries
    vectors = zip(queries, contents.encoder.query_vectors(list(queries.values())), strict=True)
    bar = progress("Mining negatives", len(queries), " queries", iterable=vectors, leave=False)
    return [row for id, vector in bar for row in _rows_of(contents, judgements, id, vector)]
