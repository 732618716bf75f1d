"""A teacher's outputs as targets: computed once, stored in the training records, and added to the loss."""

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
from bert_tf.model.names import CLASSIFIER
from bert_tf.tasks.loading import initial_model
from bert_tf.tasks.overview import evenly
from bert_tf.tasks.problem import TEACHER, Problem
from bert_tf.tasks.reader import Split
from bert_tf.training.cluster import repeatable_sums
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
_ROWS_AT_ONCE, _ROWS_TO_PAIR = 64, 2000
_LEAST_AGREEMENT = 0.3  # A mean correlation.


def _check_labels(own: tuple[str, ...], source: StoredModel) -> None:
    """Labels pair up by name. One side may merely number them."""
    theirs = source.spec.head.labels
    sides = [sorted(map(label_key, labels)) for labels in (own, theirs)]
    if len(own) != len(theirs) or (sides[0] != sides[1] and sorted(map(str, range(len(own)))) not in sides):
        raise InputError(
            f"`teacher` has the labels {some(list(theirs), 6) or 'of one number'}, but the data has "
            f"{some(list(own), 6) or 'one number'}. Give both the same."
        )


def _teachers_spec(problem: Problem, source: StoredModel) -> ModelSpec:
    """The teacher reads as much of each text as the student does."""
    own, theirs = problem.spec, source.spec
    if not problem.distilled_outputs:
        raise InputError("This task has no `teacher`.")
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


def _agreeing_order(true: np.ndarray, logits: np.ndarray) -> list[int] | None:
    """For each of the teacher's outputs, the label that it follows on these rows. None if that is not clear."""
    from scipy.optimize import linear_sum_assignment

    count = logits.shape[1]
    if true.ndim == 1:
        true, logits = np.eye(count)[true], np.eye(count)[logits.argmax(axis=1)]
    with np.errstate(all="ignore"):  # A label that never varies has no correlation.
        correlations = np.nan_to_num(np.corrcoef(logits.T, true.T)[:count, count:])
    outputs, labels = linear_sum_assignment(correlations, maximize=True)
    matched = correlations[outputs, labels]
    # One label may be what is left over. Two could be either way round.
    is_clear = matched.mean() > _LEAST_AGREEMENT and np.count_nonzero(matched <= 0) <= 1
    return labels.tolist() if is_clear else None


class Teacher:
    """`split` holds the labelled examples, and then the others. `problem` is the task as the teacher reads it."""

    _order: Sequence[int] = ()  # Of its outputs among the student's labels, where names do not settle that.

    def __init__(self, run: Run, student: Problem) -> None:
        options, source = student.options, open_model(student.options.teacher)
        self.student, self.problem = student, student.for_teacher(source, _teachers_spec(student, source))
        self.folder, self.checksum = run.path(FOLDER), weights_checksum(source)
        self.labelled, self.unlabelled = student.train[0], []
        if options.unlabelled_file is not None:
            unlabelled = Source.of(options.unlabelled_file, "unlabelled_file", options)
            self.unlabelled = list(student.reader.read_unlabelled(unlabelled))
        if student.reader.holds_out and not student.as_original:
            self._drop_copies([each for split in (*student.evals, *student.choosing) for each in split.examples])
        theirs, own = source.spec.head.labels, student.spec.head.labels
        pairs_by_name = sorted(map(class_key, theirs)) == sorted(map(class_key, own))
        named = source if pairs_by_name else dataclasses.replace(source, spec=source.spec.with_head(labels=own))
        self.model = initial_model(run, self.problem.spec, named, False, options.random_seed)
        self._forward = tf.function(lambda rows: self.model(rows, mode=Mode()), autograph=False)
        if not pairs_by_name:
            self._put_labels_in_order(theirs, own)

    def _put_labels_in_order(self, theirs: tuple[str, ...], own: tuple[str, ...]) -> None:
        """Names cannot be matched with numbers, so the labelled rows decide."""
        sample, true, logits = Split("train", evenly(self.labelled.examples, _ROWS_TO_PAIR)), [], []
        for slab in self.problem.features(sample, Counter()):
            is_labelled = slab["label_mask"] > 0 if "label_mask" in slab else slice(None)
            true.append(slab["label_ids"][is_labelled])
            logits.append(self._answers(self._inputs(slab))["logits"][is_labelled])
        order = _agreeing_order(np.concatenate(true), np.concatenate(logits))
        if order is None:
            raise InputError(
                f"The labelled rows do not show which of the labels of `teacher` ({some(list(theirs), 5)}) stands "
                f"for which of the data's ({some(list(own), 5)}). Give both the same names."
            )
        pairs = [f"{name} is {own[at]}" for name, at in zip(theirs, order, strict=True)]
        note(f"By the labelled rows, the teacher's {some(pairs, 5)}.")
        head = {name: each for name, each in tensors_of(self.model).items() if name.startswith(CLASSIFIER)}
        assign_tensors(self.model, {name: each[np.argsort(order)] for name, each in head.items()})
        self._order = order

    def _drop_copies(self, scored: Sequence[Any]) -> None:
        """Unlabelled copies of held-out rows would teach the student their answers, through the teacher."""
        groups, barred = self.student.reader.groups(self.unlabelled), set(self.student.reader.groups(scored))
        self.unlabelled = [each for each, group in zip(self.unlabelled, groups, strict=True) if group not in barred]

    def without(self, held_out: Sequence[int]) -> "Teacher":
        """For a student that is scored on those of the labelled rows."""
        other = copy.copy(self)
        other.labelled = self.labelled.without(held_out)
        other._drop_copies(self.labelled.part("eval", held_out).examples)
        return other

    @property
    def split(self) -> Split:
        return Split("train", [*self.labelled.examples, *self.unlabelled])

    @property
    def settings(self) -> dict[str, object]:
        return {"teacher": {"content": self.checksum}, "unlabelled_file": {"content": self.split.digest}}

    @property
    def objective(self) -> Objective:
        """Every row learns from the teacher, and a labelled one from its label too."""
        own, problem = self.student.objective, self.student

        def losses(batch: Tensors, outputs: Tensors) -> Tensors:
            of_label = tf.transpose(tf.transpose(own.losses(batch, outputs)["loss"]) * batch["is_labelled"][:, 0])
            targets = {
                name: tf.reshape(batch[TEACHER + name], tf.shape(outputs[name])) for name in problem.distilled_outputs
            }
            return {"loss": of_label + problem.teacher_losses(targets, outputs)}

        return own if own.joint else own._replace(losses=losses)  # A joint loss finds the outputs in the batch.

    def features(self, counts: Counter[str]) -> Iterator[Features]:
        """The student's records, with the teacher's outputs."""
        labelled = sum(len(slab["input_ids"]) for slab in self.student.features(self.labelled, Counter()))
        slabs = zip(
            self.student.features(self.split, counts), self.problem.features(self.split, Counter()), strict=True
        )
        with progress("Asking the teacher", unit=" records") as bar:
            for own, theirs in slabs:
                size = len(own["input_ids"])
                yield own | self._outputs(theirs) | {"is_labelled": (np.arange(size) < labelled).astype(np.float32)}
                labelled -= size
                bar.update(size)

    def _inputs(self, slab: Features) -> Features:
        return {name: values.astype(np.int32) for name, values in self.problem.prepare(slab, 0).items()}

    def _answers(self, inputs: Features) -> Features:
        # A trace for one batch's own shape would round otherwise, and a resumed run would meet another batch first.
        specs = {name: tf.TensorSpec([None] * values.ndim, tf.int32) for name, values in inputs.items()}
        forward = self._forward.get_concrete_function(specs)
        with repeatable_sums():
            parts = [
                forward({name: tf.constant(values[at : at + _ROWS_AT_ONCE]) for name, values in inputs.items()})
                for at in range(0, len(inputs["input_ids"]), _ROWS_AT_ONCE)
            ]
        return {name: np.concatenate([part[name] for part in parts]) for name in self.student.distilled_outputs}

    def _outputs(self, slab: Features) -> Features:
        """Kept under the hash of all that decides them, so a run that starts again goes on where it was."""
        inputs, spec = self._inputs(slab), self.problem.spec
        key = hashlib.sha256(repr((self.checksum, spec.config, spec.head, self._order)).encode())
        for values in inputs.values():
            key.update(repr(values.shape).encode() + values.tobytes())
        path = os.path.join(self.folder, f"outputs-{key.hexdigest()[:24]}.safetensors")
        if not files.is_file(path):
            write_tensors(path, self._answers(inputs))
        return {TEACHER + name: values.reshape(len(values), -1) for name, values in read_tensors(path).items()}
