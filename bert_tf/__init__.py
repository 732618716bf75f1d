"""BERT for TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert_tf.model.config import BertConfig
    from bert_tf.model.encoder import BertEncoder
    from bert_tf.serving.predictor import Predictor, load
    from data_prep.tokenization import FullTokenizer

__version__ = "0.1.0"
__all__ = ["BertConfig", "BertEncoder", "FullTokenizer", "Predictor", "load"]

_HOMES = {
    "BertConfig": "bert_tf.model.config",
    "BertEncoder": "bert_tf.model.encoder",
    "FullTokenizer": "data_prep.tokenization",
    "Predictor": "bert_tf.serving.predictor",
    "load": "bert_tf.serving.predictor",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` does not wait for TensorFlow."""
    if name not in _HOMES:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    if name in ("Predictor", "load"):
        importlib.import_module("bert_tf.runtime").import_tensorflow()
    return getattr(importlib.import_module(_HOMES[name]), name)
