"""The files that sentence-transformers adds to a folder. Both of its layouts are read, and the older one written."""

import dataclasses
import os
from typing import Any

import numpy as np

from bert_tf.model.names import PROJECTION
from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.settings_files import optional_json, warn_of_unknown
from bert_tf.weights.stored import Arrays, ModelSpec
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.io import atomic, files
from data_prep.io.console import InputError
from data_prep.io.text_files import parse_json

MODULES, TRANSFORMER, GENERAL = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"

_POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
ACTIVATIONS = {
    "linear": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
}
_WIRING = ("module_input_name", "module_output_name")
_KNOWN = {
    TRANSFORMER: ("max_seq_length", "do_lower_case", "transformer_task", "modality_config", *_WIRING),
    GENERAL: ("prompts", "default_prompt_name", "activation_fn", "model_type", "similarity_fn_name"),
    "Pooling": (
        *_POOLINGS.values(),
        "pooling_mode",
        "include_prompt",
        "word_embedding_dimension",
        "embedding_dimension",
    ),
    "Dense": ("in_features", "out_features", "bias", "activation_function", *_WIRING),
    "Normalize": _WIRING,
}


def sentence_settings(folder: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in (TRANSFORMER, GENERAL):
        content = optional_json(folder, name)
        warn_of_unknown(content, _KNOWN[name], os.path.join(folder, name))
        settings |= content
    return settings


def activation_named(torch_name: str, folder: str) -> str:
    for ours, theirs in ACTIVATIONS.items():
        if theirs.rpartition(".")[2] == torch_name.rpartition(".")[2]:
            return ours
    raise InputError(f"{folder} uses the activation {torch_name}, which bert-tf lacks.")


def _pooling(settings: dict[str, Any]) -> str:
    modes = settings.get("pooling_mode") or [mode for mode, key in _POOLINGS.items() if settings.get(key)] or "mean"
    return modes if isinstance(modes, str) else "+".join(modes)


def read_modules(folder: str) -> tuple[SentenceHead, Arrays] | None:
    """The head of a sentence encoder, and its projections' weights. None for any other folder."""
    path = os.path.join(folder, MODULES)
    modules = parse_json(files.read_bytes(path), path)[1:] if files.is_file(path) else []
    if not modules:
        return None
    head = SentenceHead()
    tensors: Arrays = {}
    for module in modules:
        kind, place = module["type"].rpartition(".")[2], os.path.join(folder, module["path"])
        if kind not in _KNOWN or head.normalize:  # The encoder can still be trained, or pooled as the options say.
            return SentenceHead(pooling=f"its {kind} module"), {}
        settings = optional_json(place, "config.json")
        warn_of_unknown(settings, _KNOWN[kind], place)
        if kind == "Pooling":
            if not settings:
                raise InputError(f"{place} has no config.json. Fetch the model again.")
            head = dataclasses.replace(
                head, pooling=_pooling(settings), skips_prompt=settings.get("include_prompt") is False
            )
        elif kind == "Dense":
            width, name = settings["out_features"], f"{PROJECTION}{len(head.projections)}"
            found = read_tensors(os.path.join(place, "model.safetensors"))
            tensors |= {
                f"{name}.weight": found["linear.weight"],
                f"{name}.bias": found.get("linear.bias", np.zeros(width, np.float32)),
            }
            activation = activation_named(settings.get("activation_function", "Tanh"), place)
            head = dataclasses.replace(head, projections=(*head.projections, (width, activation)))
        else:
            head = dataclasses.replace(head, normalize=True)
    return head, tensors


def write_modules(folder: str, spec: ModelSpec, tensors: Arrays) -> None:
    head, text = spec.head_as(SentenceHead), spec.text
    modes = head.pooling.split("+")
    pooling: dict[str, Any] = {
        "word_embedding_dimension": spec.config.hidden_size,
        "include_prompt": not head.skips_prompt,
    }
    pooling |= {key: mode in modes for mode, key in _POOLINGS.items()}
    if _pooling(pooling) != head.pooling:  # Only the current layout has an order.
        pooling["pooling_mode"] = modes
    parts = [("Pooling", pooling)]
    for index, (width, activation) in enumerate(head.projections):
        weights = {f"linear.{leaf}": tensors[f"{PROJECTION}{index}.{leaf}"] for leaf in ("weight", "bias")}
        write_tensors(os.path.join(folder, f"{len(parts) + 1}_Dense", "model.safetensors"), weights)
        shape = {"in_features": weights["linear.weight"].shape[1], "out_features": width}
        parts.append(("Dense", shape | {"bias": True, "activation_function": ACTIVATIONS[activation]}))
    if head.normalize:
        parts.append(("Normalize", {}))
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, settings) in enumerate(parts, 1):
        modules.append(
            {
                "idx": index,
                "name": str(index),
                "path": f"{index}_{kind}",
                "type": f"sentence_transformers.models.{kind}",
            }
        )
        atomic.write_json(os.path.join(folder, f"{index}_{kind}", "config.json"), settings)
    atomic.write_json(os.path.join(folder, MODULES), modules)
    atomic.write_json(
        os.path.join(folder, TRANSFORMER), {"max_seq_length": text.max_seq_length or spec.config.max_length}
    )
    atomic.write_json(
        os.path.join(folder, GENERAL), {"prompts": text.prompts or {}, "default_prompt_name": text.prompt_name}
    )
