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


def _labels(target: Target, examples: Sequence[Example]) -> np.ndarray:
    return target.encoded([example.label for example in examples])


def _affordable(train: Sequence[Example]) -> Sequence[Example]:
    characters = sum(min(len(text), _LONGEST_TEXT) for example in train for text in example.texts)
    return evenly(train, len(train) * _MOST_CHARACTERS // max(characters, _MOST_CHARACTERS))


def tfidf_logits(target: Categorical, train: Sequence[Example], scored: Sequence[Example]) -> np.ndarray:
    """[scored, labels], on no particular scale."""
    train = _affordable(train)
    learned, asked = _features(train, scored)
    with small_fits():
        fitted = Ridge().fit(learned, target.as_matrix(_labels(target, train), len(target.names)))
    return fitted.predict(asked).reshape(len(scored), -1)


def _tfidf_answers(target: Target, train: Sequence[Example], scored: Sequence[Example]) -> np.ndarray:
    train = _affordable(train)
    true, (learned, asked) = _labels(target, train), _features(train, scored)
    linear = OneVsRestClassifier(LinearSVC(random_state=0)) if isinstance(target, Categorical) else Ridge(alpha=0.3)
    if isinstance(target, Classes) and len(set(true)) < 2:
        linear = DummyClassifier()
    return linear.fit(learned, true).predict(asked)


def baseline_scores(target: Target, folds: Sequence[Fold]) -> Scores:
    true = _labels(target, [example for _, scored in folds for example in scored])
    # One answer serves all folds. Each fold's own would be the label that it happens to lack.
    known = true if len(folds) > 1 else _labels(target, folds[0][0])
    constant = DummyClassifier() if isinstance(target, Categorical) else DummyRegressor()
    with small_fits(), progress("Fitting the baselines", unit=" folds", leave=False, iterable=folds) as bar:
        answers = {
            "constant": constant.fit(known, known).predict(true),
            "tfidf": np.concatenate([_tfidf_answers(target, train, scored) for train, scored in bar]),
        }
    return {
        f"baseline_{kind}_{name}": target.measure(name, true, predicted)
        for kind, predicted in answers.items()
        for name in target.metrics
    }
