"""The pre-training model: the encoder with its masked-word and next-sentence heads."""

from keras import ops

from bert_tf.model import kernels
from bert_tf.model.encoder import Mode
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensor, Tensors
from bert_tf.tasks.pretraining.pipeline import MaskFiller
from bert_tf.tasks.task import Task
from bert_tf.weights.heads import PreTrainingHead


class PreTrainingModel(TaskModel):
    head: PreTrainingHead

    def has_pooler(self) -> bool:
        return self.head.next_sentence or self.config.shared_head

    def build_head(self) -> None:
        if not self.config.shared_head:
            self.transform = self.dense("cls-predictions-transform-dense", self.width, self.width)
            self.transform_norm = self.layer_norm("cls-predictions-transform-LayerNorm")
        self.word_bias = self.add_weight(
            shape=(self.config.vocab_size,), initializer="zeros", name="cls-predictions-bias", autocast=False
        )
        if self.head.next_sentence:
            self.next_sentence = self.dense("cls-seq_relationship", self.width, 2)

    def _transformed(self, states: Tensor, training: bool) -> Tensor:
        if self.config.shared_head:
            return self.encoder.pool(states)
        words = kernels.activate(self.transform(states), self.config.hidden_act, training)
        return self.transform_norm(words, training=training)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Returns `masked_lm_logits` [batch, predictions, vocab], and `next_sentence_logits` [batch, 2].

        Training gets `masked_lm_losses` [batch, predictions] in place of `masked_lm_logits`.
        """
        masked = ops.cast(features["masked_lm_positions"], "int32")
        positions = ops.concatenate([self.encoder.summary_positions(features), masked], axis=1)
        states = self.encoder.states_at(features, mode, positions)
        words = self._transformed(ops.reshape(states[:, 1:], [-1, self.width]), mode.training)
        embeddings = self.encoder.embeddings
        bias = self.word_bias.value
        if mode.training:
            targets = features["masked_lm_ids"], features["masked_lm_weights"]
            losses = kernels.word_losses(words, embeddings.words.value, bias, *targets, mode.skip_padding)
            outputs = {"masked_lm_losses": losses}
        else:
            shape = [*ops.shape(masked), self.config.vocab_size]
            outputs = {"masked_lm_logits": ops.reshape(embeddings.word_logits(words, bias), shape)}
        if self.head.next_sentence:
            outputs["next_sentence_logits"] = ops.cast(self.next_sentence(self.encoder.pool(states[:, 0])), "float32")
        return outputs


TASK = Task(PreTrainingModel, MaskFiller)
