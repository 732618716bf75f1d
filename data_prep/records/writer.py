"""Writes record files in seekable blocks, with their manifests."""

import gzip
from collections.abc import Iterable
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from data_prep.io import atomic, files, ownership
from data_prep.records.encoding import encode_records
from data_prep.records.manifest import SUFFIX, Manifest
from data_prep.text.sequences import Features


class Blocks(NamedTuple):
    """Consecutive bytes of a record file, with the size and the record count of each of their blocks."""

    content: bytes
    sizes: list[int]
    records: list[int]


def encode_blocks(features: Features, block_records: int = 1, compress: bool = False) -> Blocks:
    content, record_sizes = encode_records(features)
    firsts = np.arange(0, len(record_sizes), block_records)
    sizes = np.add.reduceat(record_sizes, firsts)
    records = np.diff(firsts, append=len(record_sizes)).tolist()
    if not compress:
        return Blocks(content, sizes.tolist(), records)
    bounds = zip(np.cumsum(sizes), sizes, strict=True)
    members = [gzip.compress(content[end - size : end], compresslevel=4, mtime=0) for end, size in bounds]
    return Blocks(b"".join(members), [len(member) for member in members], records)


def write_records(path: str, pieces: Iterable[Blocks], about: dict[str, Any], compress: bool = False) -> Manifest:
    """Writes the file atomically, and then its manifest, which marks it as finished."""
    manifest = Manifest(gzip=compress, about=about)
    with atomic.new_file(path) as file:
        for blocks in pieces:
            file.write(blocks.content)
            atomic.start_writeback(file)
            manifest.crc32c = google_crc32c.extend(manifest.crc32c, blocks.content)
            manifest.add_blocks(blocks.sizes, blocks.records)
        ownership.check(path + SUFFIX)
        files.remove(path + SUFFIX)  # An older manifest must never describe the new file.
    manifest.write(path + SUFFIX)
    return manifest
