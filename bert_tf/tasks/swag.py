"""SWAG: one score for each ending, and a softmax over the four."""

from collections import Counter
from collections.abc import Iterator

from bert_tf.model.config import Task
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.problem import Request, Split, spec_for
from bert_tf.weights.stored import StoredModel, TextSettings
from data_prep.datasets.swag import NUM_CHOICES, read_swag
from data_prep.datasets.texts import choice_features
from data_prep.sequences import Features


class Swag(Classification):
    def __init__(self, source: StoredModel, request: Request) -> None:
        spec = spec_for(source, request, Task.MULTIPLE_CHOICE, (), TextSettings(128, text_pair=True))
        super().__init__(spec, *request.read(lambda path, role: read_swag(path, role != "predict")), ("accuracy",))

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        return choice_features(split.examples, self.tokenizer, self.length, counts)

    def prepare(self, batch: Features, position: int) -> Features:
        names = ("input_ids", "input_mask", "segment_ids")
        return batch | {name: batch[name].reshape(-1, NUM_CHOICES, self.length) for name in names}
