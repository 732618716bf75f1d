"""ONNX as Hugging Face's tools expect it: their input and output names, int64 ids, and a model folder's settings."""

import os
import shutil

import tensorflow as tf

from bert_tf.export.formats import ids, onnx
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.runtimes import HF_INPUTS, HF_VECTOR
from bert_tf.inference.versions import MODEL_FILES
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.weights.folder import write_config, write_settings_files
from bert_tf.weights.heads import HEADLESS, ClassifierHead, SentenceClassifierHead
from bert_tf.weights.transfer import tensors_of


def _link_into_subfolder(folder: str) -> None:
    """transformers.js looks only in onnx/, and Optimum first beside config.json."""
    paths = os.path.join(folder, MODEL_FILES["onnx_hf"]), os.path.join(folder, "onnx", MODEL_FILES["onnx_hf"])
    if len(os.listdir(folder)) > 1:  # Its weights lie in a second file, which ONNX refuses if that has two links.
        return
    os.mkdir(os.path.dirname(paths[1]))
    try:
        os.link(*paths)
    except OSError:  # Not every file system has links.
        shutil.copyfile(*paths)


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
        if spec.head.task == HEADLESS:  # Some of them pool by themselves.
            found = model(features, mode=Mode(tiles=False), with_states=True)
            return {"last_hidden_state": found["last_hidden_state"], HF_VECTOR: found["embedding"]}
        return model(features, mode=Mode(tiles=False))

    specs = [tf.TensorSpec(own[name].shape, tf.int64, HF_INPUTS[name]) for name in names]
    function = tf.function(outputs, input_signature=specs, autograph=False)
    onnx.write_function(function, folder, options, model.count_params())
    _link_into_subfolder(folder)
    write_settings_files(folder, spec, tensors_of(model))
    if isinstance(spec.head, SentenceClassifierHead):  # Those tools tell by the class's name that it gives logits.
        write_config(folder, spec, named_as=ClassifierHead())
    return ids.finish(servable, function, folder)
