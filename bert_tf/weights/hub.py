"""Fetches a model from the Hugging Face hub into its usual cache."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.errors
import huggingface_hub.utils

from bert_tf.weights.folder import CONFIG, read_config
from data_prep.io.console import InputError, note, warn

_SETTINGS = [
    "config.json",
    "tokenizer*.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spm.model",
    "config_setfit.json",
    "0_*/*.json",
    "0_*/*.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "*/config.json",
]
_COMPLETE = ".bert-tf-complete"  # Lies in a cached folder once we have fetched all that we read.
_CONVERTED = ".bert-tf-converted"  # Lies in that of a model with pickled weights, and names its conversion's commit.
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json", "[0-9]*_*/model.safetensors"]


def looks_like_hub_name(name: str) -> bool:
    """A mistyped local path should get a message about the path, and never reach the network."""
    is_file_name = re.search(r"\.(ckpt.*|txt|json|index|safetensors|bin)$", name)
    in_local_folder = "/" in name and os.path.isdir(os.path.dirname(name))
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", name)) and not is_file_name and not in_local_folder


def _converted(repository: str, head: str) -> str:
    """The revision in which the hub's own bot has turned the pickled weights of commit `head` into safetensors."""
    pulls = huggingface_hub.get_repo_discussions(
        repository, author="SFconvertbot", discussion_type="pull_request", discussion_status="open"
    )
    for reference in (str(pull.git_reference) for pull in pulls):
        commits = huggingface_hub.list_repo_commits(repository, revision=reference)
        if [commit.commit_id for commit in commits[1:2]] == [head]:  # Else it holds older weights, or further changes.
            note(f"{repository} has only pickled weights. Using the hub's safetensors conversion, {reference}.")
            return reference
    raise InputError(
        f"{repository} has only pickled weights, which are never opened. Convert it in the hub's safetensors/convert "
        "space, or load it in `transformers` and call save_pretrained."
    )


def _download(repository: str, revision: str | None, with_weights: bool, info: Any) -> str:
    listed = {file.rfilename for file in info.siblings or ()}
    config = next((name for name in listed if re.fullmatch(rf"0_\w+/{CONFIG}", name)), CONFIG)
    config_path = huggingface_hub.hf_hub_download(repository, config, revision=revision)
    read_config(config_path, quiet=True)  # Refuses other models before their weights.
    converts = with_weights and revision is None and "pytorch_model.bin" in listed and not listed & set(_WEIGHTS)
    folder = huggingface_hub.snapshot_download(
        repository,
        revision=_converted(repository, info.sha) if converts else revision,
        allow_patterns=_SETTINGS + _WEIGHTS if with_weights else _SETTINGS,
    )
    with contextlib.suppress(OSError):
        Path(folder, _COMPLETE).touch()
        if converts:
            Path(config_path).with_name(_CONVERTED).write_text(os.path.basename(folder))
    return folder


def _cached(name: str, with_weights: bool) -> str | None:
    repository, _, revision = name.partition("@")
    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=CONFIG, local_files_only=True
        )
    except (OSError, ValueError):
        return None
    if (conversion := Path(folder, _CONVERTED)).is_file():
        folder = str(Path(folder).with_name(conversion.read_text()))
    if with_weights and not any(Path(folder).rglob("*.safetensors")):
        return None
    note(f"The hub is not available. Using the cached copy of {name}.")
    if not {_COMPLETE, "modules.json"} & set(os.listdir(folder)):
        warn(f"The cached {name} may lack files, such as modules.json with its pooling. Load it once online.")
    return folder


def _explained(name: str, error: Exception, is_on_the_hub: bool) -> InputError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, huggingface_hub.errors.GatedRepoError):
        return InputError(
            f"{name} is gated. Accept its terms on the hub, and then set HF_TOKEN or run `hf auth login`."
        )
    if is_on_the_hub and status == 404:
        return InputError(f"{name} is on the hub, but has no {CONFIG}. Choose a model that `transformers` opens.")
    if is_on_the_hub:
        cause = getattr(error, "strerror", None) or (f"status {status}" if status else type(error).__name__)
        return InputError(f"{name} is on the hub, but its download failed ({cause}). Try again.")
    if status is None:
        cause = "the hub cannot be reached"
    elif status >= 500 or status == 429:
        cause = f"the hub failed with status {status}, so try again later"
    else:
        cause = "the hub has no such model or revision, or it is private"
    return InputError(
        f"Cannot get {name}: no such file or folder is here, and {cause}. "
        "Check the name, or pass a local folder with config.json, model.safetensors and its tokenizer."
    )


def fetch(name: str, with_weights: bool = True) -> str:
    """The local folder of NAME or NAME@REVISION. The hub is asked first, since a cache may hold only some files."""
    repository, _, revision = name.partition("@")
    hides_bars = not (sys.stderr.isatty() or huggingface_hub.utils.are_progress_bars_disabled())
    info = None
    try:
        if hides_bars:
            huggingface_hub.utils.disable_progress_bars()
        # This fails soon, where a download would retry for long.
        info = huggingface_hub.model_info(repository, revision=revision or None, timeout=10)
        return _download(repository, revision or None, with_weights, info)
    except InputError:
        raise
    except Exception as error:  # The client has many error types, and lets its HTTP library's through too.
        failure = _explained(name, error, is_on_the_hub=info is not None)
    finally:
        if hides_bars:
            huggingface_hub.utils.enable_progress_bars()
    if folder := _cached(name, with_weights):
        return folder
    raise failure
