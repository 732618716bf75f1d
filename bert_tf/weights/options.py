"""The options that say which model is meant."""

from typing import Any

from bert_tf.model.config import PRESETS
from data_prep.options import Options, Path, count, path, share, switch

SOURCES = "a hub name, a model folder, a run's output_dir, or a TF1 or Model Garden checkpoint"


class Named(Options):
    """Model"""

    model: Path = path(f"The model: {SOURCES}.")


class NamedOrExported(Named):
    """Model"""

    model: Path = path(f"The model: an export, {SOURCES}.")


class Vocabulary(Options):
    """Vocabulary"""

    vocab_file: Path = path("A vocab.txt, or any model that has one. Default: the model's own.")
    do_lower_case: bool | None = switch(
        None, "Lower-case the text and strip its accents. Default: as the model or vocabulary is."
    )


class ModelDetails(Vocabulary):
    """Model"""

    bert_config_file: Path = path(f"A config file, or one of {', '.join(PRESETS)}. Default: the model's own.")

    def config_changes(self) -> dict[str, Any]:
        return {}


class ModelChanges(ModelDetails):
    """Model"""

    num_hidden_layers: int | None = count(
        None, "Overrides the config's depth. Trained weights keep evenly spaced layers."
    )
    hidden_size: int | None = count(None, "Overrides its width.")
    num_attention_heads: int | None = count(None, "Overrides its number of heads.")
    intermediate_size: int | None = count(
        None, "Overrides its feed-forward width. Default with `hidden_size`: four times that."
    )
    dropout: float | None = share(None, "Overrides both of its dropout rates.")

    def config_changes(self) -> dict[str, Any]:
        changes = self.given("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "causal")
        if self.hidden_size:
            changes.setdefault("intermediate_size", 4 * self.hidden_size)
        if self.dropout is not None:
            changes |= {"hidden_dropout_prob": self.dropout, "attention_probs_dropout_prob": self.dropout}
        return changes
