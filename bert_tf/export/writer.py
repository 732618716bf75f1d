"""Adds a version folder to an export. The format's own module writes the model into it."""

import importlib
import os
from collections.abc import Callable
from typing import Any

from bert_tf.export.pipeline import Servable
from bert_tf.export.text.tokenizer_json import refuse_unknown_steps
from bert_tf.inference.extras import require_packages
from bert_tf.inference.options import Exporting
from bert_tf.inference.versions import MODEL_FILES, format_in, versions_in, write_description
from bert_tf.startup import disk_faults
from bert_tf.weights.stored import ModelSpec
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note
from data_prep.text.tokenizer_json import JsonVocab

_ONNX = ("tf2onnx", "onnxruntime")
PACKAGES = {"onnx": _ONNX, "onnx_hf": _ONNX, "openvino": (*_ONNX, "openvino", "nncf"), "litert": ("ai_edge_litert",)}


def format_module(name: str) -> Any:
    """Imports a format's module. Its `write(servable, folder, options)` returns a summary of the inputs and outputs."""
    require_packages(f"`format={name}`", name.removesuffix("_hf"), *PACKAGES.get(name, ()))
    return importlib.import_module(f"bert_tf.export.formats.{name}")


def _remove_unfinished(export_dir: str) -> None:
    """Deletes what killed exports left. A version folder is not "taken" if it holds only an interrupted write."""
    atomic.remove_partials(export_dir)
    for name in files.names_in(export_dir):
        if name.isdecimal() and not atomic.is_taken(os.path.join(export_dir, name)):
            files.remove(os.path.join(export_dir, name))


def latest_format(export_dir: str) -> str | None:
    """Returns the format of the newest version, if any. Refuses a folder that holds anything but versions."""
    others = [name for name in files.names_in(export_dir) if not (name.isdecimal() or name.startswith("."))]
    if others or files.is_file(export_dir):
        raise InputError(f"`export_dir`: {export_dir} must hold only version folders. Choose a folder of its own.")
    versions = versions_in(export_dir)
    return format_in(os.path.join(export_dir, str(versions[-1]))) if versions else None


def can_follow(format: str, old: str | None) -> bool:
    """Whether a version in this format may follow one in the `old` format.

    TF Serving would try to load any new version as a SavedModel, so those do not mix with the other formats.
    bert-tf opens them all.
    """
    return old is None or (format == "saved_model") == (old == "saved_model")


def check_export_dir(export_dir: str, format: str = "saved_model") -> None:
    if not can_follow(format, old := latest_format(export_dir)):
        raise InputError(f"`export_dir`: {export_dir} holds {old} exports. Choose another folder for {format}.")


def check_raw_text_export(spec: ModelSpec) -> None:
    """Refuses, before any training, a tokenizer that the graph cannot reproduce."""
    if isinstance(vocab := spec.required_vocab(), JsonVocab):
        refuse_unknown_steps(vocab)


def write_version(servable: Servable, folder: str, options: Exporting) -> str:
    """Fills a local folder, and returns a summary of the inputs and outputs."""
    with disk_faults():
        summary = format_module(options.format).write(servable, folder, options)
    write_description(folder, servable.spec, options, servable.fingerprint)
    return summary


def add_version(export_dir: str, format: str, fill: Callable[[str], str]) -> str:
    """Adds the next version and returns its folder. `fill` writes it into a local folder, and returns a summary."""
    check_export_dir(export_dir, format)
    with atomic.lock(export_dir, f"Another export is being written to {export_dir}. Wait for it.", name=None):
        _remove_unfinished(export_dir)
        folder = os.path.join(export_dir, str(max(versions_in(export_dir), default=0) + 1))
        with atomic.new_folder(folder, marker=MODEL_FILES[format]) as staged:
            summary = fill(staged)
    note(f"Exported {folder}: {summary}.")
    return folder


def export(servable: Servable, export_dir: str, options: Exporting) -> str:
    def fill(folder: str) -> str:
        note(f"Exporting to {options.format}, which can take a few minutes for a large model.")
        return write_version(servable, folder, options)

    return add_version(export_dir, options.format, fill)
