"""What two simple methods score on the same rows: one answer for every text, and TF-IDF with a linear model."""

import contextlib
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from bert_tf.tasks.classification.metrics import small_fits
from bert_tf.tasks.classification.targets import Categorical, Classes, Target
from bert_tf.tasks.overview import evenly
from bert_tf.training.scores import Scores
from data_prep.datasets.texts import Example
from data_prep.io.console import progress

Fold = tuple[Sequence[Example], Sequence[Example]]  # The rows to learn from, and those to answer.

_MOST_CHARACTERS, _LONGEST_TEXT = 5_000_000, 10_000  # They keep a large table's baseline to seconds.


def _features(train: Sequence[Example], scored: Sequence[Example]) -> tuple[scipy.sparse.csr_matrix, ...]:
    """Words, and pieces of words for scripts without spaces. Each column of text has its own."""
    blocks = [scipy.sparse.csr_matrix((len(train) + len(scored), 1))]
    for column in zip(*(example.texts for example in (*train, *scored)), strict=True):
        texts = [text[:_LONGEST_TEXT] for text in column]
        for analyzer, sizes in (("word", (1, 2)), ("char_wb", (2, 4))):
            vectorizer = TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, sublinear_tf=True)
            with contextlib.suppress(ValueError):  # The column has no words.
                learned = vectorizer.fit_transform(texts[: len(train)])
                blocks.append(scipy.sparse.vstack([learned, vectorizer.transform(texts[len(train) :])]))
    features = scipy.sparse.hstack(blocks, "csr")
    return features[: len(train)], features[len(train) :]


def _answers(target: Target, train: Sequence[Example], scored: Sequence[Example]) -> dict[str, np.ndarray]:
    characters = sum(min(len(text), _LONGEST_TEXT) for example in train for text in example.texts)
    train = evenly(train, len(train) * _MOST_CHARACTERS // max(characters, _MOST_CHARACTERS))
    true, (learned, asked) = target.encoded([example.label for example in train]), _features(train, scored)
    constant, linear = DummyRegressor(), Ridge(alpha=0.3)
    if isinstance(target, Categorical):
        constant, linear = DummyClassifier(), OneVsRestClassifier(LinearSVC(random_state=0))
    if isinstance(target, Classes) and len(set(true)) < 2:
        linear = constant
    return {
        name: model.fit(learned, true).predict(asked) for name, model in (("constant", constant), ("tfidf", linear))
    }


def baseline_scores(target: Target, folds: Sequence[Fold]) -> Scores:
    with small_fits(), progress("Fitting the baselines", unit=" folds", leave=False, iterable=folds) as bar:
        answers = [_answers(target, train, scored) for train, scored in bar]
    true = target.encoded([example.label for _, scored in folds for example in scored])
    return {
        f"baseline_{kind}_{name}": target.measure(name, true, np.concatenate([each[kind] for each in answers]))
        for kind in answers[0]
        for name in target.metrics
    }
