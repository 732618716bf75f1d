"""The classifier's Keras models, and its pipeline in a SavedModel's graph."""

import math
from typing import Any

import tensorflow as tf
from keras import ops

from bert_tf.export import limits
from bert_tf.export.pipeline import Pipeline, Segment, slide
from bert_tf.export.text.tokens import count_by, spread
from bert_tf.inference.inputs import graph_names
from bert_tf.model.config import BertConfig, Head
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import SequenceClassifier, TaskModel, flatten_sequences
from bert_tf.model.kernels import Tensor, Tensors
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Target, target_of
from bert_tf.tasks.sentence_model import SentenceModel
from bert_tf.tasks.task import Task
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead
from data_prep.datasets.texts import head_size, window_stride

_BLANK = r"[\s\pZ\x0b\x1c-\x1f\x85]*"  # These are the characters that Python's `strip` removes.
_EMPTY_TEXT_VALUES = {"label": "", "labels": "", "score": math.nan, "scores": math.nan, "confidence": 0.0}


class PoolerClassifier(SequenceClassifier):
    head: ClassifierHead

    def build(self, _: Any = None) -> None:
        super().build()
        if self.head.deviations:  # In regression, 16 bits would round a year and overflow with a price.
            self.classifier.dtype_policy = "float32"

    def _outputs(self, features: Tensors, mode: Mode) -> Tensors:
        head = self.head
        vector = self.summary_states(features, mode)
        logits = ops.cast(self.classifier(self.dropped(vector, mode)), "float32")
        outputs = {"logits": logits * head.deviations + head.means if head.is_standardized else logits}
        return outputs | {"vector": ops.cast(vector, "float32")} if head.gives_vector else outputs

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Features are [batch, length], or [batch, windows, length]."""
        if len(features["input_ids"].shape) == 2:
            return self._outputs(features, mode)
        real = features["input_mask"][:, :, 0]
        outputs = self._outputs(flatten_sequences(features), mode)
        grids = {name: ops.reshape(each, [*ops.shape(real), each.shape[-1]]) for name, each in outputs.items()}
        return target_of(self.head).over_windows(grids, real)


class VectorClassifier(SentenceModel, PoolerClassifier):
    """A classifier that reads a sentence vector."""

    head: SentenceClassifierHead
    uses_pooler = False

    def build_head(self) -> None:
        SentenceModel.build_head(self)
        self.classifier = self.dense("classifier", self.vector_size, self.head.num_outputs)

    def summary_states(self, features: Tensors, mode: Mode) -> Tensor:
        return self.vectors(features, mode)

    def dropped(self, states: Tensor, mode: Mode) -> Tensor:
        return states


def _classifier(config: BertConfig, head: Head, precision: str) -> TaskModel:
    return (VectorClassifier if isinstance(head, SentenceClassifierHead) else PoolerClassifier)(config, head, precision)


class Classifier(Pipeline):
    @property
    def settings(self) -> ClassifierSettings:
        return self.spec.settings(ClassifierSettings)

    @property
    def target(self) -> Target:
        return target_of(self.spec.head_as(ClassifierHead), self.settings)

    @property
    def example(self) -> dict[str, list]:
        if columns := self.spec.text.text_columns:
            return {name: ["A short text."] for name in graph_names(columns)}
        return super().example | ({"text_pair": ["Another one."]} if self.spec.text.text_pair else {})

    def _head_and_tail(self, text: tf.Tensor) -> tuple[Segment, tf.Tensor]:
        """Returns the start and the end of each text as one segment, and each text's token count before truncation."""
        tokens = self.tokenize(limits.within_text_limit(text, "text"))
        room = self.template.room(self.length, 0)
        counts = tf.minimum(tokens.counts, room)
        rows, places = spread(counts)
        skipped = tf.where(places < head_size(room), 0, tf.gather(tokens.counts - counts, rows))
        ids = tf.gather(tokens.ids, tf.gather(tokens.firsts, rows) + places + skipped)
        return Segment(ids, tf.cumsum(counts, exclusive=True), counts), tokens.counts

    def _over_windows(self, text: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        room = self.template.room(self.length, 0)
        most = room + ((self.settings.max_windows or 1) - 1) * window_stride(room)
        ids, counts = self.tokenize.leading_ids(text, most + 1)
        read = Segment(ids, tf.cumsum(counts, exclusive=True), tf.minimum(counts, most))
        windows = slide(read, tf.fill(tf.shape(counts), room), window_stride(room))
        outputs = self.run(self.lay_out(windows.segment))
        window_counts = count_by(windows.texts, tf.size(text))
        # The outputs are laid out as [texts, windows, size], where a text's last window also fills its padding.
        columns = tf.range(tf.reduce_max(window_counts))[None]
        places = tf.cumsum(window_counts, exclusive=True)[:, None] + tf.minimum(columns, window_counts[:, None] - 1)
        grids = {name: tf.gather(values, places) for name, values in outputs.items()}
        return self.target.over_windows(grids, columns < window_counts[:, None]), counts > most

    def _outputs(self, text: tf.Tensor, *others: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        """Returns the model's outputs, and whether each text was truncated."""
        if self.settings.long_texts == "windows":
            return self._over_windows(text)
        if self.settings.long_texts == "head_tail":
            segment, counts = self._head_and_tail(text)
            return self.run(self.truncated(segment)), counts > segment.counts
        segments = [self.leading(each) for each in (text, *others)]
        counts = sum(each.counts for each in segments)
        if self.spec.text.text_columns:
            features = self.lay_out(self.joined(segments))
            room = self.template.room(self.length, 0) - len(others)
        else:
            paired = tf.cast((segments[1].counts > 0) | bool(self.spec.text.library_pairs), tf.int32) if others else 0
            segments = self.with_full_counts(segments, (text, *others)) if others else segments
            features = self.truncated(*segments)
            room = self.template.room(self.length, paired)
        return self.run(features), counts > room

    def __call__(self, **texts: tf.Tensor) -> Tensors:
        first, *others = (texts[name] for name in self.example)
        outputs, is_cut = self._outputs(self.prompted(first), *others)
        answers = self.target.answers(outputs["logits"])
        is_empty = tf.strings.regex_full_match(tf.strings.join([first, *others]), _BLANK)
        for name, nothing in _EMPTY_TEXT_VALUES.items():
            if name in answers:
                blank = is_empty if answers[name].shape.rank == 1 else is_empty[:, None]
                answers[name] = tf.where(blank, nothing, answers[name])
        if familiarity := self.spec.familiarity:
            along = tf.matmul(tf.math.l2_normalize(outputs["vector"], axis=1), familiarity.directions, transpose_b=True)
            answers["is_familiar"] = (tf.reduce_sum(tf.square(along), axis=1) > familiarity.threshold) & ~is_empty
        if "is_sure" in answers:
            answers["is_sure"] &= ~(is_cut | is_empty) & answers.get("is_familiar", True)
        # TF Serving returns a single output without its name, so adding a second would break that model's clients.
        return answers | {"is_truncated": is_cut} if len(answers) > 1 else answers


TASK = Task(_classifier, Classifier)
