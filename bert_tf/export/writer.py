"""Adds a version to an export. Each format's module fills it."""

import importlib
import os
from typing import Any

from bert_tf.export.pipeline import Servable
from bert_tf.export.text.tokenizer_json import refuse_unknown_steps
from bert_tf.inference.options import Exporting
from bert_tf.inference.versions import MODEL_FILES, format_in, require_packages, versions_in, write_description
from bert_tf.startup import disk_faults
from bert_tf.weights.stored import ModelSpec
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note
from data_prep.text.tokenizer_json import JsonVocab

_PACKAGES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}


def format_module(name: str) -> Any:
    """It has `write(servable, folder, options)`, which returns a summary of the inputs and outputs."""
    require_packages(f"`format={name}`", name.removesuffix("_hf"), *_PACKAGES.get(name.removesuffix("_hf"), ()))
    return importlib.import_module(f"bert_tf.export.formats.{name}")


def _remove_unfinished(export_dir: str) -> None:
    atomic.remove_partials(export_dir)
    for name in files.names_in(export_dir):
        if name.isdecimal() and not atomic.is_taken(os.path.join(export_dir, name)):
            files.remove(os.path.join(export_dir, name))


def check_export_dir(export_dir: str, format: str = "saved_model") -> None:
    others = [name for name in files.names_in(export_dir) if not (name.isdecimal() or name.startswith("."))]
    if others or files.is_file(export_dir):
        raise InputError(f"`export_dir`: {export_dir} must hold only version folders. Choose a folder of its own.")
    for version in versions_in(export_dir)[-1:]:  # A server would try to load the new version as the old kind.
        if (old := format_in(os.path.join(export_dir, str(version)))) not in (None, format):
            raise InputError(f"`export_dir`: {export_dir} holds {old} exports. Choose another folder for {format}.")


def check_raw_text_export(spec: ModelSpec) -> None:
    """Refuses, before any training, a tokenizer that the graph lacks."""
    if isinstance(vocab := spec.required_vocab(), JsonVocab):
        refuse_unknown_steps(vocab)


def export(servable: Servable, export_dir: str, options: Exporting) -> str:
    """Adds the next version to `export_dir`, and returns its folder."""
    check_export_dir(export_dir, options.format)
    spec, write = servable.spec, format_module(options.format).write
    with atomic.lock(export_dir, f"Another export is being written to {export_dir}. Wait for it.", name=None):
        _remove_unfinished(export_dir)
        folder = os.path.join(export_dir, str(max(versions_in(export_dir), default=0) + 1))
        note(f"Exporting to {options.format}, which can take a few minutes for a large model.")
        with atomic.new_folder(folder, marker=MODEL_FILES[options.format]) as staged, disk_faults():
            summary = write(servable, staged, options)
            write_description(staged, spec, options)
    note(f"Exported {folder}: {summary}.")
    return folder
