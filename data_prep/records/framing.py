"""The TFRecord container: length, checksum of the length, payload, checksum of the payload."""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
import numpy as np

from data_prep.io.console import InputError

HEADER_BYTES, FOOTER_BYTES = 12, 4


def _masked(crc: Any) -> Any:
    """Rotates and offsets a CRC32C, as the format stores it. `crc` is an integer or a uint64 array."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(content: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(content)))


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and _checksum(head[:8]) == head[8:HEADER_BYTES]


def fill_frames(content: np.ndarray, sizes: np.ndarray) -> None:
    """Writes the headers and footers into the gaps left for them. `sizes` includes the gaps."""
    ends = np.cumsum(sizes)
    starts = ends - sizes
    footers = ends - FOOTER_BYTES
    lengths, which = np.unique(sizes - HEADER_BYTES - FOOTER_BYTES, return_inverse=True)
    headers = np.frombuffer(b"".join(map(_header, lengths.tolist())), np.uint8).reshape(-1, HEADER_BYTES)
    content[starts[:, None] + np.arange(HEADER_BYTES)] = headers[which]
    raw = content.tobytes()
    payloads = zip((starts + HEADER_BYTES).tolist(), footers.tolist(), strict=True)
    crcs = np.array([google_crc32c.value(raw[start:end]) for start, end in payloads], np.uint64)
    checksums = _masked(crcs).astype("<u4").view(np.uint8).reshape(-1, FOOTER_BYTES)
    content[footers[:, None] + np.arange(FOOTER_BYTES)] = checksums


def damaged(path: str) -> InputError:
    return InputError(f"{path} is truncated or corrupt. Copy it again, or write the records again.")


def read_records(stream: IO[bytes], path: str) -> Iterator[bytes]:
    """Yields the payloads, each checked against its checksums."""
    while header := stream.read(HEADER_BYTES):
        if not starts_with_record(header):
            raise damaged(path)
        payload = stream.read(int.from_bytes(header[:8], "little"))
        if stream.read(FOOTER_BYTES) != _checksum(payload):
            raise damaged(path)
        yield payload


def split_records(content: bytes, path: str) -> list[bytes]:
    return list(read_records(io.BytesIO(content), path))
