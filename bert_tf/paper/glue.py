"""GLUE and XNLI: the task folders, the GLUE server's files, and the paper's table."""

import os
import statistics

from bert_tf import launch
from bert_tf.paper.glue_reader import GlueReader, read_glue, tasks_under
from bert_tf.report.content import Report
from bert_tf.report.page import write_page
from bert_tf.tasks.classification.common import Classification
from bert_tf.tasks.classification.targets import Target
from bert_tf.tasks.finetuning import solve
from bert_tf.tasks.options import Actions, FineTuning
from bert_tf.tasks.reader import Split, Splits
from bert_tf.training.scores import Scores
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.glue import GLUE, DataSet
from data_prep.io.console import note
from data_prep.io.table_writing import write_table
from data_prep.text.sequences import Features


class Glue(Classification):
    reader: GlueReader

    def __init__(
        self, data_set: DataSet, splits: Splits, source: StoredModel, actions: Actions, options: FineTuning
    ) -> None:
        self.data_set, self._splits = data_set, splits
        super().__init__("classification", source, actions, options)

    @property
    def is_originals_task(self) -> bool:
        return True

    def new_reader(self) -> GlueReader:
        return GlueReader(self.data_set, self._splits, self.actions, self.options)

    @property
    def target(self) -> Target:
        return self.reader.target

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.data_set.metrics

    def describe(self) -> ModelSpec:
        return self.spec_with(self.data_set.labels, text_pair=self.data_set.columns.text_pair is not None)

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        super().write_predictions(split, outputs, folder)
        if self.data_set not in GLUE:
            return
        name = next(entry.submission for entry in self.data_set.test if entry.name == split.variant)
        values = self.target.predicted(outputs["logits"])
        # The GLUE server rejects a similarity outside its scale.
        cells = [self.labels[index] for index in values] if self.labels else [f"{v:.3f}" for v in values.clip(0, 5)]
        path = os.path.join(self.options.output_dir, "submission", f"{name or self.data_set.name}.tsv")
        write_table(path, ["index", "prediction"], zip((e.id for e in split.examples), cells, strict=True))
        note(f"Wrote {path}, for the GLUE server.")


def run_glue(data_dir: str, data_set: DataSet | None, language: str, actions: Actions, options: FineTuning) -> None:
    """Runs one task, or with no `data_set`, every task under `data_dir`, each in a folder of its own."""
    options = launch.with_stored_precision(options, actions)
    data_sets = [data_set] if data_set else tasks_under(data_dir)
    export_dirs = [
        options.export_dir and (options.export_dir if data_set else os.path.join(options.export_dir, each.name))
        for each in data_sets
    ]
    with launch.start_run(options, options.output_dir, *export_dirs) as run:
        # All tasks are read first, so that a bad file fails before any training.
        splits = {each: read_glue(data_dir, each, actions, language, options.encoding) for each in data_sets}
        scores = {}
        for each, export_dir in zip(data_sets, export_dirs, strict=True):
            own_run = run if data_set else run.child(each.name)
            if not data_set:
                note(f"== {each.name}")
            source = launch.open_source(own_run, actions, options)
            model, scores[each] = solve(own_run, Glue(each, splits[each], source, actions, options))
            launch.export_if_asked(run, model, export_dir)
        if not data_set and actions.do_eval and run.cluster.is_chief:
            report_table(run.path("glue.tsv"), scores)


def report_table(path: str, results: dict[DataSet, Scores]) -> None:
    """Writes the paper's Table 1 for the dev sets. As there, the average counts MNLI twice and leaves WNLI out."""
    cells: dict[str, float] = {}
    for data_set, scores in results.items():
        metric = data_set.metrics[0]
        for entry in data_set.dev:
            if (score := scores.get(f"eval_{entry.name}_{metric}" if entry.name else f"eval_{metric}")) is not None:
                suffix = {"": "-m", "mismatched": "-mm"}[entry.name] if len(data_set.dev) > 1 else ""
                cells[data_set.name + suffix] = 100 * score
    if averaged := [score for name, score in cells.items() if name != "WNLI"]:
        cells["Average"] = statistics.mean(averaged)
    row = [f"{score:.1f}" for score in cells.values()]
    write_table(path, list(cells), [row])
    summary = "The scores on the dev sets, times 100. Each task's folder holds its own report."
    write_page(os.path.dirname(path), Report("GLUE", summary, scores=cells))
    print("\n".join("".join(f"{cell:>9}" for cell in line) for line in (cells, row)))
