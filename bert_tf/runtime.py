"""Starts TensorFlow quietly, and tunes the process for it."""

import contextlib
import ctypes
import logging
import os
import platform
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards stderr, unless the user asked for TensorFlow's log with `TF_CPP_MIN_LOG_LEVEL`.

    Some lines are written by C++ whatever the settings, so only the file descriptor can stop them.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        yield
        return
    sys.stderr.flush()
    stderr = os.dup(2)
    with open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def import_tensorflow() -> None:
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if "tensorflow" in sys.modules:
        return
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with silenced():
        import tensorflow

        tensorflow.config.list_physical_devices()
    if quiet:
        tensorflow.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the system, only to fault it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((mmap_max, 0), (trim_threshold, 2**31 - 1), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def start() -> None:
    """For our own commands, which own their process."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    keep_freed_memory()
    import_tensorflow()
