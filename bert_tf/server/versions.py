"""Keeps the newest working version of an export loaded."""

import gc
import math
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from bert_tf.inference.versions import versions_in
from bert_tf.predictor import Predictor
from data_prep.io import files, memory
from data_prep.io.console import InputError, note, warn

_POLL_SECONDS, _REMOTE_POLL_SECONDS = 1.0, 15.0


def poll_seconds(folder: str) -> float:
    """An object store charges for each request, so it is asked less often."""
    return _REMOTE_POLL_SECONDS if files.is_remote(folder) else _POLL_SECONDS


class Served(NamedTuple):
    """A loaded model, with its answer to a short text as `sample`. A model outside an export counts as version 1."""

    model: Predictor
    version: int
    sample: dict[str, Any]


class _State(NamedTuple):
    """A snapshot of a version's folder. `stamps` change whenever one of its files does."""

    version: int
    stamps: tuple[tuple[str, str], ...]


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def warmed_up(model: Predictor, version: int) -> Served:
    text = "[MASK]" if model.task == "fill_mask" else "a"
    sample = model.predict({name: ["b", "c"] if kind is list else text for name, kind in model.inputs.items()})
    if not _is_finite(sample):
        raise InputError("The model's answers are not numbers. Its weights are damaged.")
    return Served(model, version, sample)


def _interface(served: Served) -> tuple[Any, ...]:
    """Returns what clients rely on, and a new version must keep. Labels and secondary outputs may change."""
    outputs = served.sample.keys() & {"label", "labels", "score", "scores"}
    return served.model.task, served.model.inputs, outputs, len(served.sample.get("embedding", ()))


class Versions:
    """Holds the served model. `current` is replaced as a whole, so a request finishes with the model that it took."""

    current: Served

    def __init__(self, name: str | None, load: Callable[[str], Predictor]) -> None:
        """With no `name`, there is only the one model that `load` gives."""
        self._folder = name or ""
        self._load = load
        self._loaded: _State | None = None
        self._broken: set[_State] = set()
        self._last_seen: _State | None = None
        states = [self._state_of(version) for version in reversed(versions_in(name))] if name else []
        if not states:
            self.current = warmed_up(load(self._folder), 1)
        elif not any(map(self._try_to_use, states[:-1])):
            self._use(states[-1])  # If the oldest version fails too, its error is raised.

    def _state_of(self, version: int) -> _State:
        folder = os.path.join(self._folder, str(version))
        names = files.names_under(folder)
        return _State(version, tuple((name, files.version_stamp(os.path.join(folder, name))) for name in names))

    def _newest_unbroken(self) -> _State | None:
        states = map(self._state_of, reversed(versions_in(self._folder)))
        return next((state for state in states if state not in self._broken), None)

    def _use(self, state: _State) -> None:
        served = warmed_up(self._load(os.path.join(self._folder, str(state.version))), state.version)
        if self._loaded and _interface(served) != _interface(self.current):
            raise InputError("It takes other inputs, or gives another kind of answer. Start a new server for it.")
        self.current, self._loaded = served, state

    def _try_to_use(self, state: _State) -> bool:
        try:
            self._use(state)
        except Exception as error:  # Each runtime raises its own types of error.
            self._broken.add(state)
            warn(f"Version {state.version} is not served: {error}")
        return self._loaded == state

    def poll(self) -> None:
        """Loads a new version once two polls in a row have seen the same files, so not while it is being copied."""
        try:
            wanted = self._newest_unbroken()
        except (OSError, InputError):  # A file was moved during the listing, or the remote storage did not answer.
            return
        is_settled = wanted == self._last_seen
        self._last_seen = wanted
        if wanted and is_settled and wanted != self._loaded and self._try_to_use(wanted):
            note(f"Now serving version {wanted.version}.")

    def watch(self, stop: threading.Event) -> None:
        seconds = poll_seconds(self._folder)
        collected = self._loaded
        while self._loaded and not stop.wait(seconds):
            # A replaced model's graphs have reference cycles, which would keep its weights alive.
            if collected != self._loaded:
                collected = self._loaded
                gc.collect()
                memory.give_back_freed_memory()
            self.poll()
