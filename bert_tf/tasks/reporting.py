"""Gathers a run's report from its folder and from its problem."""

import contextlib
import os

from bert_tf.report.content import Findings, Report, SearchTrials, Trial
from bert_tf.report.curves import Plateau, charts_side_by_side, read_curves, training_charts
from bert_tf.report.page import FILE, write_page
from bert_tf.report.settings import settings_of
from bert_tf.tasks.pretraining.options import PreTraining
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.search import trial_folder
from bert_tf.training.batches import Examples
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, headline_first, signed_score
from bert_tf.training.settings import Settings, read_settings
from bert_tf.weights.heads import public_name
from bert_tf.weights.stored import IN_MEMORY, ModelSpec, StoredModel
from data_prep.io import files
from data_prep.io.console import InputError, spelled
from data_prep.io.text_files import read_lines


def _title(run: Run, task: str) -> str:
    name = os.path.basename(os.path.abspath(run.folder))
    return f"{name}: {task.replace('_', ' ')}"


def describe_start(source: StoredModel, trains: bool) -> str:
    start = files.without_folders(source.origin) if source.tensors else "random weights"
    start = "a model in memory" if start == IN_MEMORY else start
    return f"bert-tf trained this model from {start}." if trains else f"bert-tf used {start}, with no more training."


def _trained_with(run: Run) -> Settings:
    with contextlib.suppress(InputError):  # A run that only evaluates does not depend on that file.
        return read_settings(run.folder) or {}
    return {}


def _search(run: Run) -> SearchTrials | None:
    """Reads the search's trials from the run's folder, so that a repeated call shows them too."""
    if not files.is_file(run.path("search.tsv")):
        return None
    header, *rows = (line.split("\t") for line in read_lines(run.path("search.tsv")) if line)
    name = header[-1]
    trials = [Trial(float(rate), int(seed), float(score), is_kept=False) for rate, seed, score in rows]
    best = max(trials, key=lambda trial: signed_score({name: trial.score}, name))
    folders = [trial_folder(trial.learning_rate, trial.seed) for trial in trials]
    curves = {os.path.basename(folder): read_curves(run.path(folder)) for folder in folders}
    begun = {each for each in files.names_in(run.path("search")) if each.startswith("rate-")}
    return SearchTrials(
        score_name=name,
        trials=[trial._replace(is_kept=trial is best) for trial in trials],
        diverged=sorted(begun - curves.keys()),
        charts=charts_side_by_side(curves, name),
    )


def _write(run: Run, report: Report, trains: bool) -> None:
    """A run that only predicts or exports keeps an earlier report, since that one says more."""
    if trains or report.scores or not files.is_file(run.path(FILE)):
        write_page(run.folder, report)


def report_fine_tuning(
    run: Run, problem: Problem, scored: Evaluation | None, scores: Scores, findings: Findings, sentences: list[str]
) -> None:
    report = Report(
        title=_title(run, public_name(problem.task)),
        summary=describe_start(problem.source, problem.actions.do_train),
        verdict=list(map(spelled, sentences)),
        findings=findings,
        sections=problem.report_sections(*scored) if scored else (),
        scores=headline_first(scores, problem.deciding_score),
        curves=training_charts(read_curves(run.folder), problem.deciding_score),
        search=_search(run),
        overviews=[each._replace(source=files.without_folders(each.source)) for each in problem.overviews],
        settings=settings_of(problem.spec, _trained_with(run), problem.actions, problem.given_options),
    )
    _write(run, report, problem.actions.do_train)


def report_pretraining(
    run: Run,
    spec: ModelSpec,
    summary: str,
    options: PreTraining,
    examples: dict[str, Examples],
    scores: Scores,
    plateau: Plateau | None,
) -> None:
    headline = "masked_lm_accuracy"
    report = Report(
        title=_title(run, "pre-training"),
        summary=summary,
        scores=headline_first(scores, headline),
        curves=training_charts(read_curves(run.folder), headline, plateau),
        records={
            name: f"{each.count:,} records of up to {each.widths['input_ids']} tokens, from "
            + files.without_folders(getattr(options, name))
            for name, each in examples.items()
        },
        settings=settings_of(spec, _trained_with(run), options),
    )
    _write(run, report, options.do_train)
