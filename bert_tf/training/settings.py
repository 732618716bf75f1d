"""`run.json`: the settings that a run must repeat to resume."""

import json
import os
from typing import Any

import google_crc32c

from bert_tf.training.run import Run, has_begun
from bert_tf.weights.locate import locate_in
from bert_tf.weights.own_keys import head_keys
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.io import atomic, files
from data_prep.io.console import InputError, some
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

FORMAT_VERSION = 2
_FILE = "run.json"
# These settings are recorded but never compared. The same weights may come from another source, a run may resume in
# another precision, its recipe's choices are read from this file, and an extra output does not change its training.
_NOT_COMPARED = "hub_model", "precision", "choices", "gives_vector"

Settings = dict[str, Any]


def weights_checksum(model: StoredModel) -> int:
    crc = 0
    for name in sorted(model.tensors):
        crc = google_crc32c.extend(crc, model.tensors[name].tobytes())
    return crc


def model_settings(spec: ModelSpec, source: StoredModel) -> Settings:
    return {
        **spec.config.to_dict(),
        **json.loads(json.dumps(head_keys(spec.head))),  # Tuples become lists, as they are read back.
        "hub_model": source.hub_name,
        "do_lower_case": spec.do_lower_case,
        "vocab_file": {"content": spec.vocab and spec.vocab.sha256},
        "init_checkpoint": {"content": weights_checksum(source)},
    }


def _differences(stored: Settings, settings: Settings) -> list[str]:
    """Describes each setting that differs. One that is newer than the stored run counts as off in that run."""
    stored = stored | {name: None for name, value in settings.items() if value and name not in stored}
    return [
        f"{name} (other content)" if isinstance(old, dict) else f"{name} (was {old}, now {settings.get(name)})"
        for name, old in stored.items()
        if settings.get(name) != old and name not in _NOT_COMPARED
    ]


def read_settings(folder: str) -> Settings | None:
    """Returns the settings that the folder's run began with, or None if no run has begun there."""
    path = os.path.join(folder, _FILE)
    if not (has_begun(folder) and files.is_file(path)):
        return None
    stored = read_json_object(path)
    version = stored.pop("format_version", None)
    check_format_version(version, FORMAT_VERSION, path)
    if version == 1 and "train_file" in stored:  # In version 1, all fine-tuning used the paper's recipe.
        stored |= {"recipe": "paper", "as_original": True}
    return stored


def check_settings(run: Run, settings: Settings) -> None:
    """Refuses to resume a run that began with other settings. Call it before writing anything."""
    if not run.finished:
        run.check_model_folder_is_free()
    if not run.has_begun:
        if locate_in(run.folder) is None:
            return
    elif stored := read_settings(run.folder):
        if not (changed := _differences(stored, settings)):
            return
        raise InputError(
            f"{run.folder} holds a run with other settings: {some(changed, 6)}. Choose a new `output_dir`. "
            f"To train that run's model further, add `init_checkpoint={run.folder}`."
        )
    raise InputError(
        f"{run.folder} already holds a model that this run did not train. Choose a new `output_dir`. "
        f"To start from that model, add `init_checkpoint={run.folder}`."
    )


def write_settings(run: Run, settings: Settings) -> None:
    if run.cluster.is_chief and not run.has_begun:
        atomic.write_json(run.path(_FILE), {"format_version": FORMAT_VERSION, **settings})
