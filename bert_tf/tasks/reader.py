"""Reads a task's examples, and decides which are held out. No reader needs TensorFlow."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.recipe import FOLDS, SMALL_TABLE
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.cells import text_key
from data_prep.datasets.fields import ColumnUsage, selected_rows
from data_prep.datasets.holding_out import Grouping
from data_prep.io.console import InputError, note, warn
from data_prep.io.sources import Source
from data_prep.io.tables import Table, read_table

_HASH_BYTES = 8


def _hash(key: tuple[str, ...]) -> bytes:
    return hashlib.blake2b(ascii(key).encode(), digest_size=_HASH_BYTES).digest()


def _unpacked(hashes: bytes) -> set[bytes]:
    return {hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)}


def is_among(trained_rows: bytes) -> Callable[[Sequence[str]], bool]:
    """Returns a function that tells whether an example with the given texts is among the `trained_rows`."""
    known = _unpacked(trained_rows)
    return lambda texts: bool(known) and _hash(Item(tuple(texts)).key) in known


class Item(NamedTuple):
    """An example as a person would read it. Each of the `spans` is a start, an end and a label in the last text."""

    texts: tuple[str, ...]
    labels: tuple[str | float, ...] = ()
    spans: tuple[tuple[int, int, str], ...] = ()

    @property
    def key(self) -> tuple[str, ...]:
        """A key that is equal for copies of a text, which may differ in case, spacing or their final mark."""
        return tuple(map(text_key, self.texts))


@dataclass(frozen=True, eq=False)
class Split:
    """The examples of one input, each a tuple.

    `table` has a row for each example. `variant` tells apart splits of the same `role`, such as MNLI's two evaluations.
    """

    role: str
    examples: Sequence[Any]
    variant: str = ""
    table: Table | None = None
    usage: ColumnUsage | None = None

    @property
    def name(self) -> str:
        return f"{self.role}_{self.variant}" if self.variant else self.role

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for example in self.examples:
            digest.update(ascii(tuple(getattr(example, "hashed_fields", example))).encode())
        return digest.hexdigest()[:24]

    def part(self, role: str, indices: Sequence[int]) -> "Split":
        table = self.table and self.table._replace(rows=[self.table.rows[at] for at in indices])
        return dataclasses.replace(self, role=role, examples=[self.examples[at] for at in indices], table=table)

    def without(self, indices: Sequence[int]) -> "Split":
        return self.part(self.role, sorted(set(range(len(self.examples))) - set(indices)))


class Splits(NamedTuple):
    """All of a run's splits.

    The `choosing` rows choose a setting, such as the best epoch, and so never give a final score. Each of the `folds`
    lists rows of `train` that a training of its own could hold out.
    """

    train: list[Split]  # There is at most one.
    evals: list[Split]
    predicts: list[Split]
    choosing: Sequence[Split] = ()  # There is at most one.
    folds: Sequence[list[int]] = ()


class Reader(ABC):
    """Reads a task's files into splits.

    `model` is the one that the run starts from. Without one, the data is read as for training a new model.
    """

    options_class: ClassVar[type[FineTuning]] = FineTuning
    example_name = "rows"
    # Whether the run follows the original's scripts: it is scored only if asked, on rows that it never trains on.
    as_original = False
    always_evaluates = False  # Whether even an `as_original` run is scored without `do_eval`.
    holds_out = False  # Whether the rows that are scored come from the training file.
    trained_rows = b""  # The hashes of the model's training rows, if it was trained for this task.
    admits_new_labels = False  # Whether rows to score may have labels that the model lacks.

    def __init__(self, actions: Actions, options: FineTuning, model: StoredModel | None = None) -> None:
        self.actions = actions
        self.options = options
        self.model = model
        # For the last labelled table, this maps a row's number to its index before any rows were left out.
        self.row_places: dict[int, int] = {}

    @abstractmethod
    def read(self, source: Source, role: str) -> Split:
        """`role` is train, eval or predict. The first labelled file is read first."""

    @abstractmethod
    def items(self, example: Any) -> Iterable[Item]: ...

    def read_unlabelled(self, source: Source) -> Sequence[Any]:
        """Reads examples for a teacher to label."""
        return self.read(source, "predict").examples

    def groups(self, examples: Sequence[Any]) -> Sequence[Hashable]:
        """Returns each example's group, whose members are held out together. By default, copies form a group."""
        if self.as_original:
            return range(len(examples))
        return [next(iter(self.items(example)), Item(())).key for example in examples]

    def stratum(self, example: Any) -> Any:
        """Returns the example's stratum. The same share of each stratum's groups is held out."""
        return ""

    def trained_spec(self, task: str, head_name: str) -> ModelSpec:
        """Returns the spec of a model that is used without training, and so must have been trained for the task."""
        assert self.model
        if self.model.spec.head.task != task:
            raise InputError(f"{self.model.origin} has no trained {head_name} head. Train it first with `do_train`.")
        return self.model.spec

    def input(self, role: str) -> Source:
        data = getattr(self.actions, f"{role}_file")
        if data is None:
            raise InputError(f"`do_{role}` needs `{role}_file`.")
        return Source.of(data, role, self.options)

    def table(self, source: Source, role: str, expected: Sequence[str] = (), named: Sequence[str] = ()) -> Table:
        """Reads the selected rows, with nested fields flattened. All rows of a file to predict are selected."""
        return self.chosen(read_table(source, expected), role, named)

    def chosen(self, table: Table, role: str, named: Sequence[str] = ()) -> Table:
        if role == "predict":
            return table.flattened()
        self.row_places = {number: at for at, (number, _) in enumerate(table.rows)}
        return selected_rows(table, self.options, named, strict=role == "train" or not self.actions.do_train)

    def extra_keys(self, example: Any) -> Iterable[tuple[str, ...]]:
        """Returns more keys that identify a row, even if it is later read from other columns."""
        return ()

    def seen(self, split: Split, trained_rows: bytes) -> list[int]:
        """Returns the indices of the examples that are among the `trained_rows`."""
        known = _unpacked(trained_rows)
        if not known:
            return []
        keys = ([*(item.key for item in self.items(each)), *self.extra_keys(each)] for each in split.examples)
        return [at for at, own in enumerate(keys) if not known.isdisjoint(map(_hash, own))]

    def trained_rows_after(self, splits: Sequence[Split]) -> bytes:
        """Returns the row hashes for a model that also trains on these splits, so that it can recognize them later."""
        examples = [example for split in splits for example in split.examples]
        keys = {item.key for example in examples for item in self.items(example)}
        # A key that different rows share, such as a standard greeting, identifies none of them.
        counts = Counter(key for own in {tuple(self.extra_keys(example)) for example in examples} for key in own)
        keys |= {key for key, count in counts.items() if count == 1}
        return b"".join(sorted(_unpacked(self.trained_rows) | set(map(_hash, keys))))

    @property
    def fits_thresholds(self) -> bool:
        """Whether training needs held-out rows of its own even beside an `eval_file`."""
        return False

    def read_splits(self) -> Splits:
        actions, options = self.actions, self.options
        has_file = actions.eval_file is not None
        has_share = bool(options.given("eval_fraction"))
        scores_unasked = self.always_evaluates or not self.as_original or (has_share and not has_file)
        evaluates = actions.do_eval or (actions.do_train and scores_unasked)
        can_hold_out = actions.train_file is not None and (options.eval_fraction > 0 or options.cross_validates)
        if actions.do_eval and not (has_file or can_hold_out):
            raise InputError("`do_eval` needs `eval_file`, or a `train_file` to hold out a part of.")
        reads_train = actions.do_train or (actions.do_eval and not has_file)
        train = [self.read(self.input("train"), "train")] if reads_train else []
        evals = [self.read(self.input("eval"), "eval")] if evaluates and has_file else []
        predicts = [self.read(self.input("predict"), "predict")] if actions.do_predict else []
        splits = Splits(train, evals, predicts)
        if not actions.do_train:
            return splits._replace(train=[], evals=self._never_trained_on(train[0])) if train else splits
        return self._with_held_out_rows(splits) if evaluates and can_hold_out else splits

    def grouping(self, split: Split, bars_seen: bool = True) -> Grouping:
        """With `bars_seen`, rows that the model was already trained on are never held out."""
        barred = self.seen(split, self.trained_rows) if bars_seen and not self.as_original else ()
        return Grouping(self.groups(split.examples), list(map(self.stratum, split.examples)), barred)

    def _with_held_out_rows(self, splits: Splits) -> Splits:
        """Sets training rows aside as an evaluation, as folds, or to fit thresholds. docs/checking.md has the rules."""
        options = self.options
        (whole,) = splits.train
        self.holds_out = not splits.evals
        is_small = sum(len(list(self.items(example))) for example in whole.examples) <= SMALL_TABLE
        needs_eval = self.as_original or not is_small
        if not splits.evals and options.eval_fraction and (options.given("eval_fraction") or options.picks_best):
            splits = self._with_evaluation(splits)
            if not options.cross_validates:
                return splits
        if options.cross_validates:
            return splits._replace(folds=self.grouping(splits.train[0]).folds(FOLDS))
        if not splits.evals and needs_eval:
            return self._with_evaluation(splits)
        if splits.evals and (options.picks_best or not self.fits_thresholds):
            return splits
        if is_small:
            return splits._replace(folds=self.grouping(whole).folds(FOLDS))
        held = self.grouping(whole).share(options.eval_fraction / 2)
        note(f"Holding out {len(held):,} of the {len(whole.examples):,} {self.example_name} to fit the threshold.")
        return splits._replace(train=[whole.without(held)], choosing=[whole.part("choosing", held)] if held else [])

    def _with_evaluation(self, splits: Splits) -> Splits:
        """Moves a share of the training rows into an evaluation split, which is never trained on."""
        options = self.options
        (whole,) = splits.train
        # If `with_choosing_rows` will take half of the held-out rows, twice as many are held out.
        is_halved = options.picks_best and not (self.as_original or options.given("eval_fraction"))
        grouping = self.grouping(whole)
        held = grouping.share(options.eval_fraction * (2 if is_halved else 1))
        if not held and grouping.barred:
            return splits
        if not held:
            name = self.input("train").name
            raise InputError(f"{name} is too small to hold out a part. Pass `eval_file`, or `eval_fraction=0`.")
        note(f"Holding out {len(held):,} of the {len(whole.examples):,} {self.example_name} for evaluation.")
        return splits._replace(train=[whole.without(held)], evals=[whole.part("eval", held)])

    def with_choosing_rows(self, splits: Splits) -> Splits:
        """Where a run picks its best model, half of the evaluation's rows do that, and the others score it."""
        if self.as_original or not (self.options.picks_best and splits.train and splits.evals):
            return splits
        (whole,) = splits.evals
        grouping = self.grouping(whole, bars_seen=False)
        chosen = grouping.share(0.5) or grouping._replace(labels=[""] * len(whole.examples)).share(0.5)
        if not chosen:
            raise InputError("Picking the best model needs two rows to evaluate: one to pick it, and one to score it.")
        note(
            f"Of the {len(whole.examples):,} to evaluate, {len(chosen):,} pick the best model, and the others score it."
        )
        return splits._replace(evals=[whole.without(chosen)], choosing=[whole.part("choosing", chosen)])

    def _never_trained_on(self, whole: Split) -> list[Split]:
        """Returns the rows of a model's own training file that it was not trained on, as the splits to score."""
        self.holds_out = True
        if not self.trained_rows:
            self.as_original = True  # A model with no hashes comes from a release that held out rows in this way.
            evals = self._with_evaluation(Splits([whole], [], [])).evals
            warn("They are new to the model only if it trained with this same `eval_fraction` and no `eval_file`.")
            return evals
        unseen = dataclasses.replace(whole.without(self.seen(whole, self.trained_rows)), role="eval")
        if unseen.examples:
            count = f"{len(unseen.examples):,} of the {len(whole.examples):,} {self.example_name}"
            note(f"Scoring the {count} that the model was not trained on.")
        return [unseen] if unseen.examples else []
