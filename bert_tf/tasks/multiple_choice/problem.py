"""Trains and scores multiple choice, as a classification over each example's choices."""

from collections import Counter
from collections.abc import Iterator

from bert_tf.report.content import Findings, Mistake
from bert_tf.tasks.classification.common import Classification
from bert_tf.tasks.classification.targets import Classes
from bert_tf.tasks.mistakes import most_confident
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.problem import split_into_sequences
from bert_tf.tasks.reader import Split
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.texts import choice_features
from data_prep.text.sequences import Features


class MultipleChoice(Classification):
    target = Classes()
    metrics = ("accuracy",)
    cuts_texts = False  # A text is truncated only where one choice is too long to fit with its context.

    def describe(self) -> ModelSpec:
        return self.spec_with(text_pair=True)

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        return choice_features(split.examples, self.tokenizer, self.length, counts)

    def prepare(self, batch: Features, position: int) -> Features:
        return split_into_sequences(batch, self.length)

    def merge_sequence_outputs(self, batch: Features, outputs: Features) -> Features:
        return {"logits": outputs["logits"][:, :, 0]}

    def findings(self, split: Split, outputs: Features) -> Findings:
        predicted = self.target.predicted(outputs["logits"])
        confidence = self.target.mistake_sizes(outputs["targets"], outputs["logits"])

        def describe(row: int) -> Mistake:
            example = split.examples[row]
            true, chosen = example.choices[example.label], example.choices[predicted[row]]
            return Mistake(place_of(split, row), [example.context], true, chosen, float(confidence[row]))

        return Findings(most_confident(confidence, "examples", describe))


PROBLEM = MultipleChoice
