"""Training rows for an encoder: each query, a passage that answers it, and a hard negative from the corpus."""

from collections.abc import Iterator

import numpy as np

from bert_tf.search.contents import Contents
from bert_tf.search.judgements import Judgements
from bert_tf.search.store import PASSAGE_BITS, with_title
from data_prep.datasets.cells import text_key
from data_prep.io.console import progress
from data_prep.io.sources import Record

_MARGIN = 0.05  # Of the positive's score. A passage that comes nearer may be an unmarked one (Moreira et al., 2024).
_CANDIDATES = 200


def _text(contents: Contents, passage: int) -> str:
    _, title, _, text = contents.store.passage(passage)
    return with_title(title, text)


def _rows_of(contents: Contents, judgements: Judgements, id: str, vector: np.ndarray) -> Iterator[Record]:
    """A row for each document that answers the query, with that document's nearest passage."""
    neighbours, store = contents.ranker.neighbours, contents.store
    relevant = {store.number_of(document): document for document, grade in judgements.grades[id].items() if grade > 0}
    nearest = neighbours.nearest(vector, _CANDIDATES).items()
    candidates = [(passage, score) for passage, score in nearest if passage >> PASSAGE_BITS not in relevant]
    taken: set[str] = set()
    for number in filter(None, relevant):
        for own, own_score in neighbours.nearest(vector, 1, neighbours.rows_of([number])).items():
            positive = judgements.positives.get((id, relevant[number])) or _text(contents, own)
            limit = own_score - _MARGIN * abs(own_score)
            taken.add(text_key(positive))
            below = (_text(contents, passage) for passage, score in candidates if score < limit)
            negative = next((text for text in below if text_key(text) not in taken), "")
            taken.add(text_key(negative))
            negatives = [*filter(None, [negative]), *dict.fromkeys(judgements.negatives.get(id, ()))]
            yield {"anchor": judgements.queries[id], "positive": positive, "negatives": negatives}


def mined_rows(contents: Contents, judgements: Judgements) -> list[Record]:
    queries = judgements.queries
    vectors = zip(queries, contents.encoder.query_vectors(list(queries.values())), strict=True)
    bar = progress("Mining negatives", len(queries), " queries", iterable=vectors, leave=False)
    return [row for id, vector in bar for row in _rows_of(contents, judgements, id, vector)]
