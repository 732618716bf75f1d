"""Tunes an encoder for one corpus, and keeps the result only if search gets no worse.

1. Some queries are held out, and scored against the whole corpus with the model as it is.
2. The other queries get hard negatives from the corpus, and the usual run trains on them.
3. The corpus is embedded again, the held-out queries are scored again, and the run saves the better model.

Beside the training, that costs two passes over the corpus.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bert_tf import launch
from bert_tf.arguments import ServingOptions
from bert_tf.predictor import Predictor
from bert_tf.search.contents import Contents, require_search_packages
from bert_tf.search.documents import DocumentSource
from bert_tf.search.judgements import Judgements, check_documents, read_judgements
from bert_tf.search.mining import mined_rows
from bert_tf.search.options import Mixing, Splitting
from bert_tf.search.scoring import Metrics, metrics_of, runs_of
from bert_tf.search.store import Store
from bert_tf.search.updating import Survey, put_words_only, survey
from bert_tf.tasks.embedding.options import CorpusColumns, EmbeddingOptions, Pooling
from bert_tf.tasks.lookup import load_problem
from bert_tf.tasks.options import Actions
from bert_tf.tasks.problem import Choice
from bert_tf.training.options import Callback
from bert_tf.training.scores import Scores, read_scores
from bert_tf.weights.heads import HEADLESS
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.cells import text_key
from data_prep.datasets.holding_out import Grouping
from data_prep.io.console import InputError, note, only_progress

if TYPE_CHECKING:
    from bert_tf.training.train import Result

_COMPARED = ("dense", "hybrid")
# A few queries cannot tell two models apart, so a small table holds out a larger share, up to this limit.
_WANTED_HELD_OUT_QUERIES = 50
_MOST_HELD_OUT_SHARE = 0.3
_DEFAULT_LENGTH = 256


def _held_out(judgements: Judgements, options: EmbeddingOptions) -> tuple[Judgements, Judgements]:
    """Splits the queries into those to train on and those to score. Copies of a query stay on one side."""
    ids = list(judgements.queries)
    share = options.eval_fraction
    if not options.given("eval_fraction"):
        share = max(share, min(_WANTED_HELD_OUT_QUERIES / len(ids), _MOST_HELD_OUT_SHARE))
    grouping = Grouping(list(map(text_key, judgements.queries.values())), [""] * len(ids))
    held = {ids[row] for row in grouping.share(share)}
    if not held:
        raise InputError("With a `corpus`, some queries must be held out. Add more, or raise `eval_fraction`.")
    note(f"Holding out {len(held):,} of the {len(ids):,} queries, to score search before and after.")
    return judgements.only(id for id in ids if id not in held), judgements.only(id for id in ids if id in held)


class _Documents:
    """The corpus, followed by any positives of a table that the corpus lacks.

    `lookup` is a store of their texts without vectors, in which judged documents are looked up.
    """

    def __init__(self, options: EmbeddingOptions) -> None:
        self.lookup = Store("")
        self._parts: list[tuple[DocumentSource, Survey]] = []
        self.add(DocumentSource(options.corpus, options, {}))

    def add(self, corpus: DocumentSource) -> None:
        surveyed = survey(corpus, self.lookup)
        self._parts.append((corpus, surveyed))
        put_words_only(corpus, surveyed.ids, self.lookup)

    def indexed_by(self, model: Predictor) -> Contents:
        contents = Contents.empty(model, Splitting())
        for corpus, surveyed in self._parts:
            contents.put(corpus, surveyed, sync=False)
        return contents


def _queries(actions: Actions, options: EmbeddingOptions, documents: _Documents) -> tuple[Judgements, Judgements]:
    """Reads the judgements, and returns those to train on and those to score."""
    store = documents.lookup
    given = {"train": actions.train_file, "dev": actions.eval_file}
    read = [
        read_judgements(data, options.qrels, options, store, split) for split, data in given.items() if data is not None
    ]
    lacking = {id: text for each in read for (_, id), text in each.positives.items() if store.number_of(id) is None}
    if lacking:
        note(f"The corpus lacks {len(lacking):,} of the positives. They are searched along with it.")
        with only_progress():
            documents.add(DocumentSource({"id": list(lacking), "text": list(lacking.values())}, CorpusColumns(), {}))
    for each in read:
        check_documents(each, store)
    if len(read) == 1:
        return _held_out(read[0], options)
    train, scored = read
    scored_keys = set(map(text_key, scored.queries.values()))
    train_ids = [id for id, query in train.queries.items() if text_key(query) not in scored_keys]
    if not train_ids:
        raise InputError("Every query of `train_file` is in `eval_file` too. Leave that out, and some are held out.")
    return train.only(train_ids), scored


def _predictor(model: StoredModel, **serving: Any) -> Predictor:
    return Predictor.of_stored(model, ServingOptions(task=HEADLESS, **serving))


def _starting_model(source: StoredModel, options: EmbeddingOptions) -> Predictor:
    """Returns the untuned model, with the pooling and the length that training will use.

    A model that is not yet a sentence encoder uses mean pooling.
    """
    if not source.tensors:
        raise InputError("`corpus` needs a trained model to start from. Name one as `init_checkpoint`.")
    is_encoder = source.spec.head.task == HEADLESS and source.spec.text.max_seq_length
    defaults: dict[str, Any] = {}
    if not is_encoder:
        defaults = {"pooling": "mean", "max_seq_length": min(_DEFAULT_LENGTH, source.spec.config.max_length)}
    return _predictor(source, **defaults | options.given("max_seq_length", *Pooling.declared()))


def _evaluate(contents: Contents, scored: Judgements) -> Metrics:
    return metrics_of(runs_of(contents, scored.queries, Mixing()), scored)


def _is_worse(scores: Scores) -> bool:
    return sum(scores[f"tuned_{each}_ndcg_at_10"] - scores[f"start_{each}_ndcg_at_10"] for each in _COMPARED) < 0


def _sentences(scores: Scores, queries: int) -> list[str]:
    dense, hybrid = (
        f"from {scores[f'start_{each}_ndcg_at_10']:.3f} to {scores[f'tuned_{each}_ndcg_at_10']:.3f}"
        for each in _COMPARED
    )
    return [
        f"On {queries:,} held-out queries against the whole corpus, tuning takes the vectors' nDCG@10 {dense}.",
        f"Mixed with BM25, it goes {hybrid}. BM25 alone has {scores['eval_bm25_ndcg_at_10']:.3f}.",
        "Tuning made search worse, so the result is the model that it started from."
        if _is_worse(scores)
        else "The result is the tuned model. Index the corpus anew with it.",
    ]


def _choice(start: StoredModel, before: Metrics, tuned: StoredModel, after: Metrics, queries: int) -> Choice:
    scores = {
        f"{stage}_{method}_ndcg_at_10": metrics[method]["ndcg_at_10"]
        for stage, metrics in (("start", before), ("tuned", after))
        for method in _COMPARED
    }
    model, kept = (start, before) if _is_worse(scores) else (tuned, after)
    scores |= {f"eval_{method}_{name}": value for method, values in kept.items() for name, value in values.items()}
    return Choice(model, scores, _sentences(scores, queries))


def tune(actions: Actions, options: EmbeddingOptions, callbacks: Sequence[Callback] = ()) -> "Result":
    if not actions.do_train or actions.train_file is None:
        raise InputError("`corpus` needs `do_train` and a `train_file`. To only score a model, build an index with it.")
    require_search_packages()
    documents = _Documents(options)
    train, scored = _queries(actions, options, documents)
    options = launch.with_stored_precision(options, actions)
    with launch.start_run(options, options.output_dir, options.export_dir, callbacks=callbacks) as run:
        from bert_tf.tasks.finetuning import solve

        source = launch.open_source(run, actions, options)
        start = _starting_model(source, options)
        contents = documents.indexed_by(start)
        before = _evaluate(contents, scored)
        rows = mined_rows(contents, train)
        eval_rows = mined_rows(contents, scored)
        with_negatives = sum(bool(row["negatives"]) for row in rows)
        note(f"Of the {len(rows):,} training pairs, {with_negatives:,} have a hard negative.")
        length = contents.encoder.length
        stored = start.stored()
        del contents, start  # Training needs the memory.

        def choose(tuned: StoredModel) -> Choice:
            if run.finished:  # A finished run has made its choice, and may have kept the starting model.
                scores = read_scores(run.folder)
                has_comparison = "start_dense_ndcg_at_10" in scores
                return Choice(tuned, scores, _sentences(scores, len(scored.queries)) if has_comparison else [])
            after = _evaluate(documents.indexed_by(_predictor(tuned)), scored)
            return _choice(stored, before, tuned, after, len(scored.queries))

        pairs = [{name: row[name] for name in ("anchor", "positive")} for row in eval_rows]
        actions = actions.changed(train_file=rows, eval_file=pairs, do_eval=True)
        # These options describe the user's files, so they do not apply to the mined rows.
        unset = dict.fromkeys(["corpus", "qrels", "text_column", "id_column", "where", "ignore_columns"])
        problem = load_problem(HEADLESS)(HEADLESS, source, actions, options.changed(max_seq_length=length, **unset))
        result = solve(run, problem, choose)
        launch.export_if_asked(run, result.model, options.export_dir)
        return result
