"""Named entities: a tag on each word's first piece, scored by whole entities."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import tensorflow as tf

from bert_tf.model.kernels import Tensors
from bert_tf.tasks.entities.options import EntityOptions
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.problem import Problem, Split, Splits
from bert_tf.training.gradients import Objective
from bert_tf.training.reports import Scores, write_label_table
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets import conll, spans
from data_prep.datasets.user_data import held_out_rows
from data_prep.io import atomic
from data_prep.io.console import InputError, note, warn
from data_prep.io.sources import Record, Source
from data_prep.io.tables import read_table, write_table
from data_prep.text.sequences import Features


def _weights(batch: Tensors) -> Tensors:
    return {"loss": tf.cast(batch["label_mask"], tf.float32)}


def _losses(batch: Tensors, outputs: Tensors) -> Tensors:
    return {"loss": tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label_ids"], outputs["logits"])}


def _precision_recall_f1(hits: int, predicted: int, true: int) -> tuple[float, float, float]:
    return hits / max(predicted, 1), hits / max(true, 1), 2 * hits / max(predicted + true, 1)


def _is_word_list(cell: Any) -> bool:
    """Prodigy has "tokens" too, as objects."""
    return isinstance(cell, list) and all(isinstance(word, str) for word in cell)


class Entities(Problem):
    objective = Objective(_weights, _losses)
    headline = "eval_f1"
    options: EntityOptions
    _reading: dict[str, Any]  # The settings that the training data implies.
    taught, teaches_tokens = ("logits",), True

    def _json_rows(self, source: Source) -> list[tuple[int, Record]] | None:
        if (
            source.rows is None
            and not source.name.endswith(".parquet")
            and not re.match(r'\s*(\{\s*"|\[\s*(\{|$))', next(filter(str.strip, source.lines(quiet=True)), ""))
        ):
            return None
        return read_table(source, ()).records()

    def read(self, source: Source, role: str) -> list[conll.Sentence]:
        labelled, options, rows = role != "predict", self.options, self._json_rows(source)
        if rows and not any(_is_word_list(rows[0][1].get(key)) for key in ("words", "tokens")):
            if role == "train":  # Each text is read whole, line breaks and all.
                cuts_marks = spans.needs_marks_cut(source, rows)
                self._reading = {"cuts_marks": cuts_marks, "cuts_unspaced": True, "document_context": None}
            cuts_marks = self._reading.get("cuts_marks", bool(self.source.spec.settings(EntitySettings).cuts_marks))
            sentences = spans.read_spans(source, rows, labelled, cuts_marks)
        else:
            listed = source if rows is None else Source(source.name, [row for _, row in rows])
            sentences = conll.read_conll(listed, labelled, options.word_column, options.tag_column)
            if role == "train":
                self._reading = conll.how_words_are_cut(sentences)
        if role == "train":
            self.labels = conll.labels_of(sentences)
            if len(self.labels) < 2:
                raise InputError(f"{source.name} marks no entities: every tag is {conll.OUTSIDE}.")
            if options.document_context and not sentences[-1].document:
                warn(f"{source.name} has no -DOCSTART- lines, so all of it counts as one document.")
        elif role == "eval":
            conll.check_tags(sentences, self.labels, source)
        return sentences

    def read_splits(self) -> Splits:
        """Asked to evaluate with no data for it, or given a fraction, training holds out some of its own."""
        self.require_trained_head("entity")
        self.labels, self._reading, actions = self.source.spec.head.labels, {}, self.actions
        wanted = actions.do_eval or self.options.given("eval_fraction")
        if not (actions.do_train and actions.eval_file is None and wanted and self.options.eval_fraction):
            return super().read_splits()
        sentences = self.read(self.input("train"), "train")
        units = [each.document if self.options.document_context else index for index, each in enumerate(sentences)]
        distinct = sorted(set(units))
        held = {distinct[at] for at in held_out_rows([""] * len(distinct), self.options.eval_fraction)}
        if not held:
            raise InputError("The training data is too small to hold out a part. Pass `eval_file`.")
        parts = [
            [each for each, unit in zip(sentences, units, strict=True) if (unit in held) == side]
            for side in (False, True)
        ]
        note(f"Holding out {len(parts[1]):,} of the {len(sentences):,} sentences for evaluation.")
        predicts = [Split("predict", self.read(self.input("predict"), "predict"))] if actions.do_predict else []
        return Splits([Split("train", parts[0])], [Split("eval", parts[1])], predicts)

    def read_unlabelled(self, source: Source) -> list[conll.Sentence]:
        """Numbered apart, so that no window holds both labelled words and these."""
        return [each._replace(document=-1 - each.document) for each in self.read(source, "predict")]

    def describe(self) -> ModelSpec:
        spec, options = self.spec_with(self.labels), self.options
        if self.actions.do_train:
            spec = spec.with_settings(EntitySettings, document_context=False)
            spec = spec.with_head(frozen_features=options.frozen_features)
            if options.frozen_features and not options.given("bilstm_layers"):
                spec = spec.with_head(bilstm_layers=2)
        if "document_context" not in self._reading:
            own = self.source.spec.settings(EntitySettings)
            spec = spec.with_settings(EntitySettings, **self.given_or_kept(document_context=own.document_context))
        return spec.with_settings(EntitySettings, **self._reading)

    @property
    def document_context(self) -> bool | None:
        return self.spec.settings(EntitySettings).document_context

    @property
    def record_settings(self) -> dict[str, Any]:
        return super().record_settings | {"document_context": self.document_context}

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        context = bool(self.document_context)
        return conll.conll_features(list(split.examples), self.labels, self.tokenizer, self.length, context)

    def collect(self, batch: Tensors, outputs: Tensors) -> Tensors:
        tags = tf.argmax(outputs["logits"], axis=-1, output_type=tf.int32)
        loss = tf.reduce_sum(_losses(batch, outputs)["loss"] * _weights(batch)["loss"], axis=1)
        return {"tags": tf.where(batch["label_mask"] > 0, tags, -1), "loss": loss}

    def _predicted_tags(self, split: Split, outputs: Features) -> list[list[str]]:
        tags = (self.labels[index] for index in outputs["tags"][outputs["tags"] >= 0])
        return [conll.as_iob2(list(islice(tags, len(sentence.words)))) for sentence in split.examples]

    def _counts(self, split: Split, outputs: Features) -> list[Counter[str]]:
        """Hits, predicted entities and true entities, by type."""
        counts: list[Counter[str]] = [Counter(), Counter(), Counter()]
        for sentence, tags in zip(split.examples, self._predicted_tags(split, outputs), strict=True):
            predicted, true = set(conll.entities_of(tags)), set(conll.entities_of(sentence.tags))
            for counter, entities in zip(counts, (predicted & true, predicted, true), strict=True):
                counter.update(entity.type for entity in entities)
        return counts

    def score(self, split: Split, outputs: Features) -> Scores:
        precision, recall, f1 = _precision_recall_f1(*(counter.total() for counter in self._counts(split, outputs)))
        loss = float(outputs["loss"].sum() / (outputs["tags"] >= 0).sum())
        scores = {"eval_f1": f1, "eval_precision": precision, "eval_recall": recall, "eval_loss": loss, "loss": loss}
        return scores | {"eval_examples": len(split.examples)}

    def write_report(self, split: Split, outputs: Features, folder: str) -> None:
        hits, predicted, true = self._counts(split, outputs)
        rows = [
            (kind, *_precision_recall_f1(hits[kind], predicted[kind], true[kind]), true[kind])
            for kind in sorted(predicted | true)
        ]
        write_label_table(os.path.join(folder, "per_type.tsv"), "type", rows)

    def write_predictions(self, split: Split, outputs: Features, folder: str) -> None:
        """The input's lines, each word's with its IOB2 tag as one more column. For JSON, each text's words and tags."""
        if self._json_rows(self.input("predict")) is not None:
            tagged = zip(
                (sentence.words for sentence in split.examples), self._predicted_tags(split, outputs), strict=True
            )
            write_table(os.path.join(folder, "predictions.jsonl"), ["words", "tags"], tagged, None)
            return note(
                f"Wrote {os.path.join(folder, 'predictions.jsonl')}. For character spans, use `bert-tf predict`."
            )
        lines = list(self.input("predict").lines(quiet=True))
        for sentence, tags in zip(split.examples, self._predicted_tags(split, outputs), strict=True):
            for at, tag in enumerate(tags, sentence.line - 1):
                lines[at] = lines[at].rstrip(" \t") + ("\t" if "\t" in lines[at] else " ") + tag
        path = os.path.join(folder, "predictions.conll")
        atomic.write_text(path, "".join(f"{line}\n" for line in lines))
        note(f"Wrote {path}.")
