"""Prepares the next batches while the devices work on the present ones."""

import contextvars
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Self

from bert_tf.training.cluster import Cluster, Transfer
from data_prep.text.sequences import Features


class Feed:
    """`prefetch` starts to read, mask and transfer some batches on a thread, and `take` waits for them."""

    def __init__(self, cluster: Cluster, batches: Generator[Features, None, None]) -> None:
        self._cluster, self._batches = cluster, batches
        self._thread = ThreadPoolExecutor(1, "bert-tf-feed")
        self._pending: Future[Transfer] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._batches.close()

    def prefetch(self, steps: int) -> None:
        self._pending = self._thread.submit(contextvars.copy_context().run, self._load, steps) if steps else None

    def take(self) -> Transfer:
        assert self._pending
        return self._pending.result()

    def _load(self, steps: int) -> Transfer:
        return self._cluster.distribute(list(islice(self._batches, steps)))
