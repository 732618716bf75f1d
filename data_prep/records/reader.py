"""Random access to the records of many files, a block at a time."""

import gzip
import hashlib
import os
import re
import shutil
import threading
import zlib
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import NamedTuple

import google_crc32c
import numpy as np

from data_prep.io import atomic, files
from data_prep.io.console import InputError, counted, progress
from data_prep.io.text_files import open_decompressed
from data_prep.records import framing
from data_prep.records.manifest import SUFFIX, Manifest, records_per_block

_SMALL_BYTES = 500_000_000
_LOCAL_BYTES_IN_MEMORY = 50_000_000
_CONCURRENT_READS = 64
_BATCHES_AHEAD = 32


class RecordLocations(NamedTuple):
    """Where a batch's records are: its record `i` is at `indices[i]` within the block `blocks[i]`."""

    blocks: list[int]
    indices: list[int]


def shard_of(path: str) -> tuple[str, int]:
    """The path without its shard suffix, and the number of shards. A path with no such suffix is its only shard."""
    match = re.fullmatch(r"(.*)-\d{5,}-of-(\d{5,})", path, re.DOTALL)
    return (match[1], int(match[2])) if match else (path, 1)


def find_record_files(patterns: str, option: str) -> list[str]:
    paths = [path for path in files.expand(patterns, option) if not path.endswith(SUFFIX)]
    if not paths:
        raise InputError(f"`{option}`: {patterns} matches only manifests. Name the record files.")
    counts: dict[str, int] = {}
    for stem, count in map(shard_of, paths):
        if counts.setdefault(stem, count) != count:
            raise InputError(
                f"`{option}` matches {stem} twice: as {counted(counts[stem], 'shard')}, and as {count}. "
                "Delete the older ones, or name only one set."
            )
    return paths


def starts_with_records(path: str) -> bool:
    with open_decompressed(path) as stream:
        return framing.starts_with_record(stream.read(framing.HEADER_BYTES))


def holds_records(patterns: str, option: str) -> bool:
    return starts_with_records(find_record_files(patterns, option)[0])


def _scan(path: str) -> Manifest:
    """Checks every record of a file that has no manifest, and notes where its blocks start."""
    manifest = Manifest()
    size = files.size(path)
    frame = framing.HEADER_BYTES + framing.FOOTER_BYTES
    label = f"Indexing {os.path.basename(path)}"
    with files.open_binary(path) as file, progress(label, size, "B", unit_scale=True) as bar:
        first_size = int.from_bytes(file.read(8), "little") + frame
        file.seek(0)
        records = framing.read_records(file, path)
        while block := list(islice(records, records_per_block(size // first_size))):
            manifest.add_blocks([sum(map(len, block)) + frame * len(block)], [len(block)])
            bar.update(manifest.num_bytes - bar.n)
    manifest.crc32c = files.crc32c(path)
    return manifest


def _indexed(path: str, cache_folder: str) -> tuple[str, Manifest]:
    """A seekable path and a manifest for another program's records, made once and kept in the cache."""
    identity = f"{os.path.abspath(path)} {files.version_stamp(path)}"
    cached = os.path.join(cache_folder, hashlib.sha256(identity.encode()).hexdigest()[:16])
    if files.size(path) and not framing.starts_with_record(files.read_range(path, 0, framing.HEADER_BYTES)):
        with open_decompressed(path) as stream:
            if not framing.starts_with_record(head := stream.read(framing.HEADER_BYTES)):
                raise InputError(f"{path} is not a TFRecord file. create_pretraining_data.py makes them from text.")
            if not files.is_file(cached):  # One long gzip stream allows no seeking, so unpack it.
                with atomic.new_file(cached) as copy:
                    copy.write(head)
                    shutil.copyfileobj(stream, copy)
        path = cached
    if not files.is_file(cached + SUFFIX):
        _scan(path).write(cached + SUFFIX)
    return path, Manifest.read(cached + SUFFIX)


def _opened(path: str, cache_folder: str) -> tuple[str, Manifest]:
    if not files.is_file(path + SUFFIX):
        return _indexed(path, cache_folder)
    manifest = Manifest.read(path + SUFFIX)
    if files.size(path) != manifest.num_bytes:
        raise InputError(
            f"{path} is truncated or was replaced: it has {files.size(path):,} bytes, and its manifest says "
            f"{manifest.num_bytes:,}. Copy it again, or delete {path + SUFFIX} if you replaced it."
        )
    return path, manifest


class RecordSet:
    """The records of several files, as one numbered list of blocks."""

    def __init__(self, paths: list[str], cache_folder: str) -> None:
        opened = [_opened(path, cache_folder) for path in paths]
        self.paths = paths
        self.manifests = [manifest for _, manifest in opened]
        self.num_records = sum(manifest.num_records for manifest in self.manifests)
        if not self.num_records:
            raise InputError(f"{paths[0]} holds no records. Write the records again.")
        self.block_records = np.concatenate([np.array(m.block_records, np.int64) for m in self.manifests])
        self.file_first_blocks = np.cumsum([0] + [len(m.block_records) for m in self.manifests])
        self._seekable_paths = [path for path, _ in opened]
        size = sum(manifest.num_bytes for manifest in self.manifests)
        self.is_small = size <= _SMALL_BYTES
        # A small data set has tiny blocks, and a read for each would starve the device, most of all a remote one.
        is_remote = any(map(files.is_remote, self._seekable_paths))
        self._in_memory = self.is_small if is_remote else size <= _LOCAL_BYTES_IN_MEMORY
        self._whole_file = cache(files.read_bytes)
        self._downloads = [threading.Lock() for _ in paths]

    @property
    def fingerprint(self) -> str:
        """A digest of the content alone, so that records may move between a run and its resumption."""
        content = repr([(m.num_records, m.num_bytes, m.crc32c) for m in self.manifests])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def verify(self) -> None:
        for path, manifest in zip(self._seekable_paths, self.manifests, strict=True):
            found = google_crc32c.value(self._whole_file(path)) if self._in_memory else files.crc32c(path)
            if found != manifest.crc32c:
                raise framing.damaged(path)

    def path_of(self, block: int) -> str:
        return self.paths[self._file_of(block)]

    def _file_of(self, block: int) -> int:
        return int(self.file_first_blocks.searchsorted(block, "right")) - 1

    def read_block(self, block: int) -> list[bytes]:
        return self._split(block, self._fetch(block))

    def _fetch(self, block: int) -> bytes:
        file = self._file_of(block)
        manifest = self.manifests[file]
        index = block - self.file_first_blocks[file]
        offsets = manifest.block_offsets
        start = offsets[index]
        end = offsets[index + 1] if index + 1 < len(offsets) else manifest.num_bytes
        path = self._seekable_paths[file]
        if not self._in_memory:
            return files.read_range(path, start, end)
        with self._downloads[file]:
            return self._whole_file(path)[start:end]

    def _split(self, block: int, content: bytes) -> list[bytes]:
        file = self._file_of(block)
        manifest = self.manifests[file]
        try:
            records = framing.split_records(gzip.decompress(content) if manifest.gzip else content, self.paths[file])
        except (EOFError, gzip.BadGzipFile, zlib.error):
            records = []
        if len(records) != self.block_records[block]:
            raise framing.damaged(self.paths[file])
        return records

    def read(self, batches: Iterable[RecordLocations]) -> Generator[list[bytes], None, None]:
        """Yields the records of each batch."""
        return self._read_from_memory(batches) if self._in_memory else self._read_ahead(batches)

    def _read_from_memory(self, batches: Iterable[RecordLocations]) -> Generator[list[bytes], None, None]:
        split: dict[int, list[bytes]] = {}
        for batch in batches:
            split = {block: split.get(block) or self.read_block(block) for block in dict.fromkeys(batch.blocks)}
            yield [split[block][index] for block, index in zip(*batch, strict=True)]

    def _read_ahead(self, batches: Iterable[RecordLocations]) -> Generator[list[bytes], None, None]:
        """Threads prefetch the next batches' blocks. A block stays in memory while consecutive batches need it."""
        waiting: deque[tuple[RecordLocations, dict[int, Future[bytes]]]] = deque()
        fetching: dict[int, Future[bytes]] = {}
        split: dict[int, list[bytes]] = {}
        pool = ThreadPoolExecutor(_CONCURRENT_READS, "bert-tf-read")
        upcoming = iter(batches)
        try:
            while True:
                for batch in islice(upcoming, _BATCHES_AHEAD - len(waiting)):
                    blocks = dict.fromkeys(batch.blocks)
                    fetching = {block: fetching.get(block) or pool.submit(self._fetch, block) for block in blocks}
                    waiting.append((batch, fetching))
                if not waiting:
                    return
                batch, fetched = waiting.popleft()
                split = {block: split.get(block) or self._split(block, fetched[block].result()) for block in fetched}
                yield [split[block][index] for block, index in zip(*batch, strict=True)]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
