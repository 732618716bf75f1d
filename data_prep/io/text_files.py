"""Reads text as people save it. xopen decompresses it, and chardet detects its encoding."""

import contextlib
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import chardet
from xopen import xopen

from data_prep.io import files
from data_prep.io.console import InputError, note
from data_prep.io.limits import MAX_CELL_CHARS

_SAMPLE_BYTES = 4_000_000
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # `surrogateescape` turns bytes that cannot be decoded into these.
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def without_lone_surrogates(text: str) -> str:
    """Replaces lone surrogates, which JSON can spell and UTF-8 cannot. The length stays, so offsets still hold."""
    return _LONE_SURROGATE.sub("\ufffd", text)


@contextlib.contextmanager
def open_decompressed(path: str) -> Iterator[IO[bytes]]:
    if files.is_folder(path):
        raise InputError(f"{path} is a folder, but a file is needed.")
    if not files.is_file(path):
        raise InputError(f"{path} does not exist. Check the path.")
    with files.open_binary(path) as file:
        # With no name, xopen goes by the content. Browsers may decompress a download and still call it .gz.
        file.name = ""  # type: ignore[misc]
        stream = xopen(file, "rb", threads=0)
        try:
            yield stream
        except Exception as error:  # Each decompressor has its own error types.
            if stream is file or isinstance(error, InputError):
                raise
            raise InputError(f"{path} is truncated or corrupt ({error}). Fetch it again.") from None


def _excerpt(match: re.Match[str]) -> str:
    return repr(_STRAY_BYTE.sub("\ufffd", match.string[max(match.start() - 30, 0) : match.end() + 30]))


def decode_lines(
    stream: Any, name: str, encoding: str | None = None, max_chars: int = MAX_CELL_CHARS, quiet: bool = False
) -> Iterator[str]:
    """Streams the lines, without their ends. Only LF, CRLF and CR end a line."""
    buffered = io.BufferedReader(stream, _SAMPLE_BYTES)
    found = encoding or chardet.detect(buffered.peek(), max_bytes=_SAMPLE_BYTES)["encoding"]
    is_default = found in (None, "ascii")  # Only the sample is known to be ASCII.
    needs_note = not (encoding or quiet or is_default or str(found).lower().startswith("utf"))
    encoding = "utf-8" if is_default else found
    text = io.TextIOWrapper(buffered, encoding, errors="surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(max_chars + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > max_chars:
                raise InputError(
                    f"{name}, line {number}: longer than the limit of {max_chars:,} characters. "
                    "Break it into shorter lines."
                )
            if not line.isascii() and (stray := _STRAY_BYTE.search(line)):
                raise InputError(
                    f"{name} is not a text file in {encoding}: line {number} reads {_excerpt(stray)}. "
                    "If it is text, name its `encoding`, or save it as UTF-8."
                )
            if needs_note and (non_ascii := re.search(r"[^\x00-\x7f]", line)):
                needs_note = False
                note(f"{name} is read as {encoding}, so line {number} reads {_excerpt(non_ascii)}.")
            yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} ({error}). Name its `encoding`.") from None


def read_lines(
    path: str, encoding: str | None = None, max_chars: int = MAX_CELL_CHARS, quiet: bool = False
) -> Iterator[str]:
    with open_decompressed(path) as stream:
        yield from decode_lines(stream, path, encoding, max_chars, quiet)


def parse_json(text: str | bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from None


def parse_json_object(text: str | bytes, where: str) -> dict[str, Any]:
    value = parse_json(text, where)
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object, in braces.")
    return value


def read_json_object(path: str) -> dict[str, Any]:
    return parse_json_object("\n".join(read_lines(path, max_chars=2**40)), path)
