"""What a task gives the one trainer, and how it is scored. Only its losses need TensorFlow."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bert_tf.model.names import CLASSIFIER
from bert_tf.report.content import Findings, Section
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.overview import Overview, describe_unknown_tokens, evenly, overviews
from bert_tf.tasks.reader import Reader, Split, Splits
from bert_tf.tasks.recipe import Recipe, Workload, choose
from bert_tf.training.objective import Objective, Tensor, Tensors, softened_divergence
from bert_tf.training.scores import Scores
from bert_tf.weights.heads import SentenceHead, new_head, public_name
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel, TextSettings
from data_prep.io.console import InputError, note, warn
from data_prep.text.sequences import SEQUENCE_INPUTS, Features

if TYPE_CHECKING:
    from bert_tf.model.heads import TaskModel
    from bert_tf.training.cluster import Cluster
    from bert_tf.training.settings import Settings

_ROWS_FOR_LENGTHS = 2000
TEACHER = "teacher_"  # The prefix of a teacher's outputs in a record.


class Evaluation(NamedTuple):
    """A model's outputs on a split, with one row for each of its records.

    Where they come from trainings that each held out a fold, they include each record's `fold`.
    """

    split: Split
    outputs: Features


class Choice(NamedTuple):
    """The model that a run saves, as chosen by code outside the task, with scores and sentences that say why."""

    model: StoredModel
    scores: Scores
    sentences: list[str]


Evaluate = Callable[[Split], Evaluation]  # Runs the model on a split, with its current weights.


class Problem(ABC):
    """A model to build, its data, and how to score it."""

    reader: Reader
    objective: Objective
    headline: str  # The score that picks the best model.
    point = 0.01  # One point of the `headline` score, which is a hundredth of its best value.
    follows_prompt = False  # Whether the task puts the model's prompt before each text.
    cuts_texts = False  # Whether long texts are truncated, and not read in windows.
    scores_before_training = False  # Whether the model that training starts from has a score worth showing.
    distilled_outputs: tuple[str, ...] = ()  # The outputs that a student learns from a teacher.
    outputs_each_token = False  # Whether the model has an output for each token.
    keeps_model = True  # Whether the run wants the model, and not only its answers for held-out rows.
    admits_new_labels = False  # Whether rows to score may have labels that the model lacks.

    def __init__(self, task: str, source: StoredModel, actions: Actions, options: FineTuning) -> None:
        self.task = task
        self.source = source
        self.actions = actions
        self.options = options
        self.given_options = options
        self.recipe = Recipe()
        if actions.do_predict and type(self).write_predictions is Problem.write_predictions:
            raise InputError(f"The task {task} has no `do_predict`. Use `bert-tf predict`.")

    def load(self, begun_with: "Settings | None" = None, replicas: int = 1) -> Self:
        """Reads the data, chooses the recipe, and describes the model. `begun_with` has a resumed run's settings."""
        self._begun_with = begun_with or {}
        own = self.source.spec
        self.as_original: bool = self._begun_with.get("as_original", self.is_originals_task)
        self.tokenizer = own.tokenizer()
        self.reader = self.new_reader()
        self.reader.as_original = self.as_original
        self.reader.admits_new_labels = self.admits_new_labels
        self.reader.trained_rows = own.trained_rows if own.head.task == self.task else b""
        splits = self.reader.with_choosing_rows(self.reader.read_splits())
        self.train, self.evals, self.predicts, self.choosing, folds = splits
        if self.train:
            self._choose_recipe(replicas, needs_folds=bool(folds))
        has_unrecorded_rows = own.head.task == self.task and own.global_step and not own.trained_rows
        if self.train and self.reader.holds_out and has_unrecorded_rows:
            warn(
                f"{self.source.origin} does not record its training rows. If those include the rows that are held "
                "out here, the scores are too high. Pass new rows as `eval_file`."
            )
        self.folds = folds[: self.recipe.folds]
        trained_rows = self.reader.trained_rows_after([*self.train, *self.choosing])
        spec = dataclasses.replace(self.describe(), trained_rows=trained_rows)
        if self.train:
            # Cross-validation restarts from `base_model`, so a hub model that records training rows cannot be one.
            base_model = own.base_model or (None if own.trained_rows else self.source.hub_name)
            spec = dataclasses.replace(spec, familiarity=None, base_model=base_model)
        self.length: int = spec.text.max_seq_length or 0
        self.spec = spec.with_text(max_seq_length=self.reading_length(spec))
        return self

    def reading_length(self, spec: ModelSpec) -> int | None:
        """Returns the most tokens that are read of a text to score or predict. Training reads `length` tokens."""
        return spec.text.max_seq_length

    def length_of(self, split: Split) -> int:
        is_longer = split.role != "train" and self.recipe.reading_length
        return max(self.length, self.spec.text.max_seq_length or 0) if is_longer else self.length

    @property
    def is_originals_task(self) -> bool:
        return self.options.is_originals_script and self.options.recipe == "paper"

    def _choose_recipe(self, replicas: int, needs_folds: bool) -> None:
        """Chooses the recipe, or restores a resumed run's, and adds its values to `options`."""
        given, begun_with = self.given_options, self._begun_with
        usual = begun_with.get("recipe") or ("paper" if self.as_original else "auto")
        name = given.recipe if given.given("recipe") else usual
        parts = replicas * given.gradient_accumulation_steps
        self.recipe = choose(name, self.workload, self.source, given, parts, needs_folds)
        if stored := begun_with.get("choices"):
            kept = {option: value for option, value in stored["options"].items() if not given.given(option)}
            self.recipe = Recipe(**stored | {"options": kept})
        self.options = given.changed(recipe=name, **self.recipe.options)

    @cached_property
    def workload(self) -> Workload:
        items = [item for example in self.train[0].examples for item in self.reader.items(example)]
        lengths = [
            sum(len(self.tokenizer.encode(text)) for text in item.texts) for item in evenly(items, _ROWS_FOR_LENGTHS)
        ]
        has_head = self.source.spec.head.task == self.task and not self.source.spec.head.labels
        return self.refine_workload(Workload(self.task, len(items), np.array(lengths), has_trained_head=has_head))

    def refine_workload(self, work: Workload) -> Workload:
        """Adds what only the task knows to the workload."""
        return work

    def new_reader(self) -> Reader:
        return load_reader(self.task)(self.actions, self.options, self.source)

    @cached_property
    def overviews(self) -> list[Overview]:
        return overviews(self.reader, Splits(self.train, self.evals, []), self.tokenizer.encode)

    @cached_property
    def unknown_training_tokens(self) -> str | None:
        """Describes the training text that becomes the unknown token, if there is enough of it to matter."""
        return describe_unknown_tokens(self.reader, self.train[0], self.tokenizer)

    def for_model(self, spec: ModelSpec) -> Self:
        """Returns a copy with another `spec`, such as one with what was fitted on held-out rows."""
        other = copy.copy(self)
        other.spec = spec
        return other

    def for_teacher(self, source: StoredModel, spec: ModelSpec) -> Self:
        """Returns a copy that evaluates a teacher on the same rows, with the teacher's tokenizer and `spec`."""
        other = self.for_model(spec)
        other.source = source
        other.tokenizer = spec.tokenizer()
        other.train, other.predicts, other.choosing = [], [], []
        return other

    @property
    def start(self) -> StoredModel:
        """The weights that training starts from. A head that is fitted anew takes nothing from the source's."""
        if not self.recipe.fits_head:
            return self.source
        _, others = split_off_classifier(self.source.tensors)
        return dataclasses.replace(self.source, tensors=others)

    @property
    def deciding_score(self) -> str:
        return self.options.best_metric or self.headline

    def describe(self) -> ModelSpec:
        """Returns the spec of the model that this run trains or uses."""
        return self.spec_with()

    @property
    def uses_trained_head(self) -> bool:
        """Whether the source's own head scores or predicts, with no training."""
        return not self.actions.do_train and self.source.spec.head.task == self.task

    def spec_with(self, labels: tuple[str, ...] = (), text_pair: bool | None = None) -> ModelSpec:
        """Builds the model's spec. Given options come first, and then, if nothing is trained, the source's own head."""
        own, options = self.source.spec, self.options
        length = min(options.max_seq_length, own.config.max_length)
        if self.uses_trained_head:
            stated_pair = text_pair if own.text.text_pair is None else own.text.text_pair
            spec = own.with_head(labels=labels)
            spec = spec.with_text(max_seq_length=own.text.max_seq_length or length, text_pair=stated_pair)
        else:
            head = new_head(self.task, labels=labels, **options.given("bilstm_layers", "bilstm_size"))
            spec = dataclasses.replace(own, head=head, text=TextSettings(length, text_pair), task_settings={})
        stated_length = own.text.max_seq_length if self.source.length_is_known else None
        spec = spec.with_text(**self.inherited_options(max_seq_length=stated_length))
        if spec.text.prompt and not (self.follows_prompt or isinstance(spec.head, SentenceHead)):
            raise InputError(f"{self.source.origin} puts a prompt before each text. Use `bert-tf predict`, which does.")
        spec.check_length(spec.text.max_seq_length or 0)
        if text_pair:
            spec.check_takes_pairs()
        return spec

    def inherited_options(self, **own: Any) -> dict[str, Any]:
        """Returns the options named in `own` that the user gave.

        If the source is trained further on its own task, its values in `own` fill in for the others.
        """
        given = self.options.given(*own)
        if not self.actions.do_train or self.source.spec.head.task != self.task:
            return given
        # A resumed run keeps the values that it began with. A run of version 0.2 began without the source's.
        kept = {name: self._begun_with.get(name, value) for name, value in own.items() if value and name not in given}
        for name, value in kept.items():
            if value and value != getattr(self.options, name) and not self._begun_with:
                note(f"Keeping `{name}={str(value).lower()}`, as the model was trained.")
        return kept | given

    @property
    def evaluates_each_epoch(self) -> bool:
        is_asked = self.actions.do_eval or bool(self.options.given("eval_fraction"))
        return is_asked or self.reader.always_evaluates or not self.as_original

    @property
    def record_settings(self) -> dict[str, Any]:
        """The settings that decide the records, besides the examples, the labels and the tokenizer."""
        return {"max_seq_length": self.length}

    @property
    def loss_settings(self) -> dict[str, Any]:
        """The task's own options that decide the loss."""
        return {}

    @property
    def untrained_weights(self) -> Arrays:
        """The source's weights that the saved model keeps, although training does not use them."""
        return {}

    def advice_on_truncation(self) -> str:
        return "A higher `max_seq_length` reads more."

    @abstractmethod
    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        """Yields the split's records, in slabs. It may add to `counts["sequences"]` and `counts["truncated"]`."""

    def prepare(self, batch: Features, position: int) -> Features:
        """Changes a batch of records on the host, before the model sees it.

        Only a masked-LM task may bring in other token ids. For the rest, the trainer lists the used ids beforehand.
        """
        return batch

    def teacher_losses(self, targets: Tensors, outputs: Tensors) -> Tensor:
        """Returns the distillation loss against the teacher's `targets`, in the shape of the objective's losses."""
        return softened_divergence(targets, outputs)

    def merge_sequence_outputs(self, batch: Features, outputs: Features) -> Features:
        """Merges an export's outputs for each of a record's sequences into the outputs for the record."""
        return outputs

    def collect(self, batch: Features, outputs: Features) -> Features:
        """Returns what `score` needs of a batch and its outputs."""
        return outputs

    @abstractmethod
    def score(self, split: Split, outputs: Features) -> Scores: ...

    def final_scores(self, split: Split, outputs: Features) -> Scores:
        """Returns the scores, including any that are computed only for the finished model."""
        return self.score(split, outputs)

    def baseline_scores(self, scored: Evaluation) -> Scores:
        """Returns the scores of simpler methods on the same rows, when they learn from the same training rows."""
        return {}

    def learned_nothing(self, scored: Evaluation) -> bool:
        """Whether the answers are no better than chance."""
        return False

    def head_start(self, cluster: "Cluster", model: "TaskModel") -> Callable[[Sequence[int]], Arrays]:
        """Returns a function that fits the head on all training rows but the given ones, and gives its weights.

        It is needed only if the recipe `fits_head`.
        """
        raise NotImplementedError

    @property
    def fits_held_out(self) -> bool:
        return False

    def fit_held_out(
        self, model: StoredModel, held_out: Evaluation, evaluate: Evaluate
    ) -> tuple[StoredModel, Features]:
        """Fits what needs held-out rows, such as a threshold. Returns the new model, and the outputs to score."""
        raise NotImplementedError

    def fold_outputs(self, held_out: Evaluation, trained_on: Split, evaluate: Evaluate) -> Features:
        """Returns the outputs to store for a fold, while that fold's model is still loaded."""
        return held_out.outputs

    @property
    def source_options(self) -> dict[str, Any]:
        """Options that say what the source was trained to do, for a run that starts from another model instead."""
        return {}

    @property
    def column_options(self) -> dict[str, Any]:
        """Options that name the columns that were read."""
        return {}

    def with_stacked_logits(self, held_out: Evaluation, head_start: Any) -> Evaluation:
        """Stacks the folds' logits with simpler models' logits. `head_start` is None unless the recipe `fits_head`."""
        return held_out

    def explained(self, scored: Evaluation, evaluate: Evaluate) -> Evaluation:
        """Adds any further outputs that `findings` needs to explain the model's mistakes."""
        return scored

    def grades(self, split: Split, outputs: Features) -> Grades:
        """Pairs each labelled row with the model's answer."""
        raise InputError(f"The answers of a {public_name(self.task)} model cannot be judged row by row.")

    def check_is_fitted(self, model: StoredModel) -> None:  # noqa: B027
        """Refuses options that ask for a fit that the model lacks. It is called if the folds' outputs are gone."""

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:  # noqa: B027
        """Writes any tables and plots beyond the scores."""

    def findings(self, split: Split, outputs: Features) -> Findings:
        """Returns the worst mistakes and each label's scores, for report.html."""
        return Findings()

    def report_sections(self, split: Split, outputs: Features) -> list[Section]:
        """Returns more charts for report.html."""
        return []

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        raise NotImplementedError


def split_off_classifier(tensors: Arrays) -> tuple[Arrays, Arrays]:
    """Returns the classifier's tensors, and all the others."""
    classifier = {name: each for name, each in tensors.items() if name.startswith(CLASSIFIER)}
    return classifier, {name: each for name, each in tensors.items() if name not in classifier}


def split_into_sequences(batch: Features, length: int) -> Features:
    """Reshapes records that hold several sequences end to end into [batch, sequences, length]."""
    return batch | {name: batch[name].reshape(len(batch[name]), -1, length) for name in SEQUENCE_INPUTS}
