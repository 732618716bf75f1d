"""An initialization that skips the long plateau on which a new model knows only the unigram frequencies.

The position embeddings start as sinusoids. Each head's keys copy them, and its queries copy them shifted by a few
positions. So each head begins by attending to one neighbour, which is what a masked word is best guessed from.
"""

import math

import numpy as np

from bert_tf.model.config import BertConfig
from bert_tf.model.names import BLOCKS, EMBEDDINGS, WORD_BIAS
from bert_tf.training.batches import Examples
from bert_tf.weights.stored import Arrays

_MAX_SINUSOIDS = 16
_FASTEST, _SLOWEST = 2.5, 0.05  # The sinusoids' frequencies, in radians per position.
# The amplitude is relative to the norm of a random word embedding, since LayerNorm rescales the sum of the two.
_AMPLITUDE = 3 / 128**0.5
_FARTHEST = 4  # A head attends to a neighbour at most this far away.
_SAMPLE_BATCH = 64
_SAMPLE_STEPS = 128


def unigram_frequencies(examples: Examples) -> np.ndarray:
    """[vocab]: each token's share of the targets, in a sample that is the same at every start."""
    counts = np.zeros(examples.config.vocab_size)
    size = min(_SAMPLE_BATCH, examples.count)
    for batch in examples.shuffled(range(min(_SAMPLE_STEPS, examples.count // size)), size, range(size), seed=0):
        counts += np.bincount(batch["masked_lm_ids"].ravel(), batch["masked_lm_weights"].ravel(), len(counts))
    return counts / max(counts.sum(), 1)


def _offset(config: BertConfig, layer: int, head: int) -> int:
    """Returns the relative position that a head first attends to. Heads alternate sides, unless the model is causal."""
    if config.causal:
        return -1 - (layer + head) % _FARTHEST
    distance = 1 + (layer + head // 2) % _FARTHEST
    return distance if head % 2 else -distance


def looking_at_neighbours(random: Arrays, config: BertConfig, shares: np.ndarray) -> Arrays:
    """Returns the tensors that differ from the usual `random` ones. `shares` are the unigram frequencies."""
    head_size = config.hidden_size // config.num_attention_heads
    frequencies = np.geomspace(_FASTEST, _SLOWEST, min(_MAX_SINUSOIDS, head_size // 2, config.hidden_size // 8))
    width = 2 * len(frequencies)
    angles = np.arange(config.max_position_embeddings)[:, None] * frequencies
    positions = np.zeros((len(angles), config.hidden_size))
    positions[:, :width] = np.hstack([np.sin(angles), np.cos(angles)])
    scaled = positions * _AMPLITUDE * config.initializer_range * math.sqrt(config.hidden_size)
    tensors = {
        f"{EMBEDDINGS}position_embeddings.weight": scaled,
        WORD_BIAS: np.log(shares + 0.02 / len(shares)),
    }
    for layer in range(config.num_hidden_layers):
        names = [f"{BLOCKS}layer.{layer}.attention.self.{kind}.weight" for kind in ("query", "key")]
        queries, keys = (random[name].copy() for name in names)  # [outputs, inputs]
        for head in range(config.num_attention_heads):
            # Rotating each (sin, cos) pair by the offset's angle gives the embedding of the position at that offset.
            rotation = _offset(config, layer, head) * frequencies
            cos, sin = np.diag(np.cos(rotation)), np.diag(np.sin(rotation))
            rows = slice(head * head_size, head * head_size + width)
            queries[rows, :width] += np.block([[cos, sin], [-sin, cos]])
            keys[rows, :width] += np.eye(width)
        tensors |= dict(zip(names, (queries, keys), strict=True))
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
