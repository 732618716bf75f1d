"""Finds the most confident wrong answers, for the report."""

import numpy as np
import scipy.special

from bert_tf.report.content import Mistake, Mistakes
from bert_tf.tasks.mistakes import most_confident
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.question_answering.answers import Answers
from bert_tf.tasks.question_answering.metrics import words_of
from bert_tf.tasks.reader import Reader, Split
from data_prep.datasets.squad import Question

_NO_ANSWER = "(no answer)"


def _wrong_confidence(question: Question, found: Answers, threshold: float | None) -> float:
    """Returns the predicted answer's probability, as in nbest_predictions.json, or 0 if that answer is right."""
    predicted = found.text(threshold)
    if words_of(predicted) in map(words_of, question.answers or [""]):
        return 0
    candidates = found.spans if threshold is None and found.spans else [*found.spans, found.null]
    probabilities = scipy.special.softmax([candidate.score for candidate in candidates])
    return float(probabilities[0 if predicted else -1])


def wrong_answers(reader: Reader, split: Split, answers: dict[Question, Answers], threshold: float | None) -> Mistakes:
    asked = [
        (place_of(split, row, at), question, item)
        for row, paragraph in enumerate(split.examples)
        for at, (question, item) in enumerate(zip(paragraph.questions, reader.items(paragraph), strict=True))
    ]
    confidence = np.array([_wrong_confidence(question, answers[question], threshold) for _, question, _ in asked])

    def describe(row: int) -> Mistake:
        place, question, item = asked[row]
        predicted = answers[question].text(threshold)
        start = answers[question].spans[0].span[0] if predicted else 0
        return Mistake(
            place=place,
            texts=[question.text],
            true=" | ".join(dict.fromkeys(question.answers)) or _NO_ANSWER,
            predicted=predicted or _NO_ANSWER,
            measure=float(confidence[row]),
            passage=item.texts[-1],
            true_spans=item.spans,
            predicted_spans=[(start, start + len(predicted), "answer")] if predicted else [],
        )

    return most_confident(confidence, "questions", describe)
