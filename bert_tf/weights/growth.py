"""Adds words to a model's vocabulary."""

import dataclasses

import numpy as np

from bert_tf.model.names import WORD_BIAS, WORD_EMBEDDINGS
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import InputError
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Vocab


def with_words(model: StoredModel, words: list[str]) -> StoredModel:
    """Existing ids stay. A new word starts with the mean of its old pieces' embeddings, and their lowest bias."""
    spec = model.spec
    tokenizer = spec.tokenizer()
    old = spec.required_vocab()
    if isinstance(old, JsonVocab):
        raise InputError(f"Words can be added only to a plain BERT vocabulary, which {model.origin} does not have.")
    pieces = [tokenizer.encode(word) for word in words]
    vocab = Vocab([*old.tokens, *words])
    tensors = dict(model.tensors)
    for name, combine in ((WORD_EMBEDDINGS, np.mean), (WORD_BIAS, np.min)):
        if name in tensors:
            table = tensors[name]
            added = np.stack([combine(table[ids], axis=0) for ids in pieces])
            spare_rows = table[len(vocab) :]  # A table may be longer than its vocabulary.
            tensors[name] = np.concatenate([table[: len(old)], added, spare_rows])
    config = dataclasses.replace(spec.config, vocab_size=len(tensors[WORD_EMBEDDINGS]))
    return dataclasses.replace(model, spec=dataclasses.replace(spec, config=config, vocab=vocab), tensors=tensors)
