"""Finds a task by its name, and builds its model."""

import importlib

from bert_tf.model.heads import TaskModel
from bert_tf.tasks.problem import Task
from bert_tf.training.run import Run
from bert_tf.weights.families import family_of
from bert_tf.weights.heads import stored_name
from bert_tf.weights.stored import ModelSpec, StoredModel
from bert_tf.weights.transfer import load_weights, new_model
from data_prep.io.console import quietly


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
    """The model that a run starts from, on its devices."""
    resumes = will_train and run.has_begun
    with run.cluster.strategy.scope(), quietly(resumes or not run.cluster.is_chief):
        return load_model(spec, source, will_train=will_train, precision=run.cluster.hardware.precision, seed=seed)


def checked(source: StoredModel) -> StoredModel:
    """The source, once it is known to be whole."""
    load_model(source.spec, source, will_train=False)
    return source
