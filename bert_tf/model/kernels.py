"""Small operations with faster versions or hand-written gradients on TensorFlow. Other backends use `keras.ops`."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from bert_tf.model.config import GELU_ERF, GELU_TANH

Tensor = Any
Tensors = dict[str, Tensor]
WithGradient = tuple[Tensor, Callable[[Tensor], Any]]

# A layer is narrow if 1 / inputs + 1 / outputs exceeds this, as with one side of 256, or both of 512.
_NARROW = 1 / 260

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    import tensorflow as tf
    from tensorflow.python.framework.ops import _gradient_registry


def freed_with_its_graph(result: Tensor) -> Tensor:
    """Moves the gradient function of a `tf.custom_gradient`'s result from TensorFlow's registry to its graph.

    The registry never frees a gradient function, and each one keeps its graph alive, with all weights and optimizer
    slots.
    """
    if ON_TENSORFLOW and tf.is_symbolic_tensor(result) and "_gradient_op_type" in result.op.node_def.attr:
        name = result.op.get_attr("_gradient_op_type").decode()
        registry = _gradient_registry._registry
        if isinstance(registry[name]["type"], weakref.ProxyTypes):
            return result
        graph = result.op.graph
        graph.own_gradients = [*getattr(graph, "own_gradients", ()), registry[name]["type"]]
        registry[name]["type"] = weakref.proxy(registry[name]["type"])
        weakref.finalize(graph, registry.pop, name)
    return result


def free_gradients_with(graph: Any) -> None:
    """Applies `freed_with_its_graph` to every custom gradient in a graph, such as those that recomputation adds."""
    for operation in graph.get_operations():
        if operation.type == "IdentityN":
            freed_with_its_graph(operation.outputs[0])


def recomputed(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Keeps none of the function's activations, and computes them again for its gradient."""
    result = freed_with_its_graph(keras.remat(function)(x))
    # A gather of the result has a sparse gradient, which `remat` cannot take. A reshape makes it dense.
    return ops.reshape(result, ops.shape(result))


def with_custom_gradient(function: Callable[..., WithGradient], *inputs: Tensor, training: bool) -> Tensor:
    """Calls `function`, which returns a result and a gradient function that passes over memory less than autodiff.

    Outside training only the plain ops are used, so that they can be fused and exported.
    """
    if training and ON_TENSORFLOW:
        return freed_with_its_graph(tf.custom_gradient(function)(*inputs))
    return function(*inputs)[0]


def take_rows(table: Tensor, indices: Tensor) -> Tensor:
    # Gathering straight from a variable would make TensorFlow copy it at every later read.
    return tf.gather(tf.convert_to_tensor(table), indices) if ON_TENSORFLOW else ops.take(table, indices, axis=0)


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` over the last two axes, without a transposed copy."""
    if ON_TENSORFLOW:
        return tf.matmul(left, right, transpose_b=True)
    return ops.matmul(left, ops.swapaxes(right, -1, -2))


def _weight_gradient(inputs: Tensor, upstream: Tensor) -> Tensor:
    """`inputs.T @ upstream`. For a narrow layer oneDNN is slow, so this uses BatchMatMulV3, which runs in Eigen."""
    if inputs.dtype == tf.float32 and 1 / inputs.shape[1] + 1 / upstream.shape[1] > _NARROW:
        return tf.raw_ops.BatchMatMulV3(x=inputs, y=upstream, Tout=inputs.dtype, adj_x=True)
    return tf.matmul(inputs, upstream, transpose_a=True)


def dense(x: Tensor, kernel: Tensor, bias: Tensor | None, training: bool) -> Tensor:
    """`x @ kernel + bias`"""
    if bias is None:
        return ops.matmul(x, kernel)
    if not (training and ON_TENSORFLOW and x.dtype != "float16" and len(x.shape) == 2):
        return ops.add(ops.matmul(x, kernel), bias)

    def product(x: Tensor, kernel: Tensor, bias: Tensor) -> WithGradient:
        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            bias_gradient = tf.cast(tf.reduce_sum(tf.cast(upstream, tf.float32), axis=0), bias.dtype)
            return matmul_transposed(upstream, kernel), _weight_gradient(x, upstream), bias_gradient

        return tf.nn.bias_add(x @ kernel, bias), gradient

    return with_custom_gradient(product, x, tf.convert_to_tensor(kernel), tf.convert_to_tensor(bias), training=True)


def _gelu(x: Tensor) -> WithGradient:
    """Computes the derivative in the forward pass, so that training stores only that tensor."""
    wide = tf.cast(x, tf.float32)  # erfc is vectorized only in float32.
    scaled = wide * -(0.5**0.5)
    cdf = tf.math.erfc(scaled) * 0.5  # The CDF and the density are the standard normal distribution's.
    density = tf.exp(-0.5 * math.log(2 * math.pi) - tf.square(scaled))
    slope = tf.cast(cdf + wide * density, x.dtype)
    return tf.cast(wide * cdf, x.dtype), lambda upstream: upstream * slope


def activate(x: Tensor, name: str, training: bool) -> Tensor:
    if name == GELU_ERF and training and ON_TENSORFLOW:
        return with_custom_gradient(_gelu, x, training=True)
    if name == GELU_ERF and ON_TENSORFLOW:  # Runtimes recognize this form, and ONNX has no erfc.
        return (x * 0.5) * (tf.math.erf(x * 0.5**0.5) + 1.0)
    if name in (GELU_ERF, GELU_TANH):
        return ops.gelu(x, approximate=name == GELU_TANH)
    return x * ops.sigmoid(x) if name == "silu" else keras.activations.get(name)(x)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, head_size: int, training: bool) -> Tensor:
    """Applies rotary positions. All are [tokens, hidden], and features half a head apart rotate as a pair."""

    def swapped(values: Tensor) -> Tensor:
        return ops.reshape(ops.flip(ops.reshape(values, [-1, 2, head_size // 2]), axis=1), [-1, x.shape[-1]])

    def rotation(x: Tensor) -> WithGradient:
        return x * cosines + swapped(x) * sines, lambda upstream: upstream * cosines - swapped(upstream) * sines

    return with_custom_gradient(rotation, x, training=training)


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float, training: bool) -> Tensor:
    """Normalizes [tokens, hidden] in float32."""

    def mean(values: Tensor) -> Tensor:
        return ops.mean(values, axis=1, keepdims=True)

    def normalize(x: Tensor, gamma: Tensor, *beta: Tensor) -> WithGradient:
        centred = x - mean(x)
        scale = ops.rsqrt(mean(ops.square(centred)) + epsilon)
        normalized = centred * scale

        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            inner = upstream * gamma
            x_gradient = (inner - mean(inner) - normalized * mean(inner * normalized)) * scale
            gradients = x_gradient, ops.sum(upstream * normalized, axis=0)
            return (*gradients, ops.sum(upstream, axis=0)) if beta else gradients

        return ops.add(normalized * gamma, *beta) if beta else normalized * gamma, gradient

    inputs = (ops.cast(ops.convert_to_tensor(values), "float32") for values in (x, gamma, beta) if values is not None)
    return with_custom_gradient(normalize, *inputs, training=training)


def word_logits(words: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    return ops.add(ops.cast(matmul_transposed(words, ops.cast(table, words.dtype)), "float32"), bias)


def word_losses(words: Tensor, table: Tensor, bias: Tensor, ids: Tensor, weights: Tensor, shapes_vary: bool) -> Tensor:
    """Returns the cross-entropy of the logits `words @ table.T + bias`, in the shape of `ids`. Needs TensorFlow."""
    if shapes_vary and words.dtype != tf.float16:
        return _word_losses_of_used_slots(words, table, bias, ids, weights)
    logits = tf.reshape(word_logits(words, table, bias), [*ops.shape(ids), table.shape[0]])
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ids, logits)


def _word_losses_of_used_slots(words: Tensor, table: Tensor, bias: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Passes over [predictions, vocab] are costly, so this skips slots of weight 0 and scales only small matrices."""
    used = tf.where(tf.reshape(weights, [-1]) != 0)  # [predictions, 1]
    labels = tf.gather_nd(tf.reshape(ids, [-1]), used)

    def losses(words: Tensor, table: Tensor, bias: Tensor) -> WithGradient:
        logits = tf.nn.bias_add(tf.cast(tf.matmul(words, table, transpose_b=True), tf.float32), bias)
        label_logits = tf.gather(logits, labels, batch_dims=1)
        top_logits = tf.reduce_max(logits, axis=1)
        probabilities = tf.nn.softmax(logits)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            predicted = tf.cast(probabilities, words.dtype)
            scale = tf.cast(upstream[:, None], words.dtype)
            scaled = words * scale
            return (
                (tf.matmul(predicted, table) - tf.gather(table, labels)) * scale,
                tf.tensor_scatter_nd_sub(_weight_gradient(predicted, scaled), labels[:, None], scaled),
                tf.tensor_scatter_nd_sub(tf.matmul(upstream[None], probabilities)[0], labels[:, None], upstream),
            )

        # The log-sum-exp comes from the largest probability, since the label's own may round to 0.
        return top_logits - tf.math.log(tf.reduce_max(probabilities, axis=1)) - label_logits, gradient

    table = tf.cast(tf.convert_to_tensor(table), words.dtype)
    values = with_custom_gradient(losses, tf.gather_nd(words, used), table, tf.convert_to_tensor(bias), training=True)
    return tf.reshape(tf.scatter_nd(used, values, [tf.size(ids, tf.int64)]), tf.shape(ids))


def fold_seed(seed: Tensor | None, site: Any) -> Tensor | None:
    """Returns the seed for a dropout site, which is a numbered place in the model. No seed means no dropout."""
    return None if seed is None else seed + ops.cast(ops.stack([site, site * 0]), seed.dtype)


def replica_index() -> Any:
    context = tf.distribute.get_replica_context() if ON_TENSORFLOW else None
    return context.replica_id_in_sync_group if context else 0


def dropout(x: Tensor, rate: float, seed: Tensor | None) -> Tensor:
    """Applies stateless dropout. Keras's layer repeats its mask on every replica, and loses its state on resume."""
    if seed is None or rate == 0:
        return x
    if keras.backend.backend() == "torch":  # PyTorch takes no tensor as a seed.
        seed = hash(tuple(seed.tolist())) % 2**31
    if not ON_TENSORFLOW:
        return keras.random.dropout(x, rate, seed=seed)
    # Drawing random bits is most of the cost, so each value gets 16 of them, not 32.
    dropped = min(round(rate * 2**16), 2**16 - 1)
    size = tf.size(x)
    bits = tf.random.stateless_uniform([(size + 1) // 2], seed, minval=None, maxval=None, dtype=tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], tf.shape(x))
    return x * (tf.cast(draws >= dropped - 2**15, x.dtype) * (2**16 / (2**16 - dropped)))
