"""BERT for TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert_tf.model.config import BertConfig
    from bert_tf.model.encoder import BertEncoder
    from bert_tf.serving.predictor import load

__version__ = "0.1.0"
__all__ = ["BertConfig", "BertEncoder", "load"]

_HOMES = {"BertConfig": "model.config", "BertEncoder": "model.encoder", "load": "serving.predictor"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` does not wait for TensorFlow."""
    if name not in _HOMES:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    if name == "load":
        importlib.import_module("bert_tf.runtime").import_tensorflow()
    return getattr(importlib.import_module(f"bert_tf.{_HOMES[name]}"), name)
