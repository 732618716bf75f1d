"""Builds a model's two signatures: `serving_default` for raw text, and `tokens` for ids."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.export import limits
from bert_tf.export.batching import without_server_padding
from bert_tf.export.pipeline import Servable
from bert_tf.model.kernels import Tensors


@dataclass(frozen=True)
class Signature:
    """A traced function, and a small request for it."""

    function: Any
    example: dict[str, np.ndarray]


def _traced(function: Any, example: dict[str, np.ndarray], dtype: tf.DType) -> Signature:
    specs = {name: tf.TensorSpec([None] * values.ndim, dtype, name) for name, values in example.items()}

    def serve(**inputs: tf.Tensor) -> Tensors:
        # An empty batch is replaced by the example, whose answer is sliced off again. So no pipeline meets one.
        rows = tf.stack([tf.shape(values)[0] for values in inputs.values()])
        message = f"{' and '.join(inputs)} must have the same number of rows."
        count = limits.asserted(tf.reduce_all(rows == rows[0]), message, rows[0])
        inputs = tf.cond(
            count > 0, lambda: inputs, lambda: {name: tf.constant(example[name], dtype) for name in inputs}
        )
        if dtype == tf.string:
            inputs = {name: limits.within_count_limit(values, name) for name, values in inputs.items()}
        return {name: values[:count] for name, values in function(**inputs).items()}

    return Signature(tf.function(serve, autograph=False).get_concrete_function(**specs), example)


def text_signature(servable: Servable) -> Signature:
    pipeline = servable.pipeline(servable.spec, servable.model)

    def answers(**texts: tf.Tensor) -> Tensors:
        with tf.device("/cpu:0"):  # Some text ops have no GPU kernel, so loops would copy tensors back and forth.
            return pipeline(**texts)  # type: ignore[operator]

    return _traced(answers, {name: np.array(values, object) for name, values in pipeline.example.items()}, tf.string)


def tokens_signature(servable: Servable) -> Signature:
    """Traces the signature that returns the head's raw outputs, from features that the caller has built."""
    spec, model, pipeline, *_ = servable

    def outputs(**features: tf.Tensor) -> Tensors:
        return pipeline.token_outputs(model, without_server_padding(features, spec.vocab))

    return _traced(outputs, pipeline.token_example(), tf.int32)
