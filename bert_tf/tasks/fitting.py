"""Trains a problem's model: first without each fold, to score that fold, and then on every row."""

import dataclasses
import io
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from bert_tf.tasks.distillation import Teacher
from bert_tf.tasks.evaluation import Evaluator, write_split
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.training.batches import Examples
from bert_tf.training.loop import Phase, Plan, Trainer
from bert_tf.training.options import Schedule
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores
from bert_tf.training.train import train
from bert_tf.weights.locate import checkpoint_steps
from bert_tf.weights.stored import Arrays
from bert_tf.weights.transfer import assign_tensors
from data_prep.io import atomic, files, ownership
from data_prep.io.console import muted_context
from data_prep.text.sequences import Features


def _outputs_file(fold: Run) -> str:
    return f"{fold.folder}.npz"


def _folds(run: Run, problem: Problem) -> list[tuple[Run, list[int]]]:
    return [(run.fold(number, len(problem.folds)), rows) for number, rows in enumerate(problem.folds, 1)]


def held_out_evaluation(run: Run, problem: Problem) -> Evaluation | None:
    """Joins the folds' outputs. Returns None if there are no folds, or if the checkpoints have been removed."""
    paths = [_outputs_file(fold) for fold, _ in _folds(run, problem)]
    if not paths or not all(map(files.is_file, paths)):
        return None
    parts = [dict(np.load(io.BytesIO(files.read_bytes(path)))) for path in paths]
    names = [name for name in parts[0] if all(name in part for part in parts)]
    outputs = {name: np.concatenate([part[name] for part in parts]) for name in names}
    outputs["fold"] = np.repeat(np.arange(len(parts)), [len(next(iter(part.values()))) for part in parts])
    return Evaluation(problem.train[0].part("eval", [row for rows in problem.folds for row in rows]), outputs)


class Fitting:
    """Runs a problem's trainings. All start from the evaluator's initial weights, and share one traced step."""

    def __init__(self, run: Run, evaluator: Evaluator, options: FineTuning, teacher: Teacher | None) -> None:
        self.run = run
        self.evaluator = evaluator
        self.options = options
        self.teacher = teacher
        self.problem, self.model = evaluator.problem, evaluator.model
        evaluates = self.problem.evals and (self.problem.evaluates_each_epoch or options.keep_best)
        examples = evaluator.records[self.problem.train[0]]
        self._final_plan = self._plan(examples, evaluator.fresh_scores if evaluates else None)
        self._trainer = Trainer(run, self.problem.spec, self.model, self._final_plan)
        weights = self.model.trained_tensors().values() if self.problem.folds else ()
        self._initial_weights = [(weight, weight.numpy()) for weight in weights]

    def _plan(self, examples: Examples, evaluate: Callable[[], Scores] | None) -> Plan:
        problem, options = self.problem, self.options
        batch_size = options.train_batch_size
        steps = options.steps_for(examples.count)
        return Plan(
            (self.teacher or problem).objective,
            [Phase(examples, batch_size, range(steps))],
            Schedule.of(options, num_train_steps=steps, num_warmup_steps=int(steps * options.warmup_proportion)),
            cadence=options,
            evaluate=evaluate,
            # An epoch is rounded up, so that the last epoch's evaluation is the final one. Very short epochs share an
            # evaluation.
            eval_steps=max(math.ceil(examples.count / batch_size), min(steps // 20, 20)),
            headline=problem.deciding_score,
            keep_best=options.keep_best,
            rate_factor=problem.recipe.rate_factor,
            starts_fitted=problem.recipe.fits_head,
        )

    @cached_property
    def head_start(self) -> Callable[[Sequence[int]], Arrays]:
        return self.problem.head_start(self.run.cluster, self.model)

    def _train(self, run: Run, plan: Plan, held_out: Sequence[int]) -> int:
        for weight, values in self._initial_weights:
            weight.assign(values)
        resumes = run.cluster.gather(len(checkpoint_steps(run.folder))).all()
        if self.problem.recipe.fits_head and not resumes:
            assign_tensors(self.model, self.head_start(held_out))
        self._trainer.start_over(run, plan)
        return train(run, self._trainer)

    def _outputs_without(self, fold: Run, held_out: list[int]) -> Features:
        """Trains without the `held_out` rows, and returns the outputs for them."""
        problem = self.problem
        teacher = self.teacher and self.teacher.without(held_out)
        trained_on = problem.train[0].without(held_out)
        evaluate = self.evaluator.evaluation_of
        examples = muted_context().run(write_split, fold, problem, trained_on, teacher)
        evaluation = cache(lambda: evaluate(problem.train[0].part("eval", held_out)))
        plan = self._plan(examples, lambda: problem.score(*evaluation()))
        self._train(fold, dataclasses.replace(plan, eval_steps=plan.schedule.num_train_steps), held_out)
        is_reported = not (self.run.is_temporary or problem.evals)
        scored = problem.explained(evaluation(), evaluate) if is_reported else evaluation()
        return problem.fold_outputs(scored, trained_on, evaluate)

    def train_folds(self, after_each: Callable[[], object] = lambda: None) -> None:
        cluster = self.run.cluster
        for fold, held_out in _folds(self.run, self.problem):
            if cluster.gather(files.is_file(_outputs_file(fold))).all():
                continue
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **self._outputs_without(fold, held_out))
            cluster.barrier()
            if cluster.is_chief:
                atomic.write_bytes(_outputs_file(fold), content.getvalue())
                ownership.remove_ours(fold.folder)
            cluster.barrier()
            after_each()

    def train_final(self) -> int:
        """Trains on every training row. Returns the step of the weights that it leaves in the model."""
        step = self._train(self.run, self._final_plan, held_out=())
        if step != self._final_plan.schedule.num_train_steps or not self._final_plan.evaluate:
            self.evaluator.clear_outputs()
        return step
