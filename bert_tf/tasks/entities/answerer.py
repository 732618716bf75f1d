"""Finds the named entities in raw text, with their character offsets."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from bert_tf.inference.answerer import Answerer, softmax
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.entities.words import RULE_VOCAB, first_tokens, with_unspaced_apart
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.tag_features import word_windows
from data_prep.datasets.tags import entities_of
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.wordpiece import FullTokenizer

_WINDOWS_AT_ONCE = 256


class _Word(NamedTuple):
    start: int
    end: int
    ids: list[int]


class EntityAnswerer(Answerer):
    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        if spec.text.max_seq_length is None:  # bert-tf did not fine-tune the model, so how it read texts is unknown.
            return spec.with_settings(EntitySettings, document_context=None)
        return spec

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        # An export of format version 1 has no score.
        names = [name for name in ("type", "text", "start", "end", "score") if name in row]
        found = [dict(zip(names, values, strict=True)) for values in zip(*map(row.__getitem__, names), strict=True)]
        return {"entities": [entity for entity in found if entity["start"] >= 0]}

    @cached_property
    def _word_splitter(self) -> FullTokenizer:
        """The tokenizer that finds the words. The rules for that need BERT's own kind of tokenizer."""
        return self.tokenizer if isinstance(self.tokenizer, FullTokenizer) else FullTokenizer(RULE_VOCAB, False)

    def _words(self, text: str, settings: EntitySettings) -> list[_Word]:
        tokens = self._word_splitter.encode_with_offsets(text)
        firsts = first_tokens(text, tokens, self._word_splitter, bool(settings.cuts_marks))
        bounds = pairwise([*firsts, len(tokens.ids)])
        words = [_Word(tokens.starts[first], tokens.ends[end - 1], tokens.ids[first:end]) for first, end in bounds]
        if self._word_splitter is self.tokenizer and not settings.cuts_unspaced:
            return words
        spans = [(word.start, word.end) for word in words]
        if settings.cuts_unspaced:
            spans = [part for start, end in spans for part in with_unspaced_apart(text, start, end)]
        # As in training, each word is tokenized by itself.
        return [_Word(start, end, ids) for start, end in spans if (ids := self.tokenizer.encode_word(text[start:end]))]

    def _sentences(self, text: str, settings: EntitySettings) -> list[list[_Word]]:
        """Groups the words by line for a model that was trained on sentences, and else keeps them in one group.

        No entity crosses the end of a group.
        """
        breaks = [] if settings.document_context is None else [match.end() for match in re.finditer("[\n\r]", text)]
        lines = groupby(self._words(text, settings), lambda word: bisect_right(breaks, word.start))
        return [list(line) for _, line in lines]

    def _tags(self, passages: list[list[_Word]], batch_size: int) -> tuple[list[int], list[float]]:
        """Returns the likeliest label of every word, and its probability."""
        room = self.template.room(self.length, 0)
        windows = [window for words in passages if words for window in word_windows([word.ids for word in words], room)]
        tags, confidences = [], []
        for at in range(0, len(windows), _WINDOWS_AT_ONCE):
            chunk = windows[at : at + _WINDOWS_AT_ONCE]
            rows = self.outputs([(ids, None) for ids, *_ in chunk], batch_size)
            for (_, positions, _), row in zip(chunk, rows, strict=True):
                probabilities = softmax(row["logits"][positions])
                tags += probabilities.argmax(axis=1).tolist()
                confidences += probabilities.max(axis=1).tolist()
        return tags, confidences

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        settings = self.spec.settings(EntitySettings)
        labels = self.spec.head.labels
        documents = [self._sentences(request["text"], settings) for request in requests]
        if settings.document_context:
            passages = [[word for words in sentences for word in words] for sentences in documents]
        else:
            passages = [words for sentences in documents for words in sentences]
        tags, confidences = self._tags(passages, batch_size)
        done = 0  # This many words precede the sentence, over all requests.
        answers = []
        for request, sentences in zip(requests, documents, strict=True):
            entities = []
            for words in sentences:
                for kind, first, end in entities_of([labels[tag] for tag in tags[done : done + len(words)]]):
                    start, stop = words[first].start, words[end - 1].end
                    score = float(np.mean(confidences[done + first : done + end]))
                    entities.append(
                        {"type": kind, "text": request["text"][start:stop], "start": start, "end": stop, "score": score}
                    )
                done += len(words)
            answers.append({"entities": entities})
        return answers


ANSWERER = EntityAnswerer
