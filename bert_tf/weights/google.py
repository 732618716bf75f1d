"""Reads and writes the name-based TF1 checkpoints of google-research/bert."""

import os
import re

import numpy as np
import tensorflow as tf

from bert_tf.model.config import GELU_ERF, GELU_TANH
from bert_tf.model.names import CLASSIFIER, ENCODER, MASKED_LM, NEXT_SENTENCE, SPANS
from bert_tf.startup import disk_faults
from bert_tf.weights.families import Bert
from bert_tf.weights.heads import ClassifierHead, SentenceClassifierHead, SentenceHead
from bert_tf.weights.stored import Arrays, ModelSpec, StoredModel, head_of_tensors
from bert_tf.weights.tokenizer_files import write_tokenizer_files
from data_prep.io import atomic
from data_prep.io.console import InputError, warn
from data_prep.text.tokenizer_json import JsonVocab

# The matrices of these heads are [outputs, inputs] in both formats.
_HEAD_NAMES = {
    "cls.predictions.bias": "cls/predictions/output_bias",
    "cls.seq_relationship.weight": "cls/seq_relationship/output_weights",
    "cls.seq_relationship.bias": "cls/seq_relationship/output_bias",
    "qa_outputs.weight": "cls/squad/output_weights",
    "qa_outputs.bias": "cls/squad/output_bias",
    "classifier.weight": "output_weights",
    "classifier.bias": "output_bias",
}
# All other names differ in their separator and in how they end. The first ending that fits applies.
_ENDINGS = [
    ("_embeddings.weight", "_embeddings"),
    ("LayerNorm.weight", "LayerNorm/gamma"),
    ("LayerNorm.bias", "LayerNorm/beta"),
    (".weight", "/kernel"),
    (".bias", "/bias"),
]
PREFIX = "bert_model.ckpt"


def _google_name(name: str) -> str:
    if name in _HEAD_NAMES:
        return _HEAD_NAMES[name]
    ours, theirs = next(pair for pair in _ENDINGS if name.endswith(pair[0]))
    return name.removesuffix(ours).replace("layer.", "layer_").replace(".", "/") + theirs


def _our_name(name: str) -> str | None:
    """Returns our name for a variable, or None for optimizer slots and counters."""
    for ours, theirs in _HEAD_NAMES.items():
        if name == theirs:
            return ours
    for ours, theirs in _ENDINGS:
        if name.endswith(theirs):
            return re.sub(r"layer_(\d)", r"layer.\1", name.removesuffix(theirs)).replace("/", ".") + ours
    return None


def read_google(reader: "tf.compat.v1.train.NewCheckpointReader") -> Arrays:
    names = {name: _our_name(name) for name in reader.get_variable_to_shape_map()}
    return {
        ours: reader.get_tensor(name).T if name.endswith("/kernel") else reader.get_tensor(name)
        for name, ours in names.items()
        if ours
    }


def write_google(folder: str, model: StoredModel) -> None:
    """Writes `bert_model.ckpt`, `bert_config.json` and `vocab.txt`, as in Google's own downloads."""
    spec = model.spec
    if spec.config.causal or spec.head.bilstm_layers or spec.head.frozen_features:
        raise InputError("The original's format cannot describe a left-to-right, BiLSTM or feature-based model.")
    if (
        spec.family != ModelSpec.family
        or isinstance(spec.vocab, JsonVocab)
        or spec.head_as(SentenceHead).projections
        or isinstance(spec.head, SentenceClassifierHead)
        or spec.head_as(ClassifierHead).output
    ):
        raise InputError("The original's format holds only plain BERT, with a plain vocabulary and the paper's heads.")
    ours = (ENCODER, MASKED_LM, NEXT_SENTENCE, SPANS, CLASSIFIER)
    tensors = {
        _google_name(name): tensor
        for name, tensor in model.tensors.items()
        if name.startswith(ours) and name.endswith(("weight", "bias"))
    }
    if f"{CLASSIFIER}weight" in model.tensors and head_of_tensors(model.tensors).task != spec.head.task:
        warn(f"The original has no {spec.head.task} head, and would take it for a classifier. It is left out.")
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("output_")}
    tensors = {name: tensor.T if name.endswith("/kernel") else tensor for name, tensor in tensors.items()}
    tensors["global_step"] = np.array(spec.global_step, np.int64)

    newer_keys = ("model_type", "is_decoder", "layer_norm_eps", "pad_token_id", "classifier_dropout")
    config = {key: value for key, value in Bert().write_config(spec.config).items() if key not in newer_keys}
    if config["hidden_act"] == GELU_ERF:
        warn(
            "This model uses the erf GELU. In the original's format it is read as tanh, which shifts outputs a little."
        )
    if config["hidden_act"] == GELU_TANH:
        config["hidden_act"] = "gelu"
    with atomic.new_folder(folder, marker=f"{PREFIX}.index") as partial:
        with disk_faults():
            tf.raw_ops.SaveV2(
                prefix=os.path.join(partial, PREFIX),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(map(tf.constant, tensors.values())),
            )
        atomic.write_text(os.path.join(partial, "checkpoint"), f'model_checkpoint_path: "{PREFIX}"\n')
        atomic.write_json(os.path.join(partial, "bert_config.json"), config)
        write_tokenizer_files(partial, spec)
