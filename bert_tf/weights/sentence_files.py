"""The files that sentence-transformers adds to a folder. We read both of its layouts, and write the older one."""

import dataclasses
import os
from typing import Any, NamedTuple

import numpy as np

from bert_tf.model.names import CLASSIFIER, PROJECTION
from bert_tf.weights.heads import LAYER_NORM, SentenceClassifierHead, SentenceHead, classifier_on
from bert_tf.weights.settings_files import optional_json, unused_settings, warn_of_unknown
from bert_tf.weights.stored import Arrays, ModelSpec, TextSettings, unnamed_labels
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.io import atomic, files
from data_prep.io.console import InputError, warn
from data_prep.io.text_files import parse_json

MODULES = "modules.json"
TRANSFORMER = "sentence_bert_config.json"
GENERAL = "config_sentence_transformers.json"
_OLDER_FAMILIES = "roberta distilbert camembert albert xlm-roberta xlnet".split()
TRANSFORMER_FILES = [TRANSFORMER, *(f"sentence_{family}_config.json" for family in _OLDER_FAMILIES)]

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
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_VECTOR = "sentence_embedding"
_INPUT_OUTPUT_KEYS = ("module_input_name", "module_output_name")
_KNOWN = {
    TRANSFORMER: ("max_seq_length", "do_lower_case", "transformer_task", "modality_config", *_INPUT_OUTPUT_KEYS),
    GENERAL: ("prompts", "default_prompt_name", "activation_fn", "model_type", "similarity_fn_name", "truncate_dim"),
    "Pooling": (
        *_POOLINGS.values(),
        "pooling_mode",
        "include_prompt",
        "word_embedding_dimension",
        "embedding_dimension",
    ),
    "Dense": ("in_features", "out_features", "bias", "activation_function", "use_residual", *_INPUT_OUTPUT_KEYS),
    "LayerNorm": ("dimension",),
    "Normalize": _INPUT_OUTPUT_KEYS,
}


class SentenceModule(NamedTuple):
    """A module that follows the encoder. `kind` is its class name, and `settings` is its config.json."""

    kind: str
    folder: str
    settings: dict[str, Any]


def similarity_of(spec: ModelSpec) -> str:
    """Returns the name of the similarity function that the model's vectors are meant for."""
    name = spec.kept.get(GENERAL, {}).get("similarity_fn_name") or "cosine"
    return "dot" if name == "dot_product" else name


def prompt_names_by_role(text: TextSettings) -> tuple[str | None, str | None]:
    """Returns the names of the prompts for queries and for documents, by sentence-transformers' conventions."""
    names = [name for name, prompt in (text.prompts or {}).items() if prompt]
    for_queries = "query" if "query" in names else None
    for_documents = next((name for name in ("document", "passage", "corpus") if name in names), None)
    return (for_queries, for_documents) if for_queries or for_documents else (text.prompt_name, text.prompt_name)


def listed_modules(folder: str) -> list[dict[str, Any]]:
    """Returns the entries of the folder's modules.json, if it has one. The first is the encoder."""
    path = os.path.join(folder, MODULES)
    return parse_json(files.read_bytes(path), path) if files.is_file(path) else []


def encoder_folder(folder: str, listed: list[dict[str, Any]] | None = None) -> str:
    """Returns the folder itself, unless its modules.json puts the encoder into a subfolder.

    A caller that already has the `listed_modules` passes them, which saves reading that file again.
    """
    if listed is None:
        listed = listed_modules(folder)
    inner = next((entry["path"] for entry in listed), "")
    return os.path.join(folder, inner) if inner.strip("./") else folder


def read_modules(folder: str, listed: list[dict[str, Any]]) -> list[SentenceModule]:
    """Reads the config of each of the `listed` modules that follow the encoder."""
    modules = []
    for entry in listed[1:]:
        kind = entry["type"].rpartition(".")[2]
        place = os.path.join(folder, entry["path"])
        modules.append(SentenceModule(kind, place, optional_json(place, "config.json")))
    return modules


def sentence_settings(
    folder: str, encoder: str, modules: list[SentenceModule]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Returns the settings of the whole model and of its encoder, and the entries for `ModelSpec.kept`.

    `encoder` is the `encoder_folder`.
    """
    settings: dict[str, Any] = {}
    kept = {}
    for place, name in ((encoder, TRANSFORMER), (folder, GENERAL)):
        spellings = TRANSFORMER_FILES if name == TRANSFORMER else [name]
        content = next(filter(None, (optional_json(place, each) for each in spellings)), {})
        warn_of_unknown(content, _KNOWN[name], os.path.join(place, name))
        settings |= content
        kept[name] = unused_settings(content, set(_KNOWN[name]) - {"similarity_fn_name"})
    for index, module in enumerate(modules, 1):
        if module.kind in _KNOWN:
            kept[f"{index}_{module.kind}"] = unused_settings(module.settings, _KNOWN[module.kind])
    if setfit_files := {"model_head.pkl", "config_setfit.json"} & set(files.names_in(folder)):
        warn(
            f"{folder} has {min(setfit_files)}, so it is a SetFit classifier. Its head, model_head.pkl, is a pickle, "
            "which is never opened. So it gives only vectors here. To classify, fine-tune it on your rows."
        )
    parent, own = os.path.split(os.path.normpath(folder))
    if not files.is_remote(folder) and any(entry["path"] == own for entry in listed_modules(parent)):
        warn(f"{folder} is one module of the sentence encoder in {parent}. Load that folder to get its vectors.")
    return settings, kept


def activation_named(torch_name: str, folder: str) -> str:
    for ours, theirs in ACTIVATIONS.items():
        if theirs.rpartition(".")[2] == torch_name.rpartition(".")[2]:
            return ours
    raise InputError(f"{folder} uses the activation {torch_name}, which bert-tf lacks.")


def _pooling(settings: dict[str, Any]) -> str:
    modes = settings.get("pooling_mode") or [mode for mode, key in _POOLINGS.items() if settings.get(key)] or "mean"
    return modes if isinstance(modes, str) else "+".join(modes)


def _layer(kind: str, settings: dict[str, Any], place: str) -> tuple[tuple[int, str], np.ndarray, np.ndarray]:
    """Reads a Dense or LayerNorm module: its entry among a head's `projections`, its weight and its bias."""
    found = read_tensors(os.path.join(place, "model.safetensors"))
    if kind == "LayerNorm":
        return (settings["dimension"], LAYER_NORM), found["norm.weight"], found["norm.bias"]
    width = settings["out_features"]
    activation = activation_named(settings.get("activation_function", "Tanh"), place)
    return (width, activation), found["linear.weight"], found.get("linear.bias", np.zeros(width, np.float32))


def _unsupported(modules: list[SentenceModule], ends_in_classifier: bool) -> str | None:
    """Names a module that we cannot run. Pooling must come first, and each later module must read the one before."""
    result = None  # This is the name of the latest module's output.
    is_mapped = False
    for kind, _, settings in modules:
        if kind not in _KNOWN:
            return f"its {kind} module"
        if kind == "Pooling":
            if is_mapped:
                return "a second Pooling module"
            result = _VECTOR
            continue
        source = settings.get("module_input_name") or _VECTOR
        if result is None:
            return f"its {kind} module before any Pooling"
        if source != result:
            return f"its {kind} module on {source}"
        if settings.get("use_residual"):
            return f"its {kind} module with use_residual"
        result = settings.get("module_output_name") or source
        is_mapped = True
    is_answer = result == _VECTOR or (ends_in_classifier and result == "scores")
    return None if is_answer else f"a last module that writes to {result}"


def head_of_modules(modules: list[SentenceModule], ends_in_classifier: bool) -> tuple[SentenceHead, Arrays]:
    """Returns a sentence encoder's head and its weights. If we cannot run a module, the head's `pooling` names it."""
    if unsupported := _unsupported(modules, ends_in_classifier):
        return SentenceHead(pooling=unsupported), {}  # The encoder can still be trained, or pooled in another way.
    head = SentenceHead()
    tensors: Arrays = {}
    for index, (kind, place, settings) in enumerate(modules):
        is_classifier = ends_in_classifier and kind == "Dense" and index == len(modules) - 1
        if head.normalize and not is_classifier:
            return SentenceHead(pooling=f"its {kind} module after Normalize"), {}
        warn_of_unknown(settings, _KNOWN[kind], place)
        if kind == "Pooling":
            if not settings:
                raise InputError(f"{place} has no config.json. Fetch the model again.")
            skips_prompt = settings.get("include_prompt") is False
            head = dataclasses.replace(head, pooling=_pooling(settings), skips_prompt=skips_prompt)
        elif kind == "Normalize":
            head = dataclasses.replace(head, normalize=True)
        else:
            projection, weight, bias = _layer(kind, settings, place)
            prefix = CLASSIFIER if is_classifier else f"{PROJECTION}{len(head.projections)}."
            tensors |= {f"{prefix}weight": weight, f"{prefix}bias": bias}
            if not is_classifier:
                head = dataclasses.replace(head, projections=(*head.projections, projection))
            elif projection[1] == "linear":
                head = classifier_on(head, unnamed_labels(len(bias)))
            else:
                raise InputError(f"{place} gives its scores through {projection[1]}, which bert-tf lacks there.")
    return head, tensors


def _written_layer(prefix: str, kind: str, tensors: Arrays) -> tuple[str, dict[str, Any], Arrays]:
    """Returns the class name, settings and weights of the module that stands for one of our layers."""
    weight, bias = tensors[f"{prefix}weight"], tensors[f"{prefix}bias"]
    if kind == LAYER_NORM:
        return "LayerNorm", {"dimension": len(weight)}, {"norm.weight": weight, "norm.bias": bias}
    shape = {"in_features": weight.shape[1], "out_features": len(weight)}
    settings = shape | {"bias": True, "activation_function": ACTIVATIONS[kind]}
    return "Dense", settings, {"linear.weight": weight, "linear.bias": bias}


def write_modules(folder: str, spec: ModelSpec, tensors: Arrays) -> None:
    head = spec.head_as(SentenceHead)
    text = spec.text
    modes = head.pooling.split("+")
    pooling: dict[str, Any] = {
        "word_embedding_dimension": spec.config.hidden_size,
        "include_prompt": not head.skips_prompt,
    }
    pooling |= {key: mode in modes for mode, key in _POOLINGS.items()}
    if _pooling(pooling) != head.pooling:  # Only the newer layout can state the order of the modes.
        pooling["pooling_mode"] = modes
    parts: list[tuple[str, dict[str, Any], Arrays]] = [("Pooling", pooling, {})]
    parts += [_written_layer(f"{PROJECTION}{at}.", kind, tensors) for at, (_, kind) in enumerate(head.projections)]
    if head.normalize:
        parts.append(("Normalize", {}, {}))
    if isinstance(head, SentenceClassifierHead):
        kind, settings, weights = _written_layer(CLASSIFIER, "linear", tensors)
        parts.append((kind, settings | ({"module_output_name": "scores"} if text.text_pair else {}), weights))
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, settings, weights) in enumerate(parts, 1):
        path = f"{index}_{kind}"
        modules.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        atomic.write_json(os.path.join(folder, path, "config.json"), spec.kept.get(path, {}) | settings)
        if weights:
            write_tensors(os.path.join(folder, path, "model.safetensors"), weights)
    atomic.write_json(os.path.join(folder, MODULES), modules)
    atomic.write_json(
        os.path.join(folder, TRANSFORMER),
        spec.kept.get(TRANSFORMER, {}) | {"max_seq_length": text.max_seq_length or spec.config.max_length},
    )
    general = spec.kept.get(GENERAL, {}) | {"prompts": text.prompts or {}, "default_prompt_name": text.prompt_name}
    if head.truncate_dim:
        general["truncate_dim"] = head.truncate_dim
    if isinstance(head, SentenceClassifierHead) and text.text_pair:
        general["model_type"] = "CrossEncoder"
        if not head.offers_sigmoid:
            general["activation_fn"] = ACTIVATIONS["sigmoid" if head.output == "sigmoid" else "linear"]
    atomic.write_json(os.path.join(folder, GENERAL), general)
