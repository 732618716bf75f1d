"""Tracks which files of an output folder are ours, in a ledger in that folder. We replace and delete only those."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from fnmatch import fnmatchcase

from data_prep.io import files
from data_prep.io.console import InputError

LEDGER = ".bert-tf-files.json"
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial", re.DOTALL)
_current = ContextVar["Ledger | None"]("ledger", default=None)


def partial_beside(path: str) -> str:
    """A hidden path beside `path`, under which a file or a folder is written until it is complete."""
    return files.hidden_beside(path, f".{uuid.uuid4().hex[:8]}.partial")


def final_name(name: str) -> str | None:
    """The name that a partial file gets when it is complete, or None for any other file."""
    match = _PARTIAL.fullmatch(name)
    return match and match[1]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _not_ours_error(path: str) -> InputError:
    return InputError(
        f"{path} would be replaced, but bert-tf did not write it as it is. Move it, or choose another `output_dir`."
    )


class Ledger:
    """Lists our files in a folder, each with the checksums that it may have.

    An entry with no checksums, such as a large file's, goes by the name alone. Names that match `shared` are not
    listed, since other processes write them too.
    """

    def __init__(self, folder: str, shared: Collection[str] = ()) -> None:
        self.folder = folder
        self._shared = shared
        self._path = os.path.join(folder, LEDGER)
        self.is_new = not files.is_file(self._path)
        try:
            listed = {} if self.is_new else json.loads(files.read_bytes(self._path))["files"]
            self._checksums: dict[str, list[int]] = dict(listed)
        except (KeyError, TypeError, ValueError):
            raise _not_ours_error(self._path) from None

    def name_of(self, path: str) -> str | None:
        """The path's name in the ledger, or None for a path that is outside the folder, partial or shared."""
        name = os.path.relpath(path, self.folder)
        parts = name.split(os.sep)
        is_outside = parts[0] == os.pardir
        is_partial = any(map(final_name, parts))
        return None if is_outside or is_partial or matches(name, self._shared) else name

    def is_ours(self, path: str) -> bool:
        if (name := self.name_of(path)) is None:
            return True
        checksums = self._checksums.get(name)
        return checksums is not None and files.is_file(path) and (not checksums or files.crc32c(path) in checksums)

    def check(self, path: str) -> None:
        if (files.is_file(path) or files.is_folder(path)) and not self.is_ours(path):
            raise _not_ours_error(path)

    def claim(self, paths: Collection[str], checksum: int | None = None) -> None:
        """Lists the paths as ours before they are written. The old checksum stays valid, in case the write fails."""
        for path in paths:
            self.check(path)
        entries = {}
        for path in paths:
            if name := self.name_of(path):
                old = [files.crc32c(path)] if checksum is not None and files.is_file(path) else []
                entries[name] = [] if checksum is None else sorted({*old, checksum})
        self._store(self._checksums | entries)

    def adopt(self, names: Iterable[str]) -> None:
        self._store(self._checksums | {name: [] for name in names})

    def forget(self, paths: Iterable[str]) -> None:
        gone = set(map(self.name_of, paths))
        self._store({name: checksums for name, checksums in self._checksums.items() if name not in gone})

    def _store(self, checksums: dict[str, list[int]]) -> None:
        if checksums == self._checksums:
            return
        partial = partial_beside(self._path)
        try:
            with files.file_system(self._path) as system:
                system.pipe_file(partial, json.dumps({"files": checksums}).encode())
            files.sync(partial)
            files.rename(partial, self._path)
        finally:
            files.remove(partial)
        self._checksums = checksums


@contextlib.contextmanager
def using(ledger: Ledger) -> Iterator[None]:
    """Makes the ledger active, so that every write and deletion in its folder goes through it."""
    token = _current.set(ledger)
    try:
        yield
    finally:
        _current.reset(token)


def check(path: str) -> None:
    if ledger := _current.get():
        ledger.check(path)


def claim(paths: Collection[str], checksum: int | None = None) -> None:
    """Refuses to write over anyone else's file, and lists these as ours."""
    if ledger := _current.get():
        ledger.claim(paths, checksum)


def our_names(folder: str) -> list[str]:
    """The names of our files under the folder. With no active ledger it is a scratch folder, and all are ours."""
    ledger = _current.get()
    return [name for name in files.names_under(folder) if not ledger or ledger.is_ours(os.path.join(folder, name))]


def remove_ours(folder: str, marker: str = "") -> None:
    """Deletes our files in the folder, and the folder itself if it holds no others.

    The marker is deleted first, so that readers ignore whatever an interrupted deletion leaves.
    """
    names = our_names(folder)
    paths = [os.path.join(folder, name) for name in sorted(names, key=lambda name: name != marker)]
    is_all_ours = len(names) == len(files.names_under(folder)) and not os.path.islink(folder)
    to_remove = [*paths[:1], folder] if is_all_ours else paths
    for path in to_remove:
        files.remove(path)
    if ledger := _current.get():
        ledger.forget(paths)
