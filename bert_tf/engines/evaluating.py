"""Scores or grades an engine on the user's labelled rows."""

import os

from bert_tf.engines.base import Engine
from bert_tf.engines.results import results_folder
from bert_tf.engines.scoring import outputs_of, read_problem
from bert_tf.report.content import Report
from bert_tf.tasks.embedding.options import Pooling
from bert_tf.tasks.grades import Grades
from bert_tf.tasks.options import FineTuning
from bert_tf.tasks.problem import Evaluate, Evaluation, Problem
from bert_tf.tasks.summary import summary_of
from bert_tf.training.options import Hardware
from bert_tf.training.scores import Scores, headline_first, write_scores
from bert_tf.weights.locate import locate_in
from bert_tf.weights.options import ModelChanges
from data_prep.io import files
from data_prep.io.console import InputError, only_progress, spelled
from data_prep.options import Data
from data_prep.records.reader import holds_records

_FILES = "report.html eval_results.txt per_class.tsv per_type.tsv confusion_matrix.png mistakes.csv".split()


def _evaluator(problem: Problem, engine: Engine) -> Evaluate:
    return lambda split: Evaluation(split, outputs_of(problem, split, engine.answerer))


def _write_report(problem: Problem, scored: Evaluation, scores: Scores, folder: str) -> None:
    from bert_tf.report.page import write_page  # In the light install, Jinja is only an extra.

    write_scores(folder, scores)
    problem.write_report(*scored, folder)
    findings = problem.findings(*scored)
    report = Report(
        title=f"An export on {files.without_folders(problem.overviews[0].source)}",
        verdict=list(map(spelled, summary_of(problem, scored, scores, findings, has_failed=False))),
        scores=headline_first(scores, problem.deciding_score),
        sections=problem.report_sections(*scored),
        findings=findings,
        overviews=[each._replace(source=files.without_folders(each.source)) for each in problem.overviews],
    )
    write_page(folder, report)


def export_scores(engine: Engine, data: Data, options: FineTuning) -> Scores:
    needs_model_folder = (*Hardware.declared(), *Pooling.declared(), *ModelChanges.declared(), "teacher", "export_dir")
    if given := options.given(*needs_model_folder):
        raise InputError(f"`{next(iter(given))}` needs the model folder, not an export.")
    if isinstance(data, str | os.PathLike) and holds_records(os.fspath(data), "eval_file"):
        raise InputError("An export is scored on texts, not on pre-training records. Load the model folder instead.")
    if (folder := options.output_dir) and locate_in(folder):
        raise InputError(f"{folder} holds a model, whose scores would be replaced. Choose a new `output_dir`.")
    _ = engine.answerer  # This fails early, with an error that says what the export lacks.
    with only_progress(), results_folder(folder, _FILES, [data]):
        problem = read_problem(engine, data, options)
        if problem.fits_held_out:
            raise InputError("An export cannot be calibrated, or get new thresholds. Load the model folder instead.")
        evaluate = _evaluator(problem, engine)
        scored = evaluate(problem.evals[0])
        scores = problem.final_scores(*scored)
        if folder:
            _write_report(problem, problem.explained(scored, evaluate), scores, folder)
    return scores


def grades_of(engine: Engine, data: Data, options: FineTuning) -> Grades:
    _ = engine.answerer  # This fails early, with an error that says what the export lacks.
    problem = read_problem(engine, data, options, admits_new_labels=True)
    return problem.grades(*_evaluator(problem, engine)(problem.evals[0]))
