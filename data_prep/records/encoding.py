"""Serialises whole arrays as framed `tf.train.Example` records.

Building a protobuf message for each record takes longer than all other steps together. So every record
is one row of a byte matrix, each number is given its widest form, and one mask removes the unused bytes.
"""

from dataclasses import dataclass

import numpy as np

from data_prep.records import framing
from data_prep.sequences import Features

_SLAB_VALUES = 1 << 18  # Small enough for the byte matrix to stay in the CPU's cache.
# Protobuf tags of length-delimited fields 1, 2 and 3.
_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"


@dataclass
class _Bytes:
    """A byte string for each record: column blocks of (bytes, which are used), and the total lengths."""

    blocks: list[tuple[np.ndarray, np.ndarray | bool]]
    lengths: np.ndarray | int

    def __add__(self, other: "_Bytes") -> "_Bytes":
        return _Bytes(self.blocks + other.blocks, self.lengths + other.lengths)


def _constant(content: bytes) -> _Bytes:
    return _Bytes([(np.frombuffer(content, np.uint8)[None], True)], len(content))


def _varints(values: np.ndarray) -> _Bytes:
    rows, count = values.shape
    if values.min() < 0:
        raise ValueError("Records hold no negative integers.")
    width = max(1, -(-int(values.max()).bit_length() // 7))
    if width == 1:
        return _Bytes([(values.astype(np.uint8), True)], count)
    content = np.empty((rows, count, width), np.uint8)
    used = np.ones((rows, count, width), bool)
    lengths = np.full(rows, count)
    for place in range(width):
        more = values > 127
        content[:, :, place] = values.astype(np.uint8) | (more.view(np.uint8) * np.uint8(128))
        if place + 1 < width:
            used[:, :, place + 1] = more
            lengths += more.sum(axis=1)
            values = values >> 7
    return _Bytes([(content.reshape(rows, -1), used.reshape(rows, -1))], lengths)


def _field(tag: bytes, body: _Bytes) -> _Bytes:
    return _constant(tag) + _varints(np.reshape(body.lengths, (-1, 1))) + body


def _feature(name: str, values: np.ndarray) -> _Bytes:
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "f":
        floats = np.ascontiguousarray(values, "<f4").view(np.uint8)
        value_list = _field(_FIELD_2, _field(_FIELD_1, _Bytes([(floats, True)], floats.shape[1])))
    else:
        value_list = _field(_FIELD_3, _field(_FIELD_1, _varints(values)))
    return _field(_FIELD_1, _field(_FIELD_1, _constant(name.encode())) + _field(_FIELD_2, value_list))


def _encode_slab(features: Features, rows: int) -> tuple[np.ndarray, np.ndarray]:
    entries = [_feature(name, values) for name, values in sorted(features.items())]
    example = _field(_FIELD_1, sum(entries[1:], entries[0]))
    record = _constant(bytes(framing.HEADER_BYTES)) + example + _constant(bytes(framing.FOOTER_BYTES))
    width = sum(block.shape[1] for block, _ in record.blocks)
    matrix, used = np.empty((rows, width), np.uint8), np.empty((rows, width), bool)
    column = 0
    for block, block_used in record.blocks:
        columns = slice(column, column + block.shape[1])
        matrix[:, columns], used[:, columns] = block, block_used
        column = columns.stop
    content, sizes = matrix[used], np.broadcast_to(record.lengths, rows)
    framing.fill_frames(content, sizes)
    return content, sizes


def encode_records(features: Features) -> tuple[bytes, np.ndarray]:
    """The content of a TFRecord file with one record for each row, and each record's size in it."""
    rows = len(next(iter(features.values())))
    step = max(1, _SLAB_VALUES // max(values[0].size for values in features.values()))
    slabs = [
        _encode_slab({name: values[at : at + step] for name, values in features.items()}, min(step, rows - at))
        for at in range(0, rows, step)
    ]
    return b"".join(content.data for content, _ in slabs), np.concatenate([sizes for _, sizes in slabs])
