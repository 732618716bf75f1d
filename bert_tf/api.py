"""The library. Each function takes its command's flags as keywords, and gives the same results."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

from bert_tf import devices, launch, runtime
from bert_tf.keywords import keywords_of
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.embedding.options import EmbeddingOptions, Pooling
from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.options import Actions, FineTuning, Serving
from bert_tf.tasks.pretraining.options import MaskedWordOptions, PreTraining
from bert_tf.tasks.question_answering.options import Answering, SquadOptions
from bert_tf.training.options import Hardware
from bert_tf.weights.options import Named, Vocabulary
from bert_tf.weights.sources import open_vocab, settle_casing
from data_prep.options import Data, Path, like
from data_prep.pretraining.create import RecordOptions, write_pretraining_records

if TYPE_CHECKING:
    from bert_tf.predictor import Predictor

Model: TypeAlias = "str | os.PathLike[str] | Predictor | None"


class LoadOptions(Serving, Pooling, Answering):
    """Answers"""


class DataOptions(RecordOptions, Vocabulary):
    """Vocabulary"""

    vocab_file: Path = like(
        Vocabulary.vocab_file, help="A vocab.txt, or any model that has one (a hub name or a folder)."
    )


# These say what type checkers and help() show.
class _LoadArguments(LoadOptions, kw_only=False):
    model: str | os.PathLike[str]


class _TaskOptions(ClassificationOptions, SquadOptions, EntityOptions, EmbeddingOptions, MaskedWordOptions):
    max_seq_length: int = like(FineTuning.max_seq_length, help="Tokens in one sequence. 384 for questions.")


class _FineTuneArguments(_TaskOptions, kw_only=False):
    model: Model
    train: Data
    eval: Data = None
    task: str = "classification"


class _PretrainArguments(PreTraining):
    do_train: bool = like(PreTraining.do_train, default=True)
    do_eval: bool = like(PreTraining.do_eval, default=True)


def _stored(model: Any) -> Any:
    return model.stored() if hasattr(model, "stored") else model


@keywords_of(_LoadArguments, init_checkpoint="model", do_train="fine_tune")
def load(model: str | os.PathLike[str], **options: Any) -> "Predictor":
    """Opens a hub name, a model folder, a run's output_dir, a TF1 or Model Garden checkpoint, or an export.

    The task follows from its head, and task="embedding" gives sentence vectors from any model.
    """
    named, settings = Named(model=model), LoadOptions(**options)
    named.require("model")
    runtime.import_tensorflow()
    from bert_tf.predictor import Predictor

    devices.warn_of_unusable_gpu()
    return Predictor.open(named.model, settings)


@keywords_of(_FineTuneArguments, init_checkpoint="model", train_file="train", eval_file="eval", do_eval="eval")
def fine_tune(
    model: Model, train: Data, *, eval: Data = None, task: str = "classification", **options: Any
) -> "Predictor":
    """Trains a model for a task, and returns it with its scores.

    `model` is anything that `load` opens or returns, or None with bert_config_file for random weights.
    `train` and `eval` are each a path, a data frame, or any iterable of dicts.
    With an output_dir the run leaves its files there, and resumes when it is called again.
    """
    options["teacher"] = _stored(options.get("teacher"))
    hardware = Hardware(**{name: options[name] for name in Hardware.declared() if name in options})
    launch.start_tensorflow(hardware)
    from bert_tf.predictor import Predictor
    from bert_tf.tasks.loading import load_task

    actions = Actions(
        init_checkpoint=_stored(model), train_file=train, eval_file=eval, do_train=True, do_eval=eval is not None
    )
    settings = load_task(task).options(**options)
    return Predictor.trained(launch.run_task(task, actions, settings))


@keywords_of(_PretrainArguments)
def pretrain(**options: Any) -> "Predictor":
    """Pre-trains on the records of `create_pretraining_data`, and returns the model with its scores."""
    options["init_checkpoint"] = _stored(options.get("init_checkpoint"))
    settings = _PretrainArguments(**options)
    result = launch.run_pretraining(settings)
    from bert_tf.predictor import Predictor

    return Predictor.trained(result)


def write_records(options: DataOptions) -> list[str]:
    options.require("input_file", "output_file", "vocab_file")
    vocab, stated_casing = open_vocab(options.vocab_file)
    return write_pretraining_records(options, vocab, settle_casing(options.do_lower_case, stated_casing, vocab))


@keywords_of(DataOptions)
def create_pretraining_data(**options: Any) -> list[str]:
    """Turns text into masked, sentence-paired TFRecords, and returns their paths.

    input_file may also be a data frame or an iterable of dicts, with a document in each "text".
    """
    return write_records(DataOptions(**options))
