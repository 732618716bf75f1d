"""Starts TensorFlow quietly, and tunes the process for it."""

import contextlib
import ctypes
import gc
import logging
import mmap
import os
import platform
import sys
from collections.abc import Iterator
from functools import cache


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
    # TensorFlow turns oneDNN on only for some Intel CPUs, but its matrix products are faster on AMD's too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with silenced():
        import tensorflow

        tensorflow.config.list_physical_devices()
    if quiet:
        tensorflow.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


def _keep_freed_memory(libc: ctypes.CDLL) -> None:
    """Stops glibc from handing each large tensor back to the system, only to fault it in again next step."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((mmap_max, 0), (trim_threshold, -1), (arena_max, 1)):
        libc.mallopt(option, value)


def _use_huge_pages(libc: ctypes.CDLL) -> None:
    """Grows the heap by untouched address space, which costs no memory, and asks for 2 MB pages there."""
    import resource

    with contextlib.suppress(OSError), open("/proc/sys/vm/overcommit_memory") as policy:
        limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
        if policy.read().strip() == "2" or limits != {resource.RLIM_INFINITY}:
            return  # Here address space is rationed.
        size = os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE
        libc.malloc.restype = ctypes.c_void_p
        if start := libc.malloc(ctypes.c_size_t(size)):
            libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
            libc.free(ctypes.c_void_p(start))


@cache
def start() -> None:
    """For our own commands, which own their process."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        _keep_freed_memory(libc)
        _use_huge_pages(libc)
    gc.disable()  # The import makes a million objects that never die, and the collector would scan them often.
    import_tensorflow()
    gc.freeze()
    gc.enable()
