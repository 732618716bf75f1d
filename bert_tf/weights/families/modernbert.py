"""ModernBERT has pre-norm blocks, no biases, rotary positions, local attention, a gated MLP and one shared head."""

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
_ROPE_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
# Each of these tensors of theirs is the concatenation of several of ours.
_FUSED = {
    "attn.Wqkv.": ("attention.self.query.", "attention.self.key.", "attention.self.value."),
    "mlp.Wi.": ("intermediate.dense.", "intermediate.gate."),
}


def _rope_thetas(values: dict[str, Any]) -> dict[str, float]:
    """Reads the rotary base frequencies from `rope_parameters`, or else from the older top-level keys."""
    thetas = {"global_rope_theta": 160_000.0, "local_rope_theta": 10_000.0}
    for kind, name in _ROPE_THETAS.items():
        stated = (values.get("rope_parameters") or {}).get(kind) or {}
        require_usual(stated | (values.get("rope_scaling") or {}), {"rope_type": "default", "type": "default"})
        if name in values and values[name] is None and not stated:
            raise InputError(f"{name} is null, which versions of `transformers` read differently. Give it a number.")
        thetas[name] = float(stated.get("rope_theta") or values.get(name) or thetas[name])
    return thetas


def _attention_pattern(values: dict[str, Any]) -> str:
    if not (kinds := values.get("layer_types")):
        return GLOBAL + LOCAL * (values.get("global_attn_every_n_layers", 3) - 1)
    if unknown := set(kinds) - _LAYER_TYPES.keys():
        raise InputError(f"layer_types has {next(iter(unknown))}, which bert-tf lacks.")
    return "".join(_LAYER_TYPES[kind] for kind in kinds)


class ModernBert(Bert):
    model_type = "modernbert"
    class_name = "ModernBert"
    prefix = "model"
    needs_tokenizer_json = True
    has_next_sentence = has_causal = False
    config_keys = (
        ("hidden_act", "hidden_activation"),
        ("layer_norm_eps", "norm_eps"),
        ("hidden_dropout_prob", "mlp_dropout"),
        ("attention_probs_dropout_prob", "attention_dropout"),
        ("pooler_act", "classifier_activation"),
        ("embedding_dropout", "embedding_dropout"),
        ("classifier_pooling", "classifier_pooling"),
        ("local_attention", "local_attention"),
        ("global_rope_theta", "global_rope_theta"),
        ("local_rope_theta", "local_rope_theta"),
    )
    defaults = (
        ("vocab_size", 50368),
        ("num_hidden_layers", 22),
        ("intermediate_size", 1152),
        ("pad_token_id", 50283),
        ("max_position_embeddings", 8192),
        ("norm_eps", 1e-5),
        ("local_attention", 128),
        ("hidden_activation", "gelu"),
        ("classifier_activation", "gelu"),
        ("embedding_dropout", 0.0),
        ("mlp_dropout", 0.0),
        ("attention_dropout", 0.0),
        ("classifier_dropout", 0.0),
    )
    conventions = (
        ("type_vocab_size", 0),
        ("pre_norm", True),
        ("gated", True),
        ("no_biases", True),
        ("shared_head", True),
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
        ours = _rope_thetas(values) | {
            "attention_pattern": _attention_pattern(values),
            "position_embedding_type": "absolute",
        }
        ours["classifier_activation"] = activation_named(values.get("classifier_activation") or "gelu")
        return super().read_config(values | ours)

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        """Writes `layer_types`, and also the older `global_attn_every_n_layers` if that can describe the layers."""
        kinds = [
            "sliding_attention" if config.window_of(index) else "full_attention"
            for index in range(config.num_hidden_layers)
        ]
        rope = {
            kind: {"rope_type": "default", "rope_theta": getattr(config, name)} for kind, name in _ROPE_THETAS.items()
        }
        every = kinds[1:].index("full_attention") + 1 if "full_attention" in kinds[1:] else len(kinds)
        own: dict[str, Any] = {"layer_types": kinds}
        if all((kind == "full_attention") == (index % every == 0) for index, kind in enumerate(kinds)):
            own["global_attn_every_n_layers"] = every
        own["rope_parameters"] = rope
        return super().write_config(config) | _USUAL | own

    def read_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        unfused: Arrays = {}
        for name, tensor in tensors.items():
            # An encoder that was saved without a head has no prefix.
            name = re.sub(r"^(layers|final_norm)", rf"{self.prefix}.\1", name)
            fused = next((each for each in _FUSED if each in name), "")
            names = [name.replace(fused, part) for part in _FUSED[fused]] if fused else [name]
            unfused |= dict(zip(names, np.split(tensor, len(names)), strict=True))
        return super().read_tensors(unfused, architecture)

    def write_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        theirs = super().write_tensors(tensors, architecture)
        for fused, parts in _FUSED.items():
            for name in [name for name in theirs if parts[0] in name]:
                pieces = [theirs.pop(name.replace(parts[0], part)) for part in parts]
                theirs[name.replace(parts[0], fused)] = np.concatenate(pieces)
        return theirs
