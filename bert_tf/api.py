"""The library's functions. Each takes its command's flags as keywords, and gives the same results."""

import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bert_tf import launch
from bert_tf.arguments import (
    DataArguments,
    FineTuneArguments,
    LoadArguments,
    LoadedModel,
    LoadOptions,
    Model,
    PretrainArguments,
    task_options,
)
from bert_tf.keywords import keywords_of
from bert_tf.predictor import Predictor
from bert_tf.pretraining_data import DataOptions, write_records
from bert_tf.tasks.embedding.options import EmbeddingOptions
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.options import Actions, Outputs, Search, Serving
from bert_tf.training.options import Callback, Hardware, ProgressReport
from bert_tf.weights.options import Named
from data_prep.io.console import InputError
from data_prep.options import Data, PathLike

if TYPE_CHECKING:
    from bert_tf.training.train import Result


def _stored(model: Any) -> Any:
    return model.stored() if isinstance(model, LoadedModel) else model


def _with_history(callbacks: Sequence[Callback] | None) -> tuple[list[ProgressReport], list[Callback]]:
    """Returns an empty history, and the callbacks with one more that appends each report to it."""
    if not isinstance(callbacks, Sequence | None) or not all(map(callable, callbacks or ())):
        raise InputError("callbacks must be a list of functions, each of which takes one report.")
    history: list[ProgressReport] = []
    return history, [history.append, *(callbacks or ())]


def _predictor_of(result: "Result", history: list[ProgressReport]) -> Predictor:
    gc.collect()  # The run's graphs have reference cycles, which would keep their large weights alive for a long time.
    predictor = Predictor.of_stored(result.model, Serving())
    predictor.scores, predictor.history = result.scores, history
    return predictor


@keywords_of(LoadArguments, init_checkpoint="model", do_train="fine_tune")
def load(model: PathLike, **options: Any) -> Predictor:
    """Opens a model. Its task follows from its head, and task="embedding" gives sentence vectors from any model.

    Args:
        model: A hub name, a model folder, a run's output_dir, a TF1 or Model Garden checkpoint, or an export.

    Example:
        model = bert_tf.load("dslim/bert-base-NER")
        model.predict("Ada flew to Lisbon.")
    """
    named = Named(model=model)
    settings = LoadOptions(**options)
    named.require("model")
    return Predictor.open(named.model, settings)


@keywords_of(FineTuneArguments, init_checkpoint="model", train_file="train", eval_file="eval", do_eval="eval")
def fine_tune(
    model: Model | None,
    train: Data,
    *,
    eval: Data | None = None,
    task: str = "classification",
    callbacks: Sequence[Callback] = (),
    **options: Any,
) -> Predictor:
    """Trains a model for a task, and returns it with its scores.

    With an output_dir the run leaves its files there, and resumes when it is called again.

    Args:
        model: Anything that `load` opens or returns, or None with bert_config_file for random weights.
        train: The examples to learn from: a path, a data frame, or any iterable of dicts.
        eval: The examples to score, in the same forms.
        task: classification, question_answering, entities, multiple_choice, embedding or fill_mask.
        callbacks: Functions that are each called with every progress report, a dict.

    Example:
        model = bert_tf.fine_tune("sentence-transformers/all-MiniLM-L6-v2", "reviews.csv")
        model.scores["eval_accuracy"]
    """
    history, callbacks = _with_history(callbacks)
    options["teacher"] = _stored(options.get("teacher"))
    hardware = Hardware(**{name: options[name] for name in Hardware.declared() if name in options})
    launch.start_tensorflow(hardware)
    actions = Actions(
        init_checkpoint=_stored(model), train_file=train, eval_file=eval, do_train=True, do_eval=eval is not None
    )
    settings = task_options(task, options)
    if isinstance(settings, EmbeddingOptions) and settings.corpus is not None:
        from bert_tf.search.tuning import tune  # Few runs need the search package.

        return _predictor_of(tune(actions, settings, callbacks), history)
    return _predictor_of(launch.run_task(task, actions, settings, callbacks), history)


def cross_validate(model: Model, table: Data, task: str, **options: Any) -> Grades:
    """Grades each row with a model that was trained on the other folds. It takes `fine_tune`'s options."""
    settings = task_options(task, options)
    unused = "teacher", "eval_fraction", "few_shot", "calibrate", "min_precision", "tune_thresholds"
    if given := settings.given(*unused, *Search.declared(), *Outputs.declared()):
        raise InputError(f"Cross-validation keeps no model, so it takes no `{next(iter(given))}`.")
    actions = Actions(init_checkpoint=_stored(model), train_file=table, do_train=True)
    return launch.run_cross_validation(task, actions, settings)


@keywords_of(PretrainArguments)
def pretrain(*, callbacks: Sequence[Callback] = (), **options: Any) -> Predictor:
    """Pre-trains on the records of `create_pretraining_data`, and returns the model with its scores.

    Args:
        callbacks: Functions that are each called with every progress report, a dict.

    Example:
        model = bert_tf.pretrain(input_file="records", bert_config_file="tiny", num_train_epochs=3)
        model.predict("A [MASK] film.")
    """
    history, callbacks = _with_history(callbacks)
    options["init_checkpoint"] = _stored(options.get("init_checkpoint"))
    return _predictor_of(launch.run_pretraining(PretrainArguments(**options), callbacks), history)


@keywords_of(DataArguments)
def create_pretraining_data(**options: Any) -> list[str]:
    """Turns text into masked, sentence-paired TFRecords, and returns their paths.

    input_file may also be a data frame or an iterable of dicts, with a document in each "text".

    Example:
        bert_tf.create_pretraining_data(input_file="texts/", output_file="records", vocab_file="vocab.txt")
    """
    return write_records(DataOptions(**options))
