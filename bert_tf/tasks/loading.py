"""Finds a task by its name, and builds its model."""

import importlib
import math

from bert_tf.model.adapters import train_only_a_part
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.options import FineTuning, PartialFineTuning
from bert_tf.tasks.task import Task
from bert_tf.training.run import Run
from bert_tf.weights.families import family_of
from bert_tf.weights.heads import stored_name
from bert_tf.weights.stored import ModelSpec, StoredModel
from bert_tf.weights.transfer import load_weights, new_model
from data_prep.io.console import InputError, note, quietly, warn

_LONGEST_UNDER_XLA = 1024


def load_task(task: str) -> Task:
    """Only the task that is asked for is imported, since each brings libraries of its own."""
    return importlib.import_module(f"bert_tf.tasks.{stored_name(task)}.task").TASK


def build_model(spec: ModelSpec, precision: str = "float32", seed: int = 0) -> TaskModel:
    family_of(spec.family).check_head(spec)
    return new_model(load_task(spec.head.task).model, spec.config, spec.head, precision, seed)


def load_model(
    spec: ModelSpec, source: StoredModel, *, will_train: bool, precision: str = "float32", seed: int = 0
) -> TaskModel:
    model = build_model(spec, precision, seed)
    load_weights(model, spec, source, will_train)
    return model


def initial_model(run: Run, spec: ModelSpec, source: StoredModel, will_train: bool, seed: int) -> TaskModel:
    """Builds the model that a run starts from, on the run's devices."""
    resumes = will_train and run.has_begun
    length = spec.text.max_seq_length or 0
    if run.cluster.xla and length > _LONGEST_UNDER_XLA and run.cluster.is_chief:
        warn(f"Under XLA, attention builds all {length:,} x {length:,} scores. If memory runs out, pass `xla=false`.")
    with run.cluster.strategy.scope(), quietly(resumes or not run.cluster.is_chief):
        return load_model(spec, source, will_train=will_train, precision=run.cluster.hardware.precision, seed=seed)


def model_to_train(run: Run, spec: ModelSpec, source: StoredModel, options: FineTuning) -> TaskModel:
    """Builds the initial model, with only those weights trainable that the options ask for."""
    given = options.given(*PartialFineTuning.declared())
    depth = spec.config.num_hidden_layers
    if given and (not source.tensors or spec.head.frozen_features):
        raise InputError(f"`{next(iter(given))}` needs a trained encoder to start from, and no `frozen_features`.")
    if (options.freeze_layers or 0) > depth:
        raise InputError(f"`freeze_layers` is {options.freeze_layers}, but the model has only {depth} layers.")
    if options.lora_rank and options.freeze_layers == depth:
        raise InputError(f"`lora_rank` needs a layer to adapt, but `freeze_layers` freezes all {depth}.")
    model = initial_model(run, spec, source, True, options.random_seed)
    if given:
        with run.cluster.strategy.scope():
            train_only_a_part(model, options.lora_rank, options.freeze_layers, options.random_seed)
        count = sum(math.prod(weight.shape) for weight in model.trained_tensors().values())
        if not count:
            raise InputError("`freeze_layers` leaves nothing to train, since this task has no head. Freeze fewer.")
        with quietly(not run.cluster.is_chief):
            note(f"Training {count:,} parameters, and leaving the rest as they are.")
    return model


def checked(source: StoredModel) -> StoredModel:
    """Returns the source, after checking that its weights load into a model."""
    load_model(source.spec, source, will_train=False)
    return source
