"""A small corpus, and a random encoder that has prompts."""

import dataclasses
import functools

from helpers import sample_sentences
from random_models import random_model

import bert_tf
from bert_tf.tasks.options import Serving

SENTENCES = [
    *dict.fromkeys(sample_sentences()),
    "Snow fell on the road.",
    "The bread was warm.",
    "A dog ran by.",
    "It rains.",
]
assert len(SENTENCES) == 40
DOCUMENTS = [
    {"id": f"d{at}", "text": text, "lang": ["en", "de", "fr"][at % 3], "year": 2000 + at}
    for at, text in enumerate(SENTENCES)
]


@functools.cache
def encoder(similarity=None, seed=0):
    stored = random_model("prompt", seed).stored()
    spec = stored.spec.with_text(prompts={"query": "who: ", "passage": "it: "}, prompt_name=None, max_seq_length=64)
    spec = dataclasses.replace(spec, kept={"config_sentence_transformers.json": {"similarity_fn_name": similarity}})
    return bert_tf.Predictor.of_stored(dataclasses.replace(stored, spec=spec), Serving())


def ids(hits):
    return [hit["id"] for hit in hits]


def index_of(documents=DOCUMENTS, **options):
    return bert_tf.Index.build(encoder(), documents, verbose=False, **options)
