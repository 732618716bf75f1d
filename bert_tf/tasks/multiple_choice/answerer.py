"""Picks one of several choices for a context, from raw text."""

from collections.abc import Sequence

import numpy as np

from bert_tf.inference.answerer import Answerer, overflows, softmax
from bert_tf.weights.stored import ModelSpec
from data_prep.io.sources import Record
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer

NO_CHOICE = -1e4  # A choice that is only padding gets this logit.


def _pairs(request: Record) -> list[Record]:
    return [{"text": request["context"], "text_pair": choice} for choice in request["choices"]]


class ChoiceAnswerer(Answerer):
    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        return {"choices": True, "context": False}

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        return any(overflows(spec, tokenizer, pair) for pair in _pairs(request))

    def run(self, features: Features) -> Features:
        """Scores each sequence alone, as an example with a single choice."""
        return super().run({name: values[:, None] for name, values in features.items()})

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        pairs = [pair for request in requests for pair in _pairs(request)]
        rows = iter(self.outputs(self.truncated(pairs), batch_size))
        answers = []
        for request in requests:
            choices = request["choices"]
            logits = np.concatenate([next(rows)["logits"] for _ in choices])
            # Trailing repeats of the first choice are masked as in the graph, where they may be TF Serving's padding.
            last = max((at for at, choice in enumerate(choices) if choice != choices[0]), default=0)
            logits[last + 1 :] = NO_CHOICE
            answers.append({"choice": int(logits.argmax()), "probabilities": softmax(logits).tolist()})
        return answers


ANSWERER = ChoiceAnswerer
