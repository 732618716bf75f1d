"""An export is a folder of numbered versions. Each format's module fills one."""

import importlib.util
import os
from typing import Any

from bert_tf.runtime import disk_faults
from bert_tf.serving.options import Exporting
from bert_tf.serving.pipeline import Servable
from bert_tf.weights.own_keys import text_keys
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note

FORMAT_VERSION = 2
DESCRIPTION = "assets.extra/bert_tf.json"
MODEL_FILES = {"saved_model": "saved_model.pb", "onnx": "model.onnx", "litert": "model.tflite"}
_PACKAGES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}


def format_module(name: str) -> Any:
    """It has `write(servable, folder, options)`, which returns a summary of the inputs and outputs."""
    if not all(map(importlib.util.find_spec, _PACKAGES.get(name, ()))):
        raise InputError(f'`format={name}` needs more packages. In the bert-tf checkout, run: pip install ".[{name}]"')
    return importlib.import_module(f"bert_tf.serving.formats.{name}")


def versions_in(export_dir: str) -> list[int]:
    """Without those whose upload was cut off."""
    names = [name for name in files.names_in(export_dir) if name.isdecimal()]
    return sorted(int(name) for name in names if atomic.is_taken(os.path.join(export_dir, name)))


def format_in(folder: str) -> str | None:
    return next((name for name, file in MODEL_FILES.items() if files.is_file(os.path.join(folder, file))), None)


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


def export(servable: Servable, export_dir: str, options: Exporting) -> str:
    """Adds the next version to `export_dir`, and returns its folder."""
    check_export_dir(export_dir, options.format)
    spec, write = servable.spec, format_module(options.format).write
    description = {"format_version": FORMAT_VERSION, "task": spec.head.task, "labels": spec.head.labels}
    description |= text_keys(spec) | {
        "text_pair": bool(spec.text.text_pair),
        "quantize": options.quantize,
    }
    with atomic.lock(export_dir, f"Another export is being written to {export_dir}. Wait for it.", name=None):
        _remove_unfinished(export_dir)
        folder = os.path.join(export_dir, str(max(versions_in(export_dir), default=0) + 1))
        with atomic.new_folder(folder, marker=MODEL_FILES[options.format]) as staged, disk_faults():
            summary = write(servable, staged, options)
            atomic.write_json(os.path.join(staged, DESCRIPTION), description)
    note(f"Exported {folder}: {summary}.")
    return folder
