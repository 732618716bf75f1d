"""The /search and /ask routes, and the index that they answer from."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from bert_tf.search import finding
from bert_tf.search.folder import read_settings
from bert_tf.search.index import Index
from bert_tf.server.batching import Overloaded
from bert_tf.server.options import SearchServing
from bert_tf.server.schemas import Reply, Strict, limited_text, with_example
from bert_tf.server.service import result_of
from bert_tf.server.versions import poll_seconds
from data_prep.io.console import InputError, note, warn

_MOST_WAITING = 64
_MOST_RESULTS = 100
_MOST_PASSAGES_READ = 20
_Text = limited_text(finding.MOST_CHARACTERS)
_Value = str | int | float | bool


class _Ranking(Strict):
    method: Literal["hybrid", "dense", "bm25"] = "hybrid"
    where: Annotated[str, Field(max_length=1000)] | dict[str, _Value | list[_Value]] | None = None


class SearchRequest(_Ranking):
    query: _Text  # type: ignore[valid-type]
    top_k: float = Field(10, ge=1, le=_MOST_RESULTS, multiple_of=1)


class AskRequest(_Ranking):
    question: _Text  # type: ignore[valid-type]
    top_k: float = Field(5, ge=1, le=_MOST_PASSAGES_READ, multiple_of=1, description="How many passages are read.")


class Searcher:
    """Answers one query at a time, from the newest revision of an index's folder that loads."""

    def __init__(self, options: SearchServing, model: str | None) -> None:
        self._folder = options.index
        self._revision = read_settings(options.index).revision
        self.index = Index.load(options.index, model)
        self.documents = len(self.index)  # The count is kept, since `len` would wait for a running search.
        self.reranker = finding.open_reranker(options.reranker) if options.reranker else None
        self.reader = finding.open_reader(options.reader) if options.reader else None
        self._worker = ThreadPoolExecutor(1)
        self._queue_slots = threading.Semaphore(_MOST_WAITING)
        self._warm_up(self.index)

    def _warm_up(self, index: Index) -> None:
        index.search("a", reranker=self.reranker)
        if self.reader:
            index.ask("a", self.reader, top_k=1)

    def submit(self, work: Callable[[Index], Any]) -> Future[Any]:
        if not self._queue_slots.acquire(blocking=False):
            raise Overloaded
        future = self._worker.submit(contextvars.copy_context().run, lambda: work(self.index))
        future.add_done_callback(lambda _: self._queue_slots.release())
        return future

    def poll(self) -> None:
        try:
            revision = read_settings(self._folder).revision
        except (OSError, InputError):  # The folder is being moved, or the remote storage did not answer.
            return
        if revision == self._revision:
            return
        try:
            index = Index.load(self._folder, self.index.model)
            self._warm_up(index)
        except OSError:
            return
        except InputError as error:
            self._revision = revision
            return warn(f"The changed index is not served: {error}")
        self._revision = revision
        self.index, self.documents = index, len(index)
        note(f"Now serving the changed index, of {self.documents:,} documents.")

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(poll_seconds(self._folder)):
            self.poll()
        self._worker.shutdown(cancel_futures=True)


def add_routes(router: APIRouter, searcher: Searcher) -> None:
    def ranking(body: SearchRequest | AskRequest) -> dict[str, Any]:
        return {"top_k": int(body.top_k), "method": body.method, "where": body.where, "reranker": searcher.reranker}

    @router.post("/search", response_model=list[dict[str, Any]], openapi_extra=with_example({"query": "A query."}))
    async def search(request: Request, body: SearchRequest) -> Reply:
        """The best documents, as the library's `search` gives them."""
        found = searcher.submit(lambda index: index.search(body.query, **ranking(body)))
        return Reply(await result_of(request, found))

    @router.post("/ask", response_model=dict[str, Any], openapi_extra=with_example({"question": "A question?"}))
    async def ask(request: Request, body: AskRequest) -> Reply:
        """The best answer in the best passages, as the library's `ask` gives it."""
        if not (reader := searcher.reader):
            raise InputError("This server was started with no reader, so it can only search.")
        answered = searcher.submit(lambda index: index.ask(body.question, reader, **ranking(body)))
        return Reply(await result_of(request, answered))
