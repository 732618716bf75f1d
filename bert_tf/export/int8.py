"""Quantizes a SavedModel to int8. Activations get one scale for each token, so that no answer depends on its batch.

This is the only file that uses a private op. `_QuantizedMatMul` comes from oneDNN, and is part of TensorFlow's
builds for Linux on x86-64. The public quantized matmul is 50 times slower than float32.
"""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_library

from bert_tf.export.narrowing import narrowed
from bert_tf.model.heads import TaskModel
from data_prep.io.console import InputError

_OP = "_QuantizedMatMul"
# Without VNNI, a CPU sums two products of an input and a weight in 16 bits. Larger weights could overflow there.
_LARGEST_WEIGHT = 63
LARGEST_INPUT = 127
ZERO_POINT = 128  # Inputs are shifted to be unsigned, which the CPU multiplies faster.


def has_kernel() -> bool:
    return bool(kernels.get_registered_kernels_for_op(_OP).kernel)


def check_kernel() -> None:
    if not has_kernel():
        raise InputError("An int8 SavedModel needs TensorFlow for Linux on x86-64. Elsewhere, use `format=onnx`.")


def levels_and_scales(values: np.ndarray, largest: int = _LARGEST_WEIGHT) -> tuple[np.ndarray, np.ndarray]:
    """Quantizes a matrix symmetrically. Returns its int8 levels, and a scale for each row."""
    scales = np.abs(values).max(axis=1).clip(1e-12) / largest
    return np.rint(values / scales[:, None]).astype(np.int8), scales


class _Matrix:
    """An int8 matrix [outputs, inputs], with a scale for each output."""

    def __init__(self, values: np.ndarray) -> None:
        levels, scales = levels_and_scales(values)
        self.levels = tf.Variable(levels, trainable=False)
        self.scales = tf.Variable(scales, trainable=False)
        # The op adds this as its bias, which cancels the inputs' zero point.
        self.unshift = tf.Variable((-ZERO_POINT * levels.sum(axis=1) * scales).astype(np.float32), trainable=False)

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        levels, scales = (tf.gather(tf.convert_to_tensor(each), indices) for each in (self.levels, self.scales))
        return tf.cast(levels, tf.float32) * scales[:, None]

    def product(self, states: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """[tokens, inputs] -> [tokens, outputs]"""
        largest = tf.maximum(tf.reduce_max(states, 1, keepdims=True), -tf.reduce_min(states, 1, keepdims=True))
        scales = tf.maximum(largest, 1e-12) / LARGEST_INPUT
        levels = tf.cast(states * (1 / scales) + (ZERO_POINT + 0.5), tf.uint8)
        weight_limits = self.scales * 127
        operands = [tf.bitcast(levels, tf.quint8), tf.bitcast(self.levels, tf.qint8), self.unshift.read_value()]
        *_, operation, _ = op_def_library._apply_op_helper(
            _OP,
            name="int8_product",
            host_inputs=[*operands, tf.constant(0.0), tf.constant(255.0), -weight_limits, weight_limits],
            device_inputs=[],
            Thost_outputs=[tf.float32],
            Tdevice_outputs=[],
            T1=tf.quint8,
            T2=tf.qint8,
            Tbias=tf.float32,
            U=tf.float32,
            Tout=tf.float32,
            transpose_a=False,
            transpose_b=True,
            is_weight_const=True,
            is_bias_const=True,
            fused_ops=["BiasAdd", "Dequantize"],
            input_quant_mode="SCALED",
            output_quant_mode="SCALED",
            leakyrelu_alpha=0.0,
        )
        return tf.nn.bias_add(tf.reshape(operation.outputs[0], [-1, self.levels.shape[0]]) * scales, bias)


def quantized(original: TaskModel) -> TaskModel:
    check_kernel()
    return narrowed(original, _Matrix)
