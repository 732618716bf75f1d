"""Turns raw text into sentence vectors."""

import dataclasses

import numpy as np

from bert_tf.inference.answerer import Answerer, overflows
from bert_tf.weights.heads import POOLED, SentenceHead, sentence_part
from bert_tf.weights.stored import ModelSpec
from data_prep.io.console import InputError, warn
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer


def with_prompt_tokens(spec: ModelSpec) -> ModelSpec:
    """Records how many leading tokens pooling skips: [CLS] and the prompt's, for a model that pools without them."""
    skips = spec.head_as(SentenceHead).skips_prompt and spec.text.prompt
    return spec.with_head(prompt_tokens=1 + len(spec.tokenizer().encode(spec.text.prompt)) if skips else 0)


class VectorAnswerer(Answerer):
    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        head = dataclasses.replace(sentence_part(spec.head_as(SentenceHead)), **options.given("pooling", "normalize"))
        if options.given("pooling") and head.projections:
            raise InputError("`pooling` cannot change in a model whose Dense module was trained on its own.")
        if head.truncate_dim and options.given("normalize").get("normalize"):
            warn(f"Vectors are cut to {head.truncate_dim} numbers after `normalize`, so their length is below 1.")
        if not head.has_known_pooling:
            raise InputError(
                f"The model's answers need {head.pooling}, which bert-tf lacks. "
                "For the plain vectors of its encoder, pass `pooling=cls` or mean."
            )
        trained_rows = spec.trained_rows if spec.head.task == head.task else b""
        spec = dataclasses.replace(spec, head=head, trained_rows=trained_rows, familiarity=None)
        return with_prompt_tokens(spec.with_text(text_columns=None))

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        return overflows(spec, tokenizer, request)

    @classmethod
    def with_prompt(cls, spec: ModelSpec, name: str | None) -> ModelSpec:
        return with_prompt_tokens(super().with_prompt(spec, name))

    def run(self, features: Features) -> Features:
        head, mask = self.spec.head_as(SentenceHead), features["input_mask"]
        if head.skips_prompt:  # The prompt may differ from the graph's own, so the mask says which tokens to pool.
            is_pooled = (mask != 0) & (np.arange(mask.shape[1]) >= head.prompt_tokens)
            features = features | {"input_mask": np.where(is_pooled, np.int32(POOLED), mask)}
        return super().run(features)


ANSWERER = VectorAnswerer
