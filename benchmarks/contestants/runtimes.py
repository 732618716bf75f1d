"""The runtimes that take ids, after the `tokenizers` library: ONNX Runtime, OpenVINO and CTranslate2."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import scipy.special
import tokenizers

from benchmarks import workloads
from benchmarks.contest import Play
from data_prep.text.sequences import Features

Logits = Callable[[Features], np.ndarray]  # From the inputs under the names of `transformers`.


def onnx_runtime(folder: Path, path: str) -> Logits:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def open_vino(folder: Path, precision: str) -> Logits:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # So that it reports to nobody.
    import openvino

    path, hint = ("openvino-int8.xml", "f32") if precision == "int8" else ("openvino.xml", precision)
    model = openvino.Core().compile_model(folder / path, "CPU", {"INFERENCE_PRECISION_HINT": hint})
    return lambda inputs: model(inputs)[0]


def c_translate(folder: Path, precision: str, output: str = "pooler_output") -> Logits:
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
        return np.array(getattr(encoder.forward_batch(ids, token_type_ids=segments), output)) @ weight.T + bias

    return logits


def tokenizer_in(folder: Path) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "model" / "tokenizer.json"))
    tokenizer.enable_padding()
    return tokenizer


def inputs_of(rows: Sequence[tokenizers.Encoding]) -> Features:
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}


def predict(folder: Path, runtime: str, *options: Any) -> Play:
    """`runtime` names one of the functions above."""
    logits, tokenizer = globals()[runtime](folder, *options), tokenizer_in(folder)
    tokenizer.enable_truncation(workloads.LENGTH)

    def classify(pairs: Sequence[workloads.Pair]) -> np.ndarray:
        return scipy.special.softmax(logits(inputs_of(tokenizer.encode_batch(list(pairs)))), axis=1)

    return workloads.classifying(workloads.read_work(folder), classify)
