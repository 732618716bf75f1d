"""Scores two baselines on the model's rows: a constant answer, and TF-IDF with a linear model."""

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

Fold = tuple[Sequence[Example], Sequence[Example]]  # The rows to train on, and the rows to predict.

# These limits, in characters, keep a large table's baseline to seconds.
_MOST_CHARACTERS = 5_000_000
_LONGEST_TEXT = 10_000


def _features(train: Sequence[Example], scored: Sequence[Example]) -> tuple[scipy.sparse.csr_matrix, ...]:
    """Returns TF-IDF features for `train` and for `scored`.

    Each text column has its own word n-grams, and character n-grams for scripts without spaces.
    """
    blocks = [scipy.sparse.csr_matrix((len(train) + len(scored), 1))]
    for column in zip(*(example.texts for example in (*train, *scored)), strict=True):
        texts = [text[:_LONGEST_TEXT] for text in column]
        for analyzer, sizes in (("word", (1, 2)), ("char_wb", (2, 4))):
            vectorizer = TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, sublinear_tf=True)
            with contextlib.suppress(ValueError):  # The column has no words.
                train_features = vectorizer.fit_transform(texts[: len(train)])
                blocks.append(scipy.sparse.vstack([train_features, vectorizer.transform(texts[len(train) :])]))
    features = scipy.sparse.hstack(blocks, "csr")
    return features[: len(train)], features[len(train) :]


def _labels(target: Target, examples: Sequence[Example]) -> np.ndarray:
    return target.encoded([example.label for example in examples])


def _subsampled(train: Sequence[Example]) -> Sequence[Example]:
    """Returns an even sample of the rows that has about `_MOST_CHARACTERS` at most."""
    characters = sum(min(len(text), _LONGEST_TEXT) for example in train for text in example.texts)
    return evenly(train, len(train) * _MOST_CHARACTERS // max(characters, _MOST_CHARACTERS))


def tfidf_logits(target: Categorical, train: Sequence[Example], scored: Sequence[Example]) -> np.ndarray:
    """Returns a ridge regression's outputs as [scored, labels], on no particular scale."""
    train = _subsampled(train)
    train_features, scored_features = _features(train, scored)
    with small_fits():
        fitted = Ridge().fit(train_features, target.as_matrix(_labels(target, train), len(target.names)))
    return fitted.predict(scored_features).reshape(len(scored), -1)


def _tfidf_answers(target: Target, train: Sequence[Example], scored: Sequence[Example]) -> np.ndarray:
    train = _subsampled(train)
    true = _labels(target, train)
    train_features, scored_features = _features(train, scored)
    linear = OneVsRestClassifier(LinearSVC(random_state=0)) if isinstance(target, Categorical) else Ridge(alpha=0.3)
    if isinstance(target, Classes) and len(set(true)) < 2:
        linear = DummyClassifier()
    return linear.fit(train_features, true).predict(scored_features)


def baseline_scores(target: Target, folds: Sequence[Fold]) -> Scores:
    true = _labels(target, [example for _, scored in folds for example in scored])
    # One constant serves all folds. If each fold had its own, that would be the label that its held-out rows happen to
    # lack.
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
