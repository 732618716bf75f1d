"""KerasHub on the TensorFlow backend, with the fixed-length batches that its preprocessor makes."""

from pathlib import Path

import keras
from keras.src import backend
from keras.src.backend.common import masking

from benchmarks import workloads
from benchmarks.contest import Play

_INPUTS = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}


def train(folder: Path, xla: bool) -> Play:
    # KerasHub 0.32 imports these two from where Keras 3.16 no longer has them.
    backend.get_keras_mask, backend.set_keras_mask = masking.get_keras_mask, masking.set_keras_mask
    import keras_hub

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
