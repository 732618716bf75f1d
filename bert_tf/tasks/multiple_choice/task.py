"""The multiple-choice model and its serving graph: one logit for each choice, and a softmax over them."""

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.export import limits
from bert_tf.export.batching import trailing
from bert_tf.export.pipeline import Pipeline
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import SequenceClassifier, TaskModel, flatten_sequences
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.multiple_choice.answerer import NO_CHOICE
from bert_tf.tasks.task import Task


class MultipleChoiceModel(SequenceClassifier):
    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Features are [batch, choices, length]. Each choice is scored alone: `logits` [batch, choices]."""
        logits = super().call(flatten_sequences(features), mode=mode)["logits"]
        return {"logits": ops.reshape(logits, ops.shape(features["input_ids"])[:2])}


class Chooser(Pipeline):
    @property
    def example(self) -> dict[str, list]:
        return {"context": ["She opens the door."], "choices": [["She walks in.", "She swims."]]}

    @classmethod
    def token_example(cls) -> dict[str, np.ndarray]:
        return {name: np.stack([values, values], axis=1) for name, values in super().token_example().items()}

    @classmethod
    def token_outputs(cls, model: TaskModel, features: Tensors) -> Tensors:
        # A choice that TF Serving added as padding has only one unmasked token.
        is_choice = tf.reduce_sum(features["input_mask"], axis=2) > 1
        return {"logits": tf.where(is_choice, super().token_outputs(model, features)["logits"], NO_CHOICE)}

    def __call__(self, context: tf.Tensor, choices: tf.Tensor) -> Tensors:
        choices = limits.asserted(tf.shape(choices)[1] > 0, "choices is empty.", choices)
        owners = tf.range(tf.size(choices)) // tf.shape(choices)[1]  # The row of each choice's context.
        endings = tf.reshape(choices, [-1])
        segments = self.leading(context).rows(owners), self.leading(endings)
        features = self.truncated(*self.with_full_counts(segments, (tf.gather(context, owners), endings)))

        def score_rows(rows: Tensors, *, mode: Mode) -> Tensors:
            return self.model({name: values[:, None] for name, values in rows.items()}, mode=mode)

        logits = tf.reshape(self.run(features, score_rows)["logits"], tf.shape(choices))
        # TF Serving pads a request with its first choice, so trailing repeats of that choice get probability 0.
        padding = trailing(choices == choices[:, :1]) & (tf.range(tf.shape(choices)[1]) > 0)
        logits = tf.where(padding, NO_CHOICE, logits)
        return {"choice": tf.argmax(logits, axis=1, output_type=tf.int32), "probabilities": tf.nn.softmax(logits)}


TASK = Task(MultipleChoiceModel, Chooser)
