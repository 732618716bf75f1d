"""BERT's config keys, class names and weight names. Other families state how they differ."""

import re
from typing import Any

from bert_tf.model import names
from bert_tf.model.config import BertConfig
from bert_tf.weights.heads import HEADS, PreTrainingHead, SentenceHead
from bert_tf.weights.stored import Arrays, ModelSpec
from data_prep.io.console import InputError

Renames = tuple[tuple[str, str], ...]  # (ours, theirs), applied in order.

_NOT_BERTS = """
    first_position embedding_size relative_buckets pooler_act causal embedding_dropout position_buckets
    global_rope_theta local_rope_theta attention_pattern local_attention pre_norm gated no_biases shared_head
    classifier_pooling
""".split()


def require_usual(values: dict[str, Any], usual: dict[str, Any]) -> None:
    """Refuses, by its name, a setting that has another value than the only one that we compute."""
    for key, value in usual.items():
        if values.get(key) not in (None, value):
            raise InputError(f"{key} is {values[key]}, but bert-tf has only {value}.")


class Bert:
    model_type, class_name, prefix = "bert", "Bert", "bert"
    tokenizer_class: str | None = None  # What `transformers` takes where no file names one. None is BERT's.
    has_masked_lm = has_next_sentence = has_causal = True
    config_keys: Renames = ()
    defaults: tuple[tuple[str, Any], ...] = ()  # Of keys that a config may leave out.
    conventions: tuple[tuple[str, Any], ...] = ()  # Fields of ours that the family fixes.
    followed_keys: tuple[str, ...] = ()  # By the family's own code.
    derived_fields: tuple[str, ...] = ()  # Of ours, which that code works out.
    harmless_keys: tuple[str, ...] = ()
    weight_names: Renames = ()
    head_names: tuple[tuple[str, Renames], ...] = ()  # For the architectures that end so.

    @property
    def known_keys(self) -> set[str]:
        own = BertConfig().to_dict().keys() - {*_NOT_BERTS, *dict(self.config_keys)}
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
        # Another family's key, such as a `gated`, is warned of as unknown, and must not change this one.
        foreign = set(_NOT_BERTS) - {"causal", *self.derived_fields}
        values = {key: value for key, value in values.items() if key not in foreign} | renamed
        if "model_type" in values:
            values["model_type"] = Bert.model_type
        return BertConfig.from_dict(values | dict(self.conventions))

    def write_config(self, config: BertConfig) -> dict[str, Any]:
        keys, fixed = dict(self.config_keys), dict(self.conventions)
        values = {
            keys.get(name, name): value
            for name, value in config.to_dict().items()
            if value is not None and name not in fixed and (name in keys or name not in _NOT_BERTS)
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
        of_head = [pair for ending, pairs in self.head_names if architecture.endswith(ending) for pair in pairs]
        return [*of_head, *self.weight_names, (f"^{names.ENCODER}.", f"^{self.prefix}.")]

    def read_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        renames = [(theirs, ours) for ours, theirs in reversed(self._renames(architecture))]
        ours = {}
        if self.prefix != names.ENCODER and any(name.startswith(names.BLOCKS) for name in tensors):
            raise InputError(f"The model_type {self.model_type} does not fit these weights, which are BERT's.")
        for name, tensor in tensors.items():
            name = re.sub(r"^(embeddings|encoder|transformer|pooler)", rf"{self.prefix}.\1", name)  # A bare encoder.
            name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
            ours[_renamed(name, renames)] = tensor
        return ours

    def write_tensors(self, tensors: Arrays, architecture: str) -> Arrays:
        return {_renamed(name, self._renames(architecture)): tensor for name, tensor in tensors.items()}


def _renamed(name: str, renames: list[tuple[str, str]]) -> str:
    """A ^ stands for the start of the name."""
    name = f"^{name}"
    for old, new in renames:
        name = name.replace(old, new)
    return name.removeprefix("^")
