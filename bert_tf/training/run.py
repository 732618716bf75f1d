"""A run and its `output_dir`: which process may write there, and what the folder already holds."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bert_tf.training.cluster import Cluster
from bert_tf.training.options import Callback
from bert_tf.training.run_files import INDEX_FOLDER, ledger_of, replaced_by
from bert_tf.weights.folder import CONFIG, WEIGHTS
from bert_tf.weights.locate import CHECKPOINTS_FOLDER, KEPT_STATE, MODEL_FOLDER, checkpoint_steps, state_file
from bert_tf.weights.tokenizer_files import TOKENIZER_CONFIG
from data_prep.io import atomic, files, ownership
from data_prep.io.console import InputError
from data_prep.options import Options
from data_prep.records.reader import RecordSet

SEARCH_FOLDER = "search"
_FOLDS = os.path.join(CHECKPOINTS_FOLDER, "held-out")


def _has_finished(folder: str) -> bool:
    return {CONFIG, WEIGHTS, TOKENIZER_CONFIG} <= set(files.names_in(os.path.join(folder, MODEL_FOLDER)))


def has_begun(folder: str) -> bool:
    """Whether the folder holds any training that a run would resume from."""
    parents = [os.path.join(folder, name) for name in (_FOLDS, SEARCH_FOLDER)]
    parts = [folder, *(os.path.join(parent, name) for parent in parents for name in files.names_in(parent))]
    return any(each.endswith(".npz") or _has_finished(each) or checkpoint_steps(each) for each in parts)


@dataclass(frozen=True)
class Run:
    """A temporary run's folder is deleted when it ends, so nothing points the user there."""

    folder: str
    cluster: Cluster
    is_temporary: bool = False
    callbacks: Sequence[Callback] = ()
    part: str = ""  # The run's name within a larger run, such as a search.
    is_fold: bool = False  # Whether the run trains only to score held-out rows.
    label: str = "Training"  # The progress bar shows this.

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def child(self, name: str) -> "Run":
        return replace(self, folder=self.path(name), part=name)

    @property
    def folds_folder(self) -> str:
        return self.path(_FOLDS)

    def fold(self, number: int, count: int) -> "Run":
        """Returns a fold's run. When that has ended, only its outputs remain, under its folder's name with .npz."""
        name = f"fold-{number}"
        label = f"Training for the score, fold {number} of {count}" if count > 1 else "Training for the score"
        return replace(self, folder=os.path.join(self.folds_folder, name), part=name, is_fold=True, label=label)

    @property
    def model_folder(self) -> str:
        return self.path(MODEL_FOLDER)

    @property
    def finished(self) -> bool:
        return _has_finished(self.folder)

    @property
    def has_begun(self) -> bool:
        return has_begun(self.folder)

    @property
    def writes_reports(self) -> bool:
        return self.cluster.is_chief and not (self.is_temporary or self.is_fold)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. A run that is refused before it writes anything leaves no new folder behind."""
        if not self.cluster.is_chief:
            yield
            return
        is_new = not files.is_folder(self.folder)
        with atomic.lock(
            self.folder, f"Another run is using {self.folder}. Wait for it, or choose another `output_dir`."
        ):
            atomic.check_writable(self.folder)
            atomic.remove_partials(self.folder)
            try:
                with contextlib.nullcontext() if self.is_temporary else ownership.using(ledger_of(self.folder)):
                    atomic.restore(self.model_folder, CONFIG)
                    yield
            except InputError:
                if is_new and set(files.names_in(self.folder)) <= {".lock", INDEX_FOLDER}:
                    files.remove(self.folder)
                raise

    def check_outputs(self, *options: Options, fine_tunes: bool = True) -> None:
        """Refuses, before any work, to write over an input, or over any other file that is not ours."""
        given = {name: value for group in options for name, value in group.to_dict().items()}
        actions = [name for name in ("do_train", "do_eval", "do_predict") if given.get(name)]
        outputs = replaced_by(self.folder, actions, fine_tunes)
        files.check_outputs(outputs, [path for group in options for path in group.input_paths()])
        for path in outputs:
            ownership.check(path)

    def open_records(self, paths: list[str]) -> RecordSet:
        records = RecordSet(paths, cache_folder=self.path(INDEX_FOLDER))
        # Blocks are checked as they are read. Where it is quick, check them all before a new run starts.
        if records.is_small and self.cluster.is_chief and not checkpoint_steps(self.folder):
            records.verify()
        return records

    def check_model_folder_is_free(self) -> None:
        if atomic.is_taken(self.model_folder):
            raise InputError(
                f"{self.model_folder} holds other files, which the model would replace. Choose a new `output_dir`."
            )

    def check_takes_a_changed_model(self) -> None:
        """Checks that a run which does not train can save what it fits, such as a temperature, with the model."""
        if self.has_begun and not self.finished:
            raise InputError(f"The run in {self.folder} has not finished, so it has no model to store settings with.")
        if not self.finished:
            self.check_model_folder_is_free()

    def discard_checkpoints(self) -> None:
        """Deletes a finished run's checkpoints, since many runs would fill the disk. Its curves stay, for reports."""
        if self.cluster.is_chief:
            if files.is_file(state := state_file(self.folder)):
                atomic.write_bytes(self.path(KEPT_STATE), files.read_bytes(state))
            ownership.remove_ours(self.path(CHECKPOINTS_FOLDER))
