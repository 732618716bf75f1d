"""Trains masked-word prediction on the user's own texts, without writing pre-training records first."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from bert_tf.inference.answerer import cross_entropy
from bert_tf.tasks.pretraining import objective
from bert_tf.tasks.pretraining.objective import unused_weights
from bert_tf.tasks.pretraining.options import MaskedWordOptions
from bert_tf.tasks.problem import Problem
from bert_tf.tasks.reader import Split
from bert_tf.tasks.recipe import Workload
from bert_tf.training.scores import Scores
from bert_tf.weights.stored import Arrays, ModelSpec
from data_prep.pretraining.masking import mask
from data_prep.text.sequences import Features

_SEQUENCES_PER_SLAB = 2048


class MaskedWords(Problem):
    """A long text becomes several sequences. Each is masked as it is read."""

    options: MaskedWordOptions
    objective = objective.OBJECTIVE
    headline = "masked_lm_accuracy"

    def describe(self) -> ModelSpec:
        return self.spec_with().with_head(next_sentence=False)

    def refine_workload(self, work: Workload) -> Workload:
        length = min(self.options.max_seq_length, self.source.spec.config.max_length) - 3
        pieces = np.ceil(np.maximum(work.lengths, 1) / length).mean()
        return work._replace(rows=round(work.rows * pieces), lengths=np.minimum(work.lengths, length))

    @property
    def record_settings(self) -> dict[str, object]:
        return super().record_settings | self.options.masking_for(self.length).to_dict()

    @property
    def scores_before_training(self) -> bool:  # type: ignore[override]
        return self.source.spec.head.task == self.task

    @property
    def untrained_weights(self) -> Arrays:
        return unused_weights(self.source)

    def features(self, split: Split, counts: Counter[str]) -> Iterator[Features]:
        template = self.tokenizer.vocabulary.template
        room = template.room(self.length, 0)
        encoded = (self.tokenizer.encode(example.texts[0]) for example in split.examples)
        pieces = ((ids[at : at + room], None) for ids in encoded for at in range(0, len(ids), room))
        while slab := list(islice(pieces, _SEQUENCES_PER_SLAB)):
            yield template.lay_out(slab, self.length)

    def prepare(self, batch: Features, position: int) -> Features:
        if self.spec.config.causal:
            return objective.with_next_token_targets(batch)
        return mask(batch, self.tokenizer.vocabulary, self.options.masking_for(self.length), [0], position)

    def collect(self, batch: Features, outputs: Features) -> Features:
        """Repeats `objective.collect` in NumPy."""
        logits, true = outputs["masked_lm_logits"], batch["masked_lm_ids"]
        columns = np.stack([cross_entropy(logits, true), logits.argmax(axis=-1) == true, np.ones(true.shape)], axis=-1)
        return {"masked_lm": (columns * batch["masked_lm_weights"][..., None]).sum(axis=1)}

    def score(self, split: Split, outputs: Features) -> Scores:
        return objective.score(outputs)


PROBLEM = MaskedWords
