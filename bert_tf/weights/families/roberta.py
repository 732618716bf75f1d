"""RoBERTa counts positions from past its padding id, and keeps a classifier's pooler inside that head."""

import dataclasses
from typing import Any

from bert_tf.model.config import BertConfig
from bert_tf.model.names import CLASSIFIER, MASKED_LM, POOLER
from bert_tf.weights.families.bert import Bert, Renames

LM_HEAD: Renames = (
    (f"{MASKED_LM}transform.dense.", "lm_head.dense."),
    (f"{MASKED_LM}transform.LayerNorm.", "lm_head.layer_norm."),
    (f"{MASKED_LM}decoder.", "lm_head.decoder."),
    (f"{MASKED_LM}bias", "lm_head.bias"),
)
TWO_LAYER_CLASSIFIER: Renames = (
    (f"^{CLASSIFIER}", "^classifier.out_proj."),
    (f"^{POOLER}dense.", "^classifier.dense."),
)


class Roberta(Bert):
    model_type = "roberta"
    class_name = "Roberta"
    prefix = "roberta"
    has_next_sentence = has_causal = False
    defaults: tuple[tuple[str, Any], ...] = (("pad_token_id", 1),)
    weight_names = LM_HEAD
    head_names = (("ForSequenceClassification", TWO_LAYER_CLASSIFIER),)

    def read_config(self, values: dict[str, Any]) -> BertConfig:
        config = super().read_config(values)
        return dataclasses.replace(config, first_position=config.pad_token_id + 1)


class XlmRoberta(Roberta):
    model_type = "xlm-roberta"
    class_name = "XLMRoberta"
    tokenizer_class = "XLMRobertaTokenizer"


class Camembert(Roberta):
    model_type = "camembert"
    class_name = "Camembert"
    tokenizer_class = "CamembertTokenizer"
