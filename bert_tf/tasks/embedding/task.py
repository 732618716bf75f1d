"""The sentence encoder's model, and its serving graph."""

import tensorflow as tf
from keras import ops

from bert_tf.export.pipeline import Pipeline
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import flatten_sequences
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.sentence_model import SentenceModel
from bert_tf.tasks.task import Task


class SentenceEmbedder(SentenceModel):
    def call(self, features: Tensors, *, mode: Mode, with_states: bool = False) -> Tensors:
        """Returns `embedding` [batch, size]. Features of shape [batch, texts, length] give [batch, texts, size]."""
        if with_states:
            states = self.token_states(features, mode)
            return {"last_hidden_state": states, "embedding": self.vectors(features, mode, states)}
        if len(features["input_ids"].shape) == 2:
            return {"embedding": self.vectors(features, mode)}
        vectors = self.vectors(flatten_sequences(features), mode)
        return {"embedding": ops.reshape(vectors, [*ops.shape(features["input_ids"])[:2], vectors.shape[-1]])}


class Embedder(Pipeline):
    def __call__(self, text: tf.Tensor) -> Tensors:
        return self.run(self.truncated(self.leading(self.prompted(text))))


TASK = Task(SentenceEmbedder, Embedder)
