"""How a task gets its examples. Nothing here or in a task's own reader needs TensorFlow."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.fields import Account, selected
from data_prep.datasets.user_data import held_out_rows
from data_prep.io.console import InputError, note, warn
from data_prep.io.sources import Source
from data_prep.io.tables import Table, read_table


class Item(NamedTuple):
    """An example as a person would read it. Each of the `spans` is a start, an end and a label in the last text."""

    texts: tuple[str, ...]
    labels: tuple[str | float, ...] = ()
    spans: tuple[tuple[int, int, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Split:
    """The examples of one input, each a tuple. `table` has a row for each. `variant` tells several of a role apart."""

    role: str
    examples: Sequence[Any]
    variant: str = ""
    table: Table | None = None
    account: Account | None = None

    @property
    def name(self) -> str:
        return f"{self.role}_{self.variant}" if self.variant else self.role

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for example in self.examples:
            digest.update(ascii(tuple(example)).encode())
        return digest.hexdigest()[:24]

    def part(self, role: str, indices: Sequence[int]) -> "Split":
        table = self.table and self.table._replace(rows=[self.table.rows[at] for at in indices])
        return dataclasses.replace(self, role=role, examples=[self.examples[at] for at in indices], table=table)


class Splits(NamedTuple):
    train: list[Split]  # One or none.
    evals: list[Split]
    predicts: list[Split]


class Reader(ABC):
    """`model` is the one that the run starts from. With none, the data is read as for training a new one."""

    options_class: ClassVar[type[FineTuning]] = FineTuning
    always_evaluates = False  # Whether training is scored even without `do_eval`.
    example_name = "rows"

    def __init__(self, actions: Actions, options: FineTuning, model: StoredModel | None = None) -> None:
        self.actions, self.options, self.model = actions, options, model

    @abstractmethod
    def read(self, source: Source, role: str) -> Split:
        """`role` is train, eval or predict. The first labelled file is read first."""

    @abstractmethod
    def items(self, example: Any) -> Iterable[Item]: ...

    def read_unlabelled(self, source: Source) -> Sequence[Any]:
        """For a teacher to label."""
        return self.read(source, "predict").examples

    def groups(self, examples: Sequence[Any]) -> Sequence[Hashable]:
        """Examples of one group are held out together."""
        return range(len(examples))

    def stratum(self, example: Any) -> Any:
        """Each stratum gives up the same share of its groups."""
        return ""

    def trained_spec(self, task: str, head_name: str) -> ModelSpec:
        """Of a model that is used as it is, and must have been trained for the task."""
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
        """The rows that count, with plain fields. Every row of a file to predict counts."""
        return self.chosen(read_table(source, expected), role, named)

    def chosen(self, table: Table, role: str, named: Sequence[str] = ()) -> Table:
        if role == "predict":
            return table.flattened()
        return selected(table, self.options, named, strict=role == "train" or not self.actions.do_train)

    def read_splits(self) -> Splits:
        actions, options = self.actions, self.options
        evaluates = actions.do_eval or (actions.do_train and self.always_evaluates)
        can_hold_out = actions.eval_file is None and actions.train_file is not None and options.held_out_share > 0
        holds_out = can_hold_out and (evaluates or (actions.do_train and bool(options.given("eval_fraction"))))
        if actions.do_eval and actions.eval_file is None and not (holds_out or options.cross_validates):
            raise InputError("`do_eval` needs `eval_file`, or a `train_file` to hold out a part of.")
        train = [self.read(self.input("train"), "train")] if actions.do_train or holds_out else []
        evals = [self.read(self.input("eval"), "eval")] if evaluates and actions.eval_file is not None else []
        if holds_out:
            kept, held = self._hold_out(train[0])
            train, evals = [kept] if actions.do_train else [], [held]
        return Splits(train, evals, [self.read(self.input("predict"), "predict")] if actions.do_predict else [])

    def _hold_out(self, whole: Split) -> tuple[Split, Split]:
        groups, strata = self.groups(whole.examples), {}  # type: ignore[var-annotated]
        for group, example in zip(groups, whole.examples, strict=True):
            strata.setdefault(group, self.stratum(example))
        chosen = held_out_rows(list(strata.values()), self.options.eval_fraction)
        held_groups = {group for at, group in enumerate(strata) if at in chosen}
        held = [at for at, group in enumerate(groups) if group in held_groups]
        if not held:
            name = self.input("train").name
            raise InputError(f"{name} is too small to hold out a part. Pass `eval_file`, or `eval_fraction=0`.")
        note(f"Holding out {len(held):,} of the {len(groups):,} {self.example_name} for evaluation.")
        if not self.actions.do_train:
            warn("They are new to the model only if it trained with this same `eval_fraction` and no `eval_file`.")
        kept = [at for at, group in enumerate(groups) if group not in held_groups]
        return whole.part("train", kept), whole.part("eval", held)
