"""Makes and undoes changes to the whole process, safely even when several threads need them at once."""

import contextlib
import functools
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any


def shared_by_threads(change: Callable[[], Iterator[None]]) -> Callable[[], Any]:
    """Like `contextmanager`, but only the first thread to enter makes the change, and the last to leave undoes it."""
    lock = threading.RLock()
    undo = contextlib.ExitStack()
    users = 0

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


def wants_native_log() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"


@shared_by_threads
def silenced() -> Iterator[None]:
    """Discards stderr, unless the user asked for TensorFlow's log with `TF_CPP_MIN_LOG_LEVEL`.

    Some lines are written by C++ whatever the settings, so only redirecting the file descriptor stops them.
    """
    with contextlib.ExitStack() as undo:
        if not logging.root.handlers:  # Otherwise absl would add a permanent handler of its own.
            placeholder = logging.NullHandler()
            logging.root.addHandler(placeholder)
            undo.callback(logging.root.removeHandler, placeholder)
        if not wants_native_log():
            sys.stderr.flush()
            stderr = os.dup(2)
            undo.callback(os.close, stderr)
            undo.callback(os.dup2, stderr, 2)
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), 2)
        yield
