"""Trains a classifier from a few examples: a linear head on frozen vectors, and then the whole model, if that pays."""

import dataclasses
from typing import Any

import numpy as np

from bert_tf.model.kernels import Tensors
from bert_tf.model.names import CLASSIFIER
from bert_tf.tasks.classification.calibration import HeldOut
from bert_tf.tasks.classification.confident import ConfidentTable
from bert_tf.tasks.classification.label_names import name_examples
from bert_tf.tasks.classification.linear_head import FrozenRows, Recipe, deal_folds
from bert_tf.tasks.classification.problem import Classification
from bert_tf.tasks.classification.targets import Categorical
from bert_tf.tasks.evaluation import Evaluator, write_split, write_splits
from bert_tf.tasks.loading import initial_model, model_to_train
from bert_tf.tasks.problem import Problem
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
from data_prep.io import files
from data_prep.io.console import InputError, counted, note, quietly

_FOLDS = 8
_TUNING_FOLDS = 4  # Each holds two of the others, since tuning costs far more than a regression.
_FEWEST_ROWS_TO_TUNE = 200  # On fewer, the held-out rows cannot show a gain of a point or two.
_TUNING = {"num_train_epochs": 3.0, "train_batch_size": 16, "learning_rate": 5e-5, "optimizer": "adamw"}
_BATCH_SIZE = 32
_HELD_OUT = "held_out.safetensors"


class _FewShot:
    def __init__(self, run: Run, problem: Classification) -> None:
        assert isinstance(problem.target, Categorical)
        self.run, self.problem, self.target = run, problem, problem.target
        self.options = problem.options.changed(**_TUNING | problem.options.given(*_TUNING))
        self.scratch = dataclasses.replace(run.child("few_shot"), is_temporary=True)
        encoder = {name: each for name, each in problem.source.tensors.items() if not name.startswith(CLASSIFIER)}
        source = dataclasses.replace(problem.source, tensors=encoder)  # The head is fitted anew.
        self.model: Any = model_to_train(run, problem.spec, source, self.options)
        self.start = tensors_of(self.model)
        own = problem.train[0].examples
        self.rows = Split("train", [*own, *name_examples(self.target)])
        self.inference = Inference(run.cluster, self.model.with_vectors, self._collect)
        found = self.inference(self._records(self.rows), _BATCH_SIZE, "Embedding")
        folds = np.full(len(self.rows.examples), -1)
        folds[: len(own)] = deal_folds(found["true"][: len(own)], min(_FOLDS, len(own)), self.options.random_seed)
        class_weight = problem.loss_settings.get("class_weight")
        self.frozen = FrozenRows(self.target, found["vectors"], found["true"], folds, class_weight)

    def _collect(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs | {"true": self.target.true(batch)}

    def _records(self, split: Split) -> Examples:
        with quietly():
            return write_split(self.scratch.child(split.digest), self.problem, split)

    def _restart_with_head(self, weight: np.ndarray, bias: np.ndarray) -> None:
        assign_tensors(self.model, self.start | {f"{CLASSIFIER}weight": weight, f"{CLASSIFIER}bias": bias})

    def _tune(self, rows: np.ndarray, name: str) -> int:
        options, examples = self.options, self._records(self.rows.part("train", rows.tolist()))
        steps = options.steps_for(examples.count)
        schedule = Schedule.of(options, num_train_steps=steps, num_warmup_steps=int(steps * options.warmup_proportion))
        plan = Plan(
            self.problem.objective, [Phase(examples, options.train_batch_size, range(steps))], schedule, options
        )
        Trainer(dataclasses.replace(self.scratch, part=name), self.problem.spec, self.model, plan).run()
        return steps

    def _tuned_logits(self, recipe: Recipe) -> np.ndarray | None:
        """Held-out logits of the tuned model. None as soon as the frozen head does better on the same rows."""
        frozen = self.frozen
        tuned, untuned = np.zeros((2, len(frozen.folds), len(self.target.names)), np.float32)
        done = np.zeros(len(frozen.folds), bool)
        for fold in range(_TUNING_FOLDS):
            held = (frozen.folds >= 0) & (frozen.folds % _TUNING_FOLDS == fold)
            rows = frozen.training_rows(recipe, without=held)
            note(f"Tuning the whole model without fold {fold + 1} of {_TUNING_FOLDS}.")
            weight, bias = frozen.fit(recipe, rows)
            untuned[held] = frozen.vectors[held] @ weight.T + bias
            self._restart_with_head(weight, bias)
            self._tune(rows, f"fold-{fold + 1}")
            held_records = self._records(self.rows.part("eval", np.flatnonzero(held).tolist()))
            tuned[held] = self.inference(held_records, _BATCH_SIZE, "")["logits"]
            done |= held
            before, after = frozen.loss(untuned[done], done), frozen.loss(tuned[done], done)
            note(f"  The held-out loss goes from {before:.3f} to {after:.3f}.")
            if after >= before:
                return None
        return tuned[frozen.folds >= 0]

    def train(self) -> tuple[HeldOut, int]:
        """Leaves the weights in `model`, and returns its count of steps too."""
        frozen, own = self.frozen, self.frozen.folds >= 0
        recipe, logits = frozen.best_recipe()
        names = f", with each label's name as {counted(recipe.name_weight, 'example')}" if recipe.name_weight else ""
        note(f"Cross-validation chose C={recipe.strength:g} for the head{names}.")
        asks_to_tune = self.problem.options.given(*_TUNING, "max_steps", "freeze_layers")
        tries = own.sum() >= _FEWEST_ROWS_TO_TUNE or asks_to_tune
        tuned = self._tuned_logits(recipe) if tries else None
        rows = frozen.training_rows(recipe)
        self._restart_with_head(*frozen.fit(recipe, rows))
        if tuned is None:
            reason = "tuning it gained nothing" if tries else f"tuning it needs {_FEWEST_ROWS_TO_TUNE} rows or more"
            note(f"The encoder stays as it is, since {reason}.")
            return HeldOut(frozen.true[own], frozen.folds[own], logits), 0
        note("Tuning the whole model on every row.")
        return HeldOut(frozen.true[own], frozen.folds[own] % _TUNING_FOLDS, tuned), self._tune(rows, "")


def train_few_shot(run: Run, problem: Problem, settings: Settings) -> tuple[Evaluator, int]:
    """It is short, so a run that was cut off starts again. One that has finished is only read."""
    if len(problem.train[0].examples) < 2 * _TUNING_FOLDS:
        raise InputError(f"`few_shot` needs at least {2 * _TUNING_FOLDS} rows. With none, use `labels` to predict.")
    assert isinstance(problem, ConfidentTable)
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
    problem.held_out = held_out
    with quietly():
        return Evaluator(run.cluster, problem, model, write_splits(run, problem)), step
