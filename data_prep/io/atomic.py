"""Writes files and folders atomically, on a disk or an object store, and locks a folder against a second writer."""

import contextlib
import ctypes
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import google_crc32c

from data_prep.io import files, ownership
from data_prep.io.console import InputError

_UPLOADING = ".uploading"  # This file exists while a folder is filled file by file, and holds the marker file's name.
# These are Linux's constants for `renameat2`.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextlib.contextmanager
def _partial_path(path: str) -> Iterator[str]:
    """Yields a temporary path beside `path`, and deletes whatever is left there afterwards."""
    files.make_folder(os.path.dirname(path.rstrip("/")))
    partial = ownership.partial_beside(path)
    try:
        yield partial
    except OSError as error:
        if error.filename in (None, partial):  # The error for a full disk has no file name.
            error.filename = path
        raise
    finally:
        files.remove(partial)


@contextlib.contextmanager
def _try_lock(path: str, flags: int = os.O_RDONLY) -> Iterator[bool]:
    """Locks a local file or folder, and yields False if it is locked already. A killed process loses its locks."""
    if files.is_remote(path):
        yield True
        return
    import fcntl

    handle = os.open(path, flags, 0o666)
    is_free = True
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        except OSError:
            pass  # Some network file systems have no locks.
        yield is_free
    finally:
        os.close(handle)


def _descriptor(file: IO[bytes]) -> int | None:
    """The file descriptor, or None for a remote file."""
    with contextlib.suppress(io.UnsupportedOperation):
        return file.fileno()
    return None


def _resolve_link(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path.rstrip("/")) else path


@contextlib.contextmanager
def new_file(path: str, durable: bool = True, checksum: int | None = None) -> Iterator[IO[bytes]]:
    """Yields a file that is renamed to `path` once it is complete. With `durable`, it is synced to disk first."""
    target = _resolve_link(path)
    with _partial_path(target) as partial, files.open_binary(partial, "wb") as file, _try_lock(partial):
        yield file
        if durable and (descriptor := _descriptor(file)) is not None:
            file.flush()
            os.fsync(descriptor)
        with files.file_system(path):  # A small file is uploaded to an object store only when it is closed.
            file.close()
        ownership.claim([path], checksum)
        files.rename(partial, target)


def start_writeback(file: IO[bytes]) -> None:
    """Starts writing the file to disk in the background, so that the final sync has little left to wait for."""
    if (descriptor := _descriptor(file)) is not None and hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def write_bytes(path: str, content: bytes, durable: bool = True) -> None:
    with new_file(path, durable, google_crc32c.value(content)) as file:
        file.write(content)


def write_text(path: str, text: str) -> None:
    # Inside JSON, the backslash form of a lone surrogate reads back as the same character.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def copy_files(source: str, target: str, names: Iterable[str]) -> None:
    """Copies the named files in the given order, between any two file systems."""
    for name in names:
        with files.open_binary(os.path.join(source, name)) as original, new_file(os.path.join(target, name)) as copy:
            shutil.copyfileobj(original, copy, 1 << 22)


def _copy_folder(source: str, target: str, names: Iterable[str], marker: str) -> None:
    """Copies a folder file by file. The marker is copied last, so that an incomplete copy has none."""
    write_text(os.path.join(target, _UPLOADING), marker)
    files.remove(os.path.join(target, marker))
    copy_files(source, target, sorted(names, key=lambda name: name == marker))
    files.remove(os.path.join(target, _UPLOADING))


def _backup_of(path: str) -> str:
    return files.hidden_beside(path, ".previous")


def folder_or_backup(path: str, marker: str) -> str:
    """The folder's path, or its backup's if a process was killed while it replaced the folder file by file."""
    backup = _backup_of(path)
    was_interrupted = not files.is_file(os.path.join(path, marker)) and files.is_file(os.path.join(backup, marker))
    return backup if was_interrupted else path


def restore(path: str, marker: str) -> None:
    """Undoes an interrupted replacement of the folder, if there was one, and deletes the backup."""
    if (backup := folder_or_backup(path, marker)) != path:
        _copy_folder(backup, path, set(files.names_under(backup)) - {_UPLOADING}, marker)
    ownership.remove_ours(_backup_of(path), marker)


def _link_or_copy(source: str, target: str) -> None:
    """Prefers a hard link to a copy, since some program may still be writing the file."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _exchanged(staged: str, path: str) -> bool:
    """Swaps two local folders atomically, and returns False where the system cannot.

    The user's own files in `path` are first linked into `staged`, so that the swap keeps them.
    """
    exchange = None if files.is_remote(path) else getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange is None or os.path.realpath(path) in map(str, (Path.cwd(), *Path.cwd().parents)):
        return False
    ours = {os.path.join(path, name) for name in ownership.our_names(path)}

    def skipped(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(folder, name) in ours]

    shutil.copytree(path, staged, symlinks=True, ignore=skipped, copy_function=_link_or_copy, dirs_exist_ok=True)
    return not exchange(_AT_FDCWD, os.fsencode(staged), _AT_FDCWD, os.fsencode(_resolve_link(path)), _RENAME_EXCHANGE)


def _put_in_place(staged: str, path: str, marker: str) -> None:
    names = files.names_under(staged)
    ownership.claim([os.path.join(path, name) for name in names])
    if not (files.is_remote(path) or files.is_folder(path)):
        files.rename(staged, _resolve_link(path))
    elif not files.is_file(os.path.join(path, marker)):
        _copy_folder(staged, path, names, marker)
    elif not _exchanged(staged, path):
        try:
            _copy_folder(path, _backup_of(path), ownership.our_names(path), marker)
            _copy_folder(staged, path, names, marker)
        finally:
            restore(path, marker)


@contextlib.contextmanager
def new_folder(path: str, marker: str) -> Iterator[str]:
    """Yields a local folder to fill, which then becomes `path`. Readers ignore a folder that lacks its `marker` file.

    If `path` exists, only our own files in it are replaced. At every moment, either the folder or its backup is
    complete.
    """
    scratch = tempfile.TemporaryDirectory(prefix="bert-tf-") if files.is_remote(path) else None
    with scratch or _partial_path(_resolve_link(path)) as staged:
        files.make_folder(staged)
        with _try_lock(staged):
            yield staged
            _put_in_place(staged, path, marker)


@contextlib.contextmanager
def local_copy(folder: str, prefix: str = "") -> Iterator[str]:
    """Yields a local folder with the files whose names start with `prefix`. TensorFlow cannot read every store."""
    if not files.is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as copy:
        copy_files(folder, copy, [name for name in files.names_under(folder) if name.startswith(prefix)])
        yield copy


def is_taken(path: str) -> bool:
    """Whether a new folder at `path` would replace anything, other than an interrupted write of ours."""
    names = files.names_in(path)
    if _UPLOADING in names:
        return files.read_bytes(os.path.join(path, _UPLOADING)).decode() in names
    return files.is_file(path) or not all(map(ownership.final_name, names))


def check_new_folder(path: str, option: str) -> None:
    if is_taken(path):
        raise InputError(f"`{option}`: {path} already exists and is not empty. Choose a new folder.")


def check_writable(folder: str) -> None:
    """Fails before any work is done if the bucket is missing or the folder is not writable."""
    is_new = not files.is_folder(folder)
    with _partial_path(os.path.join(folder, "probe")) as probe, files.file_system(folder) as system:
        system.pipe_file(probe, b"")
    if is_new and not files.names_in(folder):
        files.remove(folder)


def remove_partials(folder: str) -> None:
    """Deletes the partial files that killed processes left. A running process keeps its own locked, so those stay."""
    for name in filter(ownership.final_name, files.names_in(folder)):
        with contextlib.suppress(FileNotFoundError), _try_lock(os.path.join(folder, name)) as is_abandoned:
            if is_abandoned:
                files.remove(os.path.join(folder, name))


@contextlib.contextmanager
def lock(folder: str, busy_message: str, name: str | None = ".lock") -> Iterator[None]:
    """Keeps other processes out of a local folder. Object stores have no locks.

    With no `name` the folder itself is locked, which leaves no file, but on NFS holds only within one machine.
    """
    files.make_folder(folder)
    attempt = _try_lock(os.path.join(folder, name), os.O_RDWR | os.O_CREAT) if name else _try_lock(folder)
    with attempt as is_free:
        if not is_free:
            raise InputError(busy_message)
        yield
