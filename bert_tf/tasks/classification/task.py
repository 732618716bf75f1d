from typing import Any

import tensorflow as tf
from keras import ops

from bert_tf.model.config import BertConfig, Head
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import SequenceClassifier, TaskModel, one_by_one
from bert_tf.model.kernels import Tensor, Tensors
from bert_tf.serving import limits
from bert_tf.serving.inputs import graph_names
from bert_tf.serving.pipeline import Pipeline, Segment, slide
from bert_tf.serving.text.tokens import count_by, spread
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.table import TableClassification
from bert_tf.tasks.classification.targets import (
    Target,
    target_of,
)
from bert_tf.tasks.problem import Task
from bert_tf.tasks.sentence_model import SentenceModel
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead
from data_prep.datasets.texts import head_size, window_stride


class TextClassifier(SequenceClassifier):
    head: ClassifierHead

    def build(self, _: Any = None) -> None:
        super().build()
        if self.head.deviations:  # 16 bits would round a year, and overflow with a price.
            self.classifier.dtype_policy = "float32"

    def _logits(self, features: Tensors, mode: Mode) -> Tensor:
        logits, head = super().call(features, mode=mode)["logits"], self.head
        return logits * head.deviations + head.means if head.is_standardized else logits

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Features are [batch, length], or [batch, windows, length]."""
        if len(features["input_ids"].shape) == 2:
            return {"logits": self._logits(features, mode)}
        real = features["input_mask"][:, :, 0]
        logits = self._logits(one_by_one(features), mode)
        logits = ops.reshape(logits, [*ops.shape(real), self.head.num_outputs])
        return {"logits": target_of(self.head).over_windows(logits, real)}


class VectorClassifier(SentenceModel, TextClassifier):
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
    return (VectorClassifier if isinstance(head, SentenceClassifierHead) else TextClassifier)(config, head, precision)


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

    def _head_and_tail(self, text: tf.Tensor) -> Segment:
        tokens, room = self.tokenize(limits.windowable(text, "text")), self.template.room(self.length, 0)
        counts = tf.minimum(tokens.counts, room)
        rows, places = spread(counts)
        skipped = tf.where(places < head_size(room), 0, tf.gather(tokens.counts - counts, rows))
        return Segment(
            tf.gather(tokens.ids, tf.gather(tokens.firsts, rows) + places + skipped),
            tf.cumsum(counts, exclusive=True),
            counts,
        )

    def _window_logits(self, text: tf.Tensor) -> tf.Tensor:
        room = self.template.room(self.length, 0)
        most = room + ((self.settings.max_windows or 1) - 1) * window_stride(room)
        ids, counts = self.tokenize.leading_ids(text, most)
        read = Segment(ids, tf.cumsum(counts, exclusive=True), tf.minimum(counts, most))
        windows = slide(read, tf.fill(tf.shape(counts), room), window_stride(room))
        logits, each = self.run(self.lay_out(windows.segment))["logits"], count_by(windows.texts, tf.size(text))
        columns = tf.range(tf.reduce_max(each))[None]
        grid = tf.gather(logits, tf.cumsum(each, exclusive=True)[:, None] + tf.minimum(columns, each[:, None] - 1))
        return self.target.over_windows(grid, columns < each[:, None])

    def _logits(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> tf.Tensor:
        if self.settings.long_texts == "windows":
            return self._window_logits(text)
        first = self._head_and_tail(text) if self.settings.long_texts == "head_tail" else self.leading(text)
        return self.run(self.truncated(first, None if text_pair is None else self.leading(text_pair)))["logits"]

    def __call__(self, **texts: tf.Tensor) -> Tensors:
        first, *others = (texts[name] for name in self.example)
        if not self.spec.text.text_columns:
            return self.target.answers(self._logits(self.prompted(first), *others))
        columns = [self.leading(column) for column in (self.prompted(first), *others)]
        return self.target.answers(self.run(self.lay_out(self.joined(columns)))["logits"])


TASK = Task(_classifier, TableClassification, Classifier)
