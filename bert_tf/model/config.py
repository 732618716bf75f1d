"""A model's configuration: the encoder's shape, and the head on top of it."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from data_prep.io.console import InputError
from data_prep.io.text_files import read_json_object

GELU_ERF, GELU_TANH = "gelu", "gelu_pytorch_tanh"
_ACTIVATIONS = (GELU_ERF, GELU_TANH, "relu", "tanh", "silu")
_ACTIVATION_ALIASES = {"gelu_new": GELU_TANH, "gelu_fast": GELU_TANH, "gelu_python": GELU_ERF, "swish": "silu"}
GLOBAL, LOCAL = "G", "L"

# (layers, hidden size). Each head is 64 wide, and the feed-forward layer is four times the hidden size.
PRESETS = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}


def activation_named(name: str) -> str:
    if (name := _ACTIVATION_ALIASES.get(name, name)) not in _ACTIVATIONS:
        raise InputError(f"The activation must be one of {', '.join(_ACTIVATIONS)}, not {name!r}.")
    return name


@dataclass(frozen=True)
class BertConfig:
    """The encoder's shape. The defaults are BERT-Base. `hidden_act` is spelled as in `transformers`."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = GELU_ERF
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    causal: bool = False
    pad_token_id: int = 0
    first_position: int = 0
    embedding_size: int = 0  # 0 means hidden_size.
    relative_buckets: int = 0  # A learned attention bias has this many distance buckets.
    pooler_act: str | None = None  # Default: tanh.
    classifier_dropout: float | None = None  # Default: hidden_dropout_prob.
    embedding_dropout: float | None = None  # Default: hidden_dropout_prob.
    position_buckets: int = 0  # Disentangled attention has this many distance buckets in each direction.
    global_rope_theta: float | None = None  # The base of the rotary position embeddings' frequencies.
    local_rope_theta: float | None = None
    attention_pattern: str = ""  # GLOBAL or LOCAL for each layer, repeated as needed.
    local_attention: int = 0  # A local layer sees half this many tokens each way.
    pre_norm: bool = False
    gated: bool = False  # Whether the feed-forward part is a gated linear unit.
    no_biases: bool = False
    shared_head: bool = False  # Whether the pooler ends in a LayerNorm, and every head reads its output.
    classifier_pooling: str | None = None  # "mean", or by default the first token.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            least = 1 if field.default and field.name != "type_vocab_size" else 0
            if field.type is int and not (isinstance(value, int) and value >= least):
                raise InputError(f"{field.name} must be a whole number of at least {least}, not {value!r}.")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise InputError(f"{field.name} must be at least 0 and below 1, not {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})."
            )
        if self.hidden_act not in _ACTIVATIONS:
            raise InputError(f"hidden_act must be one of {', '.join(_ACTIVATIONS)}, not {self.hidden_act!r}.")
        if self.classifier_pooling not in (None, "cls", "mean"):
            raise InputError(f"classifier_pooling must be cls or mean, not {self.classifier_pooling!r}.")

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def has_biases(self) -> bool:
        return not self.no_biases

    @property
    def has_position_table(self) -> bool:
        return not (self.position_buckets or self.global_rope_theta)

    def window_of(self, layer: int) -> int:
        """Returns how many tokens that layer attends to on each side, or 0 for global attention."""
        pattern = self.attention_pattern or GLOBAL
        return self.local_attention // 2 if pattern[layer % len(pattern)] == LOCAL else 0

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "BertConfig":
        """One of the published sizes.

        Args:
            name: tiny, mini, small, medium, base or large.
            changes: Any fields to change.

        Example:
            BertConfig.preset("tiny", vocab_size=8000)
        """
        if name not in PRESETS:
            raise InputError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        layers, width = PRESETS[name]
        shape = {"hidden_size": width, "num_attention_heads": width // 64, "intermediate_size": 4 * width}
        return cls(**{"num_hidden_layers": layers, **shape, **changes})

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "BertConfig":
        """A config from its keys. Those that do not describe the encoder are ignored.

        Args:
            values: A Hugging Face config, where "gelu" is erf, or a Google one, where it is tanh.

        Example:
            BertConfig.from_dict({"hidden_size": 128, "num_attention_heads": 2})
        """
        kind = values.get("model_type", "bert")
        if kind != "bert" or values.get("position_embedding_type", "absolute") != "absolute":
            kind = kind if kind != "bert" else "relative-position"
            raise InputError(f"This describes a {kind} model, which is not BERT's config.")
        if "hidden_size" not in values:
            raise InputError("This is not a BERT config: it has no hidden_size.")
        known = {
            field.name: values[field.name] for field in dataclasses.fields(cls) if values.get(field.name) is not None
        }
        activation = str(known.get("hidden_act", "gelu"))
        if activation == "gelu" and not {"model_type", "layer_norm_eps", "architectures"} & values.keys():
            activation = GELU_TANH
        known["hidden_act"] = _ACTIVATION_ALIASES.get(activation, activation)
        return cls(**{"causal": bool(values.get("is_decoder")), **known})

    @classmethod
    def from_json_file(cls, path: str | os.PathLike[str]) -> "BertConfig":
        """A config from a file.

        Args:
            path: A file with the keys that `from_dict` takes.

        Example:
            BertConfig.from_json_file("bert_config.json")
        """
        values = read_json_object(os.fspath(path))
        try:
            return cls.from_dict(values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """All fields by name, so that `BertConfig.from_dict(config.to_dict()) == config`."""
        return dataclasses.asdict(self)


# Each row of the paper's Table 7 reads this slice of the hidden states, in which index 0 is the embeddings.
FROZEN_FEATURES = {
    "embeddings": slice(0, 1),
    "second_to_last": slice(-2, -1),
    "last": slice(-1, None),
    "weighted_last_four": slice(-4, None),
    "concat_last_four": slice(-4, None),
    "weighted_all": slice(1, None),
}


@dataclass(frozen=True)
class Head:
    """Describes the head for a `task`. A subclass adds the fields that only its kind of head has."""

    task: str
    labels: tuple[str, ...] = ()
    bilstm_layers: int = 0
    bilstm_size: int = 768
    frozen_features: str | None = None

    @property
    def num_outputs(self) -> int:
        return max(len(self.labels), 1)
