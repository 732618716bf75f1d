"""`run_classifier.py`"""

import dataclasses
import os
from typing import TYPE_CHECKING

from bert_tf.cli import finetuning, shared
from bert_tf.cli.flags import Flag, Flags, command, share
from data_prep.console import InputError, note
from data_prep.datasets.glue import DATA_SETS, find_data_set
from data_prep.datasets.user_data import ColumnNames

if TYPE_CHECKING:
    from bert_tf.tasks.finetuning import FineTuning
    from bert_tf.tasks.problem import Request
    from bert_tf.training.run import Run

_DATA = [
    Flag("task_name", None, f"{', '.join(d.name for d in DATA_SETS)}, or all for every GLUE task under --data_dir."),
    Flag("data_dir", None, "The task's folder of TSV files, or the GLUE folder above it."),
    Flag("xnli_language", "zh", "XNLI's language."),
    *finetuning.FILES,
    Flag("text_column", None, "Your table's text. Default: a column with an obvious name."),
    Flag("text_pair_column", None, "Its second text, for pairs."),
    Flag("label_column", None, "Its label."),
    Flag("regression", None, "Predict a number, not a class. Default: if the labels have fractions.", bool),
    share("eval_fraction", 0.1, "With no --eval_file, the share of --train_file to hold out."),
]


def _run_glue(flags: Flags, run: "Run", request: "Request", job: "FineTuning") -> None:
    from bert_tf.tasks import glue
    from bert_tf.tasks.finetuning import fine_tune

    every = flags.task_name.lower() == "all"
    data_sets = glue.tasks_under(flags.data_dir) if every else [find_data_set(flags.task_name)]
    # Read all first, so that a fault in the last task's files does not wait for the others to train.
    tasks = [glue.read_glue(flags.data_dir, data_set, request, flags.xnli_language) for data_set in data_sets]
    scores = {}
    for data in tasks:
        name = data.data_set.name
        task_run = run.child(name) if every else run
        if every:
            note(f"== {name}")
        source = finetuning.open_source(flags, task_run)
        result = fine_tune(task_run, glue.Glue(data, source, request, run.path(glue.SUBMISSION_FOLDER)), source, job)
        scores[data.data_set] = result.scores
        export_dir = flags.export_dir and os.path.join(flags.export_dir, name) if every else flags.export_dir
        shared.export_if_asked(export_dir, run, result.model)
    if every and request.do_eval and run.cluster.is_chief:
        glue.report_table(run.path("glue.tsv"), scores)


@command(finetuning.groups(_DATA, max_seq_length=128))
def main(flags: Flags) -> None:
    """Fine-tunes BERT to classify or score texts: GLUE, XNLI, or your own CSV, TSV or JSON Lines."""
    own_files = flags.given("train_file", "eval_file", "predict_file")
    if bool(flags.task_name) != bool(flags.data_dir) or bool(flags.task_name) == bool(own_files):
        raise InputError("Give --task_name with --data_dir, or your own --train_file, --eval_file or --predict_file.")
    every = (flags.task_name or "").lower() == "all"
    if flags.task_name and not every:
        find_data_set(flags.task_name)
    with finetuning.start(flags, export_holds_versions=not every) as (run, request, job):
        if flags.task_name:
            return _run_glue(flags, run, request, job)
        from bert_tf.tasks.finetuning import fine_tune
        from bert_tf.tasks.user_table import TableOptions, UserTable

        source = finetuning.open_source(flags, run)
        problem = UserTable(source, request, flags.fill(TableOptions, columns=flags.fill(ColumnNames)), run.folder)
        result = fine_tune(run, problem, source, dataclasses.replace(job, eval_each_epoch=True))
        shared.export_if_asked(flags.export_dir, run, result.model)
