from collections.abc import Sequence

import numpy as np

from bert_tf.inference.answerer import Answerer, overflows, softmax
from bert_tf.weights.stored import ModelSpec
from data_prep.io.sources import Record
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer

NO_CHOICE = -1e4


class ChoiceAnswerer(Answerer):
    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        return {"choices": True, "context": False}

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        pairs = ({"text": request["context"], "text_pair": choice} for choice in request["choices"])
        return any(overflows(spec, tokenizer, pair) for pair in pairs)

    def run(self, features: Features) -> Features:
        """Each choice is scored alone."""
        return super().run({name: values[:, None] for name, values in features.items()})

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        pairs = [
            {"text": request["context"], "text_pair": choice} for request in requests for choice in request["choices"]
        ]
        rows, answers = iter(self.outputs(self.truncated(pairs), batch_size)), []
        for choices in (request["choices"] for request in requests):
            logits = np.concatenate([next(rows)["logits"] for _ in choices])
            # As in the graph, where repeats of the first choice at the end may be a server's padding.
            last = max((at for at, choice in enumerate(choices) if choice != choices[0]), default=0)
            logits[last + 1 :] = NO_CHOICE
            answers.append({"choice": int(logits.argmax()), "probabilities": softmax(logits).tolist()})
        return answers


ANSWERER = ChoiceAnswerer
