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
from data_prep.datasets.conll import entities_of, word_windows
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
        if spec.text.max_seq_length is None:  # It was not fine-tuned here, so how it read its texts is unknown.
            return spec.with_settings(EntitySettings, document_context=None)
        return spec

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        # An export of format version 1 has no score.
        names = [name for name in ("type", "text", "start", "end", "score") if name in row]
        found = [dict(zip(names, values, strict=True)) for values in zip(*map(row.__getitem__, names), strict=True)]
        return {"entities": [entity for entity in found if entity["start"] >= 0]}

    @cached_property
    def _cutter(self) -> FullTokenizer:
        return self.tokenizer if isinstance(self.tokenizer, FullTokenizer) else FullTokenizer(RULE_VOCAB, False)

    def _words(self, text: str, settings: EntitySettings) -> list[_Word]:
        tokens = self._cutter.encode_with_offsets(text)
        bounds = pairwise([*first_tokens(text, tokens, self._cutter, bool(settings.cuts_marks)), len(tokens.ids)])
        words = [_Word(tokens.starts[first], tokens.ends[end - 1], tokens.ids[first:end]) for first, end in bounds]
        if self._cutter is self.tokenizer and not settings.cuts_unspaced:
            return words
        places = [word[:2] for word in words]
        if settings.cuts_unspaced:
            places = [part for start, end in places for part in with_unspaced_apart(text, start, end)]
        # As in training, each word is tokenized by itself.
        return [_Word(start, end, ids) for start, end in places if (ids := self.tokenizer.encode_word(text[start:end]))]

    def _sentences(self, text: str, settings: EntitySettings) -> list[list[_Word]]:
        """Its lines, for a model that learned from sentences. No entity goes past the end of one."""
        breaks = [] if settings.document_context is None else [match.end() for match in re.finditer("[\n\r]", text)]
        return [
            list(line)
            for _, line in groupby(self._words(text, settings), lambda word: bisect_right(breaks, word.start))
        ]

    def _tags(self, passages: list[list[_Word]], batch_size: int) -> tuple[list[int], list[float]]:
        """The likeliest label of every word, and its probability."""
        room = self.template.room(self.length, 0)
        windows = [window for words in passages if words for window in word_windows([word.ids for word in words], room)]
        tags, confidences = [], []
        for at in range(0, len(windows), _WINDOWS_AT_ONCE):
            some = windows[at : at + _WINDOWS_AT_ONCE]
            for (_, positions, _), row in zip(
                some, self.outputs([(ids, None) for ids, *_ in some], batch_size), strict=True
            ):
                probabilities = softmax(row["logits"][positions])
                tags += probabilities.argmax(axis=1).tolist()
                confidences += probabilities.max(axis=1).tolist()
        return tags, confidences

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        settings, labels = self.spec.settings(EntitySettings), self.spec.head.labels
        documents = [self._sentences(request["text"], settings) for request in requests]
        passages = [words for sentences in documents for words in sentences]
        if settings.document_context:
            passages = [[word for words in sentences for word in words] for sentences in documents]
        (tags, confidences), done, answers = self._tags(passages, batch_size), 0, []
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
