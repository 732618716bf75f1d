"""The arguments of the public functions, as type checkers and `help()` see them."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from bert_tf.inference.options import Exporting, Running
from bert_tf.keywords import Sections
from bert_tf.pretraining_data import DataOptions
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.embedding.options import EmbeddingOptions, Pooling
from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Distillation, FineTuning, PartialFineTuning, Search, Serving
from bert_tf.tasks.pretraining.options import MaskedWordOptions, PreTraining
from bert_tf.tasks.question_answering.options import Answering, SquadOptions
from bert_tf.training.options import Cadence, Callback, Updates
from bert_tf.weights.heads import HEADS, public_name
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.fields import Selection
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError
from data_prep.io.sources import Reading
from data_prep.options import Accepts, Data, Options, PathLike, Verbosity, count, like


def _options_by_task() -> dict[str, type[FineTuning]]:
    return {public_name(task): load_reader(task).options_class for task in HEADS}


def task_options(task: str, options: dict[str, Any]) -> FineTuning:
    group = load_reader(task).options_class
    for name in options.keys() - group.declared().keys():
        if owners := [owner for owner, other in _options_by_task().items() if name in other.declared()]:
            raise InputError(f"There is no option {name} for this task. It is for `task={owners[0]}`.")
    return group(**options)


@runtime_checkable
class LoadedModel(Protocol):
    """Stands for a `Predictor`, which this lower layer cannot import."""

    def stored(self) -> StoredModel: ...


Model: TypeAlias = PathLike | LoadedModel


class ServingOptions(Serving, Pooling, Answering):
    """Answers"""


class LoadOptions(ServingOptions, Running):
    """Answers"""


class Batching(Options):
    """Speed"""

    batch_size: int | None = count(None, "Sequences that the model reads at once. Default: what suits its runtime.")


class TableOptions(ColumnNames, Reading, Selection):
    """Your table's labels"""

    label_separator: str | None = like(ClassificationOptions.label_separator)
    skip_labels: str | None = like(
        ClassificationOptions.skip_labels, help="Leaves out the rows or spans with these labels, separated by commas."
    )
    keep_labels: str | None = like(ClassificationOptions.keep_labels)
    word_column: int | None = like(EntityOptions.word_column)
    tag_column: int | None = like(EntityOptions.tag_column)


class DataArguments(DataOptions, Verbosity):
    pass


class LoadArguments(LoadOptions, Verbosity, kw_only=False):
    model: PathLike


# Type checkers need the tasks' options as base classes. A run takes its task's own class from `task_options`.
class AnyTask(ClassificationOptions, SquadOptions, EntityOptions, EmbeddingOptions, MaskedWordOptions):
    """Fine-tuning"""

    max_seq_length: int = like(FineTuning.max_seq_length)
    teacher: Accepts[Model] = like(Distillation.teacher)  # type: ignore[assignment]

    @classmethod
    def sections(cls) -> Sections:
        """Lists the options that all tasks share, and then each task's own."""
        sections, shared = FineTuning.sections(), FineTuning.declared()
        for task, group in _options_by_task().items():
            own = {name: option for name, option in group.declared().items() if option is not shared.get(name)}
            if own:
                sections[f'For task="{task}"'] = own
        return sections


class _WithCallbacks(Verbosity):
    callbacks: Sequence[Callback] = ()


class FineTuneArguments(AnyTask, _WithCallbacks, kw_only=False):
    model: Model | None
    train: Data
    eval: Data | None = None
    task: str = "classification"

    @classmethod
    def sections(cls) -> Sections:
        return Verbosity.sections() | super().sections()


class PretrainArguments(PreTraining, _WithCallbacks):
    """Pre-training"""

    init_checkpoint: Accepts[Model] = like(PreTraining.init_checkpoint)  # type: ignore[assignment]
    do_train: bool = like(PreTraining.do_train, default=True)
    do_eval: bool = like(PreTraining.do_eval, default=True)


class EvaluateArguments(AnyTask, kw_only=False):
    self: Any
    data: Data

    @classmethod
    def sections(cls) -> Sections:
        """Leaves out the groups that only training reads."""
        of_training = {group.__doc__ for group in (Updates, PartialFineTuning, Search, Distillation, Cadence)}
        return {title: options for title, options in super().sections().items() if title not in of_training}


class GradeArguments(TableOptions, Verbosity, kw_only=False):
    self: Any
    data: Data


class ExportArguments(Exporting, Verbosity, kw_only=False):
    self: Any
    export_dir: PathLike
