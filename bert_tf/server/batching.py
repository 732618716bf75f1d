"""Gathers the rows of concurrent requests into batches.

A worker takes whatever waits as soon as it is free, so an idle server adds no wait. It takes one row from each request
in turn, so a large request delays a small one by one batch at most. A row cannot be split, so long rows and
very long ones each have a worker of their own.
"""

import contextlib
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from itertools import pairwise
from typing import Any, NamedTuple

from prometheus_client import Histogram

from bert_tf.predictor import Predictor
from bert_tf.server.options import Limits
from data_prep.io.console import InputError
from data_prep.io.sources import Record

_BYTES_PER_TOKEN = 4
_SAMPLED_CHARACTERS = 256
_SHORT, _LONG = 512, 4096  # These are the most tokens in a short row and in a long one.


class Overloaded(Exception):
    """The queue has no room for a request."""


class TooMuchText(Exception):
    """A request shares one text among so many rows that it holds more than any body could."""


def tokens_in(row: Record) -> int:
    """Estimates a row's tokens from its UTF-8 size, since tokenizing a huge text would hold up every other request."""

    def size(texts: Iterable[str]) -> int:
        total_bytes = 0
        for text in texts:
            if start := text[:_SAMPLED_CHARACTERS]:
                total_bytes += len(text) * len(start.encode(errors="replace")) // len(start)
        return total_bytes // _BYTES_PER_TOKEN + 2

    shared = size(value for value in row.values() if isinstance(value, str))
    # Each text of a list makes a sequence of its own.
    return sum(shared * len(value) + size(value) for value in row.values() if isinstance(value, list)) or shared


class _Request:
    """`future` gets the answers in the rows' order. Once it is done or cancelled, the other rows are dropped."""

    def __init__(self, model: Predictor, rows: list[Record]) -> None:
        self.model, self.rows = model, rows
        self.future: Future[list[Record]] = Future()
        self._answers: dict[int, Record] = {}

    def settle(self, place: int, outcome: Record | Exception) -> None:
        with contextlib.suppress(InvalidStateError):  # Its client has gone, or another of its rows has failed.
            if isinstance(outcome, Exception):
                return self.future.set_exception(outcome)
            self._answers[place] = outcome
            if len(self._answers) == len(self.rows):
                self.future.set_result([self._answers[at] for at in range(len(self.rows))])


class _Row(NamedTuple):
    request: _Request
    place: int
    tokens: int


def _answer(model: Predictor, rows: list[_Row], batch_size: int | None) -> None:
    try:
        answers = model.predict([row.request.rows[row.place] for row in rows], batch_size=batch_size)
    except Exception as error:
        if len(rows) > 1:  # Retry the rows one by one, so that only the request at fault fails.
            for row in rows:
                _answer(model, [row], batch_size)
            return
        request, place, _ = rows[0]
        if isinstance(error, InputError):
            cause = str(error).removeprefix("Row 0: ")  # That is the row's index in this batch, not in its request.
            error = InputError(f"Example {place}: {cause}" if len(request.rows) > 1 else cause)
        return request.settle(place, error)
    for row, answer in zip(rows, answers, strict=True):
        row.request.settle(row.place, answer)


class _Worker:
    """A thread that answers up to `budget` tokens at a time, and always at least one row."""

    def __init__(self, budget: int, batch_size: int | None, observe: Callable[[int], Any]) -> None:
        self._budget = budget
        self._batch_size = batch_size
        self._observe = observe
        self._waiting: deque[deque[_Row]] = deque()  # Each request has a queue of its rows.
        self._has_work = threading.Condition()
        self.busy = threading.Lock()
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, rows: list[_Row]) -> None:
        if rows:
            with self._has_work:
                self._waiting.append(deque(rows))
                self._has_work.notify()

    def _next_batch(self) -> list[_Row]:
        batch, tokens = [], 0
        with self._has_work:
            self._has_work.wait_for(lambda: self._waiting)
            while self._waiting and (not tokens or tokens + self._waiting[0][0].tokens <= self._budget):
                rows = self._waiting.popleft()
                if rows[0].request.future.done():
                    continue
                batch.append(rows.popleft())
                tokens += batch[-1].tokens
                if rows:
                    self._waiting.append(rows)
        return batch

    def _answer_next_batch(self) -> None:
        by_model = defaultdict(list)  # There are two models while a new version takes over.
        for row in self._next_batch():
            by_model[row.request.model].append(row)
        for model, rows in by_model.items():
            self._observe(len(rows))
            with self.busy:
                _answer(model, rows, self._batch_size)

    def _work(self) -> None:
        while True:
            self._answer_next_batch()


class Batcher:
    """Hands each request's rows to the workers, and refuses requests when the queue is full.

    `queued` counts the rows that are not yet answered. A long row counts as several short ones.
    """

    def __init__(self, limits: Limits, batch_sizes: Histogram) -> None:
        self._limits = limits
        budget = limits.batch_tokens
        # Each key is the most tokens in one of that worker's rows. The last worker reads one sequence at a time, since
        # some runtimes block all other calls while one is running.
        self._workers = {
            _SHORT: _Worker(budget, None, batch_sizes.observe),
            _LONG: _Worker(budget * _LONG // _SHORT, None, batch_sizes.observe),
            math.inf: _Worker(0, 1, batch_sizes.observe),
        }
        self._queue_lock = threading.Lock()
        self.queued = 0

    def submit(self, model: Predictor, rows: list[Record]) -> Future[list[Record]]:
        request = _Request(model, rows)
        if not rows:
            request.future.set_result([])
            return request.future
        sized = [_Row(request, place, tokens_in(row)) for place, row in enumerate(rows)]
        if sum(row.tokens for row in sized) * _BYTES_PER_TOKEN > 2 * self._limits.max_body_bytes:
            raise TooMuchText
        max_queue = self._limits.max_queue
        weight = min(sum(1 + row.tokens // _SHORT for row in sized), max_queue // 2 or 1)
        with self._queue_lock:
            # A request may take half of the free room, so that large ones always leave room for small ones.
            if weight > (max_queue - self.queued + 1) // 2:
                raise Overloaded
            self.queued += weight
        request.future.add_done_callback(lambda _: self._release(weight))
        # Sorting puts rows of similar length into one batch.
        sized.sort(key=lambda row: row.tokens)
        for least, most in pairwise([0, *self._workers]):
            self._workers[most].add([row for row in sized if least < row.tokens <= most])
        return request.future

    def _release(self, weight: int) -> None:
        with self._queue_lock:
            self.queued -= weight

    def close(self) -> None:
        """Waits for batches whose clients have gone. A runtime may abort the process if Python exits during a call."""
        for worker in self._workers.values():
            worker.busy.acquire()
