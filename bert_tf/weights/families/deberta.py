"""DeBERTa-v3 has no absolute positions. All of its layers share one table of relative position embeddings."""

from typing import Any

from bert_tf.model.config import BertConfig, activation_named
from bert_tf.model.names import MASKED_LM, POOLER, WORD_BIAS
from bert_tf.weights.families.bert import Bert, require_usual
from bert_tf.weights.stored import Arrays

_USUAL = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["c2p", "p2c"],
}
# `transformers` assumes these values where a config leaves the keys out.
_UNSTATED = {
    "position_biased_input": True,
    "position_buckets": -1,
    "relative_attention": False,
    "share_att_key": False,
    "norm_rel_ebd": False,
}
# This maps the weights under `lm_predictions.lm_head`, the newer layout of the masked-LM head, to ours.
_NEWER_HEAD = {
    "dense.": f"{MASKED_LM}transform.dense.",
    "LayerNorm.": f"{MASKED_LM}transform.LayerNorm.",
    "bias": WORD_BIAS,
}


class DebertaV3(Bert):
    model_type = "deberta-v2"
    class_name = "DebertaV2"
    prefix = "deberta"
    tokenizer_class = "DebertaV2Tokenizer"
    has_next_sentence = has_causal = False
    config_keys = (
        ("position_buckets", "position_buckets"),
        ("pooler_act", "pooler_hidden_act"),
        ("classifier_dropout", "cls_dropout"),
    )
    defaults = (("type_vocab_size", 0), ("layer_norm_eps", 1e-7), ("vocab_size", 128100))
    followed_keys = (*_USUAL, "max_relative_positions", "legacy", "attention_head_size", "embedding_size")
    harmless_keys = ("pooler_hidden_size", "conv_act")
    weight_names = (
        *((f"attention.self.{kind}.", f"attention.self.{kind}_proj.") for kind in ("query", "key", "value")),
        (f"^{POOLER}", "^pooler."),
    )

    def read_config(self, values: dict[str, Any]) -> BertConfig:
        values = _UNSTATED | values
        kinds = values.get("pos_att_type") or []
        values["pos_att_type"] = sorted(kinds.lower().split("|") if isinstance(kinds, str) else kinds)
        require_usual(values, _USUAL | {"conv_kernel_size": 0})
        values["pooler_hidden_act"] = activation_named(values.get("pooler_hidden_act") or "gelu")
        config = super().read_config(values)
        require_usual(values, {"embedding_size": config.hidden_size, "attention_head_size": config.head_size})
        if values.get("max_relative_positions", -1) > 0:
            require_usual(values, {"max_relative_positions": config.max_position_embeddings})
        return config

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        return super().write_config(config) | _USUAL | {"max_relative_positions": -1, "legacy": True}

    def read_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        ours = super().read_tensors(tensors, architecture)
        if architecture.endswith("ForMaskedLM") and WORD_BIAS not in ours:
            for name in list(ours):
                for theirs, own in _NEWER_HEAD.items():
                    if name.startswith(old := f"lm_predictions.lm_head.{theirs}"):
                        ours[name.replace(old, own)] = ours.pop(name)
        return ours
