"""KerasHub on the TensorFlow backend, with the fixed-length batches that its preprocessor makes."""

from pathlib import Path

import keras
import keras_hub

from benchmarks import workloads
from benchmarks.contest import Play

_INPUTS = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}


def train(folder: Path, xla: bool) -> Play:
    work = workloads.read_work(folder)
    config = work.config
    backbone = keras_hub.models.BertBackbone(
        config.vocab_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.hidden_size,
        config.intermediate_size,
    )
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=2)
    optimizer = workloads.keras_optimizer(keras)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=[], jit_compile=xla)
    return workloads.playing(
        work,
        lambda batch: keras.Model.train_on_batch(
            model, {theirs: batch[ours] for theirs, ours in _INPUTS.items()}, batch["label_ids"][:, 0]
        ),
    )
