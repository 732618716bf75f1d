"""The manifest beside a record file: what the records hold, and where each block of them starts."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from data_prep.io import atomic, files
from data_prep.io.console import InputError
from data_prep.io.text_files import read_json_object

FORMAT_VERSION = 1
SUFFIX = ".manifest.json"


@dataclass
class Manifest:
    """Block `i` holds `block_records[i]` records from byte `block_offsets[i]` on.

    With `gzip`, each block is a gzip member of its own, so a compressed file is seekable too.
    `about` is the writer's own description: lengths, casing, the vocabulary's hash, statistics.
    """

    num_records: int = 0
    num_bytes: int = 0
    crc32c: int = 0
    gzip: bool = False
    about: dict[str, Any] = field(default_factory=dict)
    block_offsets: list[int] = field(default_factory=list)
    block_records: list[int] = field(default_factory=list)

    def add_blocks(self, sizes: list[int], records: list[int]) -> None:
        for size, count in zip(sizes, records, strict=True):
            self.block_offsets.append(self.num_bytes)
            self.block_records.append(count)
            self.num_bytes += size
            self.num_records += count

    def write(self, path: str) -> None:
        atomic.write_json(path, {"format_version": FORMAT_VERSION, **vars(self)}, indent=None)

    @classmethod
    def read(cls, path: str) -> "Manifest":
        content = read_json_object(path)
        check_format_version(content.get("format_version"), FORMAT_VERSION, path)
        try:
            manifest = cls(**{entry.name: content[entry.name] for entry in dataclasses.fields(cls)})
            blocks = list(zip(manifest.block_offsets, manifest.block_records, strict=True))
            if sum(count for _, count in blocks) == manifest.num_records:
                return manifest
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError(f"{path} is damaged. Delete it, and the records are indexed again.")


def check_format_version(found: object, supported: int, path: str) -> None:
    if isinstance(found, int) and found > supported:
        raise InputError(f"{path} has format version {found}, from a newer bert-tf. Upgrade bert-tf.")


def finished_manifest(records_path: str, fingerprint: str) -> Manifest | None:
    """The file's manifest, or None unless the file is complete and was written by the job with this fingerprint."""
    try:
        manifest = Manifest.read(records_path + SUFFIX)
    except InputError:
        return None
    is_complete = files.is_file(records_path) and files.size(records_path) == manifest.num_bytes
    return manifest if is_complete and manifest.about.get("fingerprint") == fingerprint else None


def records_per_block(total_records: int) -> int:
    """Blocks are the unit of shuffling, so small data sets get blocks of one record."""
    return min(max(total_records // 4096, 1), 128)
