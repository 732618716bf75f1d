"""Distillation: a teacher's outputs are computed once, stored in the training records, and used as targets."""

import copy
import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.loading import initial_model
from bert_tf.tasks.overview import evenly
from bert_tf.tasks.problem import TEACHER, Problem, split_off_classifier
from bert_tf.tasks.reader import Split
from bert_tf.training.grappler import repeatable_sums
from bert_tf.training.objective import Objective
from bert_tf.training.run import Run
from bert_tf.training.settings import weights_checksum
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.labels import label_key
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import ModelSpec, StoredModel
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from bert_tf.weights.transfer import assign_tensors, tensors_of
from data_prep.datasets.cells import class_key
from data_prep.io import files
from data_prep.io.console import InputError, note, progress, some
from data_prep.io.sources import Source
from data_prep.text.sequences import Features

FOLDER = "teacher"
_BATCH_SIZE = 64
_ROWS_TO_MATCH_LABELS = 2000
_LEAST_AGREEMENT = 0.3  # The mean correlation between the teacher's outputs and their matched labels.


def _check_labels(own: tuple[str, ...], source: StoredModel) -> None:
    """The teacher and the data must have the same labels, unless one of them only numbers its labels from 0."""
    theirs = source.spec.head.labels
    keys = [sorted(map(label_key, labels)) for labels in (own, theirs)]
    one_is_numbered = sorted(map(str, range(len(own)))) in keys
    if len(own) != len(theirs) or not (keys[0] == keys[1] or one_is_numbered):
        raise InputError(
            f"`teacher` has the labels {some(list(theirs), 6) or 'of one number'}, but the data has "
            f"{some(list(own), 6) or 'one number'}. Give both the same."
        )


def _teachers_spec(problem: Problem, source: StoredModel) -> ModelSpec:
    """Checks that the teacher suits the task, and makes it read as much of each text as the student does."""
    own, theirs = problem.spec, source.spec
    if not problem.distilled_outputs:
        raise InputError("This task cannot learn from a `teacher`. Leave that out.")
    if theirs.head.task != own.head.task or theirs.head_as(ClassifierHead).output != own.head_as(ClassifierHead).output:
        raise InputError(f"`teacher`: {source.origin} was not trained for this task. Fine-tune it first.")
    _check_labels(own.head.labels, source)
    tokenizers = {(spec.required_vocab().sha256, spec.do_lower_case) for spec in (own, theirs)}
    if problem.outputs_each_token and len(tokenizers) > 1:
        raise InputError("This task has an output for each token, so `teacher` needs the student's vocabulary.")
    theirs.check_length(problem.length)
    if own.text.text_pair is not None and theirs.text.text_pair not in (None, own.text.text_pair):
        raise InputError("Of `teacher` and the data, one has pairs of texts and the other single ones.")
    spec = theirs.with_head(labels=own.head.labels)
    spec = spec.with_text(max_seq_length=own.text.max_seq_length, text_pair=own.text.text_pair)
    spec = spec.with_text(text_columns=own.text.text_columns)
    return dataclasses.replace(spec, task_settings=own.task_settings)


def _match_outputs_to_labels(true: np.ndarray, logits: np.ndarray) -> list[int] | None:
    """Returns the label that each of the teacher's outputs correlates with, or None if the match is unclear."""
    from scipy.optimize import linear_sum_assignment

    count = logits.shape[1]
    if true.ndim == 1:
        true, logits = np.eye(count)[true], np.eye(count)[logits.argmax(axis=1)]
    with np.errstate(all="ignore"):  # A label that never varies has no correlation.
        correlations = np.nan_to_num(np.corrcoef(logits.T, true.T)[:count, count:])
    outputs, labels = linear_sum_assignment(correlations, maximize=True)
    matched = correlations[outputs, labels]
    # One label can be matched by elimination, but two without a correlation could be either way round.
    is_clear = matched.mean() > _LEAST_AGREEMENT and np.count_nonzero(matched <= 0) <= 1
    return labels.tolist() if is_clear else None


class Teacher:
    """A trained model whose outputs a student learns from.

    `split` holds the labelled examples, and then the unlabelled ones. `problem` is the task as the teacher reads it.
    """

    _order: Sequence[int] = ()  # The student's label for each of the teacher's outputs, where their names differ.

    def __init__(self, run: Run, student: Problem) -> None:
        options = student.options
        source = open_model(options.teacher)
        self.student = student
        self.problem = student.for_teacher(source, _teachers_spec(student, source))
        self.folder = run.path(FOLDER)
        self.checksum = weights_checksum(source)
        self.labelled = student.train[0]
        self.unlabelled: list[Any] = []
        if options.unlabelled_file is not None:
            unlabelled = Source.of(options.unlabelled_file, "unlabelled_file", options)
            self.unlabelled = list(student.reader.read_unlabelled(unlabelled))
        if student.reader.holds_out and not student.as_original:
            self._drop_copies([each for split in (*student.evals, *student.choosing) for each in split.examples])
        self.split = self._all_examples()
        theirs, own = source.spec.head.labels, student.spec.head.labels
        names_match = sorted(map(class_key, theirs)) == sorted(map(class_key, own))
        named = source if names_match else dataclasses.replace(source, spec=source.spec.with_head(labels=own))
        self.model = initial_model(run, self.problem.spec, named, False, options.random_seed)
        self._forward = tf.function(lambda rows: self.model(rows, mode=Mode()), autograph=False)
        if not names_match:
            self._put_labels_in_order(theirs, own)

    def _put_labels_in_order(self, theirs: tuple[str, ...], own: tuple[str, ...]) -> None:
        """Reorders the teacher's outputs. Names cannot be matched with numbers, so the labelled rows decide."""
        sample = Split("train", evenly(self.labelled.examples, _ROWS_TO_MATCH_LABELS))
        true, logits = [], []
        for slab in self.problem.features(sample, Counter()):
            is_labelled = slab["label_mask"] > 0 if "label_mask" in slab else slice(None)
            true.append(slab["label_ids"][is_labelled])
            logits.append(self._predict(self._inputs(slab))["logits"][is_labelled])
        order = _match_outputs_to_labels(np.concatenate(true), np.concatenate(logits))
        if order is None:
            raise InputError(
                f"The labelled rows do not show which of the labels of `teacher` ({some(list(theirs), 5)}) stands "
                f"for which of the data's ({some(list(own), 5)}). Give both the same names."
            )
        pairs = [f"{name} is {own[at]}" for name, at in zip(theirs, order, strict=True)]
        note(f"By the labelled rows, the teacher's {some(pairs, 5)}.")
        head, _ = split_off_classifier(tensors_of(self.model))
        assign_tensors(self.model, {name: each[np.argsort(order)] for name, each in head.items()})
        self._order = order

    def _drop_copies(self, scored: Sequence[Any]) -> None:
        """Drops unlabelled copies of held-out rows, which would leak their answers to the student."""
        groups = self.student.reader.groups(self.unlabelled)
        barred = set(self.student.reader.groups(scored))
        self.unlabelled = [each for each, group in zip(self.unlabelled, groups, strict=True) if group not in barred]

    def without(self, held_out: Sequence[int]) -> "Teacher":
        """Returns the teacher for a fold's student, which is scored on the `held_out` labelled rows."""
        other = copy.copy(self)
        other.labelled = self.labelled.without(held_out)
        other._drop_copies(self.labelled.part("eval", held_out).examples)
        other.split = other._all_examples()
        return other

    def _all_examples(self) -> Split:
        return Split("train", [*self.labelled.examples, *self.unlabelled])

    @property
    def settings(self) -> dict[str, object]:
        return {"teacher": {"content": self.checksum}, "unlabelled_file": {"content": self.split.digest}}

    @property
    def objective(self) -> Objective:
        """Every row has a loss against the teacher's outputs, and a labelled row also has one against its label."""
        own, problem = self.student.objective, self.student

        def losses(batch: Tensors, outputs: Tensors) -> Tensors:
            # Transposing lets the [batch] mask broadcast over losses of any rank.
            label_loss = tf.transpose(tf.transpose(own.losses(batch, outputs)["loss"]) * batch["is_labelled"][:, 0])
            targets = {
                name: tf.reshape(batch[TEACHER + name], tf.shape(outputs[name])) for name in problem.distilled_outputs
            }
            return {"loss": label_loss + problem.teacher_losses(targets, outputs)}

        # A joint loss reads the teacher's outputs from the batch itself.
        return own if own.joint else own._replace(losses=losses)

    def features(self, counts: Counter[str]) -> Iterator[Features]:
        """Yields the student's records, with the teacher's outputs added."""
        labelled_left = sum(len(slab["input_ids"]) for slab in self.student.features(self.labelled, Counter()))
        slabs = zip(
            self.student.features(self.split, counts), self.problem.features(self.split, Counter()), strict=True
        )
        with progress("Asking the teacher", unit=" records") as bar:
            for own, theirs in slabs:
                size = len(own["input_ids"])
                is_labelled = (np.arange(size) < labelled_left).astype(np.float32)
                yield own | self._cached_outputs(theirs) | {"is_labelled": is_labelled}
                labelled_left -= size
                bar.update(size)

    def _inputs(self, slab: Features) -> Features:
        return {name: values.astype(np.int32) for name, values in self.problem.prepare(slab, 0).items()}

    def _predict(self, inputs: Features) -> Features:
        # The trace has dynamic shapes. One for the first batch's shape would round differently, and a resumed run
        # starts at another batch.
        specs = {name: tf.TensorSpec([None] * values.ndim, tf.int32) for name, values in inputs.items()}
        forward = self._forward.get_concrete_function(specs)
        with repeatable_sums():
            parts = [
                forward({name: tf.constant(values[at : at + _BATCH_SIZE]) for name, values in inputs.items()})
                for at in range(0, len(inputs["input_ids"]), _BATCH_SIZE)
            ]
        return {name: np.concatenate([part[name] for part in parts]) for name in self.student.distilled_outputs}

    def _cached_outputs(self, slab: Features) -> Features:
        """Outputs are cached on disk under a hash of all that decides them, so a restarted run reuses them."""
        inputs = self._inputs(slab)
        spec = self.problem.spec
        key = hashlib.sha256(repr((self.checksum, spec.config, spec.head, self._order)).encode())
        for values in inputs.values():
            key.update(repr(values.shape).encode() + values.tobytes())
        path = os.path.join(self.folder, f"outputs-{key.hexdigest()[:24]}.safetensors")
        if not files.is_file(path):
            write_tensors(path, self._predict(inputs))
        return {TEACHER + name: values.reshape(len(values), -1) for name, values in read_tensors(path).items()}
