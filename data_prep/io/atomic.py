"""Writes that are whole or absent, on a disk or on an object store, and the lock that keeps two writers apart."""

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

_UPLOADING = ".uploading"  # Lies in a folder that is filled file by file, and holds the name of its marker.
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.


@contextlib.contextmanager
def _partial(path: str) -> Iterator[str]:
    files.make_folder(os.path.dirname(path.rstrip("/")))
    partial = ownership.partial_beside(path)
    try:
        yield partial
    except OSError as error:
        if error.filename in (None, partial):  # A full disk names no file by itself.
            error.filename = path
        raise
    finally:
        files.remove(partial)


@contextlib.contextmanager
def _held(path: str, flags: int = os.O_RDONLY) -> Iterator[bool]:
    """Locks a local file or folder until its holder ends, however that happens. False if another holds it."""
    if files.is_remote(path):
        yield True
        return
    import fcntl

    handle, is_free = os.open(path, flags, 0o666), True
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
    """Only a local file has one."""
    with contextlib.suppress(io.UnsupportedOperation):
        return file.fileno()
    return None


def _through_link(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path.rstrip("/")) else path


@contextlib.contextmanager
def new_file(path: str, durable: bool = True, checksum: int | None = None) -> Iterator[IO[bytes]]:
    """A file that gets its name only once it is whole. `durable` also outlasts a power cut."""
    target = _through_link(path)
    with _partial(target) as partial, files.open_binary(partial, "wb") as file, _held(partial):
        yield file
        if durable and (descriptor := _descriptor(file)) is not None:
            file.flush()
            os.fsync(descriptor)
        with files.reaching(path):  # A store hears of a small file only now.
            file.close()
        ownership.claim([path], checksum)
        files.rename(partial, target)


def start_writeback(file: IO[bytes]) -> None:
    """Lets the disk work while we do, so that the final sync has little left to wait for."""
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
    """In this order, between any two file systems."""
    for name in names:
        with files.open_binary(os.path.join(source, name)) as original, new_file(os.path.join(target, name)) as copy:
            shutil.copyfileobj(original, copy, 1 << 22)


def _copy_folder(source: str, target: str, names: Iterable[str], marker: str) -> None:
    """File by file, with the marker last."""
    write_text(os.path.join(target, _UPLOADING), marker)
    files.remove(os.path.join(target, marker))
    copy_files(source, target, sorted(names, key=lambda name: name == marker))
    files.remove(os.path.join(target, _UPLOADING))


def _backup_of(path: str) -> str:
    return files.hidden_beside(path, ".previous")


def surviving(path: str, marker: str) -> str:
    """The folder itself, or its backup if a kill came while it was replaced file by file."""
    is_cut_off = not files.is_file(os.path.join(path, marker)) and files.is_file(os.path.join(_backup_of(path), marker))
    return _backup_of(path) if is_cut_off else path


def restore(path: str, marker: str) -> None:
    """Undoes a replacement that was cut off."""
    if (backup := surviving(path, marker)) != path:
        _copy_folder(backup, path, set(files.names_under(backup)) - {_UPLOADING}, marker)
    ownership.remove_ours(_backup_of(path), marker)


def _link_or_copy(source: str, target: str) -> None:
    """A link keeps the file itself, which some program may still be writing."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _exchanged(staged: str, path: str) -> bool:
    """Swaps two local folders in one step, where the system can. The new one first gets the user's own files."""
    exchange = None if files.is_remote(path) else getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange is None or os.path.realpath(path) in map(str, (Path.cwd(), *Path.cwd().parents)):
        return False
    ours = {os.path.join(path, name) for name in ownership.our_names(path)}

    def skipped(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(folder, name) in ours]

    shutil.copytree(path, staged, symlinks=True, ignore=skipped, copy_function=_link_or_copy, dirs_exist_ok=True)
    return not exchange(_HERE, os.fsencode(staged), _HERE, os.fsencode(_through_link(path)), _EXCHANGE)


def _put_in_place(staged: str, path: str, marker: str) -> None:
    names = files.names_under(staged)
    ownership.claim([os.path.join(path, name) for name in names])
    if not (files.is_remote(path) or files.is_folder(path)):
        files.rename(staged, _through_link(path))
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
    """A local folder to fill, which then becomes `path`. Readers count a folder only if it has its `marker` file.

    A folder that is there already keeps all files but ours, and is whole at every moment, or has a whole backup.
    """
    scratch = tempfile.TemporaryDirectory(prefix="bert-tf-") if files.is_remote(path) else None
    with scratch or _partial(_through_link(path)) as staged:
        files.make_folder(staged)
        with _held(staged):
            yield staged
            _put_in_place(staged, path, marker)


@contextlib.contextmanager
def local_copy(folder: str, prefix: str = "") -> Iterator[str]:
    """A local folder with the files whose names start with `prefix`, for TensorFlow, which cannot read every store."""
    if not files.is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as copy:
        copy_files(folder, copy, [name for name in files.names_under(folder) if name.startswith(prefix)])
        yield copy


def is_taken(path: str) -> bool:
    """Whether a new folder there would replace anything, other than an upload of ours that was cut off."""
    names = files.names_in(path)
    if _UPLOADING in names:
        return files.read_bytes(os.path.join(path, _UPLOADING)).decode() in names
    return files.is_file(path) or not all(map(ownership.meant_name, names))


def check_new_folder(path: str, option: str) -> None:
    if is_taken(path):
        raise InputError(f"`{option}`: {path} already exists and is not empty. Choose a new folder.")


def check_writable(folder: str) -> None:
    """Fails now, not after the work, if the bucket is missing or the folder is closed to us."""
    is_new = not files.is_folder(folder)
    with _partial(os.path.join(folder, "probe")) as probe, files.reaching(folder) as system:
        system.pipe_file(probe, b"")
    if is_new and not files.names_in(folder):
        files.remove(folder)


def remove_partials(folder: str) -> None:
    """Clears what killed processes left of their atomic writes. Those that live still hold theirs."""
    for name in filter(ownership.meant_name, files.names_in(folder)):
        with contextlib.suppress(FileNotFoundError), _held(os.path.join(folder, name)) as is_abandoned:
            if is_abandoned:
                files.remove(os.path.join(folder, name))


@contextlib.contextmanager
def lock(folder: str, busy_message: str, name: str | None = ".lock") -> Iterator[None]:
    """Keeps other processes out of a local folder. Stores have no locks.

    With no `name` the folder itself is locked, which leaves no file, but on NFS holds only within one machine.
    """
    files.make_folder(folder)
    with _held(os.path.join(folder, name), os.O_RDWR | os.O_CREAT) if name else _held(folder) as is_free:
        if not is_free:
            raise InputError(busy_message)
        yield
