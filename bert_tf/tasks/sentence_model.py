"""The base of models that turn a text into one vector, with a sentence encoder's pooling and projections."""

from keras import ops

from bert_tf.model import kernels
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensor, Tensors
from bert_tf.weights.heads import LAYER_NORM, POOLED, SentenceHead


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


class SentenceModel(TaskModel):
    head: SentenceHead

    def build_head(self) -> None:
        self.vector_size = self.width * len(self.head.pooling.split("+"))
        self.projections = []
        for index, (units, kind) in enumerate(self.head.projections):
            if kind == LAYER_NORM:
                self.projections.append(self.layer_norm(f"projection-{index}", units, epsilon=1e-5))
            else:
                self.projections.append(self.dense(f"projection-{index}", self.vector_size, units))
            self.vector_size = units

    def vectors(self, features: Tensors, mode: Mode, states: Tensor | None = None) -> Tensor:
        """Returns [batch, size], in float32. Pass the tokens' `states` if they have been computed already."""
        head = self.head
        if states is None and head.pooling == "cls" and not head.skips_prompt:
            vectors = self.encoder.states_at(features, mode, self.encoder.summary_positions(features))[:, 0]
        else:
            states = ops.cast(self.token_states(features, mode) if states is None else states, "float32")
            real = features["input_mask"] != 0
            past_prompt = ops.arange(ops.shape(real)[1]) >= head.prompt_tokens
            if head.skips_prompt:
                is_marked = ops.equal(features["input_mask"], POOLED)
                past_prompt = ops.where(ops.any(is_marked, axis=1, keepdims=True), is_marked, past_prompt)
            mask = ops.expand_dims(ops.cast(ops.logical_and(real, past_prompt), "float32"), 2)
            vectors = ops.concatenate([_pooled(name, states, mask) for name in head.pooling.split("+")], axis=1)
        for layer, (_, kind) in zip(self.projections, head.projections, strict=True):
            vectors = layer(ops.cast(vectors, self.compute_dtype))
            if kind != LAYER_NORM:
                vectors = kernels.activate(vectors, kind, training=False)
        vectors = ops.cast(vectors, "float32")
        vectors = ops.normalize(vectors, epsilon=1e-12) if head.normalize else vectors
        return vectors[:, : head.truncate_dim] if head.truncate_dim else vectors
