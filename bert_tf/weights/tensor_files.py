"""Reads and writes safetensors files, local or remote. Nothing is ever unpickled."""

import numpy as np
import safetensors
import safetensors.numpy

from data_prep.io import atomic, files
from data_prep.io.console import InputError

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def _as_float32(content: bytes, dtype: str) -> np.ndarray:
    values = np.frombuffer(content, _FLOATS[dtype])
    if dtype == "BF16":  # NumPy has no such type. It is the upper half of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def read_tensors(path: str) -> dict[str, np.ndarray]:
    """Returns the file's floating-point tensors as float32, and skips any others."""
    try:
        entries = safetensors.deserialize(files.read_bytes(path))
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing, truncated or corrupt ({error}). Fetch it again.") from None
    return {
        name: _as_float32(entry["data"], entry["dtype"]).reshape(entry["shape"])
        for name, entry in entries
        if entry["dtype"] in _FLOATS
    }


def write_tensors(path: str, tensors: dict[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    atomic.write_bytes(path, safetensors.numpy.save(contiguous, metadata={"format": "pt"}))
