"""Trains a classifier from a few examples: a linear head on frozen vectors, and then the whole model, if that pays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.model.kernels import Tensors
from bert_tf.model.names import CLASSIFIER
from bert_tf.tasks.classification.label_names import name_examples
from bert_tf.tasks.classification.linear_head import FrozenRows, Recipe, deal_folds
from bert_tf.tasks.classification.problem import Classification
from bert_tf.tasks.classification.targets import Categorical
from bert_tf.tasks.evaluation import Evaluator, write_split, write_splits
from bert_tf.tasks.loading import initial_model, model_to_train
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.reader import Split
from bert_tf.training.batches import Examples
from bert_tf.training.inference import Inference
from bert_tf.training.loop import Phase, Plan, Trainer
from bert_tf.training.options import Schedule
from bert_tf.training.run import Run
from bert_tf.training.settings import Settings, check_settings, write_settings
from bert_tf.weights.folder import read_folder
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.datasets.texts import Example
from data_prep.io import files
from data_prep.io.console import InputError, counted, muted_context, note, quietly, some

_FOLDS = 8
_TUNING_FOLDS = 4  # Each holds two of the others, since tuning costs far more than a regression.
_FEWEST_ERRORS_TO_TUNE = 5  # With fewer, the held-out rows cannot show a gain.
# The loss of fewer held-out rows is so noisy that tuning, which mostly pays, is given up only for a clearly worse one.
_FEWEST_ROWS_TO_JUDGE, _CLEARLY_WORSE = 50, 1.1
_TUNING = {"num_train_epochs": 3.0, "train_batch_size": 16, "learning_rate": 1e-4, "optimizer": "adamw"}
_BATCH_SIZE = 32
_HELD_OUT = "held_out.safetensors"


class HeldOut(NamedTuple):
    """Each training row's label, its fold, and its logits from a model that never saw it."""

    true: np.ndarray
    folds: np.ndarray
    logits: np.ndarray


def _first_copies(examples: Sequence[Example]) -> list[int]:
    """For each row, the first with its text. They share a fold, or else a held-out text would have been trained on."""
    first: dict[str, int] = {}
    keys = [" ".join(" ".join(each.texts).casefold().split()).rstrip(".!? ") for each in examples]
    return [first.setdefault(key, at) for at, key in enumerate(keys)]


class _FewShot:
    def __init__(self, run: Run, problem: Classification) -> None:
        assert isinstance(problem.target, Categorical)
        self.run, self.problem, self.target = run, problem, problem.target
        self.options = problem.options.changed(**_TUNING | problem.options.given(*_TUNING))
        self.scratch = dataclasses.replace(run.child("few_shot"), is_temporary=True)
        encoder = {name: each for name, each in problem.source.tensors.items() if not name.startswith(CLASSIFIER)}
        source = dataclasses.replace(problem.source, tensors=encoder)  # The head is fitted anew.
        self.model: Any = model_to_train(run, problem.spec, source, self.options)
        self.start, self.steps = tensors_of(self.model), 0
        own = problem.train[0].examples
        self.rows = Split("train", [*own, *name_examples(self.target)])
        self.inference = Inference(run.cluster, self.model.with_vectors, self._collect)
        found = self.inference(self._records(self.rows), _BATCH_SIZE, "Embedding")
        folds = np.full(len(self.rows.examples), -1)
        originals, copy_of = np.unique(_first_copies(own), return_inverse=True)
        folds[: len(own)] = deal_folds(found["true"][originals], _FOLDS, self.options.random_seed)[copy_of]
        class_weight = problem.loss_settings.get("class_weight")
        self.frozen = FrozenRows(self.target, found["vectors"], found["true"], folds, class_weight)

    def _collect(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs | {"true": self.target.true(batch)}

    def _records(self, split: Split) -> Examples:
        return muted_context().run(write_split, self.scratch.child(split.digest), self.problem, split)

    def _set_weights(self, encoder: dict[str, np.ndarray], head: tuple[np.ndarray, np.ndarray]) -> None:
        weight, bias = head
        assign_tensors(self.model, encoder | {f"{CLASSIFIER}weight": weight, f"{CLASSIFIER}bias": bias})

    @functools.cached_property
    def _trainer(self) -> Trainer:
        """One for all folds and for the final run. So each makes the same number of updates."""
        options, examples = self.options, self._records(self.rows)
        steps = options.steps_for(examples.count)
        schedule = Schedule.of(options, num_train_steps=steps, num_warmup_steps=int(steps * options.warmup_proportion))
        phase = Phase(examples, options.train_batch_size, range(steps))
        return Trainer(
            self.scratch, self.problem.spec, self.model, Plan(self.problem.objective, [phase], schedule, options)
        )

    def _tune(self, recipe: Recipe, rows: np.ndarray, name: str) -> FrozenRows:
        """Trains from the first weights and a head fitted on these rows. Gives all rows with their new vectors."""
        self._set_weights(self.start, self.frozen.fit(recipe, rows))
        trainer = self._trainer
        trainer.start_over(name, self._records(self.rows.part("train", rows.tolist())))
        self.steps = trainer.run().step
        vectors = self.inference(self._records(self.rows), _BATCH_SIZE, "")["vectors"]
        return dataclasses.replace(self.frozen, vectors=vectors)

    def _tuned_logits(self, recipe: Recipe) -> np.ndarray | None:
        """Held-out logits of the tuned model. None as soon as the frozen head does better on the same rows."""
        frozen = self.frozen
        tuned, untuned = np.zeros((2, len(frozen.folds), len(self.target.names)), np.float32)
        done = np.zeros(len(frozen.folds), bool)
        for fold in range(_TUNING_FOLDS):
            held = (frozen.folds >= 0) & (frozen.folds % _TUNING_FOLDS == fold)
            rows = frozen.training_rows(recipe, without=held)
            note(f"Tuning the whole model without fold {fold + 1} of {_TUNING_FOLDS}.")
            untuned[held] = frozen.logits_of(held, recipe)
            tuned[held] = self._tune(recipe, rows, f"fold-{fold + 1}").logits_of(held, recipe)
            done |= held
            before, after = frozen.loss(untuned[done], done), frozen.loss(tuned[done], done)
            note(f"  The held-out loss goes from {before:.3f} to {after:.3f}.")
            if after >= before and done.sum() >= _FEWEST_ROWS_TO_JUDGE:
                return None
        return tuned[frozen.folds >= 0] if after < _CLEARLY_WORSE * before else None

    def _note_lone_examples(self) -> None:
        true = self.frozen.true[self.frozen.folds >= 0]
        counts = np.bincount(true.astype(int), minlength=len(self.target.names)) if true.ndim == 1 else true.sum(axis=0)
        if lone := [name for name, count in zip(self.target.names, counts, strict=True) if count == 1]:
            note(f"Cross-validation cannot fairly score a label that has only one example: {some(lone)}.")

    def train(self) -> tuple[HeldOut, int]:
        """Leaves the weights in `model`, and returns its count of steps too."""
        frozen, own = self.frozen, self.frozen.folds >= 0
        self._note_lone_examples()
        recipe, logits = frozen.best_recipe()
        names = f", with each label's name as {counted(recipe.name_weight, 'example')}" if recipe.name_weight else ""
        note(f"Cross-validation chose C={recipe.strength:g} for the head{names}.")
        asks_to_tune = self.problem.options.given(*_TUNING, "max_steps", "freeze_layers")
        errors = np.sum(~self.target.is_right(frozen.true[own], logits))
        tries = errors >= _FEWEST_ERRORS_TO_TUNE or asks_to_tune
        tuned = self._tuned_logits(recipe) if tries else None
        rows = frozen.training_rows(recipe)
        if tuned is None:
            self._set_weights(self.start, frozen.fit(recipe, rows))
            reason = "tuning it gained nothing" if tries else "the head alone gets almost every held-out row right"
            note(f"The encoder stays as it is, since {reason}.")
            return HeldOut(frozen.true[own], frozen.folds[own], logits), 0
        note("Tuning the whole model on every row.")
        head = self._tune(recipe, rows, "").fit(recipe, rows)
        self._set_weights(tensors_of(self.model), head)
        return HeldOut(frozen.true[own], frozen.folds[own] % _TUNING_FOLDS, tuned), self.steps


def train_few_shot(run: Run, problem: Problem, settings: Settings) -> tuple[Evaluator, int, Evaluation]:
    """It is short, so a run that was cut off starts again. One that has finished is only read."""
    if len(set(_first_copies(problem.train[0].examples))) < _FOLDS:
        raise InputError(f"`few_shot` needs at least {_FOLDS} different texts. With none, use `labels` to predict.")
    assert isinstance(problem, Classification)
    check_settings(run, settings)
    write_settings(run, settings)
    finished = run.finished
    run.cluster.barrier()
    if finished:
        note(f"Training has already finished. The model is in {run.model_folder}.")
        stored = read_folder(run.model_folder)
        model = initial_model(run, problem.spec, stored, False, 0)
        saved = read_tensors(run.path(_HELD_OUT))
        true = saved["true"] if saved["true"].ndim > 1 else saved["true"].astype(int)
        held_out, step = HeldOut(true, saved["folds"].astype(int), saved["logits"]), stored.spec.global_step
    else:
        trainer = _FewShot(run, problem)
        (held_out, step), model = trainer.train(), trainer.model
        run.cluster.barrier()
        if run.cluster.is_chief:
            files.remove(trainer.scratch.folder)
            write_tensors(
                run.path(_HELD_OUT), {name: each.astype(np.float32) for name, each in held_out._asdict().items()}
            )
    outputs = {"targets": held_out.true, "logits": held_out.logits, "fold": held_out.folds}
    with quietly():
        return (
            Evaluator(run.cluster, problem, model, write_splits(run, problem)),
            step,
            Evaluation(problem.train[0], outputs),
        )
