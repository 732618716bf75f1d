"""The question-answering model, which gives each token a start logit and an end logit."""

from keras import ops

from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.question_answering.pipeline import QuestionAnswerer
from bert_tf.tasks.task import Task


class SpanExtractor(TaskModel):
    reads_each_token = True

    def build_head(self) -> None:
        self.span = self.dense("qa_outputs", self.width, 2)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Returns `start_logits` and `end_logits` [batch, length]. Padding gets a logit that rules it out."""
        logits = ops.cast(self.span(self.token_states(features, mode)), "float32")
        logits = ops.where(ops.expand_dims(ops.not_equal(features["input_mask"], 0), 2), logits, -1e4)
        return {"start_logits": logits[:, :, 0], "end_logits": logits[:, :, 1]}


TASK = Task(SpanExtractor, QuestionAnswerer)
