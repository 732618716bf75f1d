"""ONNX, through tf2onnx and ONNX Runtime's own quantizer."""

import os
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx
from onnxruntime import quantization

from bert_tf.runtime import silenced
from bert_tf.serving.export import MODEL_FILES
from bert_tf.serving.formats import ids
from bert_tf.serving.options import Exporting
from bert_tf.serving.pipeline import Servable
from data_prep.io.console import InputError
from data_prep.text.sequences import Features

_OPSET = 17
_MOST_BYTES = 2e9  # Of one protobuf.


def _respell(graph: onnx.GraphProto) -> None:
    """The same arithmetic with a power and with divisions: only so do runtimes fuse LayerNorm and GELU."""
    makers = {output: node for node in graph.node for output in node.output}
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(2, np.float32), "two"))
    roots = set()
    for each in graph.initializer:
        readers = (node for node in graph.node if each.name in node.input)
        is_root = not each.dims and onnx.numpy_helper.to_array(each) == np.float32(0.5**0.5)
        if is_root and all(node.op_type == "Mul" and node.input[0] != each.name for node in readers):
            each.CopyFrom(onnx.numpy_helper.from_array(np.array(2**0.5, np.float32), each.name))
            roots.add(each.name)

    def made_by(name: str, kind: str) -> Any:
        return makers[name] if name in makers and makers[name].op_type == kind else None

    for node in [node for node in graph.node if node.op_type == "Mul"]:
        values, factor = node.input
        if factor == values:
            node.op_type, node.input[1] = "Pow", "two"
        elif factor in roots:
            node.op_type = "Div"
        elif (scale := made_by(factor, "Mul")) and (inverse := made_by(scale.input[0], "Reciprocal")):
            # values * (1 / deviation * gamma) -> values / deviation * gamma
            node.input[:] = factor, scale.input[1]
            scale.op_type, scale.input[:] = "Div", (values, inverse.input[0])
            graph.node.remove(inverse)


def write(servable: Servable, folder: str, options: Exporting) -> str:
    if 4 * servable.model.count_params() > _MOST_BYTES:
        raise InputError("`format=onnx` holds at most 2 GB of float weights, and this model has more.")
    path, function = os.path.join(folder, MODEL_FILES["onnx"]), ids.head_function(servable, skip_padding=True)
    with silenced():
        converted, _ = tf2onnx.convert.from_function(function, function.input_signature, _OPSET)
        _respell(converted.graph)
        onnx.save(converted, path)
        if options.quantize:
            quantization.quantize_dynamic(path, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    return ids.finish(servable, function, folder)


def runner(folder: str) -> ids.Runner:
    session = onnxruntime.InferenceSession(
        os.path.join(folder, MODEL_FILES["onnx"]), providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]

    def run(features: Features) -> Features:
        return dict(zip(names, session.run(names, features), strict=True))

    return run
