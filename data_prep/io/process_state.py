"""Changes to the whole process that must be undone, also when several threads need them at once."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any


def shared_by_threads(change: Callable[[], Iterator[None]]) -> Callable[[], Any]:
    """Like `contextmanager`, but only the first thread to enter makes the change, and the last to leave undoes it."""
    lock, undo, users = threading.RLock(), contextlib.ExitStack(), 0

    @contextlib.contextmanager
    @functools.wraps(change)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextlib.contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return shared


@shared_by_threads
def without_python_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        yield
