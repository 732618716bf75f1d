"""Finds an export's numbered version folders, and reads and writes the JSON description that each holds."""

import hashlib
import os
from typing import Any

from bert_tf.inference.options import Exporting
from bert_tf.model.config import BertConfig
from bert_tf.weights import own_keys
from bert_tf.weights.familiarity import FAMILIARITY, read_familiarity, write_familiarity
from bert_tf.weights.heads import new_head
from bert_tf.weights.sentence_files import GENERAL, similarity_of
from bert_tf.weights.stored import ModelSpec
from bert_tf.weights.tokenizer_files import read_tokenizer
from data_prep.io import atomic, files
from data_prep.io.console import InputError
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

FORMAT_VERSION = 4
EXTRA = "assets.extra"
DESCRIPTION = f"{EXTRA}/bert_tf.json"
MODEL_FILES = {
    "saved_model": "saved_model.pb",
    "onnx": "model.onnx",
    "onnx_hf": "model.onnx",
    "openvino": "openvino_model.xml",
    "litert": "model.tflite",
}
# A description's other keys are the model's text and task settings.
_EXPORT_KEYS = (
    "format_version format task labels head quantize precision runtime has_familiarity fingerprint similarity"
).split()


def versions_in(export_dir: str) -> list[int]:
    """Lists the version numbers in ascending order, without any whose upload was interrupted."""
    names = [name for name in files.names_in(export_dir) if name.isdecimal()]
    return sorted(int(name) for name in names if atomic.is_taken(os.path.join(export_dir, name)))


def format_in(folder: str) -> str | None:
    found = next((name for name, file in MODEL_FILES.items() if files.is_file(os.path.join(folder, file))), None)
    return "onnx_hf" if found == "onnx" and files.is_file(os.path.join(folder, "config.json")) else found


def find_export(folder: str) -> str | None:
    """Returns the folder itself or its newest version, whichever is an export, or else None."""
    for candidate in (folder, *(os.path.join(folder, str(version)) for version in versions_in(folder)[-1:])):
        is_described = files.is_file(os.path.join(candidate, DESCRIPTION))
        if (kind := format_in(candidate)) == "saved_model" or (kind and is_described):
            return candidate
        if is_described:
            raise InputError(f"{candidate} is an incomplete export: its model is missing. Copy or export it again.")
    return None


def write_description(folder: str, spec: ModelSpec, options: Exporting, fingerprint: str | None) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "format": options.format,
        "task": spec.head.task,
        "labels": spec.head.labels,
        "head": own_keys.head_keys(spec.head),
        **own_keys.text_keys(spec),
        "text_pair": bool(spec.text.text_pair),
        "quantize": options.quantize,
        "precision": options.precision,
        "runtime": options.runtime,
        "has_familiarity": spec.familiarity is not None,
    }
    if fingerprint:
        description |= {"fingerprint": fingerprint, "similarity": similarity_of(spec)}
    atomic.write_json(os.path.join(folder, DESCRIPTION), description)
    write_familiarity(os.path.join(folder, EXTRA), spec.familiarity)


def read_description(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, DESCRIPTION)
    if not files.is_file(path):
        raise InputError(f"{folder} is a SavedModel that bert-tf did not export.")
    description = read_json_object(path)
    check_format_version(description.get("format_version"), FORMAT_VERSION, path)
    return description


def exported_spec(description: dict[str, Any], folder: str) -> ModelSpec:
    """Rebuilds the spec that an `Answerer` needs. The export holds the encoder, so `config` states only a length."""
    head = new_head(description["task"], labels=tuple(description["labels"]))
    if "head" in description:
        head = own_keys.read_head(description["head"])
    text, settings = own_keys.read_text({key: description[key] for key in description.keys() - _EXPORT_KEYS})
    vocab, lower = read_tokenizer(os.path.join(folder, EXTRA) if format_in(folder) == "saved_model" else folder)
    familiarity = read_familiarity(os.path.join(folder, EXTRA))
    if description.get("has_familiarity") and not familiarity:
        raise InputError(f"The export lacks {EXTRA}/{FAMILIARITY}. Copy or export it again.")
    config = BertConfig(max_position_embeddings=text.max_seq_length) if text.max_seq_length else BertConfig()
    kept = {GENERAL: {"similarity_fn_name": description.get("similarity")}}
    return ModelSpec(
        config, head, vocab, lower is not False, text, task_settings=settings, kept=kept, familiarity=familiarity
    )


def exported_fingerprint(folder: str) -> str:
    """Returns the model's fingerprint as the export states it, or else a hash of the export's files."""
    if stated := read_description(folder).get("fingerprint"):
        return stated
    checksums = [files.crc32c(os.path.join(folder, name)) for name in files.names_under(folder)]
    return hashlib.sha256(ascii(checksums).encode()).hexdigest()[:32]
