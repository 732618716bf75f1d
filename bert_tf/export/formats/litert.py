"""Writes a LiteRT model through TensorFlow's converter, with built-in ops alone."""

import os

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated
from tensorflow.lite.python.convert_phase import ConverterError

from bert_tf.export.formats import ids
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.versions import MODEL_FILES
from bert_tf.weights.heads import ClassifierHead
from data_prep.io import atomic
from data_prep.io.console import InputError
from data_prep.io.process_state import silenced

_LARGEST_IN_FLOAT16 = 2048  # Past this, float16 skips whole numbers, and the converter casts every weight.


def _in_order(content: bytes, inputs: list[str], outputs: list[str]) -> bytearray:
    """Restores the order of inputs and outputs. The converter shuffles it, and callers in Java and C rely on it."""
    edited = bytearray(content)
    model = schema_py_generated.Model.GetRootAs(edited)
    signature = model.SignatureDefs(0)
    graph = model.Subgraphs(signature.SubgraphIndex())
    sides = (graph.InputsAsNumpy(), signature.Inputs, inputs), (graph.OutputsAsNumpy(), signature.Outputs, outputs)
    for positions, entry_at, names in sides:  # The arrays are views, so assigning to them edits the bytes.
        tensors = {entry.Name().decode(): entry.TensorIndex() for entry in map(entry_at, range(len(names)))}
        positions[:] = [tensors[name] for name in names]
    return edited


def write(servable: Servable, folder: str, options: Exporting) -> str:
    if servable.spec.head.bilstm_layers:
        raise InputError("`format=litert` cannot hold a BiLSTM over any length. Choose another format.")
    head = servable.spec.head_as(ClassifierHead)
    if options.precision == "float16" and max(map(abs, head.means + head.deviations), default=0) > _LARGEST_IN_FLOAT16:
        raise InputError("LiteRT's float16 cannot hold numbers as large as this model's. Use `quantize=int8`.")
    function = ids.head_function(servable, skip_padding=False)  # The converter rejects data-dependent shapes.
    module = tf.Module()
    module.weights = list(function.get_concrete_function().variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], module)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if options.quantize or options.precision == "float16" else []
    if options.precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    try:
        with silenced():
            content = converter.convert()
    except ConverterError as error:
        raise InputError("LiteRT's built-in ops cannot hold this model. Choose another `format`.") from error
    inputs = list(ids.input_specs(servable))
    outputs = list(function.get_concrete_function().structured_outputs)
    atomic.write_bytes(os.path.join(folder, MODEL_FILES["litert"]), bytes(_in_order(content, inputs, outputs)))
    return ids.finish(servable, function, folder)
