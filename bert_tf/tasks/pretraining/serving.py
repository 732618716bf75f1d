"""The likeliest words for each mask in raw text."""

import re

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.serving import limits
from bert_tf.serving.pipeline import Pipeline, Segment
from bert_tf.serving.text.tokens import at, spread
from bert_tf.weights.stored import ModelSpec
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Specials

_TOP_TOKENS = 5


class MaskFiller(Pipeline):
    """Outputs are [texts, masks, 5], padded with empty tokens of probability 0."""

    @classmethod
    def can_serve(cls, spec: ModelSpec) -> bool:
        return not spec.config.causal

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        return spec.with_head(next_sentence=False)

    @classmethod
    def token_example(cls) -> dict[str, np.ndarray]:
        return super().token_example() | {"masked_lm_positions": np.ones((1, 2), np.int32)}

    @classmethod
    def unpadded(cls, row: Record) -> Record:
        masks = sum(any(probabilities) for probabilities in row["probabilities"])
        return {name: row[name][:masks] for name in ("tokens", "probabilities")}

    @property
    def example(self) -> dict[str, list]:
        return {"text": [f"A short {self.vocab.specials.mask}."]}

    def __call__(self, text: tf.Tensor) -> Tensors:
        mask, mask_id = self.vocab.specials.mask, self.vocab.mask_id
        # Tokenizing would split [MASK] in three. So tokenize around it, and put a mask after every stretch.
        takes_spaces = isinstance(self.vocab, JsonVocab) and self.vocab.mask_takes_spaces
        either = "|".join(map(re.escape, (mask, Specials().mask)))  # BERT's spelling works for every family.
        text = tf.strings.regex_replace(text, (r"\s*" if takes_spaces else "") + f"(?:{either})", mask)
        stretches = tf.strings.split(text, mask)
        masks = tf.cast(stretches.row_lengths(), tf.int32) - 1
        message = f"A {mask} lies past the limit of {self.length} tokens. Shorten the text."
        tokens = self.leading(limits.provided(tf.reduce_all(masks < self.length), message, stretches.flat_values))
        stretch, place = spread(tokens.counts + 1)
        ids = tf.where(
            place < tf.gather(tokens.counts, stretch),
            at(tokens.ids, tf.gather(tokens.firsts, stretch) + place),
            mask_id,
        )
        bounds = tf.gather(tf.concat([[0], tf.cumsum(tokens.counts + 1)], 0), stretches.row_splits)
        features = self.truncated(Segment(ids, bounds[:-1], bounds[1:] - bounds[:-1] - 1))  # Less the last mask.

        is_mask = tf.cast(features["input_ids"] == mask_id, tf.int32)
        counts = tf.reduce_sum(is_mask, axis=1)
        most = limits.provided(tf.reduce_all(counts == masks), message, tf.maximum(tf.reduce_max(counts), 1))
        positions = tf.math.top_k(is_mask, most).indices  # Ties keep their order.

        def top_words(rows: Tensors, *, mode: Mode) -> Tensors:
            logits = self.model(rows, mode=mode)["masked_lm_logits"][:, :, : len(self.vocab)]
            top = tf.math.top_k(tf.nn.softmax(logits), _TOP_TOKENS)
            return {"ids": tf.cast(top.indices, tf.float32), "probabilities": top.values}

        top = self.run(features | {"masked_lm_positions": positions}, top_words)
        real = (tf.range(most)[None] < counts[:, None])[:, :, None]
        words = tf.gather(self.vocab.spellings(), tf.cast(top["ids"], tf.int32))
        return {"tokens": tf.where(real, words, ""), "probabilities": tf.where(real, top["probabilities"], 0.0)}
