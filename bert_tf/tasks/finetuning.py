"""Fine-tuning, for every task: read, train, fit what needs held-out rows, score, and save once."""

import dataclasses
import math
from typing import NamedTuple

from bert_tf.serving.export import check_raw_text_export
from bert_tf.tasks.comparison import measure, report
from bert_tf.tasks.distillation import FOLDER, Teacher
from bert_tf.tasks.evaluation import Evaluator, Records, write_splits
from bert_tf.tasks.loading import initial_model, model_to_train
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.overview import warn_of_repeats
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.reporting import report_fine_tuning
from bert_tf.tasks.search import search
from bert_tf.training.loop import Phase, Plan, Trainer
from bert_tf.training.options import Schedule, Updates
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, signed_score, summary, write_scores
from bert_tf.training.settings import Settings, check_settings, model_settings, read_settings, write_settings
from bert_tf.training.train import Result, finished_model, save, train
from bert_tf.weights.folder import read_folder
from bert_tf.weights.stored import IN_MEMORY, StoredModel
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, note, quietly


class _Trained(NamedTuple):
    """`held_out` has the outputs for training rows, each from a model that had not seen it."""

    evaluator: Evaluator
    model: StoredModel
    held_out: Evaluation | None = None


def _settings(problem: Problem, options: FineTuning, teacher: Teacher | None = None) -> Settings:
    picks_best = options.keep_best or options.searches
    own = ("num_train_epochs", "max_steps", "warmup_proportion", "keep_best", "num_restarts", "best_metric")
    return {
        **model_settings(problem.spec, problem.source),
        **problem.record_settings,
        **problem.loss_settings,
        **(teacher.settings if teacher else {}),
        **Updates.of(options).to_dict(),
        **{name: getattr(options, name) for name in own},
        "lora_rank": options.lora_rank,
        "frozen": None if options.freeze_layers is None else f"the embeddings and {options.freeze_layers} layers",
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
    steps = options.steps_for(examples.count)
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
    step = train(run, Trainer(run, problem.spec, evaluator.model, plan))
    if step != steps:
        evaluator.forget()
    return step


def _start(
    run: Run, problem: Problem, options: FineTuning, teacher: Teacher | None, records: Records | None
) -> Evaluator:
    """Checks that the run may begin or resume, and gives its first model. Records are written unless given."""
    settings = _settings(problem, options, teacher)
    check_settings(run, settings)
    # Before the records, so that a model that does not fit is refused before any work.
    model = model_to_train(run, problem.spec, problem.source, options)
    records = records or write_splits(run, problem, teacher)
    write_settings(run, settings)
    return Evaluator(run.cluster, problem, model, records)


def _score_before_training(run: Run, evaluator: Evaluator) -> None:
    """Shows where the model starts, and refuses an unknown `best_metric` now."""
    problem = evaluator.problem
    if run.has_begun or not problem.evals or not (problem.scores_start or problem.options.best_metric):
        return
    scores = evaluator.scores()
    signed_score(scores, problem.deciding_score)
    if problem.scores_start and run.cluster.is_chief:
        note(f"Before training: {summary(scores)}.")
    evaluator.forget()


def _snapshot(evaluator: Evaluator, step: int) -> StoredModel:
    problem = evaluator.problem
    spec = dataclasses.replace(problem.spec, global_step=step)
    return StoredModel(spec, problem.untrained_weights | tensors_of(evaluator.model), IN_MEMORY)


def _adopted(evaluator: Evaluator, stored: StoredModel) -> StoredModel:
    """Gives the evaluator a saved model, with what was fitted for it. The settings of this call come first."""
    spec = evaluator.problem.spec
    stated = {name: value for name, value in spec.task_settings.items() if value is not None}
    spec = dataclasses.replace(spec, task_settings=stored.spec.task_settings | stated)
    evaluator.adopt(dataclasses.replace(stored, spec=spec))
    return _snapshot(evaluator, stored.spec.global_step)


def _trained_once(
    run: Run, problem: Problem, options: FineTuning, teacher: Teacher | None, records: Records | None = None
) -> _Trained:
    evaluator = _start(run, problem, options, teacher, records)
    if stored := finished_model(run):
        return _Trained(evaluator, _adopted(evaluator, stored))
    if records is None:
        _score_before_training(run, evaluator)
    return _Trained(evaluator, _snapshot(evaluator, _train(run, evaluator, options, teacher)))


def _best_of_search(run: Run, problem: Problem, teacher: Teacher | None) -> _Trained:
    settings = _settings(problem, problem.options, teacher)
    check_settings(run, settings)
    records = write_splits(run, problem, teacher)
    write_settings(run, settings)

    def score_trial(child: Run, options: FineTuning) -> float:
        trial = _trained_once(child, problem, options, teacher, records)
        if not child.finished:
            save(child, trial.model)
        return signed_score(trial.evaluator.scores(), problem.deciding_score)

    best = finished_model(run) or search(run, problem.options, problem.deciding_score, score_trial)
    model = initial_model(run, problem.spec, best, False, problem.options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, records)
    return _Trained(evaluator, _adopted(evaluator, best))


def _compare(run: Run, teacher: Teacher, student: Evaluator) -> None:
    with quietly():
        records = write_splits(run.child(FOLDER), teacher.problem)
    evaluators = {"teacher": Evaluator(run.cluster, teacher.problem, teacher.model, records), "student": student}
    measurements = [measure(name, each, 4 * each.model.count_params()) for name, each in evaluators.items()]
    if run.cluster.is_chief:
        report(measurements, student.problem.deciding_score, run.path("teacher.tsv") if run.writes_reports else None)


def _as_it_is(run: Run, problem: Problem) -> _Trained:
    if problem.options.teacher is not None:
        raise InputError("`teacher` needs `do_train`.")
    if problem.fits_held_out:
        run.check_takes_a_changed_model()
    model = initial_model(run, problem.spec, problem.source, False, problem.options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, write_splits(run, problem))
    return _Trained(evaluator, _snapshot(evaluator, problem.source.spec.global_step))


def _trained(run: Run, problem: Problem, teacher: Teacher | None) -> _Trained:
    options = problem.options
    if (options.keep_best or options.searches) and not problem.evals:
        raise InputError("Picking the best model needs evaluation data. Add `do_eval`.")
    run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
    if options.cross_validates:
        from bert_tf.tasks.classification.few_shot import train_few_shot  # scikit-learn is slow to import.

        evaluator, step, held_out = train_few_shot(run, problem, _settings(problem, options))
        model = _adopted(evaluator, read_folder(run.model_folder)) if run.finished else _snapshot(evaluator, step)
        return _Trained(evaluator, model, held_out)
    return _best_of_search(run, problem, teacher) if options.searches else _trained_once(run, problem, options, teacher)


def _fitted(trained: _Trained) -> _Trained:
    """With what needs held-out rows, such as a temperature or thresholds."""
    evaluator, model, held_out = trained
    problem = evaluator.problem
    if not problem.fits_held_out:
        return trained
    rows = held_out or Evaluation(problem.evals[0], evaluator.outputs(problem.evals[0]))
    model, outputs = problem.fit_held_out(model, rows)
    evaluator.adopt(model)
    if held_out:
        return _Trained(evaluator, model, Evaluation(held_out.split, outputs))
    evaluator.remember(rows.split, outputs)
    return _Trained(evaluator, model)


def _scores(trained: _Trained) -> Scores:
    """Beside an `eval_file`'s scores, those of held-out training rows start with cv_."""
    evaluator, model, held_out = trained
    scores = evaluator.scores(are_final=True)
    of_held_out = evaluator.problem.final_scores(*held_out) if held_out else {}
    if scores:
        of_held_out = {f"cv_{name.removeprefix('eval_')}": value for name, value in of_held_out.items()}
    scores |= of_held_out
    return scores and scores | {"global_step": model.spec.global_step}


def _report(run: Run, trained: _Trained, scores: Scores) -> None:
    evaluator, problem, scored = trained.evaluator, trained.evaluator.problem, trained.held_out
    if problem.evals:
        scored = Evaluation(problem.evals[0], evaluator.outputs(problem.evals[0]))
    predictions = {split: evaluator.outputs(split) for split in problem.predicts}
    if scores and run.cluster.is_chief:
        write_scores(run.folder if run.writes_reports else None, scores)
    if not run.writes_reports:
        return
    if scored:
        problem.write_report(*scored, run.folder)
    for split, outputs in predictions.items():
        problem.write_predictions(split, outputs, run.folder)
    report_fine_tuning(run, problem, scored, scores)


def solve(run: Run, problem: Problem) -> Result:
    """Reads the data, trains if there is any to train on, and then evaluates and predicts."""
    if problem.options.export_dir:
        check_raw_text_export(problem.source.spec)
    problem.load(read_settings(run) if problem.actions.do_train else None)
    for overview in problem.overviews if run.cluster.is_chief else ():
        warn_of_repeats(overview)
    is_new = bool(problem.train) and not run.finished
    teacher = Teacher(run, problem) if problem.train and problem.options.teacher is not None else None
    trained = _trained(run, problem, teacher) if problem.train else _as_it_is(run, problem)
    fitted = _fitted(trained)
    scores = _scores(fitted)
    if not run.is_temporary and (is_new or fitted.model.spec != trained.model.spec):
        save(run, fitted.model, has_new_weights=fitted.model.tensors is not trained.model.tensors)
    _report(run, fitted, scores)
    if teacher and problem.evals:
        _compare(run, teacher, fitted.evaluator)
    return Result(fitted.model, scores)
