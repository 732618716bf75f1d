"""Named entities: a tag on each word's first piece, scored by whole entities."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bert_tf.inference.answerer import cross_entropy, softmax
from bert_tf.lazy import tf
from bert_tf.report.content import Findings, LabelScores
from bert_tf.tasks.entities.findings import confusion_of_types, wrong_sentences
from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.entities.reader import EntityReader, is_table
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.grades import Grades, graded_rows
from bert_tf.tasks.problem import Evaluation, Problem
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import Workload
from bert_tf.training.objective import Objective, Tensors
from bert_tf.training.scores import Scores, write_label_table
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.tag_features import tagging_features
from data_prep.datasets.tags import OUTSIDE, UNJUDGED, Sentence, as_iob2, entities_of, is_outside
from data_prep.io import atomic
from data_prep.io.console import note
from data_prep.io.table_writing import write_table
from data_prep.text.sequences import Features

_NO_SKILL = 0.02  # A model whose F1 is below this has learned nothing.


def _losses(batch: Tensors, outputs: Tensors) -> Tensors:
    return {"loss": tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label_ids"], outputs["logits"])}


def weighted_tags(weights: list[float]) -> Objective:
    """Returns the cross-entropy objective in which each word has the weight of its true tag."""

    def word_weights(batch: Tensors) -> Tensors:
        return {"loss": tf.cast(batch["label_mask"], tf.float32) * tf.gather(weights, batch["label_ids"])}

    return Objective(word_weights, _losses)


def _without_unjudged(sentence: Sentence, predicted: list[str]) -> list[str]:
    """Returns the predicted tags in IOB2, without the entities whose words are all unannotated."""
    tags = as_iob2(predicted)
    true_tags = sentence.tags or []
    if UNJUDGED in true_tags:
        for _, first, end in entities_of(tags):
            if set(true_tags[first:end]) == {UNJUDGED}:
                tags[first:end] = [OUTSIDE] * (end - first)
    return tags


def _precision_recall_f1(hits: int, predicted: int, true: int) -> tuple[float, float, float]:
    return hits / max(predicted, 1), hits / max(true, 1), 2 * hits / max(predicted + true, 1)


class Entities(Problem):
    headline = "eval_f1"
    options: EntityOptions
    reader: EntityReader
    distilled_outputs = ("logits",)
    outputs_each_token = True

    def describe(self) -> ModelSpec:
        self.labels = self.reader.labels
        spec = self.spec_with(self.labels)
        options = self.options
        if self.actions.do_train:
            spec = spec.with_settings(EntitySettings, document_context=False)
            spec = spec.with_head(frozen_features=options.frozen_features)
            if options.frozen_features and not options.given("bilstm_layers"):
                spec = spec.with_head(bilstm_layers=2)
        if "document_context" not in self.reader.learned_settings:
            own = self.source.spec.settings(EntitySettings)
            spec = spec.with_settings(EntitySettings, **self.inherited_options(document_context=own.document_context))
        return spec.with_settings(EntitySettings, **self.reader.learned_settings)

    @cached_property
    def objective(self) -> Objective:  # type: ignore[override]
        return weighted_tags([self.recipe.outside_weight if is_outside(tag) else 1.0 for tag in self.labels])

    def refine_workload(self, work: Workload) -> Workload:
        """With document context, the rows are windows that overlap by half. They are far fewer than the sentences."""
        if not self.reader.reads_documents:
            return work
        length = min(self.options.max_seq_length, self.source.spec.config.max_length)
        windows = math.ceil(2 * work.rows * work.lengths.mean() / length)
        return work._replace(rows=windows, lengths=np.array([length - 3]))

    def learned_nothing(self, scored: Evaluation) -> bool:
        _, _, true = self._counts(*scored)
        return bool(true) and self.score(*scored)["eval_f1"] < _NO_SKILL

    @property
    def document_context(self) -> bool | None:
        return self.spec.settings(EntitySettings).document_context

    @property
    def record_settings(self) -> dict[str, Any]:
        return super().record_settings | {"document_context": self.document_context}

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        context = bool(self.document_context)
        return tagging_features(
            list(split.examples), self.labels, self.tokenizer, self.length, context, split.role == "train"
        )

    def collect(self, batch: Features, outputs: Features) -> Features:
        logits = outputs["logits"]
        is_word = batch["label_mask"] > 0
        losses = cross_entropy(logits, batch["label_ids"])
        return {
            "tags": np.where(is_word, logits.argmax(axis=-1), -1).astype(np.int32),
            "loss": (losses * is_word).sum(axis=1),
            "label_probability": np.exp(-losses),
            "confidence": softmax(logits).max(axis=-1),
        }

    def _predicted_tags(self, split: Split, outputs: Features) -> list[list[str]]:
        tags = (self.labels[index] for index in outputs["tags"][outputs["tags"] >= 0])
        return [_without_unjudged(sentence, list(islice(tags, len(sentence.words)))) for sentence in split.examples]

    def _counts(self, split: Split, outputs: Features) -> list[Counter[str]]:
        """Counts the hits, the predicted entities and the true entities, each by type."""
        counts: list[Counter[str]] = [Counter(), Counter(), Counter()]
        for sentence, tags in zip(split.examples, self._predicted_tags(split, outputs), strict=True):
            predicted = set(entities_of(tags))
            true = {*entities_of(sentence.tags), *sentence.nested}
            for counter, entities in zip(counts, (predicted & true, predicted, true), strict=True):
                counter.update(entity.type for entity in entities)
        return counts

    def score(self, split: Split, outputs: Features) -> Scores:
        precision, recall, f1 = _precision_recall_f1(*(counter.total() for counter in self._counts(split, outputs)))
        loss = float(outputs["loss"].sum() / (outputs["tags"] >= 0).sum())
        scores = {"eval_f1": f1, "eval_precision": precision, "eval_recall": recall, "eval_loss": loss, "loss": loss}
        return scores | {"eval_examples": len(split.examples)}

    def _type_scores(self, split: Split, outputs: Features) -> list[LabelScores]:
        hits, predicted, true = self._counts(split, outputs)
        return [
            (kind, *_precision_recall_f1(hits[kind], predicted[kind], true[kind]), true[kind])
            for kind in sorted(predicted | true)
        ]

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:
        write_label_table(os.path.join(folder, "per_type.tsv"), "type", self._type_scores(split, outputs))

    def findings(self, split: Split, outputs: Features) -> Findings:
        predicted = self._predicted_tags(split, outputs)
        mistakes = wrong_sentences(self.reader, split, predicted, outputs)
        return Findings(mistakes, self._type_scores(split, outputs), confusion_of_types(split, predicted))

    def grades(self, split: Split, outputs: Features) -> Grades:
        is_word = outputs["tags"] >= 0
        ends = np.cumsum([len(sentence.words) for sentence in split.examples])[:-1]
        label_probabilities = np.split(outputs["label_probability"][is_word], ends)
        confidences = np.split(outputs["confidence"][is_word], ends)
        answers = []
        for at, (sentence, tags) in enumerate(zip(split.examples, self._predicted_tags(split, outputs), strict=True)):
            found = set(entities_of(tags))
            given = {*entities_of(sentence.tags), *sentence.nested}
            answer = {
                "words": sentence.words,
                "label": sentence.tags,
                "predicted": tags,
                "credit": float(found == given),
                "counts": (len(found & given), len(found), len(given)),
                "label_probabilities": np.where(np.array(sentence.tags) == UNJUDGED, 1, label_probabilities[at]),
                "predicted_probabilities": confidences[at],
            }
            answers.append(answer)
        return Grades("tags", "f1", self.labels, graded_rows(self.reader, split, answers))

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        """Writes the input's lines with each word's IOB2 tag as one more column, or a table's words and tags."""
        source = self.reader.input("predict")
        if is_table(source, self.options):
            words = (sentence.words for sentence in split.examples)
            tagged = zip(words, self._predicted_tags(split, outputs), strict=True)
            path = os.path.join(folder, "predictions.jsonl")
            write_table(path, ["words", "tags"], tagged, None)
            note(f"Wrote {path}. For character spans, use `bert-tf predict`.")
            return
        lines = list(source.lines(quiet=True))
        for sentence, tags in zip(split.examples, self._predicted_tags(split, outputs), strict=True):
            for at, tag in enumerate(tags, sentence.line - 1):
                lines[at] = lines[at].rstrip(" \t") + ("\t" if "\t" in lines[at] else " ") + tag
        path = os.path.join(folder, "predictions.conll")
        atomic.write_text(path, "".join(f"{line}\n" for line in lines))
        note(f"Wrote {path}.")


PROBLEM = Entities
