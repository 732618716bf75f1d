"""Evaluates each ranking method against the whole corpus, with trec_eval's own code."""

import os
import re
import statistics
from collections.abc import Iterator
from urllib.parse import quote

from bert_tf.lazy import pytrec_eval
from bert_tf.search.contents import Contents
from bert_tf.search.finding import reranked
from bert_tf.search.judgements import Judgements
from bert_tf.search.options import METHODS, Mixing, Searching
from bert_tf.search.ranking import Ranked
from data_prep.io import atomic, files
from data_prep.io.console import note, progress

RUN_FILES = [f"{method}.trec" for method in (*METHODS, "reranked")]
_DEPTH = 100
_MEASURES = {"ndcg_at_10": "ndcg_cut_10", "mrr": "recip_rank", "recall_at_100": "recall_100"}
_TITLES = {"bm25": "BM25", "dense": "Vectors", "hybrid": "Both", "reranked": "Both, reranked"}

Run = dict[str, dict[str, float]]  # query id -> document id -> score, the best first
Metrics = dict[str, dict[str, float]]  # method -> metric -> value


def _with_head_reranked(contents: Contents, query: str, found: list[Ranked], options: Mixing) -> list[Ranked]:
    """Reranks the top results. The others follow in their order, with scores below the reranked ones."""
    head = reranked(contents.store, query, found[: options.rerank_depth], options.reranker)
    tail = enumerate(found[options.rerank_depth :], 1)
    return head + [each._replace(score=head[-1].score - offset) for offset, each in tail]


def runs_of(contents: Contents, queries: dict[str, str], options: Mixing) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    rows = zip(queries.items(), contents.encoder.query_vectors(list(queries.values())), strict=True)
    options_by_method = {method: Searching.of(options, method=method) for method in METHODS}
    for (id, query), vector in progress("Searching", len(queries), " queries", iterable=rows, leave=False):
        found = {
            method: contents.ranker.ranked(query, vector, each, _DEPTH) for method, each in options_by_method.items()
        }
        if options.reranker:
            found["reranked"] = _with_head_reranked(contents, query, found["hybrid"], options)
        for method, hits in found.items():
            scores = {str(contents.store.id_and_title(hit.document)[0]): hit.score for hit in hits}
            runs.setdefault(method, {})[id] = scores
    return runs


def metrics_of(runs: dict[str, Run], judgements: Judgements) -> Metrics:
    """Averages each metric over all judged queries. A query that finds nothing scores 0."""
    evaluator = pytrec_eval.RelevanceEvaluator(judgements.grades, set(_MEASURES.values()))
    metrics = {}
    for method, run in runs.items():
        found = evaluator.evaluate({id: scores for id, scores in run.items() if scores})
        metrics[method] = {
            name: statistics.fmean(found.get(id, {}).get(measure, 0) for id in run)
            for name, measure in _MEASURES.items()
        }
    return metrics


def _without_spaces(id: str) -> str:
    return re.sub(r"\s", lambda match: quote(match[0]), id)


def write_runs(folder: str, runs: dict[str, Run]) -> None:
    if "reranked" not in runs:  # An earlier reranked run would pass for one of this index.
        files.remove(os.path.join(folder, RUN_FILES[-1]))
    for method, run in runs.items():
        lines = (
            f"{_without_spaces(query)} Q0 {_without_spaces(document)} {rank} {score!r} {method}\n"
            for query, scores in run.items()
            for rank, (document, score) in enumerate(scores.items(), 1)
        )
        atomic.write_text(os.path.join(folder, f"{method}.trec"), "".join(lines))
    note(f"Wrote a TREC run for each method in {folder}.")


def table_lines(metrics: Metrics) -> Iterator[str]:
    yield f"{'':16}{'nDCG@10':>8}{'MRR':>8}{'Recall@100':>12}"
    for method, scores in metrics.items():
        yield f"{_TITLES[method]:16}{scores['ndcg_at_10']:8.3f}{scores['mrr']:8.3f}{scores['recall_at_100']:12.3f}"
