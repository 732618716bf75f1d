"""An encoder with each task's head. Every model maps a dict of features to a dict of float32 outputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from bert_tf.model import kernels
from bert_tf.model.config import FROZEN_FEATURES, BertConfig, Head, Task
from bert_tf.model.encoder import BertEncoder, Mode
from bert_tf.model.kernels import Tensor, dropout, fold_seed
from bert_tf.model.layers import BertLayer

Tensors = Mapping[str, Tensor]

_HEAD_SITE = 1 << 15  # A dropout site past all of the encoder's.
_LEAF_NAMES = {"kernel": "weight", "gamma": "weight", "beta": "bias"}


class TaskModel(BertLayer):
    uses_pooler = False

    def __init__(self, config: BertConfig, head: Head, precision: str = "float32") -> None:
        super().__init__(config, name="model", dtype=precision if precision == "float32" else f"mixed_{precision}")
        self.head = head
        self.build()

    def build(self, _: Any = None) -> None:
        head = self.head
        self.bert = BertEncoder(self.config, with_pooler=self._has_pooler(), name="bert", dtype=self.dtype_policy)
        self.bert.trainable = head.frozen_features is None
        self.width = self.config.hidden_size  # Of what the head reads.
        if head.frozen_features:
            count = len(range(self.config.num_hidden_layers + 1)[FROZEN_FEATURES[head.frozen_features]])
            if head.frozen_features.startswith("weighted"):
                self.layer_mix = self.add_weight(shape=(count,), initializer="zeros", name="layer_mix", autocast=False)
            else:
                self.width *= count
        self.bilstms = []
        for index in range(head.bilstm_layers):
            lstm = keras.layers.LSTM(
                head.bilstm_size // 2, return_sequences=True, use_cudnn=False, name="lstm", dtype=self.dtype_policy
            )
            bilstm = keras.layers.Bidirectional(lstm, name=f"bilstm-{index}", dtype=self.dtype_policy)
            for layer in (bilstm, bilstm.forward_layer, bilstm.backward_layer):
                layer.supports_masking = True  # They do apply it, but Keras would warn that they lose it.
            bilstm.build((None, None, self.width))
            self.bilstms.append(bilstm)
            self.width = 2 * lstm.units
        self._build_head()

    def _has_pooler(self) -> bool:
        return self.uses_pooler and not self.head.bilstm_layers

    def _build_head(self) -> None:
        pass

    def named_weights(self) -> dict[str, keras.Variable]:
        """Each weight under its stable name, the one `transformers` uses."""
        named = {}
        for weight in self.weights:
            _, *layers, leaf = weight.path.split("/")
            named[".".join([*layers, _LEAF_NAMES.get(leaf, leaf)]).replace("-", ".")] = weight
        return named

    def trained_tensors(self) -> dict[str, Tensor]:
        """The backend's own variable for each weight that training changes."""
        return {name: weight.value for name, weight in self.named_weights().items() if weight.trainable}

    def _sequence(self, features: Tensors, mode: Mode) -> Tensor:
        """[batch, length, width]: a vector for each token."""
        if choice := self.head.frozen_features:
            layers = self.bert.hidden_states(features, dataclasses.replace(mode, seed=None), FROZEN_FEATURES[choice])
            if choice.startswith("weighted"):
                mix = ops.cast(ops.softmax(self.layer_mix), self.compute_dtype)
                layers = [sum(layer * mix[index] for index, layer in enumerate(layers))]
            states = ops.concatenate(layers, axis=-1)
        else:
            (states,) = self.bert.hidden_states(features, mode)
        for bilstm in self.bilstms:
            states = bilstm(states, mask=ops.not_equal(features["input_mask"], 0))
        return states

    def _summary(self, features: Tensors, mode: Mode) -> Tensor:
        """[batch, width]: a vector for each sequence."""
        positions = self.bert.summary_positions(features)
        if self.bilstms:
            return ops.take_along_axis(self._sequence(features, mode), positions[:, :, None], axis=1)[:, 0]
        return self.bert.pool(self.bert.states_at(features, mode, positions)[:, 0])

    def _dropped(self, states: Tensor, mode: Mode) -> Tensor:
        return dropout(states, self.config.hidden_dropout_prob, fold_seed(mode.seed, _HEAD_SITE))


class PreTrainingModel(TaskModel):
    def _has_pooler(self) -> bool:
        return self.head.next_sentence

    def _build_head(self) -> None:
        self.transform = self._dense("cls-predictions-transform-dense", self.width, self.width)
        self.transform_norm = self._norm("cls-predictions-transform-LayerNorm")
        self.word_bias = self.add_weight(
            shape=(self.config.vocab_size,), initializer="zeros", name="cls-predictions-bias", autocast=False
        )
        if self.head.next_sentence:
            self.next_sentence = self._dense("cls-seq_relationship", self.width, 2)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`masked_lm_logits` [batch, predictions, vocab], and `next_sentence_logits` [batch, 2].

        Training in float32 without XLA gets `masked_lm_losses` [batch, predictions] in place of the first.
        """
        masked, training = ops.cast(features["masked_lm_positions"], "int32"), mode.seed is not None
        positions = ops.concatenate([self.bert.summary_positions(features), masked], axis=1)
        states = self.bert.states_at(features, mode, positions)
        words = kernels.activate(
            self.transform(ops.reshape(states[:, 1:], [-1, self.width])), self.config.hidden_act, training
        )
        words, table = self.transform_norm(words, training=training), self.bert.embeddings.words  # Tied.
        if training and mode.skip_padding and self.compute_dtype == "float32":
            targets = features["masked_lm_ids"], features["masked_lm_weights"]
            outputs = {"masked_lm_losses": kernels.word_losses(words, table.value, self.word_bias.value, *targets)}
        else:
            logits = ops.cast(kernels.matmul_transposed(words, ops.cast(table, words.dtype)), "float32")
            shape = [*ops.shape(masked), self.config.vocab_size]
            outputs = {"masked_lm_logits": ops.reshape(ops.add(logits, self.word_bias), shape)}
        if self.head.next_sentence:
            outputs["next_sentence_logits"] = ops.cast(self.next_sentence(self.bert.pool(states[:, 0])), "float32")
        return outputs


class SequenceClassifier(TaskModel):
    uses_pooler = True

    def _build_head(self) -> None:
        self.classifier = self._dense("classifier", self.width, self.head.num_outputs)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`logits` [batch, outputs]"""
        return {"logits": ops.cast(self.classifier(self._dropped(self._summary(features, mode), mode)), "float32")}


class MultipleChoiceModel(SequenceClassifier):
    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """Features are [batch, choices, length]. Each choice is scored alone: `logits` [batch, choices]."""
        batch, choices, length = ops.shape(features["input_ids"])
        rows = {name: ops.reshape(features[name], [-1, length]) for name in ("input_ids", "input_mask", "segment_ids")}
        return {"logits": ops.reshape(super().call(rows, mode=mode)["logits"], [batch, choices])}


class SpanExtractor(TaskModel):
    def _build_head(self) -> None:
        self.span = self._dense("qa_outputs", self.width, 2)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`start_logits` and `end_logits` [batch, length], which rule out padding."""
        logits = ops.cast(self.span(self._sequence(features, mode)), "float32")
        logits = ops.where(ops.not_equal(features["input_mask"], 0)[:, :, None], logits, -1e4)
        return {"start_logits": logits[:, :, 0], "end_logits": logits[:, :, 1]}


class TokenClassifier(TaskModel):
    def _build_head(self) -> None:
        self.classifier = self._dense("classifier", self.width, self.head.num_outputs)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`logits` [batch, length, labels]"""
        return {"logits": ops.cast(self.classifier(self._dropped(self._sequence(features, mode), mode)), "float32")}


class SentenceEmbedder(TaskModel):
    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`embedding` [batch, hidden]: the [CLS] state, or the mean of all tokens' states."""
        if self.head.pooling == "cls":
            vectors = ops.cast(
                self.bert.states_at(features, mode, self.bert.summary_positions(features))[:, 0], "float32"
            )
        else:
            counts = ops.sum(ops.cast(features["input_mask"], "float32"), axis=1, keepdims=True)
            vectors = ops.sum(ops.cast(self._sequence(features, mode), "float32"), axis=1) / ops.maximum(counts, 1.0)
        return {"embedding": ops.normalize(vectors, epsilon=1e-12) if self.head.normalize else vectors}


_MODELS: dict[Task, type[TaskModel]] = {
    Task.PRETRAINING: PreTrainingModel,
    Task.CLASSIFICATION: SequenceClassifier,
    Task.MULTIPLE_CHOICE: MultipleChoiceModel,
    Task.QUESTION_ANSWERING: SpanExtractor,
    Task.ENTITIES: TokenClassifier,
    Task.EMBEDDING: SentenceEmbedder,
}


def build_model(config: BertConfig, head: Head, precision: str = "float32") -> TaskModel:
    return _MODELS[head.task](config, head, precision)
