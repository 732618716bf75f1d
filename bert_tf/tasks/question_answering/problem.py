"""SQuAD v1.1 and v2.0: the span loss, the official scores and the original's output files."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special

from bert_tf.lazy import tf
from bert_tf.report.content import Findings
from bert_tf.tasks.grades import Grades, graded_rows
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.problem import Evaluate, Evaluation, Problem
from bert_tf.tasks.question_answering.answers import Answers, find_answers
from bert_tf.tasks.question_answering.findings import wrong_answers
from bert_tf.tasks.question_answering.metrics import character_scores, exact_and_f1, squad_scores
from bert_tf.tasks.question_answering.options import SquadOptions
from bert_tf.tasks.question_answering.reader import QuestionReader
from bert_tf.tasks.question_answering.settings import QuestionSettings
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import Workload
from bert_tf.training.objective import Objective, Tensors, one_weight_each
from bert_tf.training.scores import Scores
from bert_tf.weights.folder import stored_text_settings
from bert_tf.weights.locate import MODEL_FOLDER
from bert_tf.weights.stored import ModelSpec, StoredModel
from data_prep.datasets.squad import Question, Windowing, squad_features, windows_of
from data_prep.io import atomic
from data_prep.io.console import note
from data_prep.text.sequences import Features

_NO_SKILL = 8.0  # Random spans reach about this F1 on SQuAD.


def _losses(batch: Tensors, outputs: Tensors) -> Tensors:
    start, end = (
        tf.nn.sparse_softmax_cross_entropy_with_logits(batch[f"{side}_positions"][:, 0], outputs[f"{side}_logits"])
        for side in ("start", "end")
    )
    return {"loss": (start + end) / 2}


class Squad(Problem):
    options: SquadOptions
    reader: QuestionReader
    objective = Objective(one_weight_each, _losses)
    headline = "f1"
    point = 1.0
    distilled_outputs = ("start_logits", "end_logits")
    outputs_each_token = True
    # Scores, findings and files all need the answers, so those of the latest outputs are cached.
    _decoded: tuple[Features | None, dict[Question, Answers]] = None, {}

    def describe(self) -> ModelSpec:
        spec = self.spec_with(text_pair=True)
        own = self.source.spec.settings(QuestionSettings)
        windows = self.inherited_options(
            doc_stride=own.doc_stride, max_query_length=own.max_query_length, max_answer_length=own.max_answer_length
        )
        spec = spec.with_settings(QuestionSettings, **windows, **self.options.given("null_score_diff_threshold"))
        threshold = spec.settings(QuestionSettings).null_score_diff_threshold
        is_given = self.options.given("null_score_diff_threshold")
        if self.options.store_best_threshold and not is_given:
            threshold = 0.0  # The model's own threshold may have been tuned on these rows, so it cannot score them.
        elif self.options.output_dir and not is_given:
            # A finished run that is repeated keeps the threshold that was stored with it.
            stored = stored_text_settings(os.path.join(self.options.output_dir, MODEL_FOLDER))
            threshold = stored.get("null_score_diff_threshold") or threshold
        threshold = (threshold or 0.0) if self.reader.has_negatives else None
        return spec.with_settings(QuestionSettings, null_score_diff_threshold=threshold)

    def refine_workload(self, work: Workload) -> Workload:
        """Counts the windows as rows, since a long passage makes several, and measures the longest answer."""
        paragraphs, options = self.train[0].examples, self.options
        answers = (each.context[slice(*q.span)] for each in paragraphs for q in each.questions if q.span)
        longest = max((len(self.tokenizer.encode(answer)) for answer in answers), default=0)
        windows = 1 + np.ceil(np.maximum(work.lengths - options.max_seq_length, 0) / options.doc_stride)
        # Within its passage, an answer may be cut into one more token at each end.
        return work._replace(rows=round(work.rows * windows.mean()), longest_answer=longest + 2)

    def learned_nothing(self, scored: Evaluation) -> bool:
        scores = self.score(*scored)
        return scores.get("character_f1", scores.get("has_answer_f1", scores["f1"])) < _NO_SKILL

    @property
    def fits_held_out(self) -> bool:
        return self.options.store_best_threshold

    def fit_held_out(
        self, model: StoredModel, held_out: Evaluation, evaluate: Evaluate
    ) -> tuple[StoredModel, Features]:
        """Stores the best threshold. The rows that chose it are still scored with the earlier threshold."""
        threshold = self.score(*held_out)["best_threshold"]
        note(f"Stored the threshold {threshold:.4f} with the model. Exports and later predictions use it.")
        spec = model.spec.with_settings(QuestionSettings, null_score_diff_threshold=threshold)
        return dataclasses.replace(model, spec=spec), held_out.outputs | {"threshold": np.array(self.threshold)}

    def _threshold_for(self, outputs: Features) -> float | None:
        return float(outputs["threshold"]) if "threshold" in outputs else self.threshold

    @property
    def settings(self) -> QuestionSettings:
        return self.spec.settings(QuestionSettings)

    @property
    def windowing(self) -> Windowing:
        return self.settings.windowing(self.length, self.tokenizer.vocabulary.template)

    @property
    def threshold(self) -> float | None:
        return self.settings.null_score_diff_threshold

    @property
    def record_settings(self) -> dict[str, Any]:
        return self.windowing._asdict()

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        return squad_features(list(split.examples), self.tokenizer, self.windowing, split.role == "train")

    def _answers(self, split: Split, outputs: Features) -> dict[Question, Answers]:
        if self._decoded[0] is not outputs:
            answers = {}
            row = 0
            for windows in windows_of(list(split.examples), self.tokenizer, self.windowing):
                rows = slice(row, row + len(windows.starts))
                starts, ends = outputs["start_logits"][rows], outputs["end_logits"][rows]
                answers[windows.question] = find_answers(
                    windows, starts, ends, self.options.n_best_size, self.settings.max_answer_length
                )
                row += len(windows.starts)
            self._decoded = outputs, answers
        return self._decoded[1]

    def score(self, split: Split, outputs: Features) -> Scores:
        answers = self._answers(split, outputs)
        threshold = self._threshold_for(outputs)
        given = [(found.text(threshold), question.answers or ("",)) for question, found in answers.items()]
        return squad_scores(answers, threshold) | character_scores(given)

    def findings(self, split: Split, outputs: Features) -> Findings:
        return Findings(wrong_answers(self.reader, split, self._answers(split, outputs), self._threshold_for(outputs)))

    def grades(self, split: Split, outputs: Features) -> Grades:
        """Grades each question as a row of its own, although an example is a whole paragraph."""
        answers = self._answers(split, outputs)
        threshold = self._threshold_for(outputs)
        rows: list[dict[str, Any]] = []
        paragraphs = graded_rows(self.reader, split, [{}] * len(split.examples))
        for row, (paragraph, shared) in enumerate(zip(split.examples, paragraphs, strict=True)):
            for at, question in enumerate(paragraph.questions):
                found = answers[question].text(threshold)
                own = {
                    "row": len(rows),
                    "place": place_of(split, row, at),
                    "texts": [question.text, paragraph.context],
                    "cells": {},
                    "label": list(dict.fromkeys(question.answers)),
                    "predicted": found,
                    "credit": exact_and_f1(question, found, threshold is not None)[1],
                }
                rows.append(shared | own)
        return Grades("text", "f1", (), rows)

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        answers = {question.id: found for question, found in self._answers(split, outputs).items()}
        contents: dict[str, dict[str, Any]] = {
            "predictions.json": {id: found.text(self._threshold_for(outputs)) for id, found in answers.items()},
            "nbest_predictions.json": {id: self._n_best(found) for id, found in answers.items()},
        }
        if self.threshold is not None:
            contents["null_odds.json"] = {id: found.null_odds for id, found in answers.items()}
        for name, content in contents.items():
            atomic.write_json(os.path.join(folder, name), content)
        note(f"Wrote {', '.join(contents)} in {folder}.")

    def _n_best(self, answers: Answers) -> list[dict[str, Any]]:
        with_null = self.threshold is not None or not answers.spans
        candidates = sorted(
            [*answers.spans, answers.null] if with_null else answers.spans, key=lambda candidate: -candidate.score
        )
        probabilities = scipy.special.softmax([candidate.score for candidate in candidates]).tolist()
        return [
            {"text": text, "probability": probability, "start_logit": start, "end_logit": end}
            for (text, start, end, *_), probability in zip(candidates, probabilities, strict=True)
        ]


PROBLEM = Squad
