"""Fine-tuning, for every task: read, choose the recipe, train, fit what needs held-out rows, score, and save once."""

import dataclasses
from collections.abc import Callable, Sequence

from bert_tf.export.writer import check_raw_text_export
from bert_tf.report.content import Findings
from bert_tf.tasks import recipe
from bert_tf.tasks.comparison import measure, report
from bert_tf.tasks.distillation import FOLDER, Teacher
from bert_tf.tasks.evaluation import Evaluator, Records, write_splits
from bert_tf.tasks.fitting import Fitting, held_out_evaluation
from bert_tf.tasks.loading import initial_model, model_to_train
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.overview import warn_of_repeats
from bert_tf.tasks.problem import Choice, Evaluation, Problem
from bert_tf.tasks.reporting import report_fine_tuning
from bert_tf.tasks.scoring import Trained, earlier_scores, learned_nothing, main_evaluation, scores_of
from bert_tf.tasks.search import search
from bert_tf.tasks.summary import FEW_UPDATES, summary_of, why_nothing_learned, why_unscored
from bert_tf.training.options import Updates
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, signed_score, summary, write_scores
from bert_tf.training.settings import Settings, check_settings, model_settings, read_settings, write_settings
from bert_tf.training.train import Result, finished_model, save
from bert_tf.weights.own_keys import text_keys
from bert_tf.weights.scale import in_own_units
from bert_tf.weights.stored import IN_MEMORY, StoredModel
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, counted, note, quietly, warn


def _settings(problem: Problem, options: FineTuning, teacher: Teacher | None = None) -> Settings:
    """Returns the settings that must be the same for a run to resume."""
    names = ("num_train_epochs", "max_steps", "warmup_proportion", "keep_best", "num_restarts", "best_metric")
    choosing = problem.choosing or problem.evals
    return {
        **model_settings(problem.spec, problem.source),
        **problem.record_settings,
        **problem.loss_settings,
        **(teacher.settings if teacher else {}),
        **Updates.of(options).to_dict(),
        **{name: getattr(options, name) for name in names},
        "lora_rank": options.lora_rank,
        "frozen": None if options.freeze_layers is None else f"the embeddings and {options.freeze_layers} layers",
        "num_train_steps": 0,  # The step counts follow from the epochs.
        "num_warmup_steps": 0,
        "learning_rates": options.rates,
        "train_file": {"content": problem.train[0].digest},
        "eval_file": {"content": [split.digest for split in choosing] if options.picks_best else None},
        "recipe": options.recipe,
        "as_original": problem.as_original,
        "choices": dataclasses.asdict(problem.recipe),
        "precision": options.precision,
    }


def _announce(run: Run, problem: Problem, records: Records) -> None:
    """Says what the recipe chose, and about how long that will take."""
    if not run.cluster.is_chief:
        return
    options, folds = problem.options, problem.folds
    count = records[problem.train[0]].count
    if problem.as_original and options.recipe == "paper":
        steps = options.steps_for(count)
        if steps < FEW_UPDATES and not problem.given_options.given("recipe", "num_train_epochs", "max_steps"):
            note(f"The paper's recipe makes only {counted(steps, 'update')} on so few examples. Try `recipe=auto`.")
        return
    work = problem.workload._replace(rows=count)
    seconds = recipe.training_seconds(work, problem.source, options.changed(max_seq_length=problem.length))
    duration = recipe.duration_in_words(problem.recipe, seconds, options, run.cluster.matmul_rate())
    note(f"{recipe.in_words(problem.recipe, options, problem.length, options.steps_for(count))} It takes {duration}.")
    if len(folds) > 1:
        note(f"Cross-validation in {len(folds)} folds gives the score, and then the model trains on every row.")
    elif folds:
        held = f"{len(folds[0]):,} {problem.reader.example_name}"
        note(f"A first training holds out {held} for the score, and then the model trains on every row.")


def _start(
    run: Run, problem: Problem, options: FineTuning, teacher: Teacher | None, records: Records | None
) -> Evaluator:
    """Checks that the run may begin or resume, builds its initial model, and writes `records` unless given."""
    settings = _settings(problem, options, teacher)
    check_settings(run, settings)
    # The model is built before the records, so that an unsuitable one is refused before any work.
    model = model_to_train(run, problem.spec, problem.start, options)
    records = records or write_splits(run, problem, teacher)
    write_settings(run, settings)
    return Evaluator(run.cluster, problem, model, records)


def _score_before_training(run: Run, evaluator: Evaluator) -> None:
    """Shows the initial model's scores, and refuses an unknown `best_metric` before any training."""
    problem = evaluator.problem
    if run.has_begun or not problem.evals or not (problem.scores_before_training or problem.options.best_metric):
        return
    scores = evaluator.scores()
    signed_score(scores, problem.deciding_score)  # This raises if there is no such score.
    if problem.scores_before_training and run.cluster.is_chief:
        note(f"Before training: {summary(scores)}.")
    evaluator.clear_outputs()


def _snapshot(evaluator: Evaluator, step: int) -> StoredModel:
    problem = evaluator.problem
    spec = dataclasses.replace(problem.spec, global_step=step)
    return in_own_units(StoredModel(spec, problem.untrained_weights | tensors_of(evaluator.model), IN_MEMORY))


def _adopted(evaluator: Evaluator, stored: StoredModel) -> StoredModel:
    """Loads a saved model into the evaluator, with what was fitted for it. This run's settings override its own."""
    spec = evaluator.problem.spec
    stated = {name: value for name, value in spec.task_settings.items() if value is not None}
    settings = stored.spec.task_settings | stated
    spec = dataclasses.replace(spec, head=stored.spec.head, task_settings=settings, global_step=stored.spec.global_step)
    model = StoredModel(dataclasses.replace(spec, familiarity=stored.spec.familiarity), stored.tensors, IN_MEMORY)
    evaluator.adopt(model)
    return model


def _trained_once(
    run: Run, problem: Problem, options: FineTuning, teacher: Teacher | None, records: Records | None = None
) -> Trained:
    evaluator = _start(run, problem, options, teacher, records)
    if stored := finished_model(run):
        return Trained(evaluator, _adopted(evaluator, stored), held_out_evaluation(run, problem))
    if records is None:
        _announce(run, problem, evaluator.records)
        _score_before_training(run, evaluator)
    fitting = Fitting(run, evaluator, options, teacher)
    fitting.train_folds()
    model = _snapshot(evaluator, fitting.train_final())
    return Trained(evaluator, model, held_out_evaluation(run, problem))


def _best_of_search(run: Run, problem: Problem, teacher: Teacher | None) -> Trained:
    settings = _settings(problem, problem.options, teacher)
    check_settings(run, settings)
    records = write_splits(run, problem, teacher)
    write_settings(run, settings)
    if not run.finished:
        _announce(run, problem, records)

    def score_trial(child: Run, options: FineTuning) -> float:
        is_new = not child.finished
        trial = _trained_once(child, problem, options, teacher, records)
        if is_new:
            save(child, trial.model)
        return signed_score(trial.evaluator.scores(), problem.deciding_score)

    best = finished_model(run) or search(run, problem.options, problem.deciding_score, score_trial)
    model = initial_model(run, problem.spec, best, False, problem.options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, records)
    return Trained(evaluator, _adopted(evaluator, best))


def _compare_with_teacher(run: Run, teacher: Teacher, student: Evaluator) -> None:
    problem = student.problem
    if problem.reader.holds_out and problem.reader.seen(problem.evals[0], teacher.problem.spec.trained_rows):
        note("The teacher was trained on the held-out rows. To compare the two models, pass `eval_file`.")
        return
    with quietly():
        records = write_splits(run.child(FOLDER), teacher.problem)
    evaluators = {"teacher": Evaluator(run.cluster, teacher.problem, teacher.model, records), "student": student}
    measurements = [measure(name, each, 4 * each.model.count_params()) for name, each in evaluators.items()]
    if run.cluster.is_chief:
        report(measurements, student.problem.deciding_score, run.path("teacher.tsv") if run.writes_reports else None)


def _without_training(run: Run, problem: Problem) -> Trained:
    if problem.options.teacher is not None:
        raise InputError("`teacher` needs `do_train`.")
    if problem.fits_held_out:
        run.check_takes_a_changed_model()
    model = initial_model(run, problem.spec, problem.source, False, problem.options.random_seed)
    evaluator = Evaluator(run.cluster, problem, model, write_splits(run, problem))
    return Trained(evaluator, _snapshot(evaluator, problem.source.spec.global_step))


def _trained(run: Run, problem: Problem, teacher: Teacher | None) -> Trained:
    options = problem.options
    if options.picks_best and not problem.evals:
        raise InputError("Picking the best model needs rows that it is not trained on. Add `do_eval`, or `eval_file`.")
    run.cluster.check_batch_size(options.train_batch_size, "train_batch_size")
    return _best_of_search(run, problem, teacher) if options.searches else _trained_once(run, problem, options, teacher)


def _fitted_on_held_out(trained: Trained) -> Trained:
    """Fits what needs held-out rows, such as a temperature or thresholds."""
    evaluator, model, held_out = trained
    problem = evaluator.problem
    if not problem.fits_held_out:
        return trained
    if problem.folds and not held_out:  # The run has finished, and its checkpoints have been removed.
        problem.check_is_fitted(model)
        return trained
    rows = held_out or evaluator.evaluation((problem.choosing or problem.evals)[0])
    model, outputs = problem.fit_held_out(model, rows, evaluator.evaluation_of)
    evaluator.adopt(model)
    if held_out:
        return Trained(evaluator, model, Evaluation(held_out.split, outputs))
    evaluator.set_outputs(rows.split, outputs)
    return Trained(evaluator, model)


def _report(run: Run, trained: Trained, scores: Scores, is_current: bool, verdict: Sequence[str]) -> None:
    """Writes the scores, the predictions and the report, and prints the summary.

    If `is_current` is false, the scores are an earlier call's. That call's report could say more, so it is kept.
    """
    evaluator = trained.evaluator
    problem = evaluator.problem
    scored = main_evaluation(trained)
    predictions = {split: evaluator.outputs(split) for split in problem.predicts}
    if problem.evals and scored and is_current and not run.is_temporary:
        scored = problem.explained(scored, evaluator.evaluation_of)
    has_failed = is_current and bool(problem.train) and learned_nothing(trained)
    if not run.cluster.is_chief:
        return
    if scored:
        write_scores(run.folder if run.writes_reports else None, scores)
    if trained.held_out and not problem.evals and run.writes_reports:
        # The folds' folder keeps a copy, since a later evaluation replaces the scores in the run's folder.
        with quietly():
            write_scores(run.folds_folder, scores)
    findings = problem.findings(*scored) if scored else Findings()
    failure = why_nothing_learned(problem, scores) if has_failed else None
    sentences = list(verdict)
    if is_current and not verdict:
        sentences = summary_of(problem, scored, scores, findings, has_failed)
        if failure:
            sentences.append(failure)
    if run.writes_reports:
        if scored:
            problem.write_report(*scored, run.folder)
        for split, outputs in predictions.items():
            problem.write_predictions(split, outputs, run.folder)
        if is_current:
            report_fine_tuning(run, problem, scored, scores, findings, sentences)
    if failure:
        warn(failure)
    elif problem.train and sentences and not problem.as_original:
        note("\n".join(sentences))
    elif problem.train and is_current and not scored:
        note(why_unscored(problem))


def solve(run: Run, problem: Problem, choose: Callable[[StoredModel], Choice] | None = None) -> Result:
    """Reads the data, trains if there is any to train on, and then evaluates and predicts.

    `choose` sees the trained model before it is saved, and may put another of the same shape in its place.
    """
    run.check_outputs(problem.actions, problem.options)
    if problem.options.export_dir:
        check_raw_text_export(problem.source.spec)
    problem.load(read_settings(run.folder) if problem.actions.do_train else None, run.cluster.replicas)
    if run.cluster.is_chief:
        for overview in problem.overviews:
            warn_of_repeats(overview)
    is_new = bool(problem.train) and not run.finished
    teacher = Teacher(run, problem) if problem.train and problem.options.teacher is not None else None
    trained = _trained(run, problem, teacher) if problem.train else _without_training(run, problem)
    fitted = _fitted_on_held_out(trained)
    choice = choose(fitted.model) if choose else Choice(fitted.model, {}, [])
    if choice.model is not fitted.model:
        fitted.evaluator.adopt(choice.model)
        fitted = fitted._replace(model=choice.model)
    scores = choice.scores | scores_of(fitted)
    before, after = trained.model.spec, fitted.model.spec
    has_changed = text_keys(after) != text_keys(before) or after.familiarity is not before.familiarity
    if not run.is_temporary and (is_new or has_changed):
        save(run, fitted.model, has_new_weights=fitted.model.tensors is not trained.model.tensors)
    lacks_held_out_rows = not (scores or is_new) and bool(problem.folds or problem.actions.do_eval)
    if lacks_held_out_rows:
        scores = earlier_scores(run, problem)
    _report(run, fitted, scores, not lacks_held_out_rows, choice.sentences)
    if teacher and problem.evals:
        _compare_with_teacher(run, teacher, fitted.evaluator)
    return Result(fitted.model, scores)
