"""Cross-validation: predicts every row of a table with a model that was trained on the other folds."""

import copy
import dataclasses
from typing import Any

from bert_tf.tasks import recipe
from bert_tf.tasks.evaluation import Evaluator, write_splits
from bert_tf.tasks.fitting import Fitting, held_out_evaluation
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.loading import model_to_train
from bert_tf.tasks.problem import Problem
from bert_tf.training.run import Run
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.holding_out import rows_of_groups
from data_prep.io.console import InputError, muted_context, note, only_progress, progress


def _with_options(problem: Problem, source: StoredModel, defaults: dict[str, Any]) -> Problem:
    options = problem.options
    added = {name: value for name, value in defaults.items() if not options.given(name)}
    return type(problem)(problem.task, source, problem.actions, options.changed(**added))


def _from_model_new_to_rows(problem: Problem) -> Problem:
    """Swaps in the base model if the source was trained on these rows, since it would repeat their labels."""
    source = problem.source
    if not source.spec.trained_rows or source.spec.head.task != problem.task:
        return problem
    problem = _with_options(problem, source, problem.source_options)
    probe = muted_context().run(copy.copy(problem).load)
    if not (seen := probe.reader.seen(probe.train[0], probe.reader.trained_rows)):
        return problem
    learned = f"has learned from {len(seen):,} of these {len(probe.train[0].examples):,} rows"
    if not source.spec.base_model:
        raise InputError(f"{source.origin} {learned}. Name the model that its training began from.")
    note(f"The model {learned}, so this starts again from {source.spec.base_model.split('@')[0]}.")
    return _with_options(problem, open_model(source.spec.base_model), probe.column_options)


def _folds_of_every_row(problem: Problem) -> list[list[int]]:
    """Unlike a run's folds, these also hold out a class's only row, which is often a misspelt label."""
    grouping = problem.reader.grouping(problem.train[0], bars_seen=False)
    groups = list(rows_of_groups(grouping.groups).values())
    if len(groups) < 2 * recipe.FOLDS:
        raise InputError(f"Cross-validation needs {2 * recipe.FOLDS} different texts, and there are {len(groups)}.")
    folds = grouping.folds(recipe.FOLDS)
    assigned = {row for rows in folds for row in rows}
    folds += [[] for _ in range(recipe.FOLDS - len(folds))]
    for rows in groups:
        if rows[0] not in assigned:
            min(folds, key=len).extend(rows)
    return list(map(sorted, folds))


def cross_validate(run: Run, problem: Problem) -> Grades:
    """Grades every training row by its out-of-fold prediction. The problem's options must hold nothing out."""
    problem = _from_model_new_to_rows(problem)
    problem.keeps_model = False
    problem.load(None, run.cluster.replicas)
    problem.folds = _folds_of_every_row(problem)
    options = problem.options
    run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
    seconds = recipe.training_seconds(problem.workload, problem.source, options)
    # The estimate includes a final training on every row, which takes as long as 1.25 folds, so one fold is left out.
    like_a_run = dataclasses.replace(problem.recipe, folds=recipe.FOLDS - 1)
    duration = recipe.duration_in_words(like_a_run, seconds, options, run.cluster.matmul_rate())
    note(f"Cross-validation trains {recipe.FOLDS} models, which takes {duration}.")
    with progress("Cross-validating", recipe.FOLDS, " folds", leave=False) as bar, only_progress():
        model = model_to_train(run, problem.spec, problem.start, options)
        evaluator = Evaluator(run.cluster, problem, model, write_splits(run, problem))
        fitting = Fitting(run, evaluator, options, None)
        fitting.train_folds(bar.update)
    held_out = held_out_evaluation(run, problem)
    assert held_out
    held_out = problem.with_stacked_logits(held_out, fitting.head_start if problem.recipe.fits_head else None)
    grades = problem.grades(*held_out)
    indices = [row for rows in problem.folds for row in rows]
    in_order = sorted(zip(indices, grades.rows, strict=True), key=lambda pair: pair[0])
    # A CoNLL file has no table rows, so a sentence's index serves as its row.
    return grades._replace(rows=[row if problem.reader.row_places else row | {"row": at} for at, row in in_order])
