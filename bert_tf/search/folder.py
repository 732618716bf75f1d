"""Reads and writes an index's folder, including the unfinished copy from which a killed run resumes."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from bert_tf.lazy import apsw
from bert_tf.predictor import Predictor
from bert_tf.search.neighbours import Neighbours
from bert_tf.search.store import Store
from bert_tf.weights.folder import write_model_files
from data_prep.io import atomic, files, ownership
from data_prep.io.console import InputError, note
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

FORMAT_VERSION = 1
SETTINGS = "index.json"
DATABASE = "index.sqlite"
MODEL = "encoder"
CLUSTERS = "clusters.faiss", "clusters.passages"
_UNFINISHED = ".unfinished-"


@dataclass(frozen=True)
class Settings:
    """The contents of index.json.

    `model` is None if the folder holds a copy of the model. `size` is the vectors' dimension. `revision` is new each
    time that the folder is written.
    """

    model: str | None
    fingerprint: str
    similarity: str
    size: int
    passage_length: int
    split_documents: bool
    layout: dict[str, Any] = field(default_factory=dict)
    revision: str = ""


def has_index(folder: str) -> bool:
    return files.is_file(os.path.join(atomic.folder_or_backup(folder, SETTINGS), SETTINGS))


def is_own_file(folder: str | None, path: str) -> bool:
    return bool(folder) and os.path.relpath(path, folder).split(os.sep)[0] in (SETTINGS, DATABASE, *CLUSTERS, MODEL)


def read_settings(folder: str) -> Settings:
    if not has_index(folder):
        if any(name.startswith(_UNFINISHED) for name in files.names_in(folder)):
            raise InputError(f"The index in {folder} is not finished. Run the same command again to finish it.")
        raise InputError(f"{folder} holds no index. Build one with `bert-tf index`.")
    path = os.path.join(atomic.folder_or_backup(folder, SETTINGS), SETTINGS)
    stored = read_json_object(path)
    check_format_version(stored.pop("format_version", None), FORMAT_VERSION, path)
    try:
        return Settings(**stored)
    except TypeError:
        raise InputError(f"{path} is not from a bert-tf index. Choose another folder.") from None


@contextlib.contextmanager
def explaining_faults(folder: str) -> Iterator[None]:
    """Turns SQLite's and Faiss's errors, such as for a full disk or a damaged file, into an `InputError`."""
    try:
        yield
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise InputError(f"The index in {folder} is damaged ({error}). Copy it again, or build it anew.") from None
    except (apsw.Error, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "faiss" not in str(error):
            raise
        raise InputError(
            f"Cannot read or write the index in {folder}: {str(error).rpartition('failed: ')[2]}."
        ) from None


def check_can_write(folder: str, revisions: Collection[str]) -> None:
    """Refuses a folder that holds anything but one of these revisions, so that nobody else's documents are lost."""
    if has_index(folder):
        if read_settings(folder).revision not in revisions:
            raise InputError(f"{folder} holds another index, or has changed since it was loaded. Choose a new folder.")
        return
    names = [name for name in files.names_in(folder) if not name.startswith((_UNFINISHED, ownership.LEDGER))]
    names = [name for name in names if not ownership.final_name(name)]
    if files.is_file(folder) or (names and atomic.is_taken(folder)):
        raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")


def read_index(folder: str) -> tuple[Settings, Store, Neighbours | None]:
    """Returns a snapshot of the index, which stays the same when the folder is replaced."""
    while True:
        settings = read_settings(folder)
        with atomic.local_copy(atomic.folder_or_backup(folder, SETTINGS)) as local, explaining_faults(folder):
            store = Store(os.path.join(local, DATABASE), is_read_only=True)
            _ = store.document_count  # A truncated file fails here.
            paths = [os.path.join(local, name) for name in CLUSTERS]
            clusters = Neighbours.read(*paths) if all(map(files.is_file, paths)) else None
        if read_settings(folder) == settings:  # Otherwise another process has just written the folder.
            return settings, store, clusters


@contextlib.contextmanager
def writing(folder: str, revisions: Collection[str]) -> Iterator[None]:
    check_can_write(folder, revisions)
    with atomic.lock(folder, f"Another process is writing the index in {folder}. Wait for it.", name=None):
        check_can_write(folder, revisions)
        with explaining_faults(folder):
            yield


def write_index(folder: str, settings: Settings, store: Store, clusters: Neighbours | None, model: Predictor) -> str:
    """Replaces only the files of an index, all at once, and returns the new revision."""
    settings = dataclasses.replace(settings, revision=uuid.uuid4().hex)
    ledger = ownership.Ledger(folder)
    if ledger.is_new and has_index(folder):  # A copied folder may lack the hidden ledger.
        ledger.adopt(name for name in files.names_under(folder) if is_own_file(folder, os.path.join(folder, name)))
    atomic.remove_partials(os.path.dirname(folder.rstrip("/")))
    with ownership.using(ledger), atomic.new_folder(folder, marker=SETTINGS) as staged:
        store.write_file(os.path.join(staged, DATABASE))
        if clusters:
            clusters.write(*(os.path.join(staged, name) for name in CLUSTERS))
        for name in files.names_in(staged):
            files.sync(os.path.join(staged, name))
        if settings.model is None:
            stored = model.stored()
            write_model_files(os.path.join(staged, MODEL), stored.spec, stored.tensors)
        else:  # Keep any copy of the model that the folder has, since it may be the only one.
            model_files = [os.path.join(MODEL, name) for name in ownership.our_names(os.path.join(folder, MODEL))]
            atomic.copy_files(folder, staged, model_files)
        atomic.write_json(os.path.join(staged, SETTINGS), {"format_version": FORMAT_VERSION, **vars(settings)})
    return settings.revision


def remove_unfinished(folder: str, keep_job: str | None = None) -> None:
    for name in files.names_in(folder):
        if name.startswith(_UNFINISHED) and not (keep_job and name.startswith(_UNFINISHED + keep_job)):
            files.remove(os.path.join(folder, name))


def unfinished_copy(folder: str, store: Store, job: str) -> Store:
    """Returns a copy of the store to work on, or the copy that a killed run of the same `job` left."""
    if files.is_remote(folder):
        return store.copy("")
    remove_unfinished(folder, keep_job=job)
    path = os.path.join(folder, f"{_UNFINISHED}{job}.sqlite")
    if files.is_file(path):
        note("Going on with the run that was cut off.")
    else:
        files.remove(f"{path}.new")
        store.copy(f"{path}.new").connection.close()
        files.rename(f"{path}.new", path)
    return Store(path)
