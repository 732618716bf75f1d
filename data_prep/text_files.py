"""Reads text as people save it: compressed, with a BOM, in UTF-16 or Windows-1252, with any line ends."""

import bz2
import codecs
import contextlib
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from data_prep import files
from data_prep.console import InputError, warn

MAX_LINE_CHARS = 10_000_000

_DECOMPRESSORS: list[tuple[bytes, Any]] = [
    (rb"\x1f\x8b\x08", gzip.open),
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    (rb"\xfd7zXZ\x00", lzma.open),
]
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
# Bytes that are not UTF-8 arrive as lone surrogates. Windows-1252 is a superset of printable Latin-1.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_AS_WINDOWS_1252 = {0xDC00 + b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(128, 256)}


@contextlib.contextmanager
def open_decompressed(path: str) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if its first bytes say that it is gzip, bzip2 or xz."""
    if files.is_folder(path):
        raise InputError(f"{path} is a folder, but a file is needed.")
    if not files.is_file(path):
        raise InputError(f"{path} does not exist. Check the path.")
    with files.open_binary(path) as file:
        head = file.read(10)
        file.seek(0)
        unpack = next((opener for magic, opener in _DECOMPRESSORS if re.match(magic, head)), None)
        if unpack is None:
            yield file
            return
        try:
            yield unpack(file)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path} is truncated or corrupt ({error}). Fetch it again.") from None


def _encoding(path: str, head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 4, 20 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    if head.startswith((b"PK\x03\x04", b"%PDF-", b"PAR1")) or even + odd > 4 + len(head) / 50:
        raise InputError(f"{path} is not a text file. Unpack it, or save it as plain UTF-8 text.")
    return "utf-8-sig"


def decode_lines(stream: Any, name: str, max_chars: int = MAX_LINE_CHARS, quiet: bool = False) -> Iterator[str]:
    """Streams the lines, without their ends. Only LF, CRLF and CR end a line."""
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)
    encoding = _encoding(name, buffered.peek(4096)[:4096])
    if encoding.endswith(("-le", "-be")) and not quiet:
        warn(f"{name} has no byte order mark. Guessing that it is {encoding.upper()}.")
    text = io.TextIOWrapper(buffered, encoding, "surrogateescape" if "8" in encoding else "strict")
    try:
        for number, line in enumerate(iter(lambda: text.readline(max_chars + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > max_chars:
                raise InputError(
                    f"{name}, line {number}: longer than the limit of {max_chars:,} characters. "
                    "Break it into shorter lines."
                )
            if not line.isascii() and _NOT_UTF8.search(line):
                if not quiet:
                    warn(
                        f"{name}, line {number}: not UTF-8. Guessing Windows-1252 (Latin-1). "
                        "If that is wrong, convert the file to UTF-8."
                    )
                line, quiet = line.translate(_AS_WINDOWS_1252), True
            yield line
    except UnicodeDecodeError:
        raise InputError(f"{name} is damaged {encoding.upper()}. Save it again as UTF-8.") from None


def read_lines(path: str, max_chars: int = MAX_LINE_CHARS, quiet: bool = False) -> Iterator[str]:
    with open_decompressed(path) as stream:
        yield from decode_lines(stream, path, max_chars, quiet)


def read_text(path: str) -> str:
    return "\n".join(read_lines(path, max_chars=2**40))


def parse_json_object(text: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from None
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object, in braces.")
    return value


def read_json_object(path: str) -> dict[str, Any]:
    return parse_json_object(read_text(path), path)
