"""Hashes all that decides a sentence encoder's vectors. Its exports carry the hash, and an index checks it."""

import hashlib
import json

import numpy as np

from bert_tf.weights.heads import SentenceHead
from bert_tf.weights.sentence_files import prompt_names_by_role, similarity_of
from bert_tf.weights.stored import Arrays, ModelSpec


def fingerprint(spec: ModelSpec, tensors: Arrays) -> str:
    """Indexes store the result, so it must never change for a model. `tensors` are those that the encoder uses."""
    head = spec.head_as(SentenceHead)
    prompts = spec.text.prompts or {}
    pooling = head.pooling, head.normalize, head.projections, head.skips_prompt, head.truncate_dim
    by_role = [prompts.get(name or "", "") for name in prompt_names_by_role(spec.text)]
    settings = pooling, by_role, similarity_of(spec), spec.required_vocab().tokens, spec.do_lower_case
    digest = hashlib.sha256(json.dumps(settings).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()[:32]
