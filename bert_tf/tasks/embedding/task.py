import tensorflow as tf
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel, one_by_one
from bert_tf.model.kernels import Tensor, Tensors
from bert_tf.serving.pipeline import Pipeline
from bert_tf.tasks.embedding.problem import Retrieval
from bert_tf.tasks.problem import Task
from bert_tf.weights.heads import SentenceHead


def _pooled(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    """[batch, length, hidden] and [batch, length, 1] -> [batch, hidden]"""
    if mode == "max":
        return ops.max(ops.where(mask > 0, states, -1e9), axis=1)
    ranks = ops.cumsum(mask, axis=1) * mask
    weights = {
        "cls": ops.cast(ops.equal(ranks, 1), "float32"),
        "lasttoken": ops.cast(ops.equal(ranks, ops.max(ranks, axis=1, keepdims=True)), "float32") * mask,
        "weightedmean": ops.cumsum(ops.ones_like(mask), axis=1) * mask,
    }.get(mode, mask)
    total = ops.maximum(ops.sum(weights, axis=1), 1.0)
    return ops.sum(states * weights, axis=1) / (ops.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)


class SentenceEmbedder(TaskModel):
    head: SentenceHead

    def build_head(self) -> None:
        width, self.projections = self.width * len(self.head.pooling.split("+")), []
        for index, (units, _) in enumerate(self.head.projections):
            self.projections.append(self.dense(f"projection-{index}", width, units))
            width = units

    def call(self, features: Tensors, *, mode: Mode, with_states: bool = False) -> Tensors:
        """`embedding` [batch, size], or for features [batch, texts, length], [batch, texts, size]."""
        if with_states:
            states = self.token_states(features, mode)
            return {"last_hidden_state": states, "embedding": self._vectors(features, mode, states)}
        if len(features["input_ids"].shape) == 2:
            return {"embedding": self._vectors(features, mode)}
        vectors = self._vectors(one_by_one(features), mode)
        return {"embedding": ops.reshape(vectors, [*ops.shape(features["input_ids"])[:2], vectors.shape[-1]])}

    def _vectors(self, features: Tensors, mode: Mode, states: Tensor | None = None) -> Tensor:
        head = self.head
        if states is None and head.pooling == "cls" and not head.prompt_tokens:
            vectors = self.encoder.states_at(features, mode, self.encoder.summary_positions(features))[:, 0]
        else:
            states = ops.cast(self.token_states(features, mode) if states is None else states, "float32")
            real = features["input_mask"] != 0
            past_prompt = ops.arange(ops.shape(real)[1]) >= head.prompt_tokens
            mask = ops.expand_dims(ops.cast(ops.logical_and(real, past_prompt), "float32"), 2)
            vectors = ops.concatenate([_pooled(name, states, mask) for name in head.pooling.split("+")], axis=1)
        for dense, (_, activation) in zip(self.projections, head.projections, strict=True):
            vectors = kernels.activate(dense(ops.cast(vectors, self.compute_dtype)), activation, training=False)
        vectors = ops.cast(vectors, "float32")
        return ops.normalize(vectors, epsilon=1e-12) if head.normalize else vectors


class Embedder(Pipeline):
    def __call__(self, text: tf.Tensor) -> Tensors:
        return self.run(self.truncated(self.leading(self.prompted(text))))


TASK = Task(SentenceEmbedder, Retrieval, Embedder)
