"""Reads and writes our model folder: the Hugging Face layout, with our settings under one key of `config.json`."""

import dataclasses
import os
import re
from typing import Any

import numpy as np

from bert_tf.model import names
from bert_tf.model.config import BertConfig, Head
from bert_tf.weights import own_keys, sentence_files
from bert_tf.weights.familiarity import FAMILIARITY, read_familiarity, write_familiarity
from bert_tf.weights.families import Bert, family_of
from bert_tf.weights.heads import HEADS, ClassifierHead, SentenceClassifierHead, SentenceHead, stored_name
from bert_tf.weights.labels import is_entailment
from bert_tf.weights.settings_files import optional_json, unknown_keys, unused_settings, warn_of_unknown
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel, TextSettings, head_of_tensors
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from bert_tf.weights.tokenizer_files import (
    TOKENIZER_CONFIG,
    read_tokenizer,
    unused_tokenizer_settings,
    write_tokenizer_definition,
    write_tokenizer_files,
)
from data_prep.io import atomic, files
from data_prep.io.console import InputError, some, warn
from data_prep.io.text_files import read_json_object
from data_prep.records.manifest import check_format_version
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Vocab

FORMAT_VERSION = 4
CONFIG, WEIGHTS = "config.json", "model.safetensors"
TRAINED_ROWS = "trained_rows.hashes"
STATE, TRAINED_PART = "state.json", "trained.safetensors"  # Only a training checkpoint has these.

_Description = tuple[Head, TextSettings, dict[str, Any]]  # The dict is `ModelSpec.task_settings`.
_PROBLEM_TYPES = {"sigmoid": "multi_label_classification", "scores": "regression"}
_SCORE = "score"  # Under this key, `ModelSpec.kept` holds the `problem_type` of a published config.
_OLD_ACTIVATION = "sbert_ce_default_activation_function"
# This matches our own weights, and those that pre-training leaves in published files.
_KNOWN_WEIGHTS = re.compile(
    "|".join(map(re.escape, (f"{names.ENCODER}.", "cls.", names.SPANS, names.PROJECTION)))
    + r"|classifier\.(weight|bias)$|bilstm|(lm|mask|discriminator|generator)_|vocab_|head\.|decoder\.|.*position_ids$"
)
# These config keys are either handled here or have no effect on an encoder's results.
_KNOWN_KEYS = f"""
    bert_tf model_type architectures id2label label2id num_labels problem_type position_embedding_type tokenizer_class
    sentence_transformers {_OLD_ACTIVATION} transformers_version dtype torch_dtype use_cache bos_token_id eos_token_id
    eos_token_ids gradient_checkpointing output_past output_hidden_states output_attentions return_dict finetuning_task
    tie_word_embeddings torchscript use_bfloat16 directionality pooler_fc_size pooler_num_attention_heads
    pooler_num_fc_layers pooler_size_per_head pooler_type chunk_size_feed_forward name_or_path language
    name task_specific_params do_sample max_length min_length num_beams num_return_sequences temperature top_k top_p
    length_penalty repetition_penalty
""".split()

# These keys describe the source's head or its files, so a saved model states them anew, or not at all.
_STALE_KEYS = f"""
    bert_tf model_type architectures id2label label2id num_labels problem_type sentence_transformers {_OLD_ACTIVATION}
    transformers_version dtype torch_dtype finetuning_task name_or_path tokenizer_class tie_word_embeddings auto_map
""".split()


def _architecture(config: dict[str, Any]) -> str:
    return next(iter(config.get("architectures") or ()), "")


def _was_saved_by_transformers(config: dict[str, Any]) -> bool:
    """`transformers` copies our key unchanged, whatever else it changes, so that key may be stale."""
    return "transformers_version" in config


def _holds_weights(name: str) -> bool:
    return os.path.basename(name) in (WEIGHTS, FAMILIARITY)


def _weight_files(folder: str) -> list[str]:
    """Lists the files of weights. A checkpoint's optimizer is not among them, since only a resumed run reads it."""
    return [name for name in files.names_under(folder) if _holds_weights(name) and name.count("/") < 2]


def _checksums(folder: str, vocab: Vocab | None, weight_files: list[str]) -> dict[str, Any]:
    """The vocabulary's checksum covers its tokens and not its file, whose line ends a checkout may change."""
    sums: dict[str, Any] = {name: files.crc32c(os.path.join(folder, name)) for name in weight_files}
    return sums | ({vocab.file_name: Vocab(vocab.tokens).sha256[:16]} if vocab else {})


def _classifier_keys(spec: ModelSpec) -> dict[str, Any]:
    head = spec.head
    output = spec.head_as(ClassifierHead).output
    labels = head.labels or ("score",)
    keys: dict[str, Any] = {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: i for i, label in enumerate(labels)},
    }
    if spec.head_as(ClassifierHead).offers_sigmoid:  # Other libraries then answer as they did from its source.
        return keys | spec.kept.get(_SCORE, {})
    if not head.labels:  # Unless told otherwise, `transformers` and sentence-transformers apply a sigmoid.
        activation = sentence_files.ACTIVATIONS[output or "linear"]
        keys |= {"sentence_transformers": {"activation_fn": activation}, _OLD_ACTIVATION: activation}
        output = output or "scores"
    return keys | ({"problem_type": _PROBLEM_TYPES[output]} if output else {})


def write_config(folder: str, spec: ModelSpec, named_as: Head | None = None) -> None:
    """Writes `config.json`. If `named_as` is given, that head decides the class name in `architectures`."""
    head = spec.head
    family = family_of(spec.family)
    config = spec.kept.get(CONFIG, {}) | family.write_config(spec.config)
    config["architectures"] = [family.architecture(dataclasses.replace(spec, head=named_as or head))]
    if HEADS[head.task].architecture.endswith("Classification"):
        config |= _classifier_keys(spec)
    config["bert_tf"] = {
        "format_version": FORMAT_VERSION,
        "head": own_keys.head_keys(head),
        "text": own_keys.text_keys(spec),
        "global_step": spec.global_step,
        "base_model": spec.base_model,
        "checksums": _checksums(folder, spec.vocab, _weight_files(folder)),
    }
    atomic.write_json(os.path.join(folder, CONFIG), config)


def stored_text_settings(folder: str) -> dict[str, Any]:
    return optional_json(folder, CONFIG).get("bert_tf", {}).get("text", {})


def write_settings_files(folder: str, spec: ModelSpec, tensors: Arrays) -> None:
    """Writes the config, the tokenizer and any sentence-transformers modules, but not the main weights."""
    if isinstance(spec.head, SentenceHead) and spec.head.has_known_pooling:
        sentence_files.write_modules(folder, spec, tensors)
    elif isinstance(spec.head, SentenceHead):
        warn(f"The model's vectors need {spec.head.pooling}, which bert-tf lacks. So only its encoder is saved.")
    write_tokenizer_files(folder, spec)
    if family_of(spec.family).needs_tokenizer_json and not isinstance(spec.vocab, JsonVocab):
        write_tokenizer_definition(folder, spec)
    write_config(folder, spec)


def write_model_files(folder: str, spec: ModelSpec, tensors: Arrays) -> None:
    family = family_of(spec.family)
    in_modules = (names.PROJECTION, names.CLASSIFIER) if isinstance(spec.head, SentenceHead) else names.PROJECTION
    main = {name: tensor for name, tensor in tensors.items() if not name.startswith(in_modules)}
    write_tensors(os.path.join(folder, WEIGHTS), family.write_tensors(main, family.architecture(spec)))
    if spec.trained_rows:
        atomic.write_bytes(os.path.join(folder, TRAINED_ROWS), spec.trained_rows)
    write_familiarity(folder, spec.familiarity)
    write_settings_files(folder, spec, tensors)


def write_folder(folder: str, spec: ModelSpec, tensors: Arrays) -> None:
    with atomic.new_folder(folder, marker=CONFIG) as partial:
        write_model_files(partial, spec, tensors)


def _read_weights(folder: str, family: Bert, architecture: str) -> Arrays:
    shards = sorted(set(optional_json(folder, f"{WEIGHTS}.index.json").get("weight_map", {}).values()))
    if files.is_file(os.path.join(folder, WEIGHTS)):
        shards = [WEIGHTS]
    if not shards:
        raise InputError(
            f"{folder} has no {WEIGHTS}. Pickled weights (pytorch_model.bin) are never opened: load the model in "
            "`transformers` and call save_pretrained, which writes safetensors."
        )
    theirs: Arrays = {}
    for shard in shards:
        theirs |= read_tensors(os.path.join(folder, shard))
    if "classifier.dense.weight" in theirs:  # That head has its own pooler, and never reads the encoder's.
        theirs = {name: tensor for name, tensor in theirs.items() if "pooler." not in name}
        architecture = "ForSequenceClassification"
    tensors = family.read_tensors(theirs, architecture)
    # The output layer is tied to the embeddings, and a file may keep either name, or both.
    for leaf, name in (("weight", names.WORD_EMBEDDINGS), ("bias", names.WORD_BIAS)):
        tied = tensors.pop(f"{names.MASKED_LM}decoder.{leaf}", None)
        if tied is not None and not np.array_equal(tensors.setdefault(name, tied), tied):
            warn(f"{folder} has a masked-LM head that is not tied to its embeddings. That head is left out.")
            return {name: tensor for name, tensor in tensors.items() if not name.startswith(names.MASKED_LM)}
    return tensors


def _labels(config: dict[str, Any], count: int) -> tuple[str, ...] | None:
    labels = config.get("id2label") or {}
    return tuple(str(labels[key]) for key in sorted(labels, key=int)) if count and len(labels) == count else None


def _foreign_head(folder: str, config: dict[str, Any], tensors: Arrays, sentence: dict[str, Any]) -> Head:
    """Infers the head from the weights and from other libraries' settings."""
    head = head_of_tensors(tensors, _architecture(config))
    return _with_stated_output(head, folder, config, sentence) if isinstance(head, ClassifierHead) else head


def _with_stated_output(head: ClassifierHead, folder: str, config: dict[str, Any], sentence: dict[str, Any]) -> Head:
    """Sets the head's `output` from the config's problem type, or for one score, from its stated activation."""
    output = next((ours for ours, theirs in _PROBLEM_TYPES.items() if config.get("problem_type") == theirs), "")
    if head.labels:
        return dataclasses.replace(head, output=output)
    in_config = (config.get("sentence_transformers") or {}).get("activation_fn") or config.get(_OLD_ACTIVATION)
    stated = sentence.get("activation_fn") or in_config
    activation = sentence_files.activation_named(stated, folder) if stated else output
    if activation not in ("", "scores", "linear", "sigmoid"):
        raise InputError(f"{folder} puts {stated} on its score, which bert-tf lacks.")
    return dataclasses.replace(
        head, output="sigmoid" if activation == "sigmoid" else "", offers_sigmoid=not stated and output != "sigmoid"
    )


def _foreign_text(folder: str, config: BertConfig, sentence: dict[str, Any]) -> TextSettings:
    """Reads the maximum length and the prompts from other libraries' settings."""
    stated = optional_json(folder, TOKENIZER_CONFIG).get("model_max_length") or config.max_length
    length = sentence.get("max_seq_length") or (int(stated) if stated < config.max_length else None)
    prompts: dict[str, Any] = {
        "prompts": sentence.get("prompts") or None,
        "prompt_name": sentence.get("default_prompt_name"),
    }
    return TextSettings(length and min(length, config.max_length), **prompts)


def _own_head(own: dict[str, Any], found: Head) -> Head | None:
    """Returns the head that our key describes, or None if that does not match the head `found` in the weights.

    `transformers` copies our key unchanged when it trains another head on our model.
    """
    head = own_keys.read_head(own["head"])
    kind = HEADS[stored_name(head.task)]
    found_kind = HEADS[found.task]
    is_same_kind = (found_kind.architecture, found_kind.prefix) == (kind.architecture, kind.prefix)
    is_relabelled = kind.prefix == names.CLASSIFIER and len(head.labels) != len(found.labels)
    return head if is_same_kind and not is_relabelled else None


def _describe_from_own_key(
    config: dict[str, Any], shape: BertConfig, head: Head, found: Head, stated: TextSettings
) -> _Description:
    """`found` and `stated` are what the folder's other keys say, which are newer if `transformers` saved it."""
    text, task_settings = own_keys.read_text(config["bert_tf"]["text"])
    if _was_saved_by_transformers(config):
        if isinstance(head, ClassifierHead) and isinstance(found, ClassifierHead):
            head = dataclasses.replace(head, output=found.output)
        text = dataclasses.replace(text, max_seq_length=stated.max_seq_length or shape.max_length)
    return head, text, task_settings


def _describe_from_modules(
    folder: str, config: dict[str, Any], sentence: dict[str, Any], head: SentenceHead, text: TextSettings
) -> _Description:
    if not isinstance(head, SentenceClassifierHead):
        return dataclasses.replace(head, truncate_dim=sentence.get("truncate_dim") or 0), text, {}
    own = config.get("bert_tf", {})
    if not own.get("head", {}).get("reads_vector"):
        return _with_stated_output(head, folder, config, sentence), dataclasses.replace(text, text_pair=True), {}
    ours = vars(own_keys.read_head(own["head"]))
    classifier_fields = vars(ClassifierHead()).keys() - vars(Head("")).keys()
    stated = {name: ours[name] for name in ("prompt_tokens", *classifier_fields)}
    return dataclasses.replace(head, **stated), *own_keys.read_text(own["text"])


def _verify_checksums(folder: str, config: dict[str, Any], vocab: Vocab | None) -> None:
    own = config.get("bert_tf", {})
    checkpoint_crc = optional_json(folder, STATE).get("crc32c", {}).get(WEIGHTS) if own else None
    if checkpoint_crc is not None and checkpoint_crc != files.crc32c(os.path.join(folder, WEIGHTS)):
        raise InputError(
            f"{folder} is damaged. Name an earlier checkpoint, or resume the run, which falls back to one."
        )
    if _was_saved_by_transformers(config) or not (stated := own.get("checksums")):
        return
    present = [name for name in stated if _holds_weights(name) and files.is_file(os.path.join(folder, name))]
    found = _checksums(folder, vocab, present)
    if changed := [name for name in stated if found.get(name) != stated[name]]:
        raise InputError(
            f"{os.path.join(folder, changed[0])} is damaged or was changed. Copy it again. If you changed it on "
            f'purpose, delete "checksums" from {CONFIG}.'
        )


def read_config(path: str, is_handwritten: bool = False, quiet: bool = False) -> tuple[Bert, BertConfig]:
    """Reads a config file. If it `is_handwritten`, a key that looks misspelt is an error.

    Such a config has no weights to be checked against, so the key's default would apply unnoticed.
    """
    content = read_json_object(path)
    try:
        family = family_of(content.get("model_type", Bert.model_type))
        config = family.read_config(content)
        if content.get("add_cross_attention") or content.get("pruned_heads"):
            raise InputError("This model has cross-attention or pruned heads, which bert-tf lacks.")
        family_keys = {key: value for key, value in content.items() if key not in _KNOWN_KEYS}
        misspelt = [key for key in unknown_keys(family_keys, family.known_keys) if key.endswith("?)")]
        if is_handwritten and misspelt:
            raise InputError(f"These keys are unknown: {some(misspelt, 8)}. Correct or remove them.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not quiet:
        warn_of_unknown(content, {*family.known_keys, *_KNOWN_KEYS}, path)
    return family, config


def _custom_code_doubt(config: dict[str, Any], tensors: Arrays) -> str | None:
    """Returns a `StoredModel.doubt` for a model with custom code or weights, which we would run without them."""
    remedy = "so bert-tf would answer otherwise than they do. Fine-tune it, or pass `task=embedding`."
    if any(name.startswith("AutoModel") for name in config.get("auto_map") or ()):
        return f"runs code of its makers (auto_map), {remedy}"
    if unknown := sorted(name for name in tensors if not _KNOWN_WEIGHTS.match(name)):
        return f"has weights that only its makers' code uses ({some(unknown, 2)}), {remedy}"
    return None


def read_folder(folder: str, origin: str | None = None) -> StoredModel:
    try:
        return _read_folder(folder, origin)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"A JSON file in {folder} lacks a setting, or has one of the wrong kind ({error!r})."
        ) from error


def _read_folder(root: str, origin: str | None) -> StoredModel:
    listed = sentence_files.listed_modules(root)
    folder = sentence_files.encoder_folder(root, listed)
    if files.is_file(os.path.join(folder, TRAINED_PART)):
        raise InputError(f"{folder} holds only the part of a model that its run trains. Let that run finish.")
    path = os.path.join(folder, CONFIG)
    family, config = read_config(path)
    content = read_json_object(path)
    own = content.get("bert_tf", {})
    modules = sentence_files.read_modules(root, listed)
    sentence, kept = sentence_files.sentence_settings(root, folder, modules)
    kept[CONFIG] = unused_settings(content, {*_STALE_KEYS, *family.known_keys} - {*family.harmless_keys})
    kept[_SCORE] = {"problem_type": content["problem_type"]} if "problem_type" in content else {}
    kept[TOKENIZER_CONFIG] = unused_tokenizer_settings(folder)
    check_format_version(own.get("format_version"), FORMAT_VERSION, path)
    vocab, lower = read_tokenizer(
        folder, bool(sentence.get("do_lower_case")), content.get("tokenizer_class") or family.tokenizer_class
    )
    _verify_checksums(folder, content, vocab)
    tensors = _read_weights(folder, family, _architecture(content))
    text = _foreign_text(folder, config, sentence)
    task_settings: dict[str, Any] = {}
    ends_in_classifier = own.get("head", {}).get("reads_vector") or sentence.get("model_type") == "CrossEncoder"
    # The modules take precedence over our key, since sentence-transformers may have saved different ones.
    if modules:
        sentence_head, module_tensors = sentence_files.head_of_modules(modules, ends_in_classifier)
        tensors |= module_tensors
        text = dataclasses.replace(text, max_seq_length=text.max_seq_length or config.max_length)
        head, text, task_settings = _describe_from_modules(folder, content, sentence, sentence_head, text)
    else:
        head = _foreign_head(folder, content, tensors, sentence)
        if own and (own_head := _own_head(own, head)):
            head, text, task_settings = _describe_from_own_key(content, config, own_head, head, text)
    if isinstance(head, ClassifierHead) and not own:
        text = dataclasses.replace(text, library_pairs=True)
    head = dataclasses.replace(head, labels=_labels(content, len(head.labels)) or head.labels)
    if text.text_pair is None and is_entailment(head.labels):
        text = dataclasses.replace(text, text_pair=True)
    if vocab and len(vocab) < 0.9 * config.vocab_size:
        warn(f"{vocab.origin} has {len(vocab):,} tokens, but the model has {config.vocab_size:,}. It may be cut short.")
    step = own.get("global_step", 0)
    spec = ModelSpec(config, head, vocab, lower is not False, text, step, family.model_type, task_settings, kept)
    if own and files.is_file(rows_path := os.path.join(folder, TRAINED_ROWS)):
        spec = dataclasses.replace(spec, trained_rows=files.read_bytes(rows_path))
    is_as_we_saved_it = bool(own) and not _was_saved_by_transformers(content)
    if is_as_we_saved_it:
        spec = dataclasses.replace(spec, familiarity=read_familiarity(folder), base_model=own.get("base_model"))
    doubt = None if is_as_we_saved_it else _custom_code_doubt(content, tensors)
    return StoredModel(spec, tensors, origin or root, casing_is_known=lower is not None, doubt=doubt)
