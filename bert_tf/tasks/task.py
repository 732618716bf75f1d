"""The parts of a task that need TensorFlow."""

from collections.abc import Callable
from typing import NamedTuple

from bert_tf.export.pipeline import Pipeline
from bert_tf.model.config import BertConfig, Head
from bert_tf.model.heads import TaskModel


class Task(NamedTuple):
    model: Callable[[BertConfig, Head, str], TaskModel]  # It is called with the config, the head and the precision.
    pipeline: type[Pipeline]
