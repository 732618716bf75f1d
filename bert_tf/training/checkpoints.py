"""Training checkpoints. Each is a model folder, plus the optimizer's slots and `state.json` with checksums.

Where only a part of the model is trained, a checkpoint holds that part in the place of the model's weights.
"""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bert_tf.model.heads import TaskModel
from bert_tf.training.optimizers import Optimizer
from bert_tf.weights.folder import CONFIG, STATE, TRAINED_PART, WEIGHTS, read_folder, write_config, write_model_files
from bert_tf.weights.locate import CHECKPOINTS_FOLDER, checkpoint_folder, checkpoint_steps
from bert_tf.weights.stored import Arrays, ModelSpec
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.io import atomic, files, ownership
from data_prep.io.console import InputError, warn
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version

FORMAT_VERSION = 2
SLOTS = "optimizer.safetensors"


class NotFinite(Exception):
    """The weights hold NaN or infinity, so they are not saved."""


def is_finite(weights: Arrays) -> bool:
    return all(np.isfinite(tensor).all() for tensor in weights.values())


@dataclass
class State:
    """Data order and dropout follow from `step`, so nothing else is needed to resume exactly."""

    step: int = 0
    loss_scale: float | None = None
    steps_since_overflow: int = 0
    best_step: int | None = None
    losses: list[tuple[int, float]] = field(default_factory=list)
    evaluations: list[tuple[int, dict[str, float]]] = field(default_factory=list)


class Checkpoints:
    def __init__(self, run_folder: str, spec: ModelSpec, model: TaskModel, optimizer: Optimizer) -> None:
        self.run_folder = run_folder
        self.spec = spec
        self.model = model
        self.optimizer = optimizer
        saves_all_weights = all(weight.trainable for weight in model.weights) or spec.head.frozen_features
        self._weights_file = WEIGHTS if saves_all_weights else TRAINED_PART

    def save(self, state: State, keep: int) -> None:
        saves_all_weights = self._weights_file == WEIGHTS
        spec = dataclasses.replace(self.spec, global_step=state.step)
        if saves_all_weights:
            weights = tensors_of(self.model)
        else:
            weights = {name: weight.numpy() for name, weight in self.optimizer.weights.items()}
        if not is_finite(weights):
            raise NotFinite
        with atomic.new_folder(checkpoint_folder(self.run_folder, state.step), marker=CONFIG) as folder:
            if saves_all_weights:
                write_model_files(folder, spec, weights)
            else:
                write_tensors(os.path.join(folder, TRAINED_PART), weights)
                write_config(folder, spec)
            write_tensors(os.path.join(folder, SLOTS), self.optimizer.slot_arrays())
            checksums = {name: files.crc32c(os.path.join(folder, name)) for name in (self._weights_file, SLOTS)}
            content = {"format_version": FORMAT_VERSION, "crc32c": checksums, **vars(state)}
            atomic.write_json(os.path.join(folder, STATE), content, indent=None)
        # A run that resumes from a kept checkpoint also needs the one that was best at that step.
        steps = checkpoint_steps(self.run_folder)
        needed = {state.step, *steps[-keep:], *(self._best_step_at(step) for step in steps[-keep:])}
        for step in set(steps) - needed:
            ownership.remove_ours(checkpoint_folder(self.run_folder, step), marker=CONFIG)

    def newest_intact(self, tidy: bool) -> State | None:
        """Returns the newest intact checkpoint's state. `tidy` sets damaged ones aside, and deletes partial ones."""
        steps = checkpoint_steps(self.run_folder)
        state = next(filter(None, map(self._intact_state, reversed(steps))), None)
        if steps and state is None:
            raise InputError(
                f"Every checkpoint in {self.run_folder} is damaged. Restore one, or start in a new `output_dir`."
            )
        if tidy:
            self._remove_unfinished()
            for step in [step for step in steps if state and step > state.step]:
                folder = checkpoint_folder(self.run_folder, step)
                warn(f"{folder} is damaged. Falling back to the checkpoint before it.")
                ownership.remove_ours(folder + ".damaged")
                atomic.copy_files(folder, folder + ".damaged", ownership.our_names(folder))
                ownership.remove_ours(folder, marker=CONFIG)
        return state

    def _remove_unfinished(self) -> None:
        parent = os.path.join(self.run_folder, CHECKPOINTS_FOLDER)
        atomic.remove_partials(parent)
        for name in files.names_in(parent):
            if name.startswith("step-") and not atomic.is_taken(os.path.join(parent, name)):
                ownership.remove_ours(os.path.join(parent, name))

    def restore_weights(self, step: int) -> None:
        folder = checkpoint_folder(self.run_folder, step)
        if self._weights_file == WEIGHTS:
            return assign_tensors(self.model, read_folder(folder).tensors)
        for name, tensor in read_tensors(os.path.join(folder, TRAINED_PART)).items():
            self.optimizer.weights[name].assign(tensor)

    def restore(self, step: int) -> None:
        self.restore_weights(step)
        self.optimizer.assign_slots(read_tensors(os.path.join(checkpoint_folder(self.run_folder, step), SLOTS)))

    def _read_state_file(self, step: int) -> dict[str, Any]:
        path = os.path.join(checkpoint_folder(self.run_folder, step), STATE)
        try:
            content = read_json_object(path)
        except InputError:
            return {}
        check_format_version(content.get("format_version"), FORMAT_VERSION, path)
        return content

    def _best_step_at(self, step: int) -> int | None:
        return self._read_state_file(step).get("best_step")

    def _intact_state(self, step: int) -> State | None:
        content = self._read_state_file(step)
        folder = checkpoint_folder(self.run_folder, step)
        try:
            is_intact = all(
                files.crc32c(os.path.join(folder, name)) == content["crc32c"][name]
                for name in (self._weights_file, SLOTS)
            )
            state = State(**{entry.name: content[entry.name] for entry in dataclasses.fields(State)})
        except (KeyError, FileNotFoundError):
            return None
        return state if is_intact and state.step == step else None
