"""Classification and regression, of one text or a pair."""

import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from bert_tf.report.content import Findings, Section
from bert_tf.report.matrix import save_matrix
from bert_tf.tasks.classification.findings import (
    confusion_of,
    findings_of,
    label_scores,
    predicted_against_true,
    predicted_in,
)
from bert_tf.tasks.classification.metrics import is_chance
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Categorical, Classes, Target, target_of
from bert_tf.tasks.grades import Grades, graded_rows
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.reader import Split
from bert_tf.training.objective import Objective, Tensor, Tensors
from bert_tf.training.scores import Scores, write_label_table
from bert_tf.weights.heads import ClassifierHead
from data_prep.datasets.texts import classification_features, prompted
from data_prep.io.console import note
from data_prep.io.table_writing import write_table
from data_prep.text.sequences import Features

_LEAST_R2 = 0.02  # A regression with a lower R² is no better than a constant.


class Classification(Problem):
    """The base of the problems for GLUE, a user's table and multiple choice."""

    distilled_outputs = ("logits",)
    cuts_texts = True

    @property
    def target(self) -> Target:
        return target_of(self.spec.head_as(ClassifierHead), self.settings)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the scores, of which the first is the headline."""
        return self.target.metrics

    @property
    def objective(self) -> Objective:  # type: ignore[override]
        return self.target.objective

    @property
    def settings(self) -> ClassifierSettings:
        return self.spec.settings(ClassifierSettings)

    @property
    def headline(self) -> str:  # type: ignore[override]
        return f"eval_{self.metrics[0]}"

    @property
    def labels(self) -> tuple[str, ...]:
        return self.spec.head.labels

    def teacher_losses(self, targets: Tensors, outputs: Tensors) -> Tensor:
        return self.target.teacher_losses(targets["logits"], outputs["logits"])

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        prompt, examples = self.spec.text.prompt, split.examples
        return classification_features(
            [each._replace(text=prompted(prompt, each.text)) for each in examples] if prompt else examples,
            self.labels,
            self.tokenizer,
            self.length_of(split),
            counts,
            self.settings.long_texts,
            self.settings.max_windows or 1,
            bool(self.spec.text.library_pairs),
        )

    def collect(self, batch: Features, outputs: Features) -> Features:
        logits = outputs["logits"]
        true = self.target.true(batch)
        return {"logits": logits, "targets": true, "loss": self.target.row_losses(true, logits)}

    def score(self, split: Split, outputs: Features) -> Scores:
        loss = float(outputs["loss"].mean(dtype=np.float64))
        true, predicted = outputs["targets"], predicted_in(self.target, outputs)
        scores = {f"eval_{name}": self.target.measure(name, true, predicted) for name in self.metrics}
        return scores | {"eval_loss": loss, "loss": loss, "eval_examples": len(split.examples)}

    def learned_nothing(self, scored: Evaluation) -> bool:
        target, outputs = self.target, scored.outputs
        answers = outputs["targets"], predicted_in(target, outputs)
        is_constant = "r2" in target.metrics and target.measure("r2", *answers) < _LEAST_R2
        return is_constant or is_chance(*(target.as_matrix(each, outputs["logits"].shape[1]) for each in answers))

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:
        if not (self.labels and isinstance(self.target, Categorical)):
            return
        write_label_table(os.path.join(folder, "per_class.tsv"), "label", label_scores(self.target, outputs))
        if isinstance(self.target, Classes):
            confusion = confusion_of(self.labels, outputs["targets"], self.target.predicted(outputs["logits"]))
            save_matrix(confusion, os.path.join(folder, "confusion_matrix.png"))

    def grades(self, split: Split, outputs: Features) -> Grades:
        target, true = self.target, outputs["targets"]
        predicted = target.predicted(outputs["logits"])
        answers = [
            {"label": target.plain(given), "predicted": target.plain(found)}
            for given, found in zip(true, predicted, strict=True)
        ]
        if not isinstance(target, Categorical):
            return Grades("numbers", "r2", self.labels, graded_rows(self.reader, split, answers))
        for answer, values in zip(answers, target.values(outputs["logits"].astype(np.float64)), strict=True):
            answer |= {"credit": float(answer["label"] == answer["predicted"]), "probabilities": values}
            if not isinstance(target, Classes):
                given, found = set(answer["label"]), set(answer["predicted"])
                answer["counts"] = len(given & found), len(found), len(given)
        kind = "class" if isinstance(target, Classes) else "labels"
        return Grades(kind, self.metrics[0], self.labels, graded_rows(self.reader, split, answers))

    def findings(self, split: Split, outputs: Features) -> Findings:
        return findings_of(self.target, split, outputs)

    def report_sections(self, split: Split, outputs: Features) -> list[Section]:
        return [] if isinstance(self.target, Categorical) else [predicted_against_true(self.target, outputs)]

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        path = os.path.join(folder, f"test_results_{split.variant}.tsv" if split.variant else "test_results.tsv")
        write_table(path, None, self.target.values(outputs["logits"]).tolist())
        note(f"Wrote {path}.")
