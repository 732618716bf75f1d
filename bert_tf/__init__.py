"""BERT for TensorFlow and Keras 3."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert_tf.api import create_pretraining_data, fine_tune, load, pretrain
    from bert_tf.estimator import TextClassifier
    from bert_tf.model.config import BertConfig
    from bert_tf.model.encoder import BertEncoder
    from bert_tf.predictor import Predictor
    from bert_tf.review.auditing import audit
    from bert_tf.review.comparing import compare
    from bert_tf.search.index import Index
    from data_prep.io.console import InputError
    from data_prep.text.wordpiece import FullTokenizer

# These libraries report their use to their makers, and read the settings once, when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")  # The TPU runtime reads this one.

__version__ = "0.4.0"
__all__ = [
    "BertConfig",
    "BertEncoder",
    "FullTokenizer",
    "Index",
    "InputError",
    "Predictor",
    "TextClassifier",
    "audit",
    "compare",
    "create_pretraining_data",
    "fine_tune",
    "load",
    "pretrain",
]

# The module of each public name that is not in bert_tf.api.
_MODULES = {
    "BertConfig": "bert_tf.model.config",
    "BertEncoder": "bert_tf.model.encoder",
    "FullTokenizer": "data_prep.text.wordpiece",
    "Index": "bert_tf.search.index",
    "InputError": "data_prep.io.console",
    "Predictor": "bert_tf.predictor",
    "TextClassifier": "bert_tf.estimator",
    "audit": "bert_tf.review.auditing",
    "compare": "bert_tf.review.comparing",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command's help does not wait for TensorFlow."""
    if name not in __all__:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES.get(name, "bert_tf.api")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
