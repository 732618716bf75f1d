"""Quantizes an ONNX graph to int8 for ONNX Runtime, with one activation scale for each token.

ONNX Runtime's own quantizer has one scale for a whole batch. That loses more accuracy, and lets the texts in a
batch change each other's answers.
"""

from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from bert_tf.export.int8 import LARGEST_INPUT, ZERO_POINT, levels_and_scales

_CONSTANTS: dict[str, Any] = {
    "int8/step": np.float32(1 / LARGEST_INPUT),
    "int8/zero": np.uint8(ZERO_POINT),
    "int8/least": np.float32(1e-12),
}
_MIN_ELEMENTS = 1024  # A matrix with fewer elements is not worth quantizing.


def _quantizing(states: str) -> list[onnx.NodeProto]:
    """Returns nodes that divide each token's states by their `largest` magnitude, and round them to uint8 `levels`."""
    return [
        make_node("Abs", [states], [f"{states}/sizes"]),
        make_node("ReduceMax", [f"{states}/sizes"], [f"{states}/most"], axes=[-1]),
        make_node("Max", [f"{states}/most", "int8/least"], [f"{states}/largest"]),
        make_node("Div", [states, f"{states}/largest"], [f"{states}/shares"]),
        make_node("QuantizeLinear", [f"{states}/shares", "int8/step", "int8/zero"], [f"{states}/levels"]),
    ]


def _product(states: str, matrix: str, result: str) -> list[onnx.NodeProto]:
    operands = [f"{states}/levels", f"{matrix}/columns", "int8/step", f"{matrix}/columns/scales", "int8/zero"]
    return [
        make_node("MatMulIntegerToFloat", operands, [f"{result}/shares"], domain="com.microsoft"),
        make_node("Mul", [f"{result}/shares", f"{states}/largest"], [result]),
    ]


def _look_up(table: str, indices: str, result: str) -> list[onnx.NodeProto]:
    return [
        make_node("Gather", [f"{table}/rows", indices], [f"{result}/levels"]),
        make_node("Gather", [f"{table}/rows/scales", indices], [f"{result}/scales"]),
        make_node("Cast", [f"{result}/levels"], [f"{result}/floats"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", [f"{result}/floats", f"{result}/scales"], [result]),
    ]


def quantize(model: onnx.ModelProto) -> None:
    """Quantizes, in place, the matmuls with a stored matrix and the row look-ups in one."""
    graph = model.graph
    matrices = {
        each.name: each
        for each in graph.initializer
        if len(each.dims) == 2 and each.data_type == onnx.TensorProto.FLOAT and np.prod(each.dims) >= _MIN_ELEMENTS
    }
    nodes: list[onnx.NodeProto] = []
    arrays = dict(_CONSTANTS)
    quantized: set[str] = set()  # Several matmuls may read the same states, which are quantized once.
    for node in graph.node:
        is_by_row = not any(attribute.i for attribute in node.attribute)  # A Gather's `axis` is 0.
        if node.op_type == "MatMul" and (name := node.input[1]) in matrices:
            levels, scales = levels_and_scales(onnx.numpy_helper.to_array(matrices[name]).T)
            arrays |= {f"{name}/columns": levels.T, f"{name}/columns/scales": scales}
            if node.input[0] not in quantized:
                nodes += _quantizing(node.input[0])
            nodes += _product(node.input[0], name, node.output[0])
            quantized.add(node.input[0])
        elif node.op_type == "Gather" and (name := node.input[0]) in matrices and is_by_row:
            levels, scales = levels_and_scales(onnx.numpy_helper.to_array(matrices[name]), LARGEST_INPUT)
            arrays |= {f"{name}/rows": levels, f"{name}/rows/scales": scales[:, None]}
            nodes += _look_up(name, node.input[1], node.output[0])
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [each for each in graph.initializer if each.name in used]
    kept += [onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in arrays.items() if name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
