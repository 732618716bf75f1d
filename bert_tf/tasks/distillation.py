"""A teacher's outputs as targets: computed once, stored in the training records, and added to the loss."""

import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.loading import initial_model
from bert_tf.tasks.problem import TEACHER, Problem
from bert_tf.tasks.reader import Split
from bert_tf.training.objective import Objective
from bert_tf.training.run import Run
from bert_tf.training.settings import weights_checksum
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import ModelSpec, StoredModel
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.io import files
from data_prep.io.console import InputError, note, progress, some
from data_prep.io.sources import Source
from data_prep.text.sequences import Features

FOLDER = "teacher"
_ROWS_AT_ONCE = 64


def _check_labels(own: tuple[str, ...], source: StoredModel) -> None:
    """Labels pair up by name. By order only where one side merely numbers them."""
    theirs = source.spec.head.labels
    sides = [sorted(label.casefold().removeprefix("label_") for label in labels) for labels in (own, theirs)]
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
    if problem.distills_each_token and len(tokenizers) > 1:
        raise InputError("This task has an output for each token, so `teacher` needs the student's vocabulary.")
    theirs.check_length(problem.length)
    if own.text.text_pair is not None and theirs.text.text_pair not in (None, own.text.text_pair):
        raise InputError("Of `teacher` and the data, one has pairs of texts and the other single ones.")
    spec = theirs.with_head(labels=own.head.labels)
    spec = spec.with_text(max_seq_length=own.text.max_seq_length, text_pair=own.text.text_pair)
    spec = spec.with_text(text_columns=own.text.text_columns)
    return dataclasses.replace(spec, task_settings=own.task_settings)


def _by_position(teacher: StoredModel, student: Problem) -> tuple[str, ...]:
    theirs, own = teacher.spec.head.labels, student.spec.head.labels
    note(f"The teacher's labels ({some(list(theirs), 5)}) stand, in order, for {some(list(own), 5)}.")
    return own


class Teacher:
    """`split` holds the labelled examples, and then the others. `problem` is the task as the teacher reads it."""

    def __init__(self, run: Run, student: Problem) -> None:
        options, source = student.options, open_model(student.options.teacher)
        self.student, self.problem = student, student.for_teacher(source, _teachers_spec(student, source))
        self.folder, self.checksum = run.path(FOLDER), weights_checksum(source)
        examples = list(student.train[0].examples)
        if options.unlabelled_file is not None:
            examples += student.reader.read_unlabelled(Source.of(options.unlabelled_file, "unlabelled_file", options))
        self.split = Split("train", examples)
        if sorted(map(str.casefold, source.spec.head.labels)) != sorted(map(str.casefold, student.spec.head.labels)):
            source = dataclasses.replace(source, spec=source.spec.with_head(labels=_by_position(source, student)))
        self.model = initial_model(run, self.problem.spec, source, False, options.random_seed)
        self._forward = tf.function(lambda rows: self.model(rows, mode=Mode()), autograph=False, reduce_retracing=True)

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
        labelled = sum(len(slab["input_ids"]) for slab in self.student.features(self.student.train[0], Counter()))
        slabs = zip(
            self.student.features(self.split, counts), self.problem.features(self.split, Counter()), strict=True
        )
        with progress("Asking the teacher", unit=" records") as bar:
            for own, theirs in slabs:
                size = len(own["input_ids"])
                yield own | self._outputs(theirs) | {"is_labelled": (np.arange(size) < labelled).astype(np.float32)}
                labelled -= size
                bar.update(size)

    def _outputs(self, slab: Features) -> Features:
        """Kept under the hash of all that decides them, so a run that starts again goes on where it was."""
        inputs = {name: values.astype(np.int32) for name, values in self.problem.prepare(slab, 0).items()}
        key = hashlib.sha256(repr((self.checksum, self.problem.spec.config, self.problem.spec.head)).encode())
        for values in inputs.values():
            key.update(repr(values.shape).encode() + values.tobytes())
        path = os.path.join(self.folder, f"outputs-{key.hexdigest()[:24]}.safetensors")
        if not files.is_file(path):
            parts = [
                self._forward({name: values[at : at + _ROWS_AT_ONCE] for name, values in inputs.items()})
                for at in range(0, len(inputs["input_ids"]), _ROWS_AT_ONCE)
            ]
            write_tensors(
                path, {name: np.concatenate([part[name] for part in parts]) for name in self.student.distilled_outputs}
            )
        return {TEACHER + name: values.reshape(len(values), -1) for name, values in read_tensors(path).items()}
