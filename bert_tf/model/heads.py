"""Task models: the encoder with a head on it. Every model maps a dict of features to a dict of float32 outputs."""

import dataclasses
from typing import Any

import keras
from keras import ops

from bert_tf.model import names
from bert_tf.model.config import FROZEN_FEATURES, BertConfig, Head
from bert_tf.model.encoder import BertEncoder, Mode
from bert_tf.model.kernels import Tensor, Tensors, dropout, fold_seed
from bert_tf.model.layers import BertLayer
from data_prep.text.sequences import SEQUENCE_INPUTS

_HEAD_SITE = 1 << 15  # This offset keeps the head's dropout seed apart from all of the encoder's.


def flatten_sequences(features: Tensors) -> Tensors:
    """[batch, sequences, length] -> [batch * sequences, length]"""
    return {name: ops.reshape(features[name], [-1, ops.shape(features[name])[-1]]) for name in SEQUENCE_INPUTS}


class Adapters:
    """Holds a model's LoRA adapters. It is no Keras layer, so Keras does not count them among the model's weights."""

    def __init__(self) -> None:
        self.by_kernel: dict[str, Any] = {}


class TaskModel(BertLayer):
    """A subclass makes its layers in `build_head`, and gives its outputs in `call(features, *, mode)`."""

    uses_pooler = False
    reads_each_token = False  # Whether the head reads every token. With `shared_head`, each passes the pooler.

    def __init__(self, config: BertConfig, head: Head, precision: str = "float32") -> None:
        super().__init__(config, name="model", dtype=precision if precision == "float32" else f"mixed_{precision}")
        self.head = head
        self.adapters = Adapters()
        self.build()

    def build(self, _: Any = None) -> None:
        head = self.head
        self.encoder = BertEncoder(
            self.config, with_pooler=self.has_pooler(), name=names.ENCODER, dtype=self.dtype_policy
        )
        self.encoder.trainable = head.frozen_features is None
        self.width = self.config.hidden_size  # The size of the vectors that the head reads.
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
                layer.supports_masking = True  # They apply the mask, but Keras would warn that they drop it.
            bilstm.build((None, None, self.width))
            self.bilstms.append(bilstm)
            self.width = 2 * lstm.units
        self.build_head()

    def has_pooler(self) -> bool:
        wants = self.uses_pooler or (self.reads_each_token and self.config.shared_head)
        return wants and not (self.head.bilstm_layers or self.head.frozen_features)

    def build_head(self) -> None:
        pass

    def trained_tensors(self) -> dict[str, Tensor]:
        """Returns the backend's own variable for each weight that training changes."""
        trained = {name: weight.value for name, weight in self.named_weights().items() if weight.trainable}
        for name, adapter in self.adapters.by_kernel.items():
            trained |= {f"{name}.lora_down": adapter.down.value, f"{name}.lora_up": adapter.up.value}
        return trained

    def token_states(self, features: Tensors, mode: Mode) -> Tensor:
        """[batch, length, width]: a vector for each token."""
        if choice := self.head.frozen_features:
            layers = self.encoder.hidden_states(
                features, dataclasses.replace(mode, training=False, seed=None), FROZEN_FEATURES[choice]
            )
            if choice.startswith("weighted"):
                mix = ops.cast(ops.softmax(self.layer_mix), self.compute_dtype)
                layers = [sum(layer * mix[index] for index, layer in enumerate(layers))]
            states = ops.concatenate(layers, axis=-1)
        else:
            (states,) = self.encoder.hidden_states(features, mode)
        for bilstm in self.bilstms:
            states = bilstm(states, mask=ops.not_equal(features["input_mask"], 0))
        if self.reads_each_token and self.has_pooler():
            states = ops.reshape(self.encoder.pool(ops.reshape(states, [-1, self.width])), ops.shape(states))
        return states

    def summary_states(self, features: Tensors, mode: Mode) -> Tensor:
        """[batch, width]: a vector for each sequence."""
        positions = self.encoder.summary_positions(features)
        if self.bilstms:
            return ops.take_along_axis(self.token_states(features, mode), positions[:, :, None], axis=1)[:, 0]
        if self.config.classifier_pooling == "mean":
            return self.encoder.pool(self.encoder.mean_of(self.token_states(features, mode), features))
        return self.encoder.pool(self.encoder.states_at(features, mode, positions)[:, 0])

    def dropped(self, states: Tensor, mode: Mode) -> Tensor:
        rate = self.config.classifier_dropout
        return dropout(
            states, self.config.hidden_dropout_prob if rate is None else rate, fold_seed(mode.seed, _HEAD_SITE)
        )


class SequenceClassifier(TaskModel):
    uses_pooler = True

    def build_head(self) -> None:
        self.classifier = self.dense("classifier", self.width, self.head.num_outputs)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`logits` [batch, outputs]"""
        return {"logits": ops.cast(self.classifier(self.dropped(self.summary_states(features, mode), mode)), "float32")}


class TokenClassifier(TaskModel):
    reads_each_token = True

    def build_head(self) -> None:
        self.classifier = self.dense("classifier", self.width, self.head.num_outputs)

    def call(self, features: Tensors, *, mode: Mode) -> Tensors:
        """`logits` [batch, length, labels]"""
        return {"logits": ops.cast(self.classifier(self.dropped(self.token_states(features, mode), mode)), "float32")}
