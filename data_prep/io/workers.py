"""Runs independent jobs on local processes, and reads ahead on a thread."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextvars import copy_context
from itertools import chain, islice
from typing import Any, Self, TypeVar

from data_prep.io import memory
from data_prep.io.console import InputError
from data_prep.options import Options, count

T = TypeVar("T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Parallel(Options):
    """Running"""

    num_workers: int | None = count(
        None, "Processes to use. Default: one for each core. The output does not depend on it."
    )


def _start_worker(parent: int) -> None:
    """Sets up a worker process. It leaves Ctrl-C to the parent, and exits when the parent does, even after a kill."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    memory.keep_freed_memory()
    memory.use_huge_pages()

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class Workers:
    """A pool whose `map` keeps the jobs' order and reads only a few jobs ahead."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or usable_cores()
        # A fork saves each worker its imports, but threads such as TensorFlow's do not survive one.
        if sys.platform == "linux" and threading.active_count() == 1 and "tensorflow" not in sys.modules:
            self._pool = ProcessPoolExecutor(
                self.count, multiprocessing.get_context("fork"), _start_worker, (os.getpid(),)
            )
            if self.count > 1:
                self._pool.submit(
                    int
                )  # The first job forks all workers, so submit it before any thread or lock exists.
        else:  # The processes that `multiprocessing` spawns would each run the caller's script again.
            import loky  # It is slow to import, and a fork does not need it.

            self._pool = loky.ProcessPoolExecutor(self.count, initializer=_start_worker, initargs=(os.getpid(),))
        self._running: deque[Future] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running:
            future.cancel()
        self._pool.shutdown()

    def map(self, function: Callable[[Any], T], jobs: Iterable[Any]) -> Iterator[T]:
        jobs = iter(jobs)
        head = list(islice(jobs, 2))
        if self.count == 1 or len(head) < 2:
            yield from map(function, chain(head, jobs))
            return
        running = self._running
        try:
            for job in chain(head, jobs):
                running.append(self._pool.submit(function, job))
                if len(running) > 3 * self.count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenProcessPool:
            raise InputError("A worker was killed, most likely for lack of memory. Lower `num_workers`.") from None


def ready_batches(items: Iterable[T], max_size: int) -> Generator[list[T], None, None]:
    """Reads ahead on a thread, and yields the items that are ready, in batches of up to `max_size`.

    An error from `items` is raised after the items before it have been yielded.
    """
    ready: queue.Queue[T | Exception] = queue.Queue(max_size)
    stop = threading.Event()

    def read() -> None:
        try:
            for item in items:
                ready.put(item)
                if stop.is_set():
                    return
            ready.put(StopIteration())
        except Exception as error:
            ready.put(error)

    reader = threading.Thread(target=copy_context().run, args=(read,), daemon=True)
    reader.start()
    try:
        while True:
            batch: list[T] = []
            while not batch or (len(batch) < max_size and not ready.empty()):
                item = ready.get()
                if isinstance(item, Exception):
                    if batch:
                        yield batch
                    if isinstance(item, StopIteration):
                        return
                    raise item
                batch.append(item)
            yield batch
    finally:
        stop.set()
        while not ready.empty():  # This unblocks a reader that waits on the full queue.
            ready.get()
        reader.join(1)
