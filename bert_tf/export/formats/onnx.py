"""Writes an ONNX model through tf2onnx, and rewrites its graph for speed and for 16-bit weights."""

import copy
import os
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import tf2onnx

from bert_tf.export.formats import ids, onnx_int8
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.versions import MODEL_FILES
from data_prep.io.process_state import silenced

_OPSET = 17
_MOST_BYTES = 2e9  # One protobuf can hold about this much.
# A matrix with larger weights stays in float32. It is a head for numbers such as prices, which would overflow float16.
_LARGEST_IN_HALF = 32
_FLOAT = onnx.TensorProto.FLOAT
_HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def _rewrite_for_fusion(graph: onnx.GraphProto) -> None:
    """Rewrites products into the only patterns that runtimes fuse as LayerNorm and GELU.

    `x * x` becomes `x ** 2`, `x * sqrt(0.5)` becomes `x / sqrt(2)`, and `x * (1 / y)` becomes `x / y`.
    """
    inverses = {node.output[0]: node for node in graph.node if node.op_type == "Reciprocal"}
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(2, np.float32), "two"))
    roots = set()
    for each in graph.initializer:
        readers = (node for node in graph.node if each.name in node.input)
        is_root = not each.dims and onnx.numpy_helper.to_array(each) == np.float32(0.5**0.5)
        if is_root and all(node.op_type == "Mul" and node.input[0] != each.name for node in readers):
            each.CopyFrom(onnx.numpy_helper.from_array(np.array(2**0.5, np.float32), each.name))
            roots.add(each.name)

    for node in [node for node in graph.node if node.op_type == "Mul"]:
        values, factor = node.input
        if factor == values:
            node.op_type, node.input[1] = "Pow", "two"
        elif factor in roots:
            node.op_type = "Div"
        elif factor in inverses:
            node.op_type, node.input[1] = "Div", inverses[factor].input[0]
    used = {name for node in graph.node for name in node.input}
    for name in inverses.keys() - used:
        graph.node.remove(inverses[name])


def _name_axes(graph: onnx.GraphProto) -> None:
    has_choices = len(graph.input[0].type.tensor_type.shape.dim) == 3
    for value in (*graph.input, *graph.output):
        names = ["batch_size", "num_choices"] if has_choices else ["batch_size"]
        names.append("masks" if value.name.startswith("masked_lm") else "sequence_length")
        for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            if not axis.dim_value:
                axis.dim_param = name


def _store_in_half(graph: onnx.GraphProto, precision: str) -> None:
    """Stores the matrices in 16 bits and casts them back, since ONNX Runtime has no bfloat16 matmul on a CPU."""
    for weight in [each for each in graph.initializer if len(each.dims) == 2 and each.data_type == _FLOAT]:
        values = onnx.numpy_helper.to_array(weight)
        if np.abs(values).max(initial=0) > _LARGEST_IN_HALF:
            continue
        name = weight.name
        values = values.astype(_HALVES[precision])
        weight.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}/{precision}"))
        graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=_FLOAT))


def _multiply_in_float16(graph: onnx.GraphProto) -> None:
    """Runs only the matmuls with stored matrices in float16, which would round the graph's float token counts."""
    stored = {each.name for each in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "MatMul" and f"{node.input[1]}/float16" in stored:
            states, result = node.input[0], node.output[0]
            node.input[:] = [f"{result}/input", f"{node.input[1]}/float16"]
            node.output[0] = f"{result}/float16"
            narrow = onnx.helper.make_node("Cast", [states], [node.input[0]], to=onnx.TensorProto.FLOAT16)
            nodes += [narrow, node, onnx.helper.make_node("Cast", [node.output[0]], [result], to=_FLOAT)]
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input} | {each.name for each in graph.output}
    nodes = [copy.deepcopy(node) for node in nodes if node.op_type != "Cast" or node.output[0] in used]
    del graph.node[:]
    graph.node.extend(nodes)


def _converted(function: Any) -> onnx.ModelProto:
    """Converts the function with tf2onnx, keeping the weights out of its passes.

    By default tf2onnx copies all weights in each of its dozens of passes, and protobuf never frees those copies.
    """
    update = tf2onnx.graph.Node.update_proto

    def update_all_but_constants(node: Any, *storage: Any) -> None:
        if not node.is_const():  # The model's initializers are made without this.
            update(node, *storage)

    with (
        mock.patch.object(tf2onnx.graph.Node, "update_proto", update_all_but_constants),
        mock.patch.object(np, "product", np.prod, create=True),  # For large models, tf2onnx calls this removed alias.
    ):
        model, external = tf2onnx.convert.from_function(function, function.input_signature, _OPSET, large_model=True)
    for weight in filter(onnx.external_data_helper.uses_external_data, model.graph.initializer):
        weight.raw_data = external.name_to_tensor_data.pop(weight.external_data[0].value)
        weight.data_location = onnx.TensorProto.DEFAULT
        del weight.external_data[:]
    return model


def write_function(function: Any, folder: str, options: Exporting, parameters: int) -> None:
    """Writes a `tf.function` as ONNX. Weights that one protobuf cannot hold go into a second file."""
    path = os.path.join(folder, MODEL_FILES["onnx"])
    is_large = 4 * parameters > _MOST_BYTES
    with silenced():
        model = _converted(function)
        _rewrite_for_fusion(model.graph)
        _name_axes(model.graph)
        if options.precision in _HALVES:
            _store_in_half(model.graph, options.precision)
        if options.precision == "float16":
            _multiply_in_float16(model.graph)
        if options.quantize:
            onnx_int8.quantize(model)
        onnx.save(model, path, save_as_external_data=is_large, location="model.onnx_data")


def write(servable: Servable, folder: str, options: Exporting) -> str:
    function = ids.head_function(servable, skip_padding=True)
    write_function(function, folder, options, servable.model.count_params())
    return ids.finish(servable, function, folder)
