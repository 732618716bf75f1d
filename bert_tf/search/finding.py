"""Turns ranked passages into results: documents, reranked if there is a reranker, or a reader's answer."""

import math
from collections.abc import Sequence
from typing import Any

from bert_tf.predictor import Predictor
from bert_tf.search.contents import Contents
from bert_tf.search.encoder import open_predictor
from bert_tf.search.options import Searching
from bert_tf.search.ranking import Ranked
from bert_tf.search.store import PASSAGE_BITS, Store, with_title
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.io.text_files import without_lone_surrogates

MOST_CHARACTERS = 10_000
_NO_ANSWER = {"answer": "", "id": None, "start": 0, "end": 0, "score": 0.0}
_RANK_DECAY = 2  # An answer's score is divided by its passage's rank to this power, chosen on SQuAD's training set.


def checked_query(query: Any, what: str = "query") -> str:
    if not isinstance(query, str):
        raise InputError(f"The {what} must be one text, not {type(query).__name__}.")
    if not query.strip():
        raise InputError(f"The {what} is empty.")
    if len(query) > MOST_CHARACTERS:
        raise InputError(f"The {what} is longer than the limit of {MOST_CHARACTERS:,} characters.")
    return without_lone_surrogates(query)


def open_reranker(source: Any) -> Predictor:
    """Opens a name or a folder, or takes a `Predictor`, and checks that it gives one score for a pair of texts."""
    model = open_predictor(source, "reranker")
    has_one_score = not model.labels or [label.removeprefix("LABEL_") for label in model.labels] == ["0", "1"]
    if not (model.task == "classification" and "text_pair" in model.inputs | model.optional_inputs and has_one_score):
        raise InputError(
            "`reranker` must give one score for a pair of texts, as cross-encoder/ms-marco-MiniLM-L6-v2 does."
        )
    return model


def open_reader(source: Any) -> Predictor:
    """Opens a name or a folder, or takes a `Predictor`, and checks that it answers questions."""
    model = open_predictor(source, "reader")
    if model.task != "question_answering":
        raise InputError(f"`reader` must be a model that answers questions, but this one is for {model.task}.")
    return model


def reranked(store: Store, query: str, found: Sequence[Ranked], reranker: Predictor) -> list[Ranked]:
    passages = [store.passage(each.passage) for each in found]
    answers = reranker.predict([{"text": query, "text_pair": with_title(each.title, each.text)} for each in passages])
    scores = [answer["probabilities"][1] if reranker.labels else answer["score"] for answer in answers]
    rescored = (Ranked(each.passage, score) for each, score in zip(found, scores, strict=True))
    return sorted(rescored, key=lambda each: -each.score)


def _top_passages(contents: Contents, query: str, options: Searching, by_document: bool) -> list[Ranked]:
    vector = None if options.method == "bm25" else contents.encoder.query_vectors([query])[0]
    count = max(options.top_k, options.rerank_depth) if options.reranker else options.top_k
    found = contents.ranker.ranked(query, vector, options, count, by_document)
    return reranked(contents.store, query, found, options.reranker)[: options.top_k] if options.reranker else found


def with_fields(ours: Record, fields: Record) -> Record:
    """Adds a document's `fields` to our own columns. A field whose name is taken becomes input_NAME."""
    record = dict(ours)
    for name, value in fields.items():
        while name in record:
            name = f"input_{name}"
        record[name] = value
    return record


def result(store: Store, passage: int, **more: Any) -> Record:
    id, _, start, text = store.passage(passage)
    ours = {"id": id, "text": text, "start": start, "end": start + len(text), **more}
    return with_fields(ours, store.fields(passage >> PASSAGE_BITS))


def search(contents: Contents, query: str, options: Searching) -> list[Record]:
    best = _top_passages(contents, checked_query(query), options, by_document=True)
    return [result(contents.store, passage, score=score) for passage, score in best]


def ask(contents: Contents, question: str, reader: Predictor, options: Searching) -> Record:
    """Returns the reader's best answer among the top passages.

    A reader's probabilities compare only within one passage, so each is weighted by its passage's rank.
    """
    question = checked_query(question, "question")
    found = _top_passages(contents, question, options, by_document=False)
    passages = [passage for each in found if (passage := contents.store.passage(each.passage)).text]
    answers = reader.predict([{"question": question, "context": passage.text} for passage in passages])
    best, best_weight = _NO_ANSWER, -math.inf
    for rank, (passage, answer) in enumerate(zip(passages, answers, strict=True), 1):
        weight = answer["score"] / rank**_RANK_DECAY
        if answer["answer"] and weight > best_weight:
            span = {name: passage.start + answer[name] for name in ("start", "end")}
            best = {"answer": answer["answer"], "id": passage.id, **span, "score": answer["score"]}
            best_weight = weight
    return dict(best)
