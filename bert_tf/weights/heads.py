"""The table of heads: how each task's head is described in a model's files, ours and other libraries'."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bert_tf.model import names
from bert_tf.model.config import Head
from data_prep.io.console import InputError

HEADLESS = "embedding"  # Any model can do this task.
LAYER_NORM = "layer_norm"
# In an `input_mask`, this value marks the tokens to pool. A graph can then skip a prompt that it was not built for.
POOLED = 2
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@dataclass(frozen=True)
class PreTrainingHead(Head):
    task: str = "pretraining"
    next_sentence: bool = True


@dataclass(frozen=True)
class ClassifierHead(Head):
    """A classifier with no `labels` gives one score. `output` is "sigmoid" or "scores" where it is not a softmax.

    A regression head knows the `means` and `deviations` of its training labels. While it trains, its weights give
    standardized numbers. A finished model's weights give the labels' own units.
    """

    task: str = "classification"
    output: str = ""
    offers_sigmoid: bool = False  # Whether answers add the sigmoid of a published score that states no activation.
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    is_standardized: bool = False
    gives_vector: bool = False  # Whether the model also outputs the head's input, and answers have a confidence.


@dataclass(frozen=True)
class SentenceHead(Head):
    """Concatenates the `pooling` modes, which + separates, and passes the result through the `projections`."""

    task: str = HEADLESS
    pooling: str = "cls"
    normalize: bool = False
    projections: tuple[tuple[int, str], ...] = ()  # Each is a width, and a dense layer's activation or LAYER_NORM.
    skips_prompt: bool = False  # Whether pooling leaves out the first `prompt_tokens`.
    prompt_tokens: int = 0
    truncate_dim: int = 0  # If set, the last step keeps only this many of a vector's dimensions.

    @property
    def has_known_pooling(self) -> bool:
        return set(self.pooling.split("+")) <= set(POOLINGS)


@dataclass(frozen=True)
class SentenceClassifierHead(SentenceHead, ClassifierHead):
    """A classifier that reads a sentence encoder's vector, and not BERT's pooler."""

    task: str = "classification"
    reads_vector: bool = True


def _pooling_fields(head: SentenceHead) -> dict[str, Any]:
    return {name: getattr(head, name) for name in vars(SentenceHead()) if name not in ("task", "labels")}


def sentence_part(head: SentenceHead) -> SentenceHead:
    """Returns the head without any classifier on top."""
    return SentenceHead(**_pooling_fields(head))


def classifier_on(head: SentenceHead, labels: tuple[str, ...]) -> SentenceClassifierHead:
    return replace(SentenceClassifierHead(labels=labels, **_pooling_fields(head)), truncate_dim=0)


class HeadKind(NamedTuple):
    """`architecture` ends the model's class name in `transformers`, and `prefix` starts the head's weight names."""

    architecture: str
    prefix: str | None
    head_class: type[Head] = Head
    alias: str | None = None  # What users call the task, where that is not its stored name.


# A model that does not name its task gets the first task here whose head it has.
HEADS = {
    "question_answering": HeadKind("ForQuestionAnswering", names.SPANS),
    "classification": HeadKind("ForSequenceClassification", names.CLASSIFIER, ClassifierHead),
    "entities": HeadKind("ForTokenClassification", names.CLASSIFIER),
    "multiple_choice": HeadKind("ForMultipleChoice", names.CLASSIFIER),
    "pretraining": HeadKind("ForPreTraining", names.MASKED_LM, PreTrainingHead, alias="fill_mask"),
    HEADLESS: HeadKind("Model", None, SentenceHead),
}


def new_head(task: str, **fields: Any) -> Head:
    return HEADS[task].head_class(task, **fields)


def public_name(task: str) -> str:
    return HEADS[task].alias or task


def stored_name(task: str) -> str:
    for name, kind in HEADS.items():
        if task in (name, kind.alias):
            return name
    raise InputError(f"There is no task {task}. Choose from {', '.join(map(public_name, HEADS))}.")
