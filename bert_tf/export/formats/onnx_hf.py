"""Writes ONNX as Hugging Face's tools expect it: with their tensor names, int64 ids, and a model's settings files."""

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
    """Puts the model in both places: transformers.js looks only in onnx/, and Optimum first beside config.json."""
    if len(os.listdir(folder)) > 1:  # The weights are in a second file, which ONNX refuses if it has two links.
        return
    source = os.path.join(folder, MODEL_FILES["onnx_hf"])
    target = os.path.join(folder, "onnx", MODEL_FILES["onnx_hf"])
    os.mkdir(os.path.dirname(target))
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, target)


def write(servable: Servable, folder: str, options: Exporting) -> str:
    spec, model = servable.spec, servable.model
    our_specs = ids.input_specs(servable)
    names = [name for name in HF_INPUTS if name != "segment_ids" or spec.config.type_vocab_size > 1]

    def outputs(*inputs: tf.Tensor) -> Tensors:
        features = {name: tf.cast(values, tf.int32) for name, values in zip(names, inputs, strict=True)}
        features.setdefault("segment_ids", tf.zeros_like(features["input_ids"]))
        if "masked_lm_positions" in our_specs:  # Hugging Face's tools expect the logits of every position.
            positions = tf.cumsum(tf.ones_like(features["input_ids"]), axis=1, exclusive=True)
            found = model(features | {"masked_lm_positions": positions}, mode=Mode(tiles=False))
            return {"logits": found["masked_lm_logits"]}
        if spec.head.task == HEADLESS:  # Some of the tools pool the hidden states themselves.
            found = model(features, mode=Mode(tiles=False), with_states=True)
            return {"last_hidden_state": found["last_hidden_state"], HF_VECTOR: found["embedding"]}
        return model(features, mode=Mode(tiles=False))

    specs = [tf.TensorSpec(our_specs[name].shape, tf.int64, HF_INPUTS[name]) for name in names]
    function = tf.function(outputs, input_signature=specs, autograph=False)
    onnx.write_function(function, folder, options, model.count_params())
    _link_into_subfolder(folder)
    write_settings_files(folder, spec, tensors_of(model))
    if isinstance(spec.head, SentenceClassifierHead):  # The tools tell from the class name that it gives logits.
        write_config(folder, spec, named_as=ClassifierHead())
    return ids.finish(servable, function, folder)
