"""Computes a trained model's scores, from rows that it was not trained on."""

import dataclasses
from typing import NamedTuple

from bert_tf.tasks.evaluation import Evaluator
from bert_tf.tasks.overview import evenly
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, read_scores, write_scores
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import InputError, note, warn

_PROBED_ROWS = 200


class Trained(NamedTuple):
    """`held_out` has the outputs for training rows, each from a model that had not seen it."""

    evaluator: Evaluator
    model: StoredModel
    held_out: Evaluation | None = None


def main_evaluation(trained: Trained) -> Evaluation | None:
    """Returns the evaluation that the main scores come from."""
    evaluator, evals = trained.evaluator, trained.evaluator.problem.evals
    return evaluator.evaluation(evals[0]) if evals else trained.held_out


def _prefixed(prefix: str, scores: Scores) -> Scores:
    return {f"{prefix}_{name.removeprefix('eval_')}": value for name, value in scores.items() if name != "loss"}


def _unseen_scores(evaluator: Evaluator) -> Scores:
    """If `eval_file` has rows that the model was trained on, this returns the scores of its other rows."""
    problem, split = evaluator.problem, evaluator.problem.evals[0]
    seen = [] if problem.as_original else problem.reader.seen(split, problem.spec.trained_rows)
    if seen and not problem.train:  # A run that trains has already warned of this.
        warn(f"The model has learned from {len(seen):,} of these {len(split.examples):,} rows, which flatters it.")
    if not 0 < len(seen) < len(split.examples):
        return {}
    unseen = dataclasses.replace(split.without(seen), variant="unseen")
    return _prefixed("unseen", problem.score(*evaluator.evaluation_of(unseen)))


def scores_of(trained: Trained) -> Scores:
    """Returns all of a run's scores. Beside an `eval_file`'s, those of held-out training rows start with cv_."""
    evaluator, model, held_out = trained
    problem = evaluator.problem
    scored = main_evaluation(trained)
    if scored is None:
        return {}
    if problem.evals:
        scores = evaluator.scores(are_final=True) | _unseen_scores(evaluator)
        if held_out:
            scores |= _prefixed("cv", problem.final_scores(*held_out))
    else:
        scores = problem.final_scores(*scored)
    return scores | problem.baseline_scores(scored) | {"global_step": model.spec.global_step}


def earlier_scores(run: Run, problem: Problem) -> Scores:
    """Reads the stored scores of a model that was trained on every row, since no rows are left to score it."""
    if scores := read_scores(run.folds_folder):
        note("The model was trained on every one of these rows. Its scores are those that its training held out.")
        write_scores(run.folder if run.writes_reports else None, scores)
        return scores
    if not problem.train:
        raise InputError("The model was trained on every row of `train_file`. To score it, pass `eval_file`.")
    note("The run's held-out answers went with its checkpoints, so its scores and its report stay as they are.")
    return read_scores(run.folder)


def learned_nothing(trained: Trained) -> bool:
    """A run with no score is judged on some of its own training rows, which it should at least have learned."""
    problem = trained.evaluator.problem
    scored = main_evaluation(trained)
    if scored is None and not problem.as_original:
        rows = evenly(range(len(problem.train[0].examples)), _PROBED_ROWS)
        scored = trained.evaluator.evaluation_of(problem.train[0].part("eval", rows))
    return scored is not None and problem.learned_nothing(scored)
