"""Answers a question with a span of its context, from raw text."""

from collections.abc import Sequence

import numpy as np

from bert_tf.inference.answerer import Answerer, log_sum_exp
from bert_tf.tasks.question_answering.answers import find_answers
from bert_tf.tasks.question_answering.options import Answering
from bert_tf.tasks.question_answering.settings import QuestionSettings
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.squad import Paragraph, Question, Windows, windows_of
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.sequences import Features


class SpanAnswerer(Answerer):
    """An answer's `score` is its span's probability within its window. The empty answer has `start` and `end` 0."""

    usual_length = 384
    own_options = tuple(Answering.declared())

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        # A published model does not say whether it may give no answer, so it gets the threshold 0. At that threshold,
        # a model that was not trained on unanswerable questions still answers.
        if not spec.global_step and spec.settings(QuestionSettings).null_score_diff_threshold is None:
            spec = spec.with_settings(QuestionSettings, null_score_diff_threshold=0.0)
        return spec.with_settings(QuestionSettings, **options.given(*Answering.declared()))

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        return {name: row[name] for name in ("answer", "start", "end", "score")}

    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        return {"context": False, "question": False}

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        settings = self.spec.settings(QuestionSettings)
        paragraphs = [Paragraph(each["context"], [Question("", each["question"], None)]) for each in requests]
        questions = list(windows_of(paragraphs, self.tokenizer, settings.windowing(self.length, self.template)))
        sequences = [(each.query, each.ids[start : start + each.room]) for each in questions for start in each.starts]
        rows = iter(self.outputs(sequences, batch_size))
        return [self._answer(each, [next(rows) for _ in each.starts], settings) for each in questions]

    def _answer(self, windows: Windows, rows: list[Features], settings: QuestionSettings) -> Record:
        starts, ends = np.full((2, len(rows), self.length), -np.inf, np.float32)
        for at, row in enumerate(rows):
            starts[at, : len(row["start_logits"])] = row["start_logits"]
            ends[at, : len(row["end_logits"])] = row["end_logits"]
        answers = find_answers(windows, starts, ends, 1, settings.max_answer_length)
        best = answers.chosen(settings.null_score_diff_threshold)
        score = np.exp(best.score - log_sum_exp(starts[best.window]) - log_sum_exp(ends[best.window]))
        return {"answer": best.text, "start": best.span[0], "end": best.span[1], "score": float(score)}


ANSWERER = SpanAnswerer
