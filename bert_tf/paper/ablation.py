"""The paper's Table 5 at any size: pre-train each variant, fine-tune it from several seeds, and compare."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bert_tf.paper import glue
from bert_tf.paper.glue_reader import read_glue
from bert_tf.paper.options import Ablation
from bert_tf.report.drawing import chart_style, new_figure, save_figure
from bert_tf.tasks.finetuning import solve
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.pretraining.flow import pretrain
from bert_tf.tasks.pretraining.options import PreTraining
from bert_tf.tasks.problem import Problem
from bert_tf.tasks.question_answering.options import SquadScript
from bert_tf.tasks.question_answering.problem import Squad
from bert_tf.training.run import Run
from bert_tf.training.scores import mean_and_deviation
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel
from data_prep.datasets.glue import DataSet, find_data_set, find_subfolder
from data_prep.datasets.squad import read_squad
from data_prep.io.console import InputError, note
from data_prep.io.sources import Source
from data_prep.io.table_writing import write_table


class Variant(NamedTuple):
    name: str
    folder: str
    next_sentence: bool
    causal: bool
    bilstm: bool = False


VARIANTS = [
    Variant("BERT", "bert", next_sentence=True, causal=False),
    Variant("No NSP", "no-nsp", next_sentence=False, causal=False),
    Variant("Left-to-right, no NSP", "left-to-right", next_sentence=False, causal=True),
    Variant("The same + BiLSTM", "left-to-right", next_sentence=False, causal=True, bilstm=True),
]


class Column(NamedTuple):
    """A task in the ablation table. `scale` turns its `score` into points out of 100."""

    task: str
    score: str
    scale: float
    problem: Callable[..., Problem]
    options: type[FineTuning] = FineTuning

    @property
    def title(self) -> str:
        return f"{self.task} {self.score.removeprefix('eval_')}"


Results = dict[tuple[str, str], list[float]]  # (variant, task) -> a score for each seed


def _glue_column(data_dir: str, data_set: DataSet) -> Column:
    if not find_subfolder(data_dir, data_set):
        raise InputError(f"`data_dir`: {data_dir} has no {data_set.name} folder. Add it, or change `task_names`.")
    splits = read_glue(data_dir, data_set, Actions(do_train=True, do_eval=True), "zh")
    metric = "accuracy" if data_set.name == "MRPC" else data_set.metrics[0]  # Table 5 differs from Table 1 here.
    return Column(
        data_set.name, f"eval_{metric}", 100, partial(glue.Glue, data_set, splits, actions=Actions(do_train=True))
    )


def _squad_column(options: Ablation) -> Column:
    for path in (options.squad_train_file, options.squad_eval_file):  # A bad file must fail before pre-training.
        read_squad(Source(path), False, for_training=True)
    actions = Actions(
        do_train=True, do_predict=True, train_file=options.squad_train_file, predict_file=options.squad_eval_file
    )
    return Column("SQuAD", "f1", 1, partial(Squad, "question_answering", actions=actions), SquadScript)


def _columns(options: Ablation) -> list[Column]:
    names = options.task_names.split(",") if options.data_dir else []
    data_sets = dict.fromkeys(find_data_set(name.strip()) for name in names)
    columns = [_glue_column(options.data_dir, data_set) for data_set in data_sets]
    if options.squad_train_file:
        columns.append(_squad_column(options))
    if not columns:
        raise InputError("There is no task to score. Add `data_dir`, or `squad_train_file` and `squad_eval_file`.")
    return columns


def _pretrained(run: Run, options: Ablation, variant: Variant) -> StoredModel:
    child = run.child(f"{variant.folder}/pretraining")
    note(f"== {variant.name}: pre-training")
    task = {"next_sentence": variant.next_sentence, "causal": variant.causal}
    pretrain(child, PreTraining.of(options, **task, do_train=True, max_seq_length=None, num_train_epochs=None))
    return open_model(child.model_folder)


def _fine_tuned(run: Run, options: Ablation, variant: Variant, source: StoredModel, column: Column) -> list[float]:
    """Fine-tunes one variant on one task, and returns a score for each seed."""
    tuning = column.options.of(
        options,
        learning_rate=options.finetuning_learning_rate,
        train_batch_size=options.finetuning_batch_size,
        max_steps=options.max_finetuning_steps,
        eval_batch_size=options.eval_batch_size,
        predict_batch_size=options.eval_batch_size,
        num_restarts=1,
    )
    if variant.bilstm:
        tuning = tuning.changed(bilstm_layers=1, bilstm_size=source.spec.config.hidden_size)
    scores = []
    for seed in options.seeds:
        note(f"== {variant.name}: {column.title}, seed {seed}")
        child = run.child(f"{variant.folder}/{column.task}{'-bilstm' if variant.bilstm else ''}-seed-{seed}")
        problem = column.problem(source=source, options=tuning.changed(random_seed=seed))
        scores.append(solve(child, problem).scores[column.score] * column.scale)
        child.discard_checkpoints()
    return scores


def ablate(run: Run, options: Ablation) -> None:
    """Each pre-training and fine-tuning is a run of its own under `run`, so the ablation resumes as they do."""
    columns = _columns(options)
    run.cluster.check_batch_size(options.finetuning_batch_size, "finetuning_batch_size")
    results: Results = {}
    sources: dict[str, StoredModel] = {}
    for variant in VARIANTS:
        if variant.folder not in sources:
            sources[variant.folder] = _pretrained(run, options, variant)
        for column in columns:
            results[variant.name, column.title] = _fine_tuned(run, options, variant, sources[variant.folder], column)
    if run.cluster.is_chief:
        rows = [(*key, seed, score) for key in results for seed, score in zip(options.seeds, results[key], strict=True)]
        write_table(run.path("runs.tsv"), ["variant", "task", "random_seed", "score"], rows)
        tasks = [column.title for column in columns]
        _write_summary(run.path("ablation.tsv"), tasks, results)
        _plot(run.path("ablation.png"), tasks, results)
        note(f"Wrote ablation.tsv, ablation.png and runs.tsv in {run.folder}.")


def _write_summary(path: str, tasks: list[str], results: Results) -> None:
    header = ["variant", *tasks]
    rows = [[name, *(mean_and_deviation(results[name, task], 1) for task in tasks)] for name, *_ in VARIANTS]
    write_table(path, header, rows)
    for name, *cells in (header, *rows):
        print(f"{name:22}" + "".join(f"{cell:>17}" for cell in cells))


@chart_style()
def _plot(path: str, tasks: list[str], results: Results) -> None:
    figure = new_figure(2.2 + 2.4 * len(tasks), 3)
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], tasks, strict=True):
        for row, variant in enumerate(VARIANTS):
            scores = results[variant.name, task]
            axes.plot(scores, [row] * len(scores), "o", color=f"C{row}", alpha=0.6)
            axes.plot(statistics.mean(scores), row, "|", color="black", markersize=18)
        axes.set_yticks(range(len(VARIANTS)), [variant.name for variant in VARIANTS])
        axes.set(title=task, ylim=(len(VARIANTS) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel("Dev scores: a dot for each seed, and a bar at the mean", fontsize=9)
    save_figure(figure, path)
