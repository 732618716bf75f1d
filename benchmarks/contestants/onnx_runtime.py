"""ONNX Runtime with all of its graph optimisations, after the `tokenizers` library."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import scipy.special
import tokenizers

from benchmarks import workloads
from benchmarks.contest import Play

_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def predict(folder: Path, batch_sizes: list[int]) -> Play:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "model" / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(workloads.LENGTH)
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])

    def classify(pairs: Sequence[workloads.Pair]) -> np.ndarray:
        rows = tokenizer.encode_batch(list(pairs))
        inputs = {name: np.array([getattr(row, field) for row in rows]) for name, field in _INPUTS.items()}
        return scipy.special.softmax(session.run(None, inputs)[0], axis=1)

    return workloads.classifying(workloads.read_work(folder), classify, batch_sizes)
