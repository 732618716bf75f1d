"""A run's settings, in groups and in words."""

from collections.abc import Mapping
from typing import Any

from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.io.files import without_folders
from data_prep.options import Options

# A reader wants to know these options even where they were left at their defaults.
_TRAINING = (
    "recipe",
    "learning_rate",
    "learning_rates",
    "train_batch_size",
    "num_train_epochs",
    "num_train_steps",
    "warmup_proportion",
    "num_warmup_steps",
    "optimizer",
    "weight_decay",
    "random_seed",
)
_ACTIONS = ("do_train", "do_eval", "do_predict")  # The library sets these itself.
_MODEL = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    return value.origin if isinstance(value, StoredModel) else "(data in memory)"


def settings_of(spec: ModelSpec, trained_with: Mapping[str, Any], *options: Options) -> dict[str, dict[str, str]]:
    """`trained_with` is what the run stored when its training began, if it has trained."""
    given = {name: value for group in options for name, value in group.given(*group.declared()).items()}
    given = {name: value for name, value in given.items() if name not in _ACTIONS}
    paths = {name for group in options for name, option in group.declared().items() if option.is_path}
    given |= {name: without_folders(_in_words(given[name])) for name in paths & given.keys()}
    training = {name: trained_with[name] for name in _TRAINING if trained_with.get(name) not in (None, [])}
    if "num_train_epochs" in training:  # Then the steps follow from the epochs, and are stored as 0.
        training |= {"num_train_steps": None, "num_warmup_steps": None}
    if "learning_rates" in training:
        training["learning_rates"] = ", ".join(map(str, training["learning_rates"]))
        training["learning_rate"] = None
    model = {name: getattr(spec.config, name) for name in _MODEL}
    model |= {"do_lower_case": spec.do_lower_case, "max_seq_length": spec.text.max_seq_length}
    groups = {"Given to this run": dict(sorted(given.items())), "Training": training, "Model": model}
    return {
        heading: {name: _in_words(value) for name, value in group.items() if value is not None}
        for heading, group in groups.items()
        if group
    }
