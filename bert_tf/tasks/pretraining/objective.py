"""The pre-training objective: masked words and next sentences, or the next token in a left-to-right model."""

import numpy as np

from bert_tf.lazy import tf
from bert_tf.model.names import NEXT_SENTENCE, POOLER
from bert_tf.training.objective import Objective, Tensor, Tensors
from bert_tf.training.scores import Scores
from bert_tf.weights.stored import Arrays, StoredModel
from data_prep.text.sequences import Features

_LABELS = {"masked_lm": "masked_lm_ids", "next_sentence": "next_sentence_labels"}


def _weights(batch: Tensors) -> Tensors:
    weights = {"masked_lm": batch["masked_lm_weights"]}
    if "next_sentence_labels" in batch:
        weights["next_sentence"] = tf.ones_like(batch["next_sentence_labels"], tf.float32)
    return weights


def _cross_entropy(term: str, batch: Tensors, outputs: Tensors) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(batch[_LABELS[term]], outputs[f"{term}_logits"])


def _losses(batch: Tensors, outputs: Tensors) -> Tensors:
    return {
        term: outputs[f"{term}_losses"] if f"{term}_losses" in outputs else _cross_entropy(term, batch, outputs)
        for term in _weights(batch)
    }


OBJECTIVE = Objective(_weights, _losses)


def collect(batch: Tensors, outputs: Tensors) -> Tensors:
    """Sums each example's weighted loss, weighted hits and weight for each term, so the logits stay on the device."""
    losses = _losses(batch, outputs)
    sums = {}
    for term, weight in _weights(batch).items():
        hits = tf.argmax(outputs[f"{term}_logits"], axis=-1, output_type=tf.int32) == batch[_LABELS[term]]
        columns = tf.stack([losses[term] * weight, tf.cast(hits, tf.float32) * weight, weight], axis=-1)
        sums[term] = tf.reduce_sum(columns, axis=1) if term == "masked_lm" else columns
    return sums


def score(collected: Features) -> Scores:
    scores = {"loss": 0.0}
    for term, sums in sorted(collected.items()):
        loss, hits, weight = sums.sum(axis=0, dtype=np.float64).tolist()
        scores |= {f"{term}_loss": loss / max(weight, 1), f"{term}_accuracy": hits / max(weight, 1)}
        scores["loss"] += scores[f"{term}_loss"]
    return scores


def unused_weights(source: StoredModel) -> Arrays:
    """Returns the weights that only next-sentence prediction trains. A run without it keeps them as they are."""
    return {name: tensor for name, tensor in source.tensors.items() if name.startswith((POOLER, NEXT_SENTENCE))}


def with_next_token_targets(batch: Features) -> Features:
    """Undoes any masking, and makes the next token each position's target."""
    ids = batch["input_ids"].copy()
    if "masked_lm_ids" in batch:
        row, slot = np.nonzero(batch["masked_lm_weights"])
        ids[row, batch["masked_lm_positions"][row, slot]] = batch["masked_lm_ids"][row, slot]
    rows, length = ids.shape
    return batch | {
        "input_ids": ids,
        "masked_lm_positions": np.tile(np.arange(length - 1, dtype=np.int32), (rows, 1)),
        "masked_lm_ids": ids[:, 1:],
        "masked_lm_weights": batch["input_mask"][:, 1:].astype(np.float32),
    }
