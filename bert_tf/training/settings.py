"""`run.json`: the settings that a run must repeat to resume."""

from typing import Any

import google_crc32c

from bert_tf.training.run import Run
from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.locate import locate_in
from bert_tf.weights.own_keys import head_keys
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.io import atomic, files
from data_prep.io.console import InputError, some
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

FORMAT_VERSION = 1
_FILE = "run.json"
_RECORD = "hub_model"  # Not compared: the same weights may come from elsewhere.

Settings = dict[str, Any]


def weights_checksum(model: StoredModel) -> int:
    crc = 0
    for name in sorted(model.tensors):
        crc = google_crc32c.extend(crc, model.tensors[name].tobytes())
    return crc


def model_settings(spec: ModelSpec, source: StoredModel) -> Settings:
    return {
        **spec.config.to_dict(),
        **head_keys(spec.head),
        "labels": list(spec.head.labels),
        "projections": list(map(list, spec.head_as(SentenceHead).projections)),
        _RECORD: source.revision and f"{source.origin.partition('@')[0]}@{source.revision}",
        "do_lower_case": spec.do_lower_case,
        "vocab_file": {"content": spec.vocab and spec.vocab.sha256},
        "init_checkpoint": {"content": weights_checksum(source)},
    }


def _differences(stored: Settings, settings: Settings) -> list[str]:
    """A setting that is newer than the stored run was off in it."""
    stored = stored | {name: None for name, value in settings.items() if value and name not in stored}
    return [
        f"{name} (other content)" if isinstance(old, dict) else f"{name} (was {old}, now {settings.get(name)})"
        for name, old in stored.items()
        if settings.get(name) != old and name != _RECORD
    ]


def read_settings(run: Run) -> Settings | None:
    """Those that the run began with, if it has."""
    if not (run.has_begun and files.is_file(run.path(_FILE))):
        return None
    stored = read_json_object(run.path(_FILE))
    check_format_version(stored.pop("format_version", None), FORMAT_VERSION, run.path(_FILE))
    return stored


def check_settings(run: Run, settings: Settings) -> None:
    """Refuses to go on with a run that began with other settings. Call it before writing anything."""
    if not run.has_begun:
        run.check_model_folder_is_free()
        if locate_in(run.folder) is None:
            return
    elif stored := read_settings(run):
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
    if run.cluster.is_chief and not run.finished:
        atomic.write_json(run.path(_FILE), {"format_version": FORMAT_VERSION, **settings})
