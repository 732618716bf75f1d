"""Serialises whole arrays as framed `tf.train.Example` records.

Building a protobuf message for each record takes longer than all other steps together. So each piece of a record is
computed for all records at once, and then scattered to its offsets in the file's bytes.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from data_prep.records import framing
from data_prep.text.sequences import Features

_SLAB_VALUES = 1 << 18  # Rows are encoded in slabs that are small enough to stay in the CPU's cache.
_LONGEST_VARINT = 10
# These are protobuf's tags for the length-delimited fields 1, 2 and 3.
_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"


class _Varints(NamedTuple):
    """Varints of differing widths. `planes[k]` holds byte `k` of every number, and `sizes` each number's width.

    All the arrays are [records, numbers].
    """

    planes: list[np.ndarray]
    sizes: np.ndarray


@dataclass
class _Bytes:
    """A byte string for each record, as its pieces and its length. An array piece is [records or 1, bytes]."""

    pieces: list[np.ndarray | _Varints]
    lengths: np.ndarray | int

    def __add__(self, other: "_Bytes") -> "_Bytes":
        return _Bytes(self.pieces + other.pieces, self.lengths + other.lengths)


def _fixed(content: np.ndarray) -> _Bytes:
    return _Bytes([content], content.shape[1])


def _constant(content: bytes) -> _Bytes:
    return _fixed(np.frombuffer(content, np.uint8)[None])


def _varints(values: np.ndarray) -> _Bytes:
    if values.min() < 0:
        raise ValueError("Records hold no negative integers.")
    planes = []
    sizes = np.ones(values.shape, np.uint8)
    while (more := values > 127).any():
        planes.append(values.astype(np.uint8) | (more.view(np.uint8) * np.uint8(128)))
        sizes += more
        values = values >> 7
    planes.append(values.astype(np.uint8))
    if sizes.min() == len(planes):
        return _fixed(np.stack(planes, axis=2).reshape(len(values), -1))
    return _Bytes([_Varints(planes, sizes)], sizes.sum(axis=1, dtype=np.int64))


def _field(tag: bytes, body: _Bytes) -> _Bytes:
    return _constant(tag) + _varints(np.reshape(body.lengths, (-1, 1))) + body


def _feature(name: str, values: np.ndarray) -> _Bytes:
    """One entry of `Features.feature`: the name (field 1), and a float list (2) or an int64 list (3) as its value."""
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "f":
        floats = np.ascontiguousarray(values, "<f4").view(np.uint8)
        value_list = _field(_FIELD_2, _field(_FIELD_1, _fixed(floats)))
    else:
        value_list = _field(_FIELD_3, _field(_FIELD_1, _varints(values)))
    return _field(_FIELD_1, _field(_FIELD_1, _constant(name.encode())) + _field(_FIELD_2, value_list))


def _scatter(pieces: list, sizes: np.ndarray) -> np.ndarray:
    """Joins the pieces into the records' bytes, end to end.

    Each varint is written at the full width, and whatever follows it overwrites the excess.
    """
    at = np.cumsum(sizes) - sizes  # [records]: the offset at which each record's next piece goes.
    total = int(sizes.sum())
    content = np.empty(total + _LONGEST_VARINT, np.uint8)
    for varies, group in groupby(pieces, lambda piece: isinstance(piece, _Varints)):
        if varies:
            for planes, widths in group:
                offsets = np.cumsum(widths, axis=1, dtype=np.int64)
                offsets += at[:, None]
                at = offsets[:, -1].copy()
                offsets -= widths
                for index in reversed(range(len(planes))):
                    content[index:][offsets.ravel()] = planes[index].ravel()
        else:
            block = np.concatenate([np.broadcast_to(part, (len(at), part.shape[1])) for part in group], axis=1)
            np.lib.stride_tricks.sliding_window_view(content, block.shape[1], writeable=True)[at] = block
            at = at + block.shape[1]
    return content[:total]


def _encode_slab(features: Features, rows: int) -> tuple[np.ndarray, np.ndarray]:
    entries = [_feature(name, values) for name, values in sorted(features.items())]
    example = _field(_FIELD_1, sum(entries[1:], entries[0]))
    record = _constant(bytes(framing.HEADER_BYTES)) + example + _constant(bytes(framing.FOOTER_BYTES))
    sizes = np.broadcast_to(record.lengths, rows)
    content = _scatter(record.pieces, sizes)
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
