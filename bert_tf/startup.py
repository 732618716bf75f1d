"""Starts TensorFlow quietly, and tunes the process for it."""

import atexit
import contextlib
import errno
import gc
import importlib.util
import logging
import os
import platform
import random
import sys
import threading
from collections.abc import Iterator
from functools import cache

import absl.logging
import numpy as np

from data_prep.io import memory
from data_prep.io.console import InputError
from data_prep.io.process_state import shared_by_threads, silenced, wants_native_log

_IMPORTING = threading.Lock()
# TensorFlow and Keras import these if they can, which takes seconds, for features that no command uses.
_OPTIONAL_IMPORTS = ("jax", "matplotlib", "pandas", "scipy", "sklearn")


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@shared_by_threads
def quiet_loggers() -> Iterator[None]:
    """Holds back TensorFlow's and absl's chatter while we work, and leaves all loggers as they were."""
    with contextlib.ExitStack() as undo:
        for logger in () if wants_native_log() else (logging.getLogger("tensorflow"), absl.logging.get_absl_logger()):
            logger.addFilter(_is_error)
            undo.callback(logger.removeFilter, _is_error)
        yield


@contextlib.contextmanager
def disk_faults() -> Iterator[None]:
    """TensorFlow reports a full or closed disk in its own error types. They become the usual OSError."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO):
            if os.strerror(number) in error.message:
                raise OSError(number, os.strerror(number)) from None
        raise


def import_tensorflow() -> None:
    with _IMPORTING:
        if "tensorflow" not in sys.modules and not importlib.util.find_spec("tensorflow"):
            raise InputError(
                "This needs TensorFlow. The light install answers only from exports, such as those of `format=onnx`."
            )
        if not ("tensorflow" in sys.modules and "keras" in sys.modules):
            _import_with_our_settings()


def _import_with_our_settings() -> None:
    """Our settings apply only where the environment has none. The import reads them, and then we remove them."""
    settings = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}
    if platform.machine() == "x86_64":  # TensorFlow enables oneDNN only on some Intel CPUs, but it helps AMD's too.
        settings["TF_ENABLE_ONEDNN_OPTS"] = "1"
    added = {name: value for name, value in settings.items() if name not in os.environ}
    is_ours = bool(own_process.cache_info().currsize)
    collects = gc.isenabled()
    hidden = [name for name in _OPTIONAL_IMPORTS if is_ours and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    os.environ.update(added)
    generators = random.getstate(), np.random.get_state()  # The import draws random numbers from both.
    gc.disable()  # The import makes a million objects that never die, and the collector would scan them often.
    try:
        with silenced(), quiet_loggers():
            import tensorflow

            importlib.import_module("keras")
            tensorflow.config.list_physical_devices()
    finally:
        random.setstate(generators[0])
        np.random.set_state(generators[1])
        for name in added:
            del os.environ[name]
        for name in hidden:
            del sys.modules[name]
        if is_ours:
            gc.freeze()
        if collects:
            gc.enable()


@cache
def own_process() -> None:
    """Tunes the whole process, which cannot be undone. So the commands call it, and the library never does."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    memory.keep_freed_memory()
    memory.use_huge_pages()
    atexit.register(gc.freeze)  # Python's last garbage collections would only delay the exit.


def start() -> None:
    own_process()
    import_tensorflow()


def require_tensorflow_backend(work: str) -> None:
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise InputError(
            f"{work} needs Keras's TensorFlow backend, but this process uses {backend}. Set KERAS_BACKEND=tensorflow "
            "before Keras is imported. Under another backend, a model's tokenize, encoder and save work."
        )
