"""Reads the object-based checkpoints of the TensorFlow Model Garden.

Their keys are attribute paths, which differ with every wrapper model. The Keras variable names, which the
checkpoint's object graph also keeps, are the same in all of them.
"""

import re
from typing import Any

import numpy as np
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from bert_tf.model.config import GELU_TANH, BertConfig
from bert_tf.model.names import BLOCKS, EMBEDDINGS, POOLER, WORD_BIAS, WORD_EMBEDDINGS
from bert_tf.weights.stored import Arrays
from data_prep.io.console import InputError

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

_BLOCK = r"transformer/layer_(\d+)/"
_OUR_BLOCK = BLOCKS + r"layer.\1."
_LAYERS = {
    "word_embeddings": EMBEDDINGS + "word_embeddings",
    "position_embedding": EMBEDDINGS + "position_embeddings",
    "type_embeddings": EMBEDDINGS + "token_type_embeddings",
    "embeddings/layer_norm": EMBEDDINGS + "LayerNorm",
    _BLOCK + "self_attention/(query|key|value)": _OUR_BLOCK + r"attention.self.\2",
    _BLOCK + "self_attention/attention_output": _OUR_BLOCK + "attention.output.dense",
    _BLOCK + "self_attention_layer_norm": _OUR_BLOCK + "attention.output.LayerNorm",
    _BLOCK + "(intermediate|output)": _OUR_BLOCK + r"\2.dense",
    _BLOCK + "output_layer_norm": _OUR_BLOCK + "output.LayerNorm",
    "pooler_transform": POOLER + "dense",
    "pooler_dense": "head_pooler",
    "cls/predictions/transform/(dense|LayerNorm)": r"cls.predictions.transform.\1",
    "cls/predictions/output_bias": "cls.predictions",
    "next_sentence/logits": "cls.seq_relationship",
    "sentence_prediction/logits": "classifier",
    "predictions/transform/logits": "two_way",  # The next-sentence head and the span head share this name.
}
_LEAVES = {"embeddings": "weight", "kernel": "weight", "gamma": "weight", "beta": "bias", "bias": "bias"}


def _variables(reader: Any) -> dict[str, str]:
    """Maps each Keras variable name to its checkpoint key. Optimizer slots are left out."""
    graph = TrackableObjectGraph.FromString(reader.get_tensor(OBJECT_GRAPH))
    attributes = (attribute for node in graph.nodes for attribute in node.attributes)
    return {a.full_name: a.checkpoint_key for a in attributes if "optimizer" not in a.checkpoint_key.lower()}


def _as_ours(tensor: np.ndarray, layer: str, leaf: str) -> np.ndarray:
    """Converts a weight to our layout. The Garden's attention weights have an axis for the heads, which we merge."""
    if leaf != "kernel":
        return tensor if leaf == "embeddings" else tensor.ravel()
    if "attention_output" in layer:
        return tensor.reshape(-1, tensor.shape[-1]).T
    return tensor.reshape(len(tensor), -1).T


def read_garden(reader: Any, path: str) -> Arrays:
    tensors = {}
    for name, key in _variables(reader).items():
        layer, _, leaf = name.rpartition("/")
        if "embedding_projection" in layer:
            raise InputError(f"{path} has factorised embeddings, as ALBERT does. Choose a BERT checkpoint.")
        for pattern, ours in _LAYERS.items():
            if leaf in _LEAVES and (match := re.search(f"(?:^|/){pattern}$", layer)):
                tensors[f"{match.expand(ours)}.{_LEAVES[leaf]}"] = _as_ours(reader.get_tensor(key), layer, leaf)
    renames = {"two_way": "cls.seq_relationship" if WORD_BIAS in tensors else "qa_outputs"}
    if "cls.seq_relationship.weight" in tensors or "classifier.weight" in tensors:
        renames["head_pooler"] = POOLER + "dense"  # Such a head reads its own pooler, not the encoder's.
    for old, new in renames.items():
        tensors |= {name.replace(old, new): tensors.pop(name) for name in list(tensors) if name.startswith(old)}
    return tensors


def config_of_garden(reader: Any, tensors: Arrays) -> BertConfig | None:
    """The Garden often saves no config, so this infers one from the shapes. Returns None if they are not BERT's."""
    try:
        query = next(key for name, key in _variables(reader).items() if name.endswith("query/kernel"))
        return BertConfig(
            vocab_size=tensors[WORD_EMBEDDINGS].shape[0],
            hidden_size=tensors[WORD_EMBEDDINGS].shape[1],
            num_hidden_layers=sum(name.endswith("query.weight") for name in tensors),
            num_attention_heads=reader.get_variable_to_shape_map()[query][1],
            intermediate_size=len(tensors[BLOCKS + "layer.0.intermediate.dense.bias"]),
            hidden_act=GELU_TANH,
            max_position_embeddings=len(tensors[EMBEDDINGS + "position_embeddings.weight"]),
            type_vocab_size=len(tensors[EMBEDDINGS + "token_type_embeddings.weight"]),
        )
    except (KeyError, StopIteration):
        return None
