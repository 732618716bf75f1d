"""Wraps ONNX Runtime, OpenVINO and LiteRT, each as a function from arrays to arrays. None needs TensorFlow."""

import os
import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from bert_tf.inference.answerer import Runtime
from bert_tf.inference.extras import has_packages, install_command, require_packages
from bert_tf.inference.versions import MODEL_FILES
from data_prep.io.console import warn
from data_prep.io.process_state import silenced
from data_prep.io.workers import usable_cores
from data_prep.text.sequences import Features

HF_INPUTS = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
HF_VECTOR = "sentence_embedding"  # Without an output of this name, text-embeddings-inference pools by itself.

Run = Callable[[Features], Features]


def _one_at_a_time(run: Run) -> Run:
    """Lets only one thread call `run` at a time."""
    lock = threading.Lock()

    def locked(features: Features) -> Features:
        with lock:
            return run(features)

    return locked


def _with_our_names(run: Run, inputs: Collection[str]) -> Run:
    """Adapts a model with Hugging Face's input and output names to ours. Any other model is run as it is."""

    def renamed(features: Features) -> Features:
        outputs = run({name: features[ours].astype(np.int64) for ours, name in HF_INPUTS.items() if name in inputs})
        outputs.pop("last_hidden_state", None)
        if HF_VECTOR in outputs:
            return {"embedding": outputs[HF_VECTOR]}
        if "masked_lm_positions" not in features:
            return outputs
        positions = features["masked_lm_positions"][..., None]
        return {"masked_lm_logits": np.take_along_axis(outputs["logits"], positions, 1)}

    return renamed if "attention_mask" in inputs else run


def _batch_size(description: dict[str, Any]) -> int:
    """An int8 export from before format version 4 has one scale for a whole batch, so each text must run alone."""
    return 1 if description.get("quantize") and description["format_version"] < 4 else 16


def _onnx_runtime(path: str, description: dict[str, Any]) -> Runtime:
    require_packages("An ONNX export", "onnx", "onnxruntime")
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # The program may have imported it before us.
        onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # Only fatal errors are logged.
    settings.intra_op_num_threads = usable_cores()
    providers = [
        name
        for name in ("CUDAExecutionProvider", "CPUExecutionProvider")
        if name in onnxruntime.get_available_providers()
    ]
    session = onnxruntime.InferenceSession(path, settings, providers)
    names = [output.name for output in session.get_outputs()]

    def run(features: Features) -> Features:
        return dict(zip(names, session.run(names, features), strict=True))

    return Runtime(_with_our_names(run, [each.name for each in session.get_inputs()]), _batch_size(description))


def import_openvino() -> Any:
    require_packages("OpenVINO", "openvino", "openvino")
    # With its telemetry module blocked, importing OpenVINO sends no report to Intel.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _openvino(path: str, description: dict[str, Any]) -> Runtime:
    core = import_openvino().Core()
    has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    precision = "bf16" if description.get("precision") == "bfloat16" and has_bfloat16 else "f32"
    model = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    names = [output.any_name for output in model.outputs]

    def run(features: Features) -> Features:
        return dict(zip(names, model(features).to_tuple(), strict=True))

    inputs = [each.any_name for each in model.inputs]
    return Runtime(_with_our_names(_one_at_a_time(run), inputs), _batch_size(description))


def _litert(path: str) -> Runtime:
    require_packages("A LiteRT export", "litert", "ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    with silenced():
        interpreter = Interpreter(path, num_threads=usable_cores())
        interpreter.allocate_tensors()  # Otherwise the first request would do this, and print a line.
        signature = interpreter.get_signature_runner()
    # Batches are small, because a LiteRT model also computes on padding.
    return Runtime(_one_at_a_time(lambda features: signature(**features)), batch_size=4)


def _default_runtime(description: dict[str, Any]) -> str:
    """Chooses an ONNX export's runtime. bfloat16 defaults to OpenVINO, as ONNX Runtime would compute it in float32."""
    name = description.get("runtime") or ("openvino" if description.get("precision") == "bfloat16" else "onnxruntime")
    if name == "openvino" and not has_packages("openvino"):
        warn(f"This export is meant for OpenVINO, and runs in ONNX Runtime. For its speed: {install_command(name)}")
        return "onnxruntime"
    return name


def open_runtime(folder: str, format: str, description: dict[str, Any], name: str | None = None) -> Runtime:
    """Opens a local version `folder` of any export but a SavedModel. `name` is the runtime that the caller wants."""
    path = os.path.join(folder, MODEL_FILES[format])
    if format == "litert":
        return _litert(path)
    in_openvino = format == "openvino" or (name or _default_runtime(description)) == "openvino"
    return _openvino(path, description) if in_openvino else _onnx_runtime(path, description)
