"""SQuAD's scores, in percent. A test holds them equal to Model Garden's, which the light install cannot have."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.question_answering.answers import Answers
from bert_tf.training.scores import Scores
from data_prep.datasets.squad import Question
from data_prep.text.wordpiece import UNSPACED, is_punctuation

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words_of(answer: str) -> list[str]:
    """Returns the words that SQuAD compares: in lower case, without punctuation and articles."""
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _overlap(found: Sequence[str], right: Sequence[str]) -> float:
    """The F1 of two bags of words or letters."""
    return 2 * (Counter(found) & Counter(right)).total() / (len(found) + len(right)) if found or right else 1.0


def exact_and_f1(question: Question, answer: str, is_version_2: bool) -> tuple[float, float]:
    """Scores one answer. SQuAD's two versions differ on answers such as "the", which have no word that counts."""
    found = words_of(answer)
    rights = list(map(words_of, question.answers or ()))
    if is_version_2:
        rights = list(filter(None, rights)) or [[]]
    f1 = max((_overlap(found, right) for right in rights if found or is_version_2), default=0.0)
    return float(found in rights), f1


def _means(prefix: str, rows: np.ndarray) -> Scores:
    if not len(rows):
        return {}
    exact, f1 = (100 * rows.mean(axis=0)).tolist()
    return {f"{prefix}exact_match": exact, f"{prefix}f1": f1, f"{prefix}total": len(rows)}


def _gain_from_answering(question: Question, answer: str) -> tuple[float, float]:
    """Returns how the exact match and the F1 change if the question gets this answer in place of none."""
    if question.answers:
        return exact_and_f1(question, answer, is_version_2=True)
    return (-1.0, -1.0) if answer else (0.0, 0.0)


def _best_threshold(answers: dict[Question, Answers]) -> Scores:
    """Finds the no-answer threshold with the best F1.

    It starts with no question answered, and answers one after another in the order of their null odds.
    """
    ranked = sorted(answers.items(), key=lambda pair: pair[1].null_odds)
    gains = [_gain_from_answering(question, found.best_text) for question, found in ranked]
    unanswerable = sum(not question.answers for question in answers)
    totals = np.cumsum([(unanswerable, unanswerable), *gains], axis=0)  # [1 + questions, 2]
    odds = [found.null_odds for _, found in ranked]
    answered = int(totals[:, 1].argmax())
    last = odds[answered - 1] if answered else odds[0] - 1
    # The threshold lies halfway to the next odds, so that rounding in another batch cannot move a question across it.
    following = min([last + 1, *(value for value in odds if value > last)])
    exact, f1 = (100 * totals.max(axis=0) / len(ranked)).tolist()
    return {"best_exact_match": exact, "best_f1": f1, "best_threshold": (last + following) / 2}


def squad_scores(answers: dict[Question, Answers], threshold: float | None) -> Scores:
    """Returns the scores of SQuAD 2.0 where there is a `threshold`, and else those of SQuAD 1.1."""
    is_version_2 = threshold is not None
    rows = np.array([exact_and_f1(asked, found.text(threshold), is_version_2) for asked, found in answers.items()])
    if not is_version_2:
        return _means("", rows)
    has_answer = np.array([bool(question.answers) for question in answers])
    parts = _means("has_answer_", rows[has_answer]) | _means("no_answer_", rows[~has_answer])
    return _means("", rows) | parts | _best_threshold(answers)


def _letters(text: str) -> str:
    return "".join(char for char in text.lower() if not (char.isspace() or is_punctuation(char)))


def character_scores(answers: Sequence[tuple[str, Sequence[str]]]) -> dict[str, float]:
    """Scores (predicted answer, right answers) pairs by characters, where the official scores count words.

    It returns no scores unless at least a tenth of the right answers are in a script without spaces.
    """
    if sum(bool(UNSPACED.search(right[0])) for _, right in answers) < 0.1 * len(answers):
        return {}
    pairs = [(_letters(found), list(map(_letters, right))) for found, right in answers]
    return {
        "character_exact_match": 100 * float(np.mean([found in right for found, right in pairs])),
        "character_f1": 100 * float(np.mean([max(_overlap(found, each) for each in right) for found, right in pairs])),
    }
