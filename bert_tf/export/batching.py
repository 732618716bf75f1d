"""Supports TF Serving's batching, which merges requests and can pad each tensor with its own first element."""

import tensorflow as tf

from bert_tf.export.limits import MAX_REQUEST_TEXTS
from data_prep.text.vocab import Vocab

# With `enable_per_model_batching_parameters`, the server reads this file in a version's folder.
PARAMETERS_FILE = "batching_params.pbtxt"
# The server splits a large request, pads `tokens` of different lengths, and joins each request's outputs again. It can
# join only outputs of one width, so a model whose outputs vary in width gets no such file, and is not batched.
PARAMETERS = f"""\
max_batch_size {{ value: {MAX_REQUEST_TEXTS} }}
enable_large_batch_splitting {{ value: true }}
max_execution_batch_size {{ value: 32 }}
pad_variable_length_inputs: true
batch_timeout_micros {{ value: 2000 }}
max_enqueued_batches {{ value: 10000 }}
"""


def trailing(matches: tf.Tensor) -> tf.Tensor:
    """Marks the run of true values that ends each row, along the last axis."""
    return tf.cumsum(tf.cast(~matches, tf.int32), axis=-1, reverse=True) == 0


def without_server_padding(features: dict[str, tf.Tensor], vocab: Vocab | None) -> dict[str, tf.Tensor]:
    """Masks trailing [CLS] tokens. The server pads ids with [CLS] and masks with 1, and no real sequence ends so."""
    if vocab is None or vocab.specials.start not in vocab.ids:
        return features
    ids = features["input_ids"]
    padding = trailing(ids == vocab.ids[vocab.specials.start]) & (tf.range(tf.shape(ids)[-1]) > 0)
    return features | {"input_mask": tf.where(padding, 0, features["input_mask"])}
