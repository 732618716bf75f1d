"""ONNX as Hugging Face's tools expect it: their input and output names, int64 ids, and a model folder's settings."""

import tensorflow as tf

from bert_tf.export.formats import ids, onnx
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.runtimes import HF_INPUTS
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.weights.folder import write_settings_files
from bert_tf.weights.heads import HEADLESS
from bert_tf.weights.transfer import tensors_of


def write(servable: Servable, folder: str, options: Exporting) -> str:
    spec, model = servable.spec, servable.model
    own = ids.input_specs(servable)
    names = [name for name in HF_INPUTS if name != "segment_ids" or spec.config.type_vocab_size > 1]

    def outputs(*inputs: tf.Tensor) -> Tensors:
        features = {name: tf.cast(values, tf.int32) for name, values in zip(names, inputs, strict=True)}
        features.setdefault("segment_ids", tf.zeros_like(features["input_ids"]))
        if "masked_lm_positions" in own:  # Those tools take every position's logits.
            positions = tf.cumsum(tf.ones_like(features["input_ids"]), axis=1, exclusive=True)
            return {
                "logits": model(features | {"masked_lm_positions": positions}, mode=Mode(tiles=False))[
                    "masked_lm_logits"
                ]
            }
        if spec.head.task == HEADLESS:  # They pool by themselves.
            return model(features, mode=Mode(tiles=False), with_states=True)
        return model(features, mode=Mode(tiles=False))

    specs = [tf.TensorSpec(own[name].shape, tf.int64, HF_INPUTS[name]) for name in names]
    function = tf.function(outputs, input_signature=specs, autograph=False)
    onnx.write_function(function, folder, options, model.count_params())
    write_settings_files(folder, spec, tensors_of(model))
    return ids.finish(servable, function, folder)
