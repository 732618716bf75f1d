"""Fine-tuning, for every task: write the records, train or search, then evaluate and predict."""

import dataclasses
import math

from bert_tf.tasks.comparison import report, standing
from bert_tf.tasks.distillation import FOLDER, Teacher
from bert_tf.tasks.evaluation import Evaluator, Records, write_splits
from bert_tf.tasks.loading import initial_model
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.problem import Problem
from bert_tf.tasks.search import search
from bert_tf.training.loop import Phase, Plan
from bert_tf.training.options import Schedule, Updates
from bert_tf.training.reports import merit, summary, write_scores
from bert_tf.training.run import Run
from bert_tf.training.settings import Settings, check_settings, model_settings, write_settings
from bert_tf.training.train import Result, train
from bert_tf.weights.folder import read_folder
from bert_tf.weights.stored import StoredModel
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, note, quietly


def _settings(problem: Problem, options: FineTuning, teacher: Teacher | None) -> Settings:
    picks_best = options.keep_best or options.searches
    own = ("num_train_epochs", "max_steps", "warmup_proportion", "keep_best", "num_restarts", "best_metric")
    return {
        **model_settings(problem.spec, problem.source),
        **problem.record_settings,
        **problem.loss_settings,
        **(teacher.settings if teacher else {}),
        **Updates.of(options).to_dict(),
        **{name: getattr(options, name) for name in own},
        "num_train_steps": 0,  # They follow from the epochs.
        "num_warmup_steps": 0,
        "learning_rates": options.rates,
        "train_file": {"content": problem.train[0].digest},
        "eval_file": {"content": [split.digest for split in problem.evals] if picks_best else None},
    }


def _train(run: Run, evaluator: Evaluator, options: FineTuning, teacher: Teacher | None) -> int:
    """Returns the step of the weights that it leaves in the evaluator's model."""
    problem, batch_size = evaluator.problem, options.train_batch_size
    examples = evaluator.records[problem.train[0]]
    steps = max(1, int(examples.count / batch_size * options.num_train_epochs))
    steps = min(steps, options.max_steps or steps)
    evaluates = problem.evals and (problem.evaluates_each_epoch or options.keep_best)
    plan = Plan(
        (teacher or problem).objective,
        [Phase(examples, batch_size, range(steps))],
        Schedule.of(options, num_train_steps=steps, num_warmup_steps=int(steps * options.warmup_proportion)),
        cadence=options,
        evaluate=evaluator.fresh_scores if evaluates else None,
        # Rounded up, so that the last epoch's evaluation is the final one. Epochs of a few steps share one.
        eval_steps=max(math.ceil(examples.count / batch_size), min(steps // 20, 20)),
        headline=problem.deciding_score,
        keep_best=options.keep_best,
    )
    step = train(run, problem.spec, evaluator.model, plan, problem.untrained_weights).global_step
    if step != steps:
        evaluator.forget()
    return step


def _best_of_search(run: Run, problem: Problem, records: Records, teacher: Teacher | None) -> StoredModel:
    def score_trial(child: Run, options: FineTuning) -> float:
        settings = _settings(problem, options, teacher)
        check_settings(child, settings)
        write_settings(child, settings)
        model = initial_model(child, problem.spec, problem.source, True, options.random_seed)
        evaluator = Evaluator(run.cluster, problem, model, records)
        _train(child, evaluator, options, teacher)
        return merit(evaluator.scores(), problem.deciding_score)

    search(run, problem.options, problem.deciding_score, score_trial)
    return read_folder(run.model_folder)


def _report(run: Run, evaluator: Evaluator, step: int) -> Result:
    problem = evaluator.problem
    scores = evaluator.scores() | {"global_step": step} if problem.evals else {}
    predictions = {split: evaluator.outputs(split) for split in problem.predicts}
    if scores and run.cluster.is_chief:
        write_scores(run.folder if run.writes_reports else None, scores)
    if run.writes_reports:
        for split in problem.evals[:1]:
            problem.write_report(split, evaluator.outputs(split), run.folder)
        for split, outputs in predictions.items():
            problem.write_predictions(split, outputs, run.folder)
    spec = dataclasses.replace(problem.spec, global_step=step)
    return problem.finish(
        run, Result(StoredModel(spec, problem.untrained_weights | tensors_of(evaluator.model), "The model"), scores)
    )


def _compare(run: Run, teacher: Teacher, student: Evaluator) -> None:
    with quietly():
        records = write_splits(run.child(FOLDER), teacher.problem)
    evaluators = {"teacher": Evaluator(run.cluster, teacher.problem, teacher.model, records), "student": student}
    standings = [standing(name, each, 4 * each.model.count_params()) for name, each in evaluators.items()]
    if run.cluster.is_chief:
        report(standings, student.problem.deciding_score, run.path("teacher.tsv") if run.writes_reports else None)


def solve(run: Run, problem: Problem) -> Result:
    options, source, trains = problem.options, problem.source, bool(problem.train)
    if options.teacher is not None and not trains:
        raise InputError("`teacher` needs `do_train`.")
    teacher = None if options.teacher is None else Teacher(run, problem)
    if trains:
        if (options.keep_best or options.searches) and not problem.evals:
            raise InputError("Picking the best model needs evaluation data. Add `do_eval`.")
        run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
        settings = _settings(problem, options, teacher)
        check_settings(run, settings)
    searches = trains and options.searches
    # Before the records, so that a model that does not fit is refused before any work.
    model = None if searches else initial_model(run, problem.spec, source, trains, options.random_seed)
    records = write_splits(run, problem, teacher)
    if trains:
        write_settings(run, settings)
    if model is None:
        source = _best_of_search(run, problem, records, teacher)
        model = initial_model(run, problem.spec, source, False, options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, records)
    if trains and problem.evals and (problem.scores_start or options.best_metric) and not run.has_begun:
        start = evaluator.scores()
        merit(start, problem.deciding_score)  # Refuses an unknown score before the training.
        if problem.scores_start and run.cluster.is_chief:
            note(f"Before training: {summary(start)}.")
        evaluator.forget()
    step = _train(run, evaluator, options, teacher) if trains and not searches else source.spec.global_step
    result = _report(run, evaluator, step)
    if teacher and problem.evals:
        _compare(run, teacher, evaluator)
    return result
