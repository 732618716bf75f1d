"""The table of heads: how each task's head is known in a model's files."""

from typing import NamedTuple

from bert_tf.model import names
from data_prep.io.console import InputError


class HeadKind(NamedTuple):
    """`architecture` ends the model's class name in `transformers`, and `prefix` starts the head's weight names."""

    architecture: str
    prefix: str | None
    alias: str | None = None  # What users call the task, where that is not its stored name.


# By task. A model that does not name its task gets the first whose head it has.
HEADS = {
    "question_answering": HeadKind("ForQuestionAnswering", names.SPANS),
    "classification": HeadKind("ForSequenceClassification", names.CLASSIFIER),
    "entities": HeadKind("ForTokenClassification", names.CLASSIFIER),
    "multiple_choice": HeadKind("ForMultipleChoice", names.CLASSIFIER),
    "pretraining": HeadKind("ForPreTraining", names.MASKED_LM, alias="fill_mask"),
    "embedding": HeadKind("Model", None),
}
HEADLESS = "embedding"  # Any model can do this task.


def public_name(task: str) -> str:
    return HEADS[task].alias or task


def stored_name(task: str) -> str:
    for name, kind in HEADS.items():
        if task in (name, kind.alias):
            return name
    raise InputError(f"There is no task {task}. Choose from {', '.join(map(public_name, HEADS))}.")
