"""Local and remote (`scheme://`) paths: globs, atomic writes and locks."""

import contextlib
import glob
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import google_crc32c

from data_prep.console import InputError

PARTIAL_SUFFIX = ".partial"


def is_remote(path: str) -> bool:
    return "://" in path


def _remote(path: str) -> Any:
    import fsspec

    try:
        return fsspec.filesystem(path.split("://")[0], use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {path}: {error}") from None


def open_binary(path: str, mode: str = "rb") -> IO[bytes]:
    return _remote(path).open(path, mode) if is_remote(path) else open(path, mode)


def is_file(path: str) -> bool:
    return _remote(path).isfile(path) if is_remote(path) else os.path.isfile(path)


def is_folder(path: str) -> bool:
    return _remote(path).isdir(path) if is_remote(path) else os.path.isdir(path)


def size(path: str) -> int:
    return _remote(path).size(path) if is_remote(path) else os.path.getsize(path)


def version_stamp(path: str) -> str:
    """Changes whenever the file does, without reading it."""
    if is_remote(path):
        return _remote(path).ukey(path)
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}"


def names_in(folder: str) -> list[str]:
    if not is_folder(folder or "."):
        return []
    if is_remote(folder):
        paths = _remote(folder).ls(folder, detail=False)
        return sorted(os.path.basename(path.rstrip("/")) for path in paths)
    return sorted(os.listdir(folder or "."))


def make_folder(folder: str) -> None:
    if is_remote(folder):
        _remote(folder).makedirs(folder, exist_ok=True)
    elif os.path.isfile(folder):
        raise InputError(f"{folder} is a file, but a folder is needed there. Choose another path.")
    else:
        os.makedirs(folder or ".", exist_ok=True)


def remove(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            _remote(path).rm(path, recursive=True)
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def rename(source: str, target: str) -> None:
    if is_remote(source):
        _remote(source).mv(source, target, recursive=True)
    else:
        os.replace(source, target)


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def read_range(path: str, start: int, end: int) -> bytes:
    if is_remote(path):
        return _remote(path).cat_file(path, start, end)
    with open(path, "rb") as file:
        return os.pread(file.fileno(), end - start, start)


def crc32c(path: str) -> int:
    crc = 0
    with open_binary(path) as file:
        while content := file.read(1 << 22):
            crc = google_crc32c.extend(crc, content)
    return crc


def expand(patterns: str, flag: str) -> list[str]:
    """The files that a comma list of names, folders and globs stands for, each once."""
    paths: dict[str, None] = {}
    for pattern in [patterns] if is_file(patterns) else patterns.split(","):
        pattern = os.path.expanduser(pattern.strip())
        matches = _matches(pattern) if pattern else []
        if pattern and not matches:
            remedy = "A pipe cannot be read twice: save it to a file." if Path(pattern).is_fifo() else "Check the path."
            raise InputError(f"{flag}: no file matches {pattern}. {remedy}")
        paths.update(dict.fromkeys(matches))
    if not paths:
        raise InputError(f"{flag} names no file.")
    return list(paths)


def _matches(pattern: str) -> list[str]:
    if is_file(pattern):
        return [pattern]
    if is_folder(pattern):
        found = [os.path.join(pattern, name) for name in names_in(pattern) if name[0] != "."]
    elif not glob.has_magic(pattern):
        found = []
    elif is_remote(pattern):
        found = [_remote(pattern).unstrip_protocol(path) for path in _remote(pattern).glob(pattern)]
        found = [path for path in found if not os.path.basename(path).startswith(".")]
    else:
        found = glob.glob(pattern, recursive=True)
    # A broken link is neither a file nor a folder, and matches nothing.
    present = [path for path in sorted(found) if path != pattern and (is_file(path) or is_folder(path))]
    return [match for path in present for match in _matches(path)]


def check_outputs(outputs: list[str], inputs: list[str]) -> None:
    """Refuses, before any work, outputs that cannot be written or that would destroy an input."""
    read = {os.path.realpath(path) for path in inputs}
    written = set()
    for path in outputs:
        real = os.path.realpath(path)
        if real in read:
            raise InputError(f"{path} is both an input and an output. Choose another output name.")
        if real in written:
            raise InputError(f"{path} is named twice as an output.")
        if is_folder(path) or path.endswith("/"):
            raise InputError(f"{path} is a folder, but a file name is needed.")
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} is a pipe or a device, but a regular file is needed.")
        written.add(real)


def check_new_folder(path: str, flag: str) -> None:
    if is_file(path) or names_in(path):
        raise InputError(f"{flag}: {path} already exists and is not empty. Choose a new folder.")


def hidden_beside(path: str, suffix: str) -> str:
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.join(folder, f".{name}{suffix}")


@contextlib.contextmanager
def _partial(path: str) -> Iterator[str]:
    make_folder(os.path.dirname(path.rstrip("/")))
    partial = hidden_beside(path, f".{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
    except OSError as error:
        error.filename = error.filename or path  # A full disk names no file by itself.
        raise
    finally:
        remove(partial)


@contextlib.contextmanager
def atomic_file(path: str, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that gets its name only once it is whole. `durable` also outlasts a power cut."""
    path = os.path.realpath(path) if os.path.islink(path) else path
    with _partial(path) as partial:
        with open_binary(partial, "wb") as file:
            yield file
            if durable and not is_remote(path):
                file.flush()
                os.fsync(file.fileno())
        rename(partial, path)


def start_writeback(file: IO[bytes]) -> None:
    """Lets the disk work while we do, so that the final sync has little left to wait for."""
    if isinstance(file, io.BufferedWriter) and hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def atomic_folder(path: str) -> Iterator[str]:
    """A folder that replaces `path` only once it is whole."""
    with _partial(path) as partial, _partial(path) as replaced:
        make_folder(partial)
        yield partial
        if is_folder(path):
            rename(path, replaced)
        rename(partial, path)


def remove_partials(folder: str, of: set[str] | None = None) -> None:
    """Clears what a killed run left of its atomic writes (to the names in `of`, if given)."""
    for name in names_in(folder):
        ours = name.startswith(".") and name.endswith(PARTIAL_SUFFIX)
        if ours and (of is None or name[1:].rsplit(".", 2)[0] in of):
            remove(os.path.join(folder, name))


def write_bytes(path: str, content: bytes, durable: bool = True) -> None:
    with atomic_file(path, durable) as file:
        file.write(content)


def write_text(path: str, text: str) -> None:
    # Inside JSON, the backslash form of a lone surrogate reads back as the same character.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def lock(folder: str, busy_message: str) -> Iterator[None]:
    """Keeps other processes out of a local folder. The system frees it however the holder ends."""
    make_folder(folder)
    if is_remote(folder):
        yield
        return
    import fcntl

    with Path(folder, ".lock").open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(busy_message) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
