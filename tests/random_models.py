"""A small model with random weights for each kind of answer, and hard texts to ask it."""

import dataclasses
import random

import numpy as np
import tensorflow as tf
from helpers import TF1

import bert_tf
from bert_tf.engines.keras_model import KerasEngine
from bert_tf.export.signatures import text_signature
from bert_tf.inference.inputs import graph_names
from bert_tf.tasks.loading import build_model
from bert_tf.tasks.options import Serving
from bert_tf.weights.familiarity import Familiarity
from bert_tf.weights.heads import ClassifierHead, PreTrainingHead, SentenceHead, new_head
from bert_tf.weights.sources import open_model
from bert_tf.weights.stored import StoredModel, TextSettings
from bert_tf.weights.transfer import tensors_of

PARTS = [
    *"the dog boat keeper's U.S. Mr. well-known a/b -- — 3.5 ( ) , . ' s".split(),
    *["山水", "トム", "é", "e\u0301", "İ", "ΟΔΟΣ", "🙂", "\u200b", "zzz" * 80, "\n", "\r\n", " ", " ", " ", " ", "\t"],
]
TAGGER = new_head("entities", labels=("O", "B-A", "I-A", "B-B", "I-B", "S-C"))
CLASSES = ClassifierHead(labels=("a", "b", "c"))
# Each is a head, the settings of any task, and the task's own.
MODELS = {
    "pairs": (CLASSES, {"text_pair": True}, {}),
    "windows": (
        dataclasses.replace(CLASSES, output="sigmoid", gives_vector=True),
        {},
        {"long_texts": "windows", "max_windows": 3, "thresholds": [0.2, 0.5, 0.8]},
    ),
    "head_tail": (dataclasses.replace(CLASSES, output="scores"), {}, {"long_texts": "head_tail"}),
    "reranker": (ClassifierHead(), {"text_pair": True, "library_pairs": True}, {}),
    "columns": (
        dataclasses.replace(CLASSES, gives_vector=True),
        {"text_columns": ["Short title", "class"]},
        {"sure_threshold": 0.6},
    ),
    "prompt": (SentenceHead(pooling="mean"), {"prompts": {"q": "who: "}, "prompt_name": "q"}, {}),
    "choices": (new_head("multiple_choice"), {}, {}),
    "questions": (new_head("question_answering"), {}, {"doc_stride": 5, "null_score_diff_threshold": -6.0}),
    "masks": (PreTrainingHead(next_sentence=False), {}, {}),
    "lines": (TAGGER, {}, {"document_context": False, "cuts_unspaced": True}),
    "document": (TAGGER, {}, {"document_context": True, "cuts_marks": True}),
    "whole": (TAGGER, {}, {}),
}


def random_model(name, seed=0):
    """With large weights, so that its answers depend on all that it reads."""
    head, text, settings = MODELS[name]
    spec = open_model(str(TF1)).spec
    config = dataclasses.replace(spec.config, num_hidden_layers=1, initializer_range=0.4)
    text = TextSettings(16, **{"text_pair": False} | text)
    spec = dataclasses.replace(spec, config=config, head=head, text=text, task_settings=settings)
    if getattr(head, "gives_vector", False):  # Half of the directions, so that about half of the texts are familiar.
        directions = np.eye(config.hidden_size, dtype=np.float32)[::2]
        spec = dataclasses.replace(spec, familiarity=Familiarity(directions, 0.5))
    return bert_tf.Predictor(KerasEngine(StoredModel(spec, tensors_of(build_model(spec, seed=seed)), name), Serving()))


def requests_for(model, count=60):
    rng = random.Random(0)

    def text():
        if model.task == "fill_mask":
            return "".join(rng.choices([*PARTS[:4], " ", "[MASK]"], k=rng.randrange(3))) + " " + rng.choice(PARTS) * 30
        return "".join(rng.choices(PARTS, k=rng.choice([0, 1, 5, 20, 60])))

    inputs = model.engine.inputs(False).items()
    return [{name: [text(), text(), text()] if is_list else text() for name, is_list in inputs} for _ in range(count)]


def plain(values):
    return (
        [plain(value) for value in values] if isinstance(values, list) else getattr(values, "decode", lambda: values)()
    )


def graph_outputs(model, requests):
    """What the SavedModel's graph gives, by name."""
    names = dict(zip(requests[0], graph_names(list(requests[0])), strict=True))
    inputs = {names[key]: tf.constant([request[key] for request in requests]) for key in names}
    outputs = text_signature(model.engine.servable).function(**inputs)
    return {key: plain(values.numpy().tolist()) for key, values in outputs.items()}
