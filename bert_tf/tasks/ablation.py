"""The paper's Table 5 at any size: pre-train each variant, fine-tune it from several seeds, and compare."""

import dataclasses
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from bert_tf.tasks import glue
from bert_tf.tasks.finetuning import FineTuning, fine_tune
from bert_tf.tasks.pretraining import PreTraining, pretrain
from bert_tf.tasks.problem import Problem, Request
from bert_tf.tasks.squad import Squad, SquadOptions
from bert_tf.training.reports import mean_and_deviation, new_figure, save_figure
from bert_tf.training.run import Run
from bert_tf.weights.sources import ModelChoice, open_model
from bert_tf.weights.stored import StoredModel
from data_prep.console import InputError, note
from data_prep.datasets.glue import DataSet, find_subfolder
from data_prep.datasets.squad import read_squad
from data_prep.datasets.tables import write_table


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
    """A task of the table. `scale` turns its `score` into points out of 100."""

    task: str
    score: str
    scale: float
    problem: Callable[[StoredModel, Request], Problem]

    @property
    def title(self) -> str:
        return f"{self.task} {self.score.removeprefix('eval_')}"


@dataclass(frozen=True)
class Ablation:
    model: ModelChoice
    pretraining: PreTraining
    finetuning: FineTuning
    request: Request
    columns: list[Column]
    seeds: range


Results = dict[tuple[str, str], list[float]]  # (variant, task) -> a score for each seed


def glue_column(data_dir: str, data_set: DataSet, request: Request) -> Column:
    if not find_subfolder(data_dir, data_set):
        raise InputError(f"--data_dir: {data_dir} has no {data_set.name} folder. Add it, or change --task_names.")
    data = glue.read_glue(data_dir, data_set, request, "zh")
    metric = "accuracy" if data_set.name == "MRPC" else data_set.metrics[0]  # Table 5 differs from Table 1 here.
    return Column(data_set.name, f"eval_{metric}", 100, partial(glue.Glue, data, submission_folder=""))


def squad_column(request: Request) -> Column:
    for path in (request.train_file, request.predict_file):  # A fault must not wait for the pre-training.
        read_squad(str(path), False, for_training=True)
    return Column("SQuAD", "f1", 1, partial(Squad, options=SquadOptions()))


def _pretrained(run: Run, ablation: Ablation, variant: Variant) -> StoredModel:
    child = run.child(f"{variant.folder}/pretraining")
    note(f"== {variant.name}: pre-training")
    choice = dataclasses.replace(ablation.model, changes=ablation.model.changes | {"causal": variant.causal})
    pretrain(child, choice, dataclasses.replace(ablation.pretraining, next_sentence=variant.next_sentence))
    return open_model(ModelChoice(child.model_folder))


def _fine_tuned(run: Run, ablation: Ablation, variant: Variant, source: StoredModel, column: Column) -> list[float]:
    """A score for each seed."""
    head = {"bilstm_layers": 1, "bilstm_size": source.spec.config.hidden_size} if variant.bilstm else {}
    problem = column.problem(source, dataclasses.replace(ablation.request, head=head))
    job, scores = ablation.finetuning, []
    for seed in ablation.seeds:
        note(f"== {variant.name}: {column.title}, seed {seed}")
        child = run.child(f"{variant.folder}/{column.task}{'-bilstm' * variant.bilstm}-seed-{seed}")
        job = dataclasses.replace(job, schedule=dataclasses.replace(job.schedule, random_seed=seed))
        scores.append(fine_tune(child, problem, source, job).scores[column.score] * column.scale)
        child.discard_checkpoints()
    return scores


def ablate(run: Run, ablation: Ablation) -> None:
    """Every step is a run of its own under `run`, so the whole resumes as they do."""
    run.cluster.check_batch_size(ablation.finetuning.train_batch_size, "--finetuning_batch_size")
    results: Results = {}
    sources: dict[str, StoredModel] = {}
    for variant in VARIANTS:
        if variant.folder not in sources:
            sources[variant.folder] = _pretrained(run, ablation, variant)
        for column in ablation.columns:
            results[variant.name, column.title] = _fine_tuned(run, ablation, variant, sources[variant.folder], column)
    if run.cluster.is_chief:
        rows = [
            (*key, seed, score) for key in results for seed, score in zip(ablation.seeds, results[key], strict=True)
        ]
        write_table(run.path("runs.tsv"), ["variant", "task", "random_seed", "score"], rows)
        tasks = [column.title for column in ablation.columns]
        _write_summary(run.path("ablation.tsv"), tasks, results)
        _plot(run.path("ablation.png"), tasks, results)
        note(f"Wrote ablation.tsv, ablation.png and runs.tsv in {run.folder}.")


def _write_summary(path: str, tasks: list[str], results: Results) -> None:
    header = ["variant", *tasks]
    rows = [[name, *(mean_and_deviation(results[name, task], 1) for task in tasks)] for name, *_ in VARIANTS]
    write_table(path, header, rows)
    for name, *cells in (header, *rows):
        print(f"{name:22}" + "".join(f"{cell:>17}" for cell in cells))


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
