"""ModernBERT: pre-norm blocks with no biases, rotary positions, local layers, a gate, and one dense head for all."""

import re
from typing import Any

import numpy as np

from bert_tf.model.config import GLOBAL, LOCAL, BertConfig, activation_named
from bert_tf.model.names import BLOCKS, EMBEDDINGS, ENCODER, FINAL_NORM, MASKED_LM, POOLER, SPANS, WORD_BIAS
from bert_tf.weights.families.bert import Bert, require_usual
from bert_tf.weights.stored import Arrays
from data_prep.io.console import InputError

_USUAL = {**dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], False), "decoder_bias": True}
_LAYER_TYPES = {"full_attention": GLOBAL, "sliding_attention": LOCAL}
_BASES = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
# One tensor of theirs, and those of ours that lie in it one after another.
_FUSED = {
    "attn.Wqkv.": ("attention.self.query.", "attention.self.key.", "attention.self.value."),
    "mlp.Wi.": ("intermediate.dense.", "intermediate.gate."),
}


def _bases(values: dict[str, Any]) -> dict[str, float]:
    """From either spelling of the config."""
    bases = {"global_rope_theta": 160_000.0, "local_rope_theta": 10_000.0}
    for kind, name in _BASES.items():
        stated = (values.get("rope_parameters") or {}).get(kind) or {}
        require_usual(stated | (values.get("rope_scaling") or {}), {"rope_type": "default", "type": "default"})
        if name in values and values[name] is None and not stated:
            raise InputError(f"{name} is null, which versions of `transformers` read differently. Give it a number.")
        bases[name] = float(stated.get("rope_theta") or values.get(name) or bases[name])
    return bases


def _pattern(values: dict[str, Any]) -> str:
    if not (kinds := values.get("layer_types")):
        return GLOBAL + LOCAL * (values.get("global_attn_every_n_layers", 3) - 1)
    for kind in set(kinds) - _LAYER_TYPES.keys():
        raise InputError(f"layer_types has {kind}, which bert-tf lacks.")
    return "".join(_LAYER_TYPES[kind] for kind in kinds)


class ModernBert(Bert):
    model_type, class_name, prefix = "modernbert", "ModernBert", "model"
    has_next_sentence = has_causal = False
    config_keys = (
        ("hidden_act", "hidden_activation"),
        ("layer_norm_eps", "norm_eps"),
        ("hidden_dropout_prob", "mlp_dropout"),
        ("attention_probs_dropout_prob", "attention_dropout"),
        ("pooler_act", "classifier_activation"),
        *((name, name) for name in ("embedding_dropout", "classifier_pooling", "local_attention", *_BASES.values())),
    )
    defaults = (
        *{"vocab_size": 50368, "num_hidden_layers": 22, "intermediate_size": 1152, "pad_token_id": 50283}.items(),
        *{"max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128}.items(),
        *dict.fromkeys(["hidden_activation", "classifier_activation"], "gelu").items(),
        *dict.fromkeys(["embedding_dropout", "mlp_dropout", "attention_dropout", "classifier_dropout"], 0.0).items(),
    )
    conventions = (
        ("type_vocab_size", 0),
        *dict.fromkeys(["pre_norm", "gated", "no_biases", "shared_head"], True).items(),
    )
    followed_keys = (*_USUAL, "layer_types", "global_attn_every_n_layers", "rope_parameters", "rope_scaling")
    derived_fields = ("attention_pattern",)
    harmless_keys = (
        *("layer_norm_eps", "initializer_cutoff_factor", "cls_token_id", "sep_token_id", "deterministic_flash_attn"),
        *("sparse_prediction", "sparse_pred_ignore_index", "reference_compile", "repad_logits_with_grad"),
    )
    weight_names = (
        ("attention.output.dense.", "attn.Wo."),
        ("attention.output.LayerNorm.", "attn_norm."),
        ("output.dense.", "mlp.Wo."),
        ("output.LayerNorm.", "mlp_norm."),
        (f"{BLOCKS}layer.", f"{ENCODER}.layers."),
        (f"{EMBEDDINGS}word_embeddings.", f"{EMBEDDINGS}tok_embeddings."),
        (f"{EMBEDDINGS}LayerNorm.", f"{EMBEDDINGS}norm."),
        (FINAL_NORM, f"{ENCODER}.final_norm."),
        (f"^{POOLER}dense.", "^head.dense."),
        (f"^{POOLER}LayerNorm.", "^head.norm."),
        (f"^{MASKED_LM}decoder.weight", "^decoder.weight"),
        (f"^{WORD_BIAS}", "^decoder.bias"),
    )
    head_names = (("ForQuestionAnswering", ((f"^{SPANS}", "^classifier."),)),)

    def read_config(self, values: dict[str, Any]) -> BertConfig:
        require_usual(values, _USUAL | {"is_causal": False})
        ours = _bases(values) | {"attention_pattern": _pattern(values), "position_embedding_type": "absolute"}
        ours["classifier_activation"] = activation_named(values.get("classifier_activation") or "gelu")
        return super().read_config(values | ours)

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        """Also in the older spelling, where that can describe the layers."""
        kinds = [
            "sliding_attention" if config.window_of(index) else "full_attention"
            for index in range(config.num_hidden_layers)
        ]
        rope = {kind: {"rope_type": "default", "rope_theta": getattr(config, name)} for kind, name in _BASES.items()}
        every = kinds[1:].index("full_attention") + 1 if "full_attention" in kinds[1:] else len(kinds)
        if any((kind == "full_attention") != (index % every == 0) for index, kind in enumerate(kinds)):
            return super().write_config(config) | _USUAL | {"layer_types": kinds, "rope_parameters": rope}
        own = {"layer_types": kinds, "global_attn_every_n_layers": every, "rope_parameters": rope}
        return super().write_config(config) | _USUAL | own

    def read_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        apart: Arrays = {}
        for name, tensor in tensors.items():
            name = re.sub(r"^(layers|final_norm)", rf"{self.prefix}.\1", name)  # A bare encoder.
            fused = next((each for each in _FUSED if each in name), "")
            names = [name.replace(fused, part) for part in _FUSED[fused]] if fused else [name]
            apart |= dict(zip(names, np.split(tensor, len(names)), strict=True))
        return super().read_tensors(apart, architecture)

    def write_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        theirs = super().write_tensors(tensors, architecture)
        for fused, parts in _FUSED.items():
            for name in [name for name in theirs if parts[0] in name]:
                pieces = [theirs.pop(name.replace(parts[0], part)) for part in parts]
                theirs[name.replace(parts[0], fused)] = np.concatenate(pieces)
        return theirs
