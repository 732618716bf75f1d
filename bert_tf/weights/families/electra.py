"""ELECTRA's discriminator may have narrow embeddings, and has a GELU in its classifier's pooler."""

import dataclasses
from typing import Any

from bert_tf.model.config import GELU_ERF, BertConfig
from bert_tf.model.names import POOLER
from bert_tf.weights.families.bert import Bert, require_usual
from bert_tf.weights.families.roberta import TWO_LAYER_CLASSIFIER

_SUMMARY = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}


class Electra(Bert):
    model_type = "electra"
    class_name = "Electra"
    prefix = "electra"
    has_masked_lm = has_next_sentence = has_causal = False
    config_keys = (("embedding_size", "embedding_size"),)
    defaults = (("embedding_size", 128),)
    conventions = (("pooler_act", GELU_ERF),)
    harmless_keys = (*_SUMMARY, "summary_last_dropout")
    head_names = (
        ("ForSequenceClassification", TWO_LAYER_CLASSIFIER),
        ("ForMultipleChoice", ((f"^{POOLER}dense.", "^sequence_summary.summary."),)),
    )

    def read_config(self, values: dict[str, Any]) -> BertConfig:
        require_usual(values, _SUMMARY)
        config = super().read_config(values)
        return dataclasses.replace(config, embedding_size=0) if config.embedding_size == config.hidden_size else config

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        return super().write_config(config) | {"embedding_size": config.embedding_width}
