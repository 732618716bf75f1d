"""Finds the likeliest tokens for each mask in raw text. It repeats `answerer.py` as graph ops."""

import numpy as np
import tensorflow as tf

from bert_tf.export import limits
from bert_tf.export.pipeline import Pipeline, Segment
from bert_tf.export.text.tokens import at, spread
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.pretraining.answerer import TOP_TOKENS, mask_past_limit, mask_pattern


class MaskFiller(Pipeline):
    """Outputs are [texts, masks, 5], padded with empty tokens of probability 0."""

    @classmethod
    def token_example(cls) -> dict[str, np.ndarray]:
        return super().token_example() | {"masked_lm_positions": np.ones((1, 2), np.int32)}

    @property
    def example(self) -> dict[str, list]:
        return {"text": [f"A short {self.vocab.specials.mask}."]}

    def __call__(self, text: tf.Tensor) -> Tensors:
        mask, mask_id = self.vocab.specials.mask, self.vocab.mask_id
        # Tokenizing would split [MASK] in three. So tokenize the parts between masks, and put a mask after each.
        text = tf.strings.regex_replace(text, mask_pattern(self.vocab), mask)
        parts = tf.strings.split(text, mask)
        masks = tf.cast(parts.row_lengths(), tf.int32) - 1
        message = mask_past_limit(self.vocab, self.length)
        tokens = self.leading(limits.asserted(tf.reduce_all(masks < self.length), message, parts.flat_values))
        part, place = spread(tokens.counts + 1)
        ids = tf.where(
            place < tf.gather(tokens.counts, part),
            at(tokens.ids, tf.gather(tokens.firsts, part) + place),
            mask_id,
        )
        bounds = tf.gather(tf.concat([[0], tf.cumsum(tokens.counts + 1)], 0), parts.row_splits)
        # The mask after each text's last part is left out.
        features = self.truncated(Segment(ids, bounds[:-1], bounds[1:] - bounds[:-1] - 1))

        is_mask = tf.cast(features["input_ids"] == mask_id, tf.int32)
        counts = tf.reduce_sum(is_mask, axis=1)
        most = limits.asserted(tf.reduce_all(counts == masks), message, tf.maximum(tf.reduce_max(counts), 1))
        positions = tf.math.top_k(is_mask, most).indices  # Ties keep their order, so the masks come first to last.

        def top_words(rows: Tensors, *, mode: Mode) -> Tensors:
            logits = self.model(rows, mode=mode)["masked_lm_logits"][:, :, : len(self.vocab)]
            top = tf.math.top_k(tf.nn.softmax(logits), TOP_TOKENS)
            return {"ids": tf.cast(top.indices, tf.float32), "probabilities": top.values}

        top = self.run(features | {"masked_lm_positions": positions}, top_words)
        real = (tf.range(most)[None] < counts[:, None])[:, :, None]
        words = tf.gather(self.vocab.spellings(), tf.cast(top["ids"], tf.int32))
        return {"tokens": tf.where(real, words, ""), "probabilities": tf.where(real, top["probabilities"], 0.0)}
