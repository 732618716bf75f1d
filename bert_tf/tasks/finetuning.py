"""Fine-tuning, for every task: write the records, train or search, then evaluate and predict."""

import dataclasses
import math

from bert_tf.serving.export import check_raw_text_export
from bert_tf.tasks.comparison import measure, report
from bert_tf.tasks.distillation import FOLDER, Teacher
from bert_tf.tasks.evaluation import Evaluator, Records, write_splits
from bert_tf.tasks.loading import initial_model, model_to_train
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.overview import warn_of_repeats
from bert_tf.tasks.problem import Problem
from bert_tf.tasks.reporting import report_fine_tuning
from bert_tf.tasks.search import search
from bert_tf.training.loop import Phase, Plan
from bert_tf.training.options import Schedule, Updates
from bert_tf.training.run import Run
from bert_tf.training.scores import signed_score, summary, write_scores
from bert_tf.training.settings import Settings, check_settings, model_settings, read_settings, write_settings
from bert_tf.training.train import Result, train
from bert_tf.weights.folder import read_folder
from bert_tf.weights.stored import IN_MEMORY, StoredModel
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, note, quietly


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
    step = train(run, problem.spec, evaluator.model, plan, problem.untrained_weights).global_step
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


def _trained_once(run: Run, problem: Problem, teacher: Teacher | None) -> tuple[Evaluator, int]:
    evaluator = _start(run, problem, problem.options, teacher, records=None)
    _score_before_training(run, evaluator)
    return evaluator, _train(run, evaluator, problem.options, teacher)


def _best_of_search(run: Run, problem: Problem, teacher: Teacher | None) -> tuple[Evaluator, int]:
    settings = _settings(problem, problem.options, teacher)
    check_settings(run, settings)
    records = write_splits(run, problem, teacher)
    write_settings(run, settings)

    def score_trial(child: Run, options: FineTuning) -> float:
        evaluator = _start(child, problem, options, teacher, records)
        _train(child, evaluator, options, teacher)
        return signed_score(evaluator.scores(), problem.deciding_score)

    search(run, problem.options, problem.deciding_score, score_trial)
    best = read_folder(run.model_folder)
    model = initial_model(run, problem.spec, best, False, problem.options.random_seed)
    return Evaluator(run.cluster, problem, model, records), best.spec.global_step


def _report(run: Run, evaluator: Evaluator, step: int) -> Result:
    problem = evaluator.problem
    if scores := problem.conclude(run, evaluator):
        scores |= {"global_step": step}
    predictions = {split: evaluator.outputs(split) for split in problem.predicts}
    if scores and run.cluster.is_chief:
        write_scores(run.folder if run.writes_reports else None, scores)
    if run.writes_reports:
        for split in problem.evals[:1]:
            problem.write_report(split, evaluator.outputs(split), run.folder)
        for split, outputs in predictions.items():
            problem.write_predictions(split, outputs, run.folder)
        report_fine_tuning(run, evaluator, scores)
    spec = dataclasses.replace(problem.spec, global_step=step)
    return problem.finish(
        run, Result(StoredModel(spec, problem.untrained_weights | tensors_of(evaluator.model), IN_MEMORY), scores)
    )


def _compare(run: Run, teacher: Teacher, student: Evaluator) -> None:
    with quietly():
        records = write_splits(run.child(FOLDER), teacher.problem)
    evaluators = {"teacher": Evaluator(run.cluster, teacher.problem, teacher.model, records), "student": student}
    measurements = [measure(name, each, 4 * each.model.count_params()) for name, each in evaluators.items()]
    if run.cluster.is_chief:
        report(measurements, student.problem.deciding_score, run.path("teacher.tsv") if run.writes_reports else None)


def _use_as_it_is(run: Run, problem: Problem) -> Result:
    if problem.options.teacher is not None:
        raise InputError("`teacher` needs `do_train`.")
    model = initial_model(run, problem.spec, problem.source, False, problem.options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, write_splits(run, problem))
    return _report(run, evaluator, problem.source.spec.global_step)


def _fine_tune(run: Run, problem: Problem) -> Result:
    options = problem.options
    if (options.keep_best or options.searches) and not problem.evals:
        raise InputError("Picking the best model needs evaluation data. Add `do_eval`.")
    run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
    teacher = None if options.teacher is None else Teacher(run, problem)
    if options.cross_validates:
        from bert_tf.tasks.classification.few_shot import train_few_shot  # scikit-learn is slow to import.

        evaluator, step = train_few_shot(run, problem, _settings(problem, options))
    else:
        evaluator, step = (_best_of_search if options.searches else _trained_once)(run, problem, teacher)
    result = _report(run, evaluator, step)
    if teacher and problem.evals:
        _compare(run, teacher, evaluator)
    return result


def solve(run: Run, problem: Problem) -> Result:
    """Reads the data, trains if there is any to train on, and then evaluates and predicts."""
    if problem.options.export_dir:
        check_raw_text_export(problem.source.spec)
    problem.load(read_settings(run) if problem.actions.do_train else None)
    for overview in problem.overviews if run.cluster.is_chief else ():
        warn_of_repeats(overview)
    return _fine_tune(run, problem) if problem.train else _use_as_it_is(run, problem)
