"""Finds the parts of a task that need no TensorFlow, by the task's name."""

import importlib
from typing import Any

from bert_tf.inference.answerer import Answerer
from bert_tf.tasks.reader import Reader
from bert_tf.weights.heads import stored_name


def load_answerer(task: str) -> type[Answerer]:
    return importlib.import_module(f"bert_tf.tasks.{stored_name(task)}.answerer").ANSWERER


def load_reader(task: str) -> type[Reader]:
    return importlib.import_module(f"bert_tf.tasks.{stored_name(task)}.reader").READER


def load_problem(task: str) -> Any:
    """Returns the task's subclass of `Problem`."""
    return importlib.import_module(f"bert_tf.tasks.{stored_name(task)}.problem").PROBLEM
