"""Finds the likeliest tokens for each mask in raw text."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bert_tf.inference.answerer import Answerer, softmax
from bert_tf.weights.stored import ModelSpec
from data_prep.io.console import InputError
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.sequences import SEQUENCE_INPUTS, Features
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Specials, Vocab

TOP_TOKENS = 5
# Unicode's white space is spelled out, so that Python's patterns and the graph's agree.
_SPACES = "[\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"


def mask_pattern(vocab: Vocab) -> str:
    """Returns a regular expression for a mask. BERT's [MASK] works for every family, beside the model's own."""
    pattern = f"(?:{re.escape(vocab.specials.mask)}|{re.escape(Specials().mask)})"
    takes_spaces = isinstance(vocab, JsonVocab) and vocab.mask_takes_spaces
    return _SPACES + pattern if takes_spaces else pattern


def mask_past_limit(vocab: Vocab, length: int) -> str:
    return (
        f"A {vocab.specials.mask} lies past the `max_seq_length` of {length} tokens. Shorten the text, or raise that."
    )


class MaskAnswerer(Answerer):
    model_inputs = (*SEQUENCE_INPUTS, "masked_lm_positions")

    @classmethod
    def can_serve(cls, spec: ModelSpec) -> bool:
        return not spec.config.causal

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        return spec.with_head(next_sentence=False)

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        masks = sum(any(probabilities) for probabilities in row["probabilities"])
        return {name: row[name][:masks] for name in ("tokens", "probabilities")}

    @cached_property
    def _spellings(self) -> list[str]:
        return self.tokenizer.vocabulary.spellings()

    def _ids(self, text: str) -> list[int]:
        """Tokenizes the parts between the masks, since the tokenizer would split a mask up."""
        vocab = self.tokenizer.vocabulary
        room = self.template.room(self.length, 0)
        # Every part is followed by a mask here, so the last mask is not in the text.
        ids = [
            index
            for part in re.split(mask_pattern(vocab), text)
            for index in (*self.tokenizer.encode(part), vocab.mask_id)
        ]
        if vocab.mask_id in ids[room:-1]:
            raise InputError(mask_past_limit(vocab, self.length))
        return ids[:-1][:room]

    def read(self, features: Features) -> Features:
        """Returns the likeliest `ids` and their `probabilities`, each [batch, masks, top].

        A row's first `count` entries are its masks, and the rest is padding.
        """
        is_mask = features["input_ids"] == self.tokenizer.vocabulary.mask_id
        counts = is_mask.sum(axis=1)
        positions = np.argsort(~is_mask, axis=1, kind="stable")[:, : max(counts.max(), 1)].astype(np.int32)
        logits = self.run(features | {"masked_lm_positions": positions})["masked_lm_logits"]
        probabilities = softmax(logits[:, :, : len(self.tokenizer.vocabulary)])
        ids = np.argsort(-probabilities, axis=2, kind="stable")[:, :, :TOP_TOKENS].copy()
        return {"ids": ids, "probabilities": np.take_along_axis(probabilities, ids, axis=2), "count": counts}

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        answers = []
        for row in self.outputs([(self._ids(request["text"]), None) for request in requests], batch_size):
            tokens = [[self._spellings[index] for index in top] for top in row["ids"][: row["count"]]]
            answers.append({"tokens": tokens, "probabilities": row["probabilities"][: row["count"]].tolist()})
        return answers


ANSWERER = MaskAnswerer
