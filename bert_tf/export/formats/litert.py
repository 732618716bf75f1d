"""LiteRT, through TensorFlow's converter, with built-in ops alone."""

import os

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from bert_tf.export.formats import ids
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.versions import MODEL_FILES
from bert_tf.startup import silenced
from bert_tf.weights.heads import ClassifierHead
from data_prep.io import atomic
from data_prep.io.console import InputError

_LARGEST_IN_FLOAT16 = 2048  # Past this it skips whole numbers, and the converter spares no weight.


def write(servable: Servable, folder: str, options: Exporting) -> str:
    if servable.spec.head.bilstm_layers:
        raise InputError("`format=litert` cannot hold a BiLSTM over any length. Choose another format.")
    head = servable.spec.head_as(ClassifierHead)
    if options.precision == "float16" and max(map(abs, head.means + head.deviations), default=0) > _LARGEST_IN_FLOAT16:
        raise InputError("LiteRT's float16 cannot hold numbers as large as this model's. Use `quantize=int8`.")
    function = ids.head_function(servable, skip_padding=False)  # The converter takes no shapes that data decides.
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
    atomic.write_bytes(os.path.join(folder, MODEL_FILES["litert"]), content)
    return ids.finish(servable, function, folder)
