"""Finds what a `model` or `init_checkpoint` value points at."""

import os
import re
from typing import NamedTuple

from bert_tf.weights.folder import CONFIG, STATE
from bert_tf.weights.sentence_files import encoder_folder
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note

MODEL_FOLDER, CHECKPOINTS_FOLDER = "model", "checkpoints"
KEPT_STATE = "last_state.json"  # A run keeps its state in this file when it discards its checkpoints.


class Location(NamedTuple):
    """A model folder, or with a `prefix` a TensorFlow checkpoint in that folder."""

    folder: str
    prefix: str | None = None
    revision: str | None = None
    doubt: str | None = None  # This becomes `StoredModel.doubt`.
    may_lack_files: bool = False


def checkpoint_folder(run_folder: str, step: int) -> str:
    return os.path.join(run_folder, CHECKPOINTS_FOLDER, f"step-{step:08d}")


def checkpoint_steps(run_folder: str) -> list[int]:
    """Returns the steps of the run's complete checkpoints, in order."""
    names = files.names_in(os.path.join(run_folder, CHECKPOINTS_FOLDER))
    steps = sorted(int(name.removeprefix("step-")) for name in names if re.fullmatch(r"step-\d+", name))
    return [step for step in steps if files.is_file(os.path.join(checkpoint_folder(run_folder, step), CONFIG))]


def state_file(run_folder: str) -> str:
    """Returns the path of the newest checkpoint's state, or of the copy that is kept when checkpoints are discarded."""
    steps = checkpoint_steps(run_folder)
    if not steps:
        return os.path.join(run_folder, KEPT_STATE)
    return os.path.join(checkpoint_folder(run_folder, steps[-1]), STATE)


def _newest_prefix(folder: str) -> str | None:
    prefixes = [name.removesuffix(".index") for name in files.names_in(folder) if name.endswith(".index")]
    if files.is_file(state := os.path.join(folder, "checkpoint")):
        # Only the name counts: the path in this file is wrong once the folder has moved.
        named = re.search(r'^model_checkpoint_path: "(?:.*/)?(.*)"', files.read_bytes(state).decode(errors="replace"))
        prefixes = [named.group(1)] if named and named.group(1) in prefixes else prefixes
    newest = max(prefixes, key=lambda name: [int(number) for number in re.findall(r"\d+", name)], default=None)
    return newest and os.path.join(folder, newest)


def locate_in(folder: str) -> Location | None:
    """Finds the model in a folder: a run's result, its newest checkpoint, a TensorFlow checkpoint, or the folder."""
    model = atomic.folder_or_backup(os.path.join(folder, MODEL_FOLDER), CONFIG)
    if files.is_file(os.path.join(model, CONFIG)):
        return Location(model)
    if steps := checkpoint_steps(folder):
        note(f"The run in {folder} has not finished. Using its checkpoint of step {steps[-1]:,}.")
        newest = checkpoint_folder(folder, steps[-1])
        return Location(newest, doubt=f"is a run that has not finished. Resume it, or name its checkpoint, {newest}.")
    has_safetensors = any(name.endswith(".safetensors") for name in files.names_in(folder))
    if not has_safetensors and (prefix := _newest_prefix(folder)):
        return Location(folder, prefix)
    return Location(folder) if files.is_file(os.path.join(encoder_folder(folder), CONFIG)) else None


def locate(name: str, with_weights: bool = True) -> Location:
    path = atomic.folder_or_backup(os.path.expanduser(name), CONFIG)
    parent = os.path.dirname(path) or "."
    if files.is_folder(path):
        if found := locate_in(path):
            return found
        if not with_weights and {"vocab.txt", "tokenizer.json"} & set(files.names_in(path)):
            return Location(path)
        raise InputError(f"{name} holds no model: no {CONFIG}, no {MODEL_FOLDER}/ and no TensorFlow checkpoint.")
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    if files.is_file(prefix + ".index"):
        return Location(parent, prefix)
    if files.is_file(path) and files.is_file(os.path.join(parent, CONFIG)):
        return Location(parent)
    # The original's users name a step of their run as `output_dir/model.ckpt-N`.
    if (step := re.search(r"model\.ckpt-(\d+)$", path)) and int(step.group(1)) in checkpoint_steps(parent):
        return Location(checkpoint_folder(parent, int(step.group(1))))
    if files.is_file(path):
        raise InputError(f"{name} is not a model. Name a model folder, a checkpoint or a hub model.")
    from bert_tf.weights import hub  # Its client is slow to import.

    if hub.looks_like_hub_name(name):
        folder, is_complete = hub.fetched(name, with_weights)
        return Location(folder, revision=os.path.basename(folder), may_lack_files=not is_complete)
    raise InputError(f"{name} does not exist. Check the path, or name a hub model as owner/name.")
