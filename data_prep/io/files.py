"""File operations on local and `scheme://` paths, all through fsspec. Writing is in `atomic`."""

import contextlib
import errno
import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import fsspec
import google_crc32c
from fsspec.implementations.local import LocalFileSystem

from data_prep.io.console import InputError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_Kinds = dict[str, str | None]  # Maps paths or names to their `_kind`.


def is_remote(path: str) -> bool:
    return "://" in path


def check_driver(path: str) -> type[fsspec.AbstractFileSystem]:
    """Returns the fsspec driver for the path, or fails if none is installed. It makes no network request."""
    scheme = path.partition("://")[0] if is_remote(path) else "file"
    try:
        return fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        remedy = f'In the bert-tf checkout, run: pip install ".[{_EXTRAS[scheme]}]"' if scheme in _EXTRAS else error
        raise InputError(f"Cannot open {path}: no driver for {scheme}:// is installed. {remedy}") from None


@contextlib.contextmanager
def file_system(path: str) -> Iterator[fsspec.AbstractFileSystem]:
    """Yields the path's file system, and turns each driver's own errors, such as a lost connection, into OSErrors."""
    try:
        yield check_driver(path)(use_listings_cache=False)
    except InputError:
        raise
    except OSError as error:
        raise OSError(error.errno or _errno_of(error), error.strerror or str(error).rstrip("."), path) from None
    except Exception as error:
        raise OSError(errno.EIO, str(error).rstrip("."), path) from None


def _errno_of(error: OSError) -> int:
    return errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO


def open_binary(path: str, mode: str = "rb") -> IO[bytes]:
    with file_system(path) as system:
        return system.open(path, mode)


def _kind(path: str) -> str | None:
    """The path's type, such as "file" or "directory", or None if nothing is there.

    Unlike fsspec's `isfile` and `isdir`, this does not mistake a failing store for an empty one.
    """
    try:
        with file_system(path) as system:
            return system.info(path)["type"] if path else None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
            return None
        raise


def is_file(path: str) -> bool:
    return _kind(path) == "file"


def is_folder(path: str) -> bool:
    return _kind(path) == "directory"


def size(path: str) -> int:
    with file_system(path) as system:
        return system.size(path)


def version_stamp(path: str) -> str:
    """A string that changes whenever the file does. Getting it does not read the file."""
    with file_system(path) as system:
        return system.ukey(path)


def _kinds_in(folder: str) -> _Kinds:
    """The kind of each name in the folder. They come from one listing, to spare a store a request for each name."""
    folder = folder or "."
    if not is_folder(folder):
        return {}
    with file_system(folder) as system:
        entries = system.ls(folder, detail=True)
    # A store's web console makes a folder by storing an empty object under the folder's own name.
    own_name = fsspec.core.strip_protocol(folder).rstrip("/")
    entries = [entry for entry in entries if entry["name"].rstrip("/") != own_name]
    # Where a store has a file and a folder of one name, the file sorts last and wins, as in `_kind`.
    listed = sorted((os.path.basename(entry["name"]), entry["type"]) for entry in entries)
    # A listing gives a symbolic link the type "other", whatever it points to.
    return {name: _kind(os.path.join(folder, name)) if kind == "other" else kind for name, kind in listed}


def names_in(folder: str) -> list[str]:
    return list(_kinds_in(folder))


def make_folder(folder: str) -> None:
    if is_file(folder):
        raise InputError(f"{folder} is a file, but a folder is needed there. Choose another path.")
    with file_system(folder) as system:
        if not hasattr(system, "split_path"):  # A bucket needs no folders, and its driver would make a mistyped bucket.
            system.makedirs(folder or ".", exist_ok=True)


def remove(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError), file_system(path) as system:
        if glob.has_magic(path) and not isinstance(system, LocalFileSystem):  # A store's `rm` reads it as a pattern.
            for file in system.find(path):
                system.rm_file(file)
            for emptied in reversed(system.find(path, withdirs=True)):  # In a bucket, no folders are left.
                system.rmdir(emptied)
        else:
            system.rm(path, recursive=True)  # A store deletes many files in one request.


def rename(source: str, target: str) -> None:
    """Renames a file or a local folder."""
    with file_system(target) as system:
        if glob.has_magic(source) and not isinstance(system, LocalFileSystem):  # A store's `mv` reads it as a pattern.
            system.cp_file(source, target)
            system.rm_file(source)
        else:
            system.mv(source, target)


def sync(path: str) -> None:
    """Flushes a local file to disk, so that it survives a power cut."""
    if not is_remote(path):
        with open(path, "rb") as file:
            os.fsync(file.fileno())


def read_bytes(path: str) -> bytes:
    with file_system(path) as system:
        return system.cat_file(path)


def read_range(path: str, start: int, end: int) -> bytes:
    with file_system(path) as system:
        return system.cat_file(path, start=start, end=end)


def read_pieces(path: str) -> Iterator[bytes]:
    with file_system(path) as system, system.open(path) as file:
        while piece := file.read(1 << 21):
            yield piece


def crc32c(path: str) -> int:
    return functools.reduce(google_crc32c.extend, read_pieces(path), 0)


def names_under(folder: str) -> list[str]:
    """The path of every file at any depth, relative to the folder."""
    found = []
    for name, kind in _kinds_in(folder).items():
        path = os.path.join(folder, name)
        found += [os.path.join(name, inner) for inner in names_under(path)] if kind == "directory" else [name]
    return found


def expand(patterns: str, option: str) -> list[str]:
    """The files that a comma list of names, folders and globs stands for, each once."""
    paths: dict[str, None] = {}
    for pattern in [patterns] if is_file(patterns) else patterns.split(","):
        pattern = os.path.expanduser(pattern.strip())
        matches = list(_files_at({pattern: _kind(pattern)})) or list(_files_at(_glob(pattern)))
        if pattern and not matches:
            remedy = "A pipe cannot be read twice: save it to a file." if Path(pattern).is_fifo() else "Check the path."
            raise InputError(f"`{option}`: no file matches {pattern}. {remedy}")
        paths.update(dict.fromkeys(matches))
    if not paths:
        raise InputError(f"`{option}` names no file.")
    return list(paths)


def _visible_in(parents: _Kinds) -> _Kinds:
    folders = [path for path, kind in parents.items() if kind != "file"]
    found = {os.path.join(folder, name): kind for folder in folders for name, kind in _kinds_in(folder).items()}
    return {path: kind for path, kind in found.items() if not os.path.basename(path).startswith(".")}


def _files_at(paths: _Kinds) -> Iterator[str]:
    """Yields the files among `paths`, and the visible files under its folders. A broken link is skipped."""
    for path, kind in sorted(paths.items()):
        if kind == "directory":
            yield from _files_at(_visible_in({path: kind}))
        elif kind == "file":
            yield path


def _with_inner_folders(parents: _Kinds) -> _Kinds:
    inner: _Kinds = {path: kind for path, kind in _visible_in(parents).items() if kind == "directory"}
    return parents | _with_inner_folders(inner) if inner else parents


def _glob(pattern: str) -> _Kinds:
    """Expands a pattern as a shell does. fsspec's own glob skips linked folders, and enters hidden ones."""
    if not glob.has_magic(pattern):
        return {pattern: _kind(pattern)}
    parent, name = os.path.split(pattern)
    parents = _glob(parent)
    if name == "**":
        return _with_inner_folders(parents)
    if not glob.has_magic(name):
        return {os.path.join(folder, name): _kind(os.path.join(folder, name)) for folder in parents}
    return {path: kind for path, kind in _visible_in(parents).items() if fnmatchcase(os.path.basename(path), name)}


def _identity(path: str) -> object:
    """A value that is equal for all names of one local file: its links, and other spellings where case is ignored."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _is_in_model_folder(path: str, folders: set[object]) -> bool:
    """Whether the file is under one of the `folders`. Tables do not count, since predictions may be stored there."""
    is_table = path.lower().endswith((".csv", ".tsv", ".jsonl", ".xlsx", ".parquet"))
    parents = (str(parent) for each in (os.path.abspath(path), os.path.realpath(path)) for parent in Path(each).parents)
    return not is_table and is_file(path) and not folders.isdisjoint(map(_identity, parents))


def check_outputs(outputs: Iterable[str], inputs: Iterable[str], models: Iterable[str] = ()) -> None:
    """Refuses, before any work, outputs that cannot be written, or that would destroy an input or a model's file."""
    read = set(map(_identity, inputs))
    folders = set(map(_identity, models))
    written: set[object] = set()
    for path in outputs:
        identity = _identity(path)
        kind = _kind(path)
        if kind == "directory" or path.endswith("/"):
            raise InputError(f"{path} is a folder, but a file name is needed.")
        if kind not in (None, "file"):
            raise InputError(f"{path} is a pipe or a device, but a regular file is needed.")
        if identity in read or _is_in_model_folder(path, folders):
            raise InputError(f"{path} is both an input and an output. Move it, or choose another output.")
        if identity in written:
            raise InputError(f"{path} is named twice as an output.")
        written.add(identity)


def without_folders(value: str) -> str:
    """Shortens each path in a comma list to its last name, for text that other people will read."""
    parts = value.split(",") if not os.path.exists(value) else [value]
    is_path = re.compile(r"\s*([/~.]|\w+://)").match
    return ",".join(os.path.basename(part.rstrip("/")) if is_path(part) else part for part in parts)


def hidden_beside(path: str, suffix: str) -> str:
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.join(folder, f".{name}{suffix}")
