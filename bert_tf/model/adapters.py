"""Trains only a part of a model: its upper layers, or low-rank adapters (LoRA, Hu et al., 2022)."""

import keras
import numpy as np
from keras import ops

from bert_tf.model import names
from bert_tf.model.heads import TaskModel
from bert_tf.model.kernels import Tensor
from bert_tf.model.layers import Dense

_SCALE = 2.0  # This is alpha / rank in the LoRA paper.


class Adapter:
    """Adds `down @ up` to a dense layer's kernel. `up` starts at zero, so the model starts as it was."""

    def __init__(self, inputs: int, outputs: int, rank: int, rng: np.random.Generator) -> None:
        down = rng.uniform(-1, 1, (inputs, rank)) / inputs**0.5
        self.down = keras.Variable(down, dtype="float32", autocast=False)
        self.up = keras.Variable(np.zeros((rank, outputs)), dtype="float32", autocast=False)

    def __call__(self, states: Tensor) -> Tensor:
        down, up = (ops.cast(weight.value, states.dtype) for weight in (self.down, self.up))
        return ops.matmul(ops.matmul(states, down) * _SCALE, up)

    def kernel_change(self) -> np.ndarray:
        return _SCALE * self.down.numpy() @ self.up.numpy()


def train_only_a_part(model: TaskModel, lora_rank: int | None, freeze_layers: int | None, seed: int) -> None:
    """Freezes the encoder's lower layers, or for LoRA all of it. The head always trains.

    Call it in the strategy's scope.
    """
    upper_layers = range(freeze_layers or 0, model.config.num_hidden_layers)
    upper_prefixes = (*(f"{names.BLOCKS}layer.{index}." for index in upper_layers), names.FINAL_NORM)
    weights = model.named_weights()
    for name, weight in weights.items():
        if names.part_of(name) == "encoder" and (lora_rank or not name.startswith(upper_prefixes)):
            weight.trainable = False
    if not lora_rank:
        return
    name_of = {id(weight): name for name, weight in weights.items()}
    rng = np.random.default_rng(seed)
    for index in upper_layers:
        block = model.encoder.blocks[index]
        for layer in (*vars(block.attention).values(), *vars(block.feed_forward).values()):
            # An adapter's gradient needs its layer's inputs stored, and those of `contract` are four times as wide.
            if isinstance(layer, Dense) and layer is not block.feed_forward.contract:
                layer.adapter = Adapter(layer.kernel.shape[0], layer.units, lora_rank, rng)
                model.adapters.by_kernel[name_of[id(layer.kernel)]] = layer.adapter
