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

from bert_tf.weights.familiarity import FAMILIARITY
from bert_tf.weights.folder import CONFIG, TRAINED_ROWS, WEIGHTS, read_config
from bert_tf.weights.sentence_files import GENERAL, MODULES, TRANSFORMER_FILES, listed_modules
from data_prep.io.console import InputError, note
from data_prep.io.text_files import read_json_object

_BESIDE_THE_CONFIG = (
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spm.model",
    "sentencepiece.bpe.model",
    "added_tokens.json",
    "special_tokens_map.json",
    *TRANSFORMER_FILES,
    TRAINED_ROWS,
    FAMILIARITY,
)
# These hub names have no owner. The hub keeps them for the first models of our families.
_WELL_KNOWN = (
    r"bert-(base|large)-(un)?cased(-whole-word-masking(-finetuned-squad)?)?|bert-base-(chinese|german-cased)"
    r"|bert-base-(multilingual|german-dbmdz)-(un)?cased|bert-base-cased-finetuned-mrpc"
    r"|distilbert-base-((un)?cased(-distilled-squad)?|uncased-finetuned-sst-2-english|(german|multilingual)-cased)"
    r"|(xlm-)?roberta-(base|large)|distilroberta-base|roberta-large-mnli|camembert-base"
)
_SHARDS = f"{WEIGHTS}.index.json"
_TOP_FILES = CONFIG, MODULES  # Every model has one of these at its top.
_COMPLETE = ".bert-tf-complete"  # This file marks a cached folder that has all the files that we read.
# In the cached folder of a model with pickled weights, this file names the commit of its safetensors conversion.
_CONVERTED = ".bert-tf-converted"


def looks_like_hub_name(name: str) -> bool:
    """A mistyped local path should get a message about the path, and never reach the network."""
    is_file_name = re.search(r"\.(ckpt.*|txt|json|index|safetensors|bin)$", name)
    in_local_folder = "/" in name and os.path.isdir(os.path.dirname(name))
    is_named = re.fullmatch(rf"(\w[\w.-]*/\w[\w.-]*|{_WELL_KNOWN})(@[\w./-]+)?", name)
    return bool(is_named) and not is_file_name and not in_local_folder


def _conversion_revision(repository: str, head: str) -> str:
    """Returns the revision in which the hub's bot converted the pickled weights of commit `head` to safetensors."""
    pulls = huggingface_hub.get_repo_discussions(
        repository, author="SFconvertbot", discussion_type="pull_request", discussion_status="open"
    )
    for reference in (str(pull.git_reference) for pull in pulls):
        commits = huggingface_hub.list_repo_commits(repository, revision=reference)
        # With any other parent commit, the revision holds older weights or further changes.
        if len(commits) > 1 and commits[1].commit_id == head:
            note(f"{repository} has only pickled weights. Using the hub's safetensors conversion, {reference}.")
            return reference
    raise InputError(
        f"{repository} has only pickled weights, which are never opened. Convert it in the hub's safetensors/convert "
        "space, or load it in `transformers` and call save_pretrained."
    )


class _Snapshot:
    """Downloads one commit's files by name, since a mirror may serve no listing of them.

    If the files are `listed`, absent ones are not requested.
    """

    def __init__(self, repository: str, revision: str | None, listed: set[str]) -> None:
        self.repository = repository
        self.revision = revision
        self.listed = listed
        self.folder = ""

    def get(self, *parts: str) -> str | None:
        """Downloads a file and returns its local path, or None if the model has no such file."""
        name = "/".join(part for part in parts if part.strip("./"))
        if self.listed and name not in self.listed:
            return None
        try:
            path = huggingface_hub.hf_hub_download(self.repository, name, revision=self.revision)
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        self.folder = str(Path(path).parents[name.count("/")])
        self.revision = os.path.basename(self.folder)  # The branch may move while we download.
        return path

    def get_settings(self) -> list[str]:
        """Downloads all but the model's weights. Returns each module's folder in the snapshot, the encoder's first."""
        modules = [module["path"] for module in listed_modules(self.folder)] if self.get(MODULES) else [""]
        if not (config := self.get(modules[0], CONFIG)):
            raise InputError(f"{self.repository} has no {CONFIG} on the hub. Choose a model that `transformers` opens.")
        read_config(config, quiet=True)  # This refuses an unsupported model before its weights are downloaded.
        for name in _BESIDE_THE_CONFIG:
            self.get(modules[0], name)
        for name in (GENERAL, "config_setfit.json"):
            self.get(name)
        for module in modules[1:]:
            self.get(module, CONFIG)
        return modules

    def get_weights(self, module: str) -> None:
        if not self.get(module, WEIGHTS) and (index := self.get(module, _SHARDS)):
            for shard in sorted(set(read_json_object(index)["weight_map"].values())):
                self.get(module, shard)


def _download(repository: str, revision: str | None, with_weights: bool, info: Any) -> str:
    listed = {file.rfilename for file in info.siblings or ()} if info else set()
    snapshot = _Snapshot(repository, revision, listed)
    modules = snapshot.get_settings()
    main_folder = snapshot.folder
    converts = with_weights and revision is None and "pytorch_model.bin" in listed and not listed & {WEIGHTS, _SHARDS}
    if converts:
        snapshot = _Snapshot(repository, _conversion_revision(repository, info.sha), listed=set())
        snapshot.get_settings()
    if with_weights:
        for module in modules:
            snapshot.get_weights(module)
    with contextlib.suppress(OSError):
        Path(snapshot.folder, _COMPLETE).touch()
        if converts:
            Path(main_folder, _CONVERTED).write_text(os.path.basename(snapshot.folder))
    return snapshot.folder


def _model_info(repository: str, revision: str | None) -> Any:
    """Returns the model's metadata, or None from a mirror that serves only files.

    If the hub is unreachable this fails quickly, whereas a download would retry for a long time.
    """
    try:
        return huggingface_hub.model_info(repository, revision=revision, timeout=10)
    except huggingface_hub.errors.HfHubHTTPError:
        address = huggingface_hub.hf_hub_url(repository, CONFIG, revision=revision)
        huggingface_hub.get_hf_file_metadata(address, timeout=10)
        return None


def _cached_folder(name: str, with_weights: bool) -> str | None:
    repository, _, revision = name.partition("@")
    try:
        paths = [
            huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None) for file in _TOP_FILES
        ]
    except (OSError, ValueError):
        return None
    folder = next((os.path.dirname(path) for path in paths if isinstance(path, str)), None)
    if folder is None:
        return None
    if (conversion := Path(folder, _CONVERTED)).is_file():
        folder = str(Path(folder).with_name(conversion.read_text()))
    if with_weights and not any(Path(folder).rglob("*.safetensors")):
        return None
    note(f"The hub is not available. Using the cached copy of {name}.")
    return folder


def _fetch_error(name: str, error: Exception, is_on_the_hub: bool) -> InputError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, huggingface_hub.errors.GatedRepoError):
        return InputError(
            f"{name} is gated. Accept its terms on the hub, and then set HF_TOKEN or run `hf auth login`."
        )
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
    return fetched(name, with_weights)[0]


def fetched(name: str, with_weights: bool = True) -> tuple[str, bool]:
    """Returns the local folder of NAME or NAME@REVISION, and whether it is known to have all the files that we read.

    The hub is asked first, since a cache may hold only some files.
    """
    repository, _, revision = name.partition("@")
    hides_bars = not (sys.stderr.isatty() or huggingface_hub.utils.are_progress_bars_disabled())
    is_on_the_hub = False
    try:
        if hides_bars:
            huggingface_hub.utils.disable_progress_bars()
        info = _model_info(repository, revision or None)
        is_on_the_hub = True
        return _download(repository, revision or None, with_weights, info), True
    except InputError:
        raise
    except Exception as error:  # The client has many error types, and lets its HTTP library's through too.
        failure = _fetch_error(name, error, is_on_the_hub)
    finally:
        if hides_bars:
            huggingface_hub.utils.enable_progress_bars()
    if folder := _cached_folder(name, with_weights):
        known_absent = Path(folder).parent.with_name(".no_exist") / os.path.basename(folder) / MODULES
        return folder, known_absent.exists() or bool({_COMPLETE, MODULES} & set(os.listdir(folder)))
    raise failure
