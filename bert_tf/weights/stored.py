"""A model as it is stored, whatever the format: its description and its tensors."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np

from bert_tf.model import names
from bert_tf.model.config import BertConfig, Head
from bert_tf.weights.familiarity import Familiarity
from bert_tf.weights.heads import HEADS, PreTrainingHead, SentenceHead, new_head
from data_prep.io.console import InputError
from data_prep.text.tokenizer import Tokenizer, tokenizer_for
from data_prep.text.vocab import Vocab

Arrays = dict[str, np.ndarray]  # Names and layouts follow `transformers`: a dense weight is [outputs, inputs].
IN_MEMORY = "The model"  # This is the `origin` of a model that no folder holds. Most messages begin with it.
H = TypeVar("H", bound=Head)
S = TypeVar("S")


@dataclass(frozen=True)
class TextSettings:
    """How any task reads text, so that serving repeats what training did. None means unknown."""

    max_seq_length: int | None = None
    text_pair: bool | None = None
    prompts: dict[str, str] | None = None
    prompt_name: str | None = None  # The prompt that goes before every text.
    library_pairs: bool | None = None  # Whether pairs are laid out as `tokenizers` does it, not as the original.
    text_columns: list[str] | None = None  # The inputs of a model that joins several columns into its text.

    @property
    def prompt(self) -> str:
        prompts = self.prompts or {}
        if self.prompt_name is not None and self.prompt_name not in prompts:
            raise InputError(
                f"`prompt_name` is {self.prompt_name}, but the model has {', '.join(prompts) or 'no prompts'}."
            )
        return prompts.get(self.prompt_name or "", "")


@dataclass(frozen=True)
class ModelSpec:
    """Everything about a model but its weights.

    `task_settings` holds the fields of the task's own class of settings, which `settings` gives back.
    `kept` holds, by file name, the settings of a source folder that we do not use. Saving writes them back.
    `trained_rows` has a hash of each text that trained the head or chose a setting. It is empty if that is unknown.
    `base_model` is the hub model that its training began from, as NAME@REVISION.
    """

    config: BertConfig
    head: Head
    vocab: Vocab | None = None
    do_lower_case: bool = True
    text: TextSettings = field(default_factory=TextSettings)
    global_step: int = 0
    family: str = "bert"
    task_settings: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, dict[str, Any]] = field(default_factory=dict)
    trained_rows: bytes = field(default=b"", repr=False)
    familiarity: Familiarity | None = field(default=None, repr=False)
    base_model: str | None = None

    def head_as(self, kind: type[H]) -> H:
        """Returns the head if it is of that kind, and else a head with that kind's defaults."""
        return self.head if isinstance(self.head, kind) else kind()  # type: ignore[call-arg]

    def settings(self, kind: type[S]) -> S:
        names = {each.name for each in fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: value for name, value in self.task_settings.items() if name in names})

    def with_settings(self, kind: type, **changes: Any) -> "ModelSpec":
        return replace(self, task_settings=asdict(replace(self.settings(kind), **changes)))

    def with_text(self, **settings: Any) -> "ModelSpec":
        return replace(self, text=replace(self.text, **settings))

    def with_head(self, **settings: Any) -> "ModelSpec":
        return replace(self, head=replace(self.head, **settings))

    def required_vocab(self) -> Vocab:
        if self.vocab is None:
            raise InputError("The model comes with no vocab.txt. Name its vocabulary with `vocab_file`.")
        self.vocab.check()
        return self.vocab

    def tokenizer(self) -> Tokenizer:
        return tokenizer_for(self.required_vocab(), self.do_lower_case)

    def check_takes_pairs(self) -> None:
        if self.config.type_vocab_size == 1 and self.required_vocab().template.second_segment:
            raise InputError("This task reads pairs of texts, but the model has only one segment (type_vocab_size).")

    def check_length(self, length: int, of: str = "`max_seq_length`") -> None:
        if length > self.config.max_length:
            raise InputError(
                f"{of} is {length}, but the model has only {self.config.max_length} positions "
                "(max_position_embeddings). Use a shorter `max_seq_length`."
            )


@dataclass(frozen=True)
class StoredModel:
    """`tensors` is empty for a model that starts from random weights. `origin` names it in messages."""

    spec: ModelSpec
    tensors: Arrays
    origin: str
    casing_is_known: bool = True
    revision: str | None = None  # The commit of a hub model.
    length_is_known: bool = True  # This is False where `max_seq_length` is only the default for inference.
    doubt: str | None = None  # This says why its answers would be wrong. Training may still start from it.

    @property
    def hub_name(self) -> str | None:
        return self.revision and f"{self.origin.partition('@')[0]}@{self.revision}"

    @property
    def is_sentence_encoder(self) -> bool:
        """A published bare encoder gets a `SentenceHead` too, but does not state how many tokens it reads."""
        return isinstance(self.spec.head, SentenceHead) and bool(self.spec.text.max_seq_length) and self.length_is_known

    def check_may_answer(self) -> None:
        if self.doubt:
            raise InputError(f"{self.origin} {self.doubt}")


def unnamed_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count)) if count > 1 else ()


def head_of_tensors(tensors: Arrays, architecture: str = "") -> Head:
    """Infers a checkpoint's head from its weight names. The `architecture` decides among heads that share them."""
    fitting = [
        task for task, row in HEADS.items() if row.prefix and any(name.startswith(row.prefix) for name in tensors)
    ]
    named = [task for task in fitting if architecture.endswith(HEADS[task].architecture)]
    if not fitting:
        return SentenceHead()
    task = (named or fitting)[0]
    if HEADS[task].prefix == names.MASKED_LM:
        return PreTrainingHead(next_sentence=f"{names.NEXT_SENTENCE}weight" in tensors)
    outputs = len(tensors.get(f"{names.CLASSIFIER}weight", ())) if HEADS[task].prefix == names.CLASSIFIER else 0
    return new_head(task, labels=unnamed_labels(outputs))
