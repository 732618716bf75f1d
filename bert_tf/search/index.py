"""`Index`, the public interface of search."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from bert_tf.engines.results import own_folder
from bert_tf.keywords import keywords_of
from bert_tf.predictor import Predictor
from bert_tf.search import finding, scoring
from bert_tf.search.contents import Contents, build, require_search_packages
from bert_tf.search.documents import DocumentSource, id_of
from bert_tf.search.folder import explaining_faults, is_own_file
from bert_tf.search.judgements import check_documents, read_judgements
from bert_tf.search.options import (
    AddArguments,
    AskArguments,
    Asking,
    BuildArguments,
    Building,
    Evaluating,
    IndexEvaluateArguments,
    Mixing,
    SearchArguments,
    Searching,
    Updating,
)
from bert_tf.search.updating import survey
from bert_tf.tasks.reader import is_among
from data_prep.io.console import InputError, warn
from data_prep.io.sources import Reading, Record
from data_prep.options import Data, PathLike

M = TypeVar("M", bound=Mixing)


class Index:
    """Documents that can be searched by their meaning and by their words. Threads may share one, and take turns.

    `len(index)` counts the documents, `id in index` tests for one, and `index[id]` gives it back whole.
    A change reaches the disk only with `save`.

    Attributes:
        model: The encoder, as a `Predictor`.
    """

    __module__ = "bert_tf"

    def __init__(self, contents: Contents, folder: str | None = None) -> None:
        self.model: Predictor = contents.encoder.model
        self._contents, self._folder = contents, folder
        self._lock = threading.RLock()
        self._models: dict[Any, Predictor] = {}  # Rerankers and readers are cached by their names.

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Contents]:
        with self._lock, explaining_faults(self._folder or "a temporary folder"):
            yield self._contents

    @staticmethod
    @keywords_of(BuildArguments)
    def build(model: Any, corpus: Data, index: PathLike | None = None, **options: Any) -> "Index":
        """Splits a corpus into passages, and embeds them.

        Args:
            model: A sentence encoder or its export: a name, a folder, or what `load` returns.
            corpus: A table, a folder of texts or in BEIR's layout, a data frame, or any iterable of dicts or texts.
            index: A folder to build it in. A killed run then resumes, and an index that is there is updated.

        Example:
            index = bert_tf.Index.build("sentence-transformers/all-MiniLM-L6-v2", "articles.csv")
        """
        require_search_packages()
        folder = None if index is None else os.path.expanduser(index)
        with explaining_faults(folder or "a temporary folder"):
            return Index(build(model, corpus, Building(**options), folder), folder)

    @classmethod
    def load(cls, folder: PathLike, model: Any = None) -> Self:
        """Opens an index, with the model that built it.

        Args:
            folder: What `save` or `bert-tf index` wrote.
            model: Where that model is now, or an export of it. Any other is refused.
        """
        require_search_packages()
        folder = os.path.expanduser(folder)
        return cls(Contents.open(folder, model), folder)

    def save(self, folder: PathLike) -> None:
        """Writes the index. If its model came from memory, the folder gets a copy of that too.

        Args:
            folder: It must be new or empty, or the one that this index came from.
        """
        with self._locked() as contents:
            contents.save(os.path.expanduser(folder))

    @keywords_of(AddArguments)
    def add(self, documents: Data, **options: Any) -> None:
        """Adds documents, and replaces those of the same ids. Only texts that are new are embedded.

        Args:
            documents: In any form that `build` takes, or one dict.

        Example:
            index.add([{"id": "a7", "text": "We ship to Spain.", "lang": "en"}])
        """
        settings = Updating(**options)
        if isinstance(documents, dict) and any(isinstance(value, str) for value in documents.values()):
            documents = [documents]
        with self._locked() as contents:
            corpus = DocumentSource(documents, settings, contents.settings.layout, partial(is_own_file, self._folder))
            contents.put(corpus, survey(corpus, contents.store), settings.sync)

    def remove(self, ids: str | int | Iterable[str | int]) -> None:
        """Removes documents. If any id is unknown, it removes none."""
        with self._locked() as contents:
            contents.remove(ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])

    def __len__(self) -> int:
        with self._locked() as contents:
            return contents.store.document_count

    def __contains__(self, id: str | int) -> bool:
        with self._locked() as contents:
            return contents.store.number_of(id_of(id, "The id")) is not None

    def __iter__(self) -> Iterator[str | int]:
        with self._locked() as contents:
            return iter(contents.store.ids())

    def __getitem__(self, id: str | int) -> Record:
        with self._locked() as contents:
            store = contents.store
            if (number := store.number_of(id_of(id, "The id"))) is None:
                raise KeyError(id)
            stored_id, _ = store.id_and_title(number)
            return finding.with_fields({"id": stored_id, "text": store.text(number)}, store.fields(number))

    def __repr__(self) -> str:
        return f"Index(documents={len(self)}, similarity={self.similarity!r})"

    @property
    def similarity(self) -> str:
        """How the model's vectors are compared: cosine, dot, euclidean or manhattan."""
        return self._contents.settings.similarity

    def passages(self) -> Iterator[Record]:
        """Yields each passage for another database, like a result of `search` with a `vector` in place of the score."""
        blocks = self._contents.store.vectors()
        while True:
            with self._locked() as contents:  # Other threads may run between the blocks.
                numbers, vectors = next(blocks, (np.zeros(0, int), ()))
                rows = zip(numbers.tolist(), vectors, strict=True)
                block = [finding.result(contents.store, number, vector=vector) for number, vector in rows]
            if not block:
                return
            yield from block

    def embed_query(self, query: str) -> np.ndarray:
        """Returns the vector that `search` compares with each passage's. It uses the model's prompt for queries."""
        return self._contents.encoder.query_vectors([finding.checked_query(query)])[0]

    def _cached(self, model: Any, open_model: Callable[[Any], Predictor]) -> Predictor:
        """Loads a named model only once. `open_model` sees it every time, to check that it suits this role."""
        if not isinstance(model, str | os.PathLike):
            return open_model(model)
        self._models[model] = open_model(self._models.get(model, model))
        return self._models[model]

    def _with_reranker(self, options: M) -> M:
        if options.reranker is None:
            return options
        return options.changed(reranker=self._cached(options.reranker, finding.open_reranker))

    @keywords_of(SearchArguments)
    def search(self, query: str, top_k: int = 10, method: str = "hybrid", **options: Any) -> list[Record]:
        """Returns the documents that match the query best, in descending order of score.

        Each has its `id`, its `score`, the `text` of its best passage, that passage's `start` and `end` offsets in the
        document, and its other columns. `where` may also be a dict that maps each column to a value or a list of them.

        Args:
            query: One text.

        Example:
            index.search("Can you ship to Spain?", top_k=3, where={"lang": "en"})
        """
        settings = Searching(top_k=top_k, method=method, **options)
        with self._locked() as contents:
            return finding.search(contents, query, self._with_reranker(settings))

    @keywords_of(AskArguments)
    def ask(self, question: str, reader: Any, **options: Any) -> Record:
        """Returns the `answer`, its document's `id`, its `start` and `end` in that document, and the reader's `score`.

        If there is no answer, `answer` is empty and `id` is None. Only a reader that was trained on unanswerable
        questions ever declines to answer.

        Args:
            question: One text.
            reader: A model that answers questions: a name, a folder, or what `load` returns.

        Example:
            index.ask("How long do refunds take?", reader="deepset/roberta-base-squad2")["answer"]
        """
        settings = Asking(**options)
        with self._locked() as contents:
            reader = self._cached(reader, finding.open_reader)
            return finding.ask(contents, question, reader, self._with_reranker(settings))

    @keywords_of(IndexEvaluateArguments)
    def evaluate(self, queries: Data, qrels: Any = None, **options: Any) -> scoring.Metrics:
        """Returns `ndcg_at_10`, `mrr` and `recall_at_100` for each method.

        The methods are "bm25", "dense" and "hybrid", and with a reranker also "reranked".

        Args:
            queries: A table with an id and a text, or a dict of those. With no `qrels`, a table of pairs, or a folder
                in BEIR's layout, whose test queries are scored.
            qrels: A file of BEIR's or TREC's judgements, or for each query's id, a dict of its documents' grades.

        Example:
            index.evaluate("queries.jsonl", "qrels/test.tsv")["hybrid"]["ndcg_at_10"]
        """
        settings = Evaluating(**options)
        with self._locked() as contents, own_folder(settings.output_dir, scoring.RUN_FILES, [queries, qrels]):
            if not contents.store.document_count:
                raise InputError("The index holds no documents.")
            judgements = read_judgements(queries, qrels, Reading.of(settings), contents.store, "test")
            check_documents(judgements, contents.store)
            is_training_row = is_among(self.model.engine.spec.trained_rows)
            if learned := sum(is_training_row([query]) for query in judgements.queries.values()):
                warn(f"The model was tuned on {learned:,} of these queries, which flatters it.")
            runs = scoring.runs_of(contents, judgements.queries, self._with_reranker(settings))
            if settings.output_dir:
                scoring.write_runs(settings.output_dir, runs)
        return scoring.metrics_of(runs, judgements)
