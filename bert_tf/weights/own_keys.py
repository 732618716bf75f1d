"""Reads and writes our own keys in `config.json`, `run.json` and an export's description.

Those files hold every key, whatever the model's task.
"""

import dataclasses
from typing import Any

from bert_tf.model.config import Head
from bert_tf.weights.heads import (
    HEADS,
    ClassifierHead,
    PreTrainingHead,
    SentenceClassifierHead,
    SentenceHead,
    stored_name,
)
from bert_tf.weights.stored import ModelSpec, TextSettings

# Each key maps to the value that is written where the task has no such setting.
_HEAD_KEYS = vars(PreTrainingHead()) | vars(SentenceHead()) | vars(ClassifierHead()) | {"reads_vector": False}
_TASK_KEYS = {
    **{"doc_stride": 128, "max_query_length": 64, "max_answer_length": 30, "null_score_diff_threshold": None},
    **dict.fromkeys(["document_context", "cuts_marks", "cuts_unspaced"]),
    **dict.fromkeys(["long_texts", "max_windows", "thresholds", "columns", "sure_threshold", "calibrated_on"]),
    **dict.fromkeys(["temperature", "needs_label"]),
}


def head_keys(head: Head) -> dict[str, Any]:
    return _HEAD_KEYS | dataclasses.asdict(head)


def text_keys(spec: ModelSpec) -> dict[str, Any]:
    return dataclasses.asdict(spec.text) | _TASK_KEYS | spec.task_settings


def read_head(keys: dict[str, Any]) -> Head:
    kind = SentenceClassifierHead if keys.get("reads_vector") else HEADS[stored_name(keys["task"])].head_class
    other_heads_keys = _HEAD_KEYS.keys() - {each.name for each in dataclasses.fields(kind)}
    keys = {name: tuple(value) if isinstance(value, list) else value for name, value in keys.items()}
    keys["projections"] = tuple(map(tuple, keys.get("projections", ())))
    return kind(**{name: value for name, value in keys.items() if name not in other_heads_keys})


def read_text(keys: dict[str, Any]) -> tuple[TextSettings, dict[str, Any]]:
    """Splits the keys into the settings that all tasks share and the task's own."""
    general = {name: value for name, value in keys.items() if name not in _TASK_KEYS}
    return TextSettings(**general), {name: value for name, value in keys.items() if name in _TASK_KEYS}
