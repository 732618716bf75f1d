"""The runtimes that take ids, after the `tokenizers` library: ONNX Runtime, OpenVINO and CTranslate2."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors
import scipy.special
import tokenizers

from benchmarks import workloads
from benchmarks.contest import Play
from data_prep.text.sequences import Features


def _playing(folder: Path, logits: Callable[[Features], np.ndarray]) -> Play:
    """`logits` gets the inputs under the names of `transformers`."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "model" / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(workloads.LENGTH)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def classify(pairs: Sequence[workloads.Pair]) -> np.ndarray:
        rows = tokenizer.encode_batch(list(pairs))
        inputs = {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
        return scipy.special.softmax(logits(inputs), axis=1)

    return workloads.classifying(workloads.read_work(folder), classify)


def onnx_runtime(folder: Path, path: str) -> Play:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / path, providers=["CPUExecutionProvider"])
    return _playing(folder, lambda inputs: session.run(None, inputs)[0])


def open_vino(folder: Path, precision: str) -> Play:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # So that it reports to nobody.
    import openvino

    model = openvino.Core().compile_model(folder / "openvino.xml", "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return _playing(folder, lambda inputs: model(inputs)[0])


def c_translate(folder: Path, precision: str) -> Play:
    """It has the encoder and the pooler. NumPy adds the last small layer."""
    import ctranslate2

    encoder = ctranslate2.Encoder(str(folder / "ctranslate2"), compute_type=precision, intra_threads=os.cpu_count())
    with safetensors.safe_open(folder / "model" / "model.safetensors", "numpy") as file:
        weight, bias = file.get_tensor("classifier.weight"), file.get_tensor("classifier.bias")

    def logits(inputs: Features) -> np.ndarray:
        ids, segments = (
            [row[:size].tolist() for row, size in zip(inputs[name], inputs["attention_mask"].sum(axis=1), strict=True)]
            for name in ("input_ids", "token_type_ids")
        )
        return np.array(encoder.forward_batch(ids, token_type_ids=segments).pooler_output) @ weight.T + bias

    return _playing(folder, logits)
