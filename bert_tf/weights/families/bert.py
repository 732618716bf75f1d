"""BERT's config keys, class names and weight names. Other families state how they differ."""

import re
from typing import Any

from bert_tf.model import names
from bert_tf.model.config import BertConfig
from bert_tf.weights.heads import HEADS, PreTrainingHead, SentenceHead
from bert_tf.weights.stored import Arrays, ModelSpec
from data_prep.io.console import InputError

Renames = tuple[tuple[str, str], ...]  # Each pair is (ours, theirs). They apply in order.

_NON_BERT_FIELDS = """
    first_position embedding_size relative_buckets pooler_act causal embedding_dropout position_buckets
    global_rope_theta local_rope_theta attention_pattern local_attention pre_norm gated no_biases shared_head
    classifier_pooling
""".split()


def require_usual(values: dict[str, Any], usual: dict[str, Any]) -> None:
    """Refuses any setting whose value is not the `usual` one, which is the only one that we implement."""
    for key, value in usual.items():
        if values.get(key) not in (None, value):
            raise InputError(f"{key} is {values[key]}, but bert-tf has only {value}.")


class Bert:
    model_type = "bert"
    class_name = "Bert"
    prefix = "bert"
    tokenizer_class: str | None = None  # `transformers` uses this class where no file names one. None is BERT's.
    needs_tokenizer_json = False  # Whether `transformers` reads the family's tokenizer only from a tokenizer.json.
    has_masked_lm = has_next_sentence = has_causal = True
    config_keys: Renames = ()
    defaults: tuple[tuple[str, Any], ...] = ()  # These values apply to keys that a config leaves out.
    conventions: tuple[tuple[str, Any], ...] = ()  # The family fixes these fields of `BertConfig`.
    followed_keys: tuple[str, ...] = ()  # The family's `read_config` handles these keys itself.
    derived_fields: tuple[str, ...] = ()  # Its `read_config` computes these fields of `BertConfig`.
    harmless_keys: tuple[str, ...] = ()  # These keys need no warning, and are saved back as they came.
    weight_names: Renames = ()
    head_names: tuple[tuple[str, Renames], ...] = ()  # Each applies to the architectures whose name has that ending.

    @property
    def known_keys(self) -> set[str]:
        own = BertConfig().to_dict().keys() - {*_NON_BERT_FIELDS, *dict(self.config_keys)}
        return {
            *own,
            *dict(self.config_keys).values(),
            *self.followed_keys,
            *self.harmless_keys,
            "causal",
            "is_decoder",
        }

    def read_config(self, values: dict[str, Any]) -> BertConfig:
        values = dict(self.defaults) | {key: value for key, value in values.items() if value is not None}
        renamed = {ours: values[theirs] for ours, theirs in self.config_keys if theirs in values}
        # Another family's key, such as `gated`, gets a warning as unknown, and must not change this model.
        foreign = set(_NON_BERT_FIELDS) - {"causal", *self.derived_fields}
        values = {key: value for key, value in values.items() if key not in foreign} | renamed
        if "model_type" in values:
            values["model_type"] = Bert.model_type
        return BertConfig.from_dict(values | dict(self.conventions))

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        keys = dict(self.config_keys)
        fixed = dict(self.conventions)
        values = {
            keys.get(name, name): value
            for name, value in config.to_dict().items()
            if value is not None and name not in fixed and (name in keys or name not in _NON_BERT_FIELDS)
        }
        return values | {"model_type": self.model_type, "is_decoder": config.causal}

    def architecture(self, spec: ModelSpec) -> str:
        if isinstance(spec.head, SentenceHead):  # Any classifier on it is a module of sentence-transformers.
            return f"{self.class_name}Model"
        if not isinstance(spec.head, PreTrainingHead) or spec.head.next_sentence:
            return self.class_name + HEADS[spec.head.task].architecture
        return self.class_name + ("LMHeadModel" if spec.config.causal else "ForMaskedLM")

    def check_head(self, spec: ModelSpec) -> None:
        if spec.config.causal and not self.has_causal:
            raise InputError(f"A {self.model_type} model cannot be left-to-right here. Leave out `causal`.")
        if not isinstance(spec.head, PreTrainingHead):
            return
        if not self.has_masked_lm:
            raise InputError(f"A {self.model_type} model has no masked-LM head. Fine-tune it as it is.")
        if spec.head.next_sentence and not self.has_next_sentence:
            raise InputError(f"A {self.model_type} model has no next-sentence head. Leave out `next_sentence`.")

    def _renames(self, architecture: str) -> list[tuple[str, str]]:
        head_renames = [pair for ending, pairs in self.head_names if architecture.endswith(ending) for pair in pairs]
        return [*head_renames, *self.weight_names, (f"^{names.ENCODER}.", f"^{self.prefix}.")]

    def read_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        renames = [(theirs, ours) for ours, theirs in reversed(self._renames(architecture))]
        ours = {}
        if self.prefix != names.ENCODER and any(name.startswith(names.BLOCKS) for name in tensors):
            raise InputError(f"The model_type {self.model_type} does not fit these weights, which are BERT's.")
        for name, tensor in tensors.items():
            # An encoder that was saved without a head has no prefix.
            name = re.sub(r"^(embeddings|encoder|transformer|pooler)", rf"{self.prefix}.\1", name)
            name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
            ours[_renamed(name, renames)] = tensor
        return ours

    def write_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        return {_renamed(name, self._renames(architecture)): tensor for name, tensor in tensors.items()}


def _renamed(name: str, renames: list[tuple[str, str]]) -> str:
    """Applies the replacements in order. A ^ in them stands for the start of the name."""
    name = f"^{name}"
    for old, new in renames:
        name = name.replace(old, new)
    return name.removeprefix("^")
