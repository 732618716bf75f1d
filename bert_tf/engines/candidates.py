"""Lists the exports that may be the fastest on this machine."""

from pathlib import Path
from typing import Any

from bert_tf.export import int8
from bert_tf.export.writer import PACKAGES, can_follow
from bert_tf.inference.extras import has_packages, install_command
from bert_tf.inference.options import Exporting
from data_prep.io.console import InputError, note

_CHOICES = ("format", "runtime", "precision", "quantize")
# float16 is left out, since it is no faster on a CPU.
_CANDIDATES: list[dict[str, Any]] = [
    {"format": "saved_model"},
    {"format": "saved_model", "precision": "bfloat16"},
    {"format": "saved_model", "quantize": "int8"},
    {"format": "onnx", "runtime": "onnxruntime"},
    {"format": "onnx", "runtime": "onnxruntime", "quantize": "int8"},
    {"format": "onnx", "runtime": "openvino"},
    {"format": "onnx", "runtime": "openvino", "precision": "bfloat16"},
    {"format": "openvino", "quantize": "int8"},
    {"format": "litert"},
    {"format": "litert", "quantize": "int8"},
]


def described(candidate: Exporting) -> str:
    """Returns a description such as "onnx int8 in onnxruntime"."""
    runtime = f" in {candidate.runtime}" if candidate.runtime else ""
    return f"{candidate.format} {candidate.quantize or candidate.precision}{runtime}"


def _has_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and "bf16" in features.read_text()


def _suits_cpu(candidate: Exporting) -> bool:
    if candidate.format == "saved_model" and candidate.quantize:
        return int8.has_kernel()
    return candidate.precision != "bfloat16" or _has_bfloat16()


def _missing_extra(candidate: Exporting) -> str | None:
    if candidate.runtime == "openvino" and not has_packages("openvino"):
        return "openvino"
    return None if has_packages(*PACKAGES.get(candidate.format, ())) else candidate.format.removesuffix("_hf")


def candidates(options: Exporting, old_format: str | None) -> list[Exporting]:
    """Returns the installed candidates that agree with the caller's options, and with the folder's exports."""
    given = options.given(*_CHOICES)
    matching = []
    for choices in _CANDIDATES:
        if choices["format"] == "onnx" and options.format == "onnx_hf":
            choices = choices | {"format": "onnx_hf"}
        candidate = Exporting(eval_file=options.eval_file, **choices)
        if given.items() <= candidate.to_dict().items() and _suits_cpu(candidate):
            matching.append(candidate)
    if not matching:
        raise InputError(f"`fastest` has nothing to try on this machine with `{next(iter(given))}` as it is given.")
    if not (allowed := [candidate for candidate in matching if can_follow(candidate.format, old_format)]):
        raise InputError(f"`export_dir` holds {old_format} exports. Choose another folder.")
    if old_format == "saved_model" and len(allowed) < len(matching):
        note("The folder holds SavedModels, so only those are tried. In a new folder, other formats compete too.")
    extras = sorted(set(filter(None, map(_missing_extra, allowed))))
    remedy = f"In the bert-tf checkout, run: {install_command(','.join(extras))}"
    if not (installed := [candidate for candidate in allowed if not _missing_extra(candidate)]):
        raise InputError(f"These exports need more packages. {remedy}")
    if extras:
        note(f"Some formats are not installed, and may be faster. {remedy}")
    return installed
