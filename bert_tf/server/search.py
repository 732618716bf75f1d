"""Search of an index, and answers from it."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from bert_tf.predictor import Predictor
from bert_tf.search import finding
from bert_tf.search.encoder import opened
from bert_tf.search.folder import read_settings
from bert_tf.search.index import Index
from bert_tf.server.batching import Overloaded
from bert_tf.server.options import SearchServing
from bert_tf.server.schemas import Reply, Strict, limited_text, showing
from bert_tf.server.service import outcome
from data_prep.io.console import InputError, note, warn

_MOST_WAITING, _MOST_RESULTS, _MOST_READ = 64, 100, 20
_POLL_SECONDS = 1.0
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
    top_k: float = Field(5, ge=1, le=_MOST_READ, multiple_of=1, description="How many passages are read.")


def _checked(name: str | None, option: str, check: Callable[[Predictor], None]) -> Predictor | None:
    if not name:
        return None
    check(model := opened(name, option))
    return model


class Searcher:
    """Answers one query at a time, from the newest good state of an index's folder."""

    def __init__(self, options: SearchServing, model: str | None) -> None:
        self._folder, self._revision = options.index, read_settings(options.index).revision
        self.index = Index.load(options.index, model)
        self.documents = len(self.index)  # Counting would wait for a running search.
        self.reranker = _checked(options.reranker, "reranker", finding.check_reranker)
        self.reader = _checked(options.reader, "reader", finding.check_reader)
        self._worker, self._places = ThreadPoolExecutor(1), threading.Semaphore(_MOST_WAITING)
        self._warm_up(self.index)

    def _warm_up(self, index: Index) -> None:
        index.search("a", reranker=self.reranker)
        if self.reader:
            index.ask("a", self.reader, top_k=1)

    def submit(self, work: Callable[[Index], Any]) -> Future[Any]:
        if not self._places.acquire(blocking=False):
            raise Overloaded
        future = self._worker.submit(contextvars.copy_context().run, lambda: work(self.index))
        future.add_done_callback(lambda _: self._places.release())
        return future

    def poll(self) -> None:
        try:
            revision = read_settings(self._folder).revision
        except (OSError, InputError):  # It is being moved, or the store did not answer.
            return
        if revision == self._revision:
            return
        try:
            self._warm_up(index := Index.load(self._folder, self.index.model))
        except OSError:
            return
        except InputError as error:
            self._revision = revision
            return warn(f"The changed index is not served: {error}")
        self._revision = revision
        self.index, self.documents = index, len(index)
        note(f"Now serving the changed index, of {self.documents:,} documents.")

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.poll()
        self._worker.shutdown(cancel_futures=True)


def add_routes(router: APIRouter, searcher: Searcher) -> None:
    def ranking(body: SearchRequest | AskRequest) -> dict[str, Any]:
        return {"top_k": int(body.top_k), "method": body.method, "where": body.where, "reranker": searcher.reranker}

    @router.post("/search", response_model=list[dict[str, Any]], openapi_extra=showing({"query": "A query."}))
    async def search(request: Request, body: SearchRequest) -> Reply:
        """The best documents, as the library's `search` gives them."""
        return Reply(await outcome(request, searcher.submit(lambda index: index.search(body.query, **ranking(body)))))

    @router.post("/ask", response_model=dict[str, Any], openapi_extra=showing({"question": "A question?"}))
    async def ask(request: Request, body: AskRequest) -> Reply:
        """The best answer in the best passages, as the library's `ask` gives it."""
        if not (reader := searcher.reader):
            raise InputError("This server was started with no reader, so it can only search.")
        answered = searcher.submit(lambda index: index.ask(body.question, reader, **ranking(body)))
        return Reply(await outcome(request, answered))
