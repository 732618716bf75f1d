"""The state that all routes share: the current model, the batcher and the metrics."""

import asyncio
from concurrent.futures import Future
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import ClientDisconnect, Request

from bert_tf.predictor import Predictor
from bert_tf.server.batching import Batcher
from bert_tf.server.options import ServerOptions
from bert_tf.server.versions import Versions
from data_prep.io.sources import Record

T = TypeVar("T")


async def result_of(request: Request, work: Future[T]) -> T:
    """Waits for the result of `work`. If the client hangs up first, the work is cancelled and leaves the queue."""
    answered = asyncio.wrap_future(work)
    # The body has been read, so the only message that can follow is the disconnect.
    hung_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answered, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise ClientDisconnect
        return answered.result()
    finally:
        answered.cancel()
        hung_up.cancel()


class Service:
    def __init__(self, versions: Versions, options: ServerOptions) -> None:
        self.versions, self.options = versions, options
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("bert_tf_requests", "Requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram("bert_tf_request_seconds", "Time to answer a request.", ["route"], registry=registry)
        sizes = [2**power for power in range(9)]
        batches = Histogram("bert_tf_batch_examples", "Examples in a batch.", buckets=sizes, registry=registry)
        self.batcher = Batcher(options, batches)
        queue = Gauge("bert_tf_queued_examples", "Examples that wait or are being answered.", registry=registry)
        queue.set_function(lambda: self.batcher.queued)
        version = Gauge("bert_tf_model_version", "The version that is served.", registry=registry)
        version.set_function(lambda: versions.current.version)

    async def answers(self, request: Request, model: Predictor, rows: list[Record]) -> list[Record]:
        return await result_of(request, self.batcher.submit(model, rows))
