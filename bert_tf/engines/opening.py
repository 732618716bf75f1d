"""Opens an export of any format and any version."""

import os
from typing import Any

from bert_tf import startup
from bert_tf.engines.base import Engine
from bert_tf.inference.options import Running
from bert_tf.inference.runtimes import open_runtime
from bert_tf.inference.versions import exported_spec, format_in, read_description
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import ModelSpec
from data_prep.io import atomic, files
from data_prep.io.console import InputError, warn

_OUTPUTS = {"single_label_classification": "", "multi_label_classification": "sigmoid", "regression": "scores"}


def _with_stated_output(spec: ModelSpec, problem_type: str | None, folder: str) -> ModelSpec:
    """Format version 2 does not say whether a classifier's logits go through a softmax, a sigmoid or neither."""
    if problem_type:
        output = _OUTPUTS[problem_type]
        return spec.with_head(output=output if spec.head.labels or output == "sigmoid" else "")
    if spec.task_settings.get("thresholds"):
        return spec.with_head(output="sigmoid")
    if spec.head.labels and "," in (spec.task_settings.get("columns") or {}).get("label_column", ""):
        raise InputError(
            f"{folder} does not say whether it gives several labels or several numbers. Pass `problem_type`."
        )
    assumed = "one class for each text" if spec.head.labels else "its score with no sigmoid"
    warn(f"{folder} does not say what its outputs are, so it gives {assumed}. Pass `problem_type`, or export again.")
    return spec


def _engine(folder: str, local: str, description: dict[str, Any], options: Running) -> Engine:
    kind = format_in(local) or ""
    version = description.get("format_version", 1)
    if options.runtime and not kind.startswith("onnx"):
        raise InputError(f"`runtime` is for ONNX exports, but {folder} holds the format {kind}.")
    spec = exported_spec(description, local)
    if kind != "saved_model" and "head" not in description and isinstance(spec.head, ClassifierHead):
        spec = _with_stated_output(spec, options.problem_type, folder)
    elif options.problem_type:
        raise InputError(f"{folder} states what its outputs are. Leave out `problem_type`.")
    if kind != "saved_model":
        opened = open_runtime(local, kind, description, options.runtime)
        return Engine(spec, lambda: opened, folder, version)
    startup.import_tensorflow()
    from bert_tf.engines.saved_model import SavedModelEngine
    from bert_tf.export import int8

    if description.get("quantize"):
        int8.check_kernel()
    return SavedModelEngine(spec, folder, local, version)


def open_export(folder: str, options: Running) -> Engine:
    description = read_description(folder)
    try:
        with atomic.local_copy(folder) as local:
            return _engine(folder if files.is_remote(folder) else os.path.abspath(folder), local, description, options)
    except Exception as error:  # Each runtime has its own error types.
        if isinstance(error, InputError | ImportError | MemoryError) or getattr(error, "errno", None):
            raise  # An errno means that the disk or the store failed, not that the export is corrupt.
        raise InputError(f"{folder} is truncated or corrupt. Copy it again, or export again.") from error
