"""`fine_tune` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bert_tf.api import fine_tune
from bert_tf.arguments import Model
from bert_tf.predictor import Predictor
from data_prep.datasets.cells import class_key
from data_prep.io.console import InputError, warn
from data_prep.io.sources import Record

_NEED_HELD_OUT_ROWS = "calibrate", "min_precision", "keep_best", "learning_rates", "tune_thresholds"


def _rows(texts: Any) -> list[Record]:
    table = np.asarray(texts, dtype=object)
    if table.ndim == 0 or table.ndim > 2 or table.shape[1:] not in ((), (1,), (2,)):
        raise InputError("X must be a list of texts, or a table with one column of texts, or with two for pairs.")
    return [dict(zip(("text", "text_pair"), row, strict=False)) for row in table.reshape(len(table), -1).tolist()]


def _class_names(classes: np.ndarray) -> list[str]:
    """Names the classes as they are spelled, since the head learns from the names.

    If one is blank, or the table reader would merge two, all are named by their indices instead.
    """
    names = [str(each).strip() for each in classes.tolist()]
    are_distinct = all(names) and len(set(map(class_key, names))) == len(names)
    if are_distinct:
        return names
    warn(f"Some labels are blank, or differ only in case or spacing. Each stays a class: {classes.tolist()[:10]}.")
    return [str(at) for at in range(len(names))]


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier for `cross_val_score`, `GridSearchCV` and pipelines. Labels come back as they went in.

    It trains on every row and is quiet, unless the options say otherwise.

    Args:
        model: Anything that `fine_tune` starts from.
        options: Any option of `fine_tune`. Each is a parameter that a search can vary.

    Attributes:
        classes_: The labels, in the order of `predict_proba`.
        predictor_: The trained `Predictor`, to save or export.

    Example:
        classifier = TextClassifier("sentence-transformers/all-MiniLM-L6-v2")
        cross_val_score(classifier, texts, labels, cv=4)
    """

    predictor_: Predictor
    __module__ = "bert_tf"  # Pickles store the module's name, so it must be the public one.

    def __init__(self, model: Model | None = None, **options: Any) -> None:
        self.model, self.options = model, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"model": self.model, **self.options}

    def set_params(self, **params: Any) -> Self:
        self.model = params.pop("model", self.model)
        self.options = self.options | params
        return self

    def __repr__(self) -> str:
        return f"TextClassifier({', '.join(f'{name}={value!r}' for name, value in self.get_params().items())})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def fit(self, X: Any, y: Any) -> Self:
        """`X` holds texts. `y` has a label for each text, or for multi-label data a row of 0 and 1."""
        check_consistent_length(X, y)
        rows = _rows(X)
        kind = type_of_target(y, "y")
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        if self.__sklearn_is_fitted__():  # A fit that fails must not leave the earlier model under new classes.
            del self.predictor_
        self.has_several_ = kind == "multilabel-indicator"
        if self.has_several_:
            self.classes_ = np.arange(y.shape[1])
            self._dtype = y.dtype
            names = [f"LABEL_{at}" for at in self.classes_]
            labels = [dict(zip(names, row, strict=True)) for row in y.astype(int).tolist()]
        elif kind in ("binary", "multiclass"):
            self.classes_, indices = np.unique(y.ravel(), return_inverse=True)
            names = _class_names(self.classes_)
            labels = [{"label": names[at]} for at in indices]
        else:
            raise InputError(f"Unknown label type: y is {kind}, but a classifier needs classes.")
        restarts = self.options.get("num_restarts") or 1
        needs_held_out_rows = any(map(self.options.get, _NEED_HELD_OUT_ROWS)) or restarts > 1
        defaults = {"verbose": False, "eval_fraction": None if needs_held_out_rows else 0}
        fixed = {
            "regression": False,
            "multi_label": self.has_several_,
            "label_column": list(labels[0]),
            "keep_labels": names,  # A name such as N/A is a real class here, and not a missing label.
        }
        train = [row | label for row, label in zip(rows, labels, strict=True)]
        options: dict[str, Any] = defaults | self.options | fixed
        self.predictor_ = fine_tune(self.model, train, **options)
        learned = [class_key(label) for label in self.predictor_.labels]
        self._columns = [learned.index(class_key(name)) for name in names]
        return self

    def _answers(self, X: Any) -> list[Record]:
        check_is_fitted(self)
        return self.predictor_.predict(_rows(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probabilities, [texts, classes], in the order of `classes_`."""
        probabilities = np.array([answer["probabilities"] for answer in self._answers(X)])[:, self._columns]
        return probabilities if self.has_several_ else probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Returns the labels, in the form and the type of `y`."""
        check_is_fitted(self)
        if not self.has_several_:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        names = [self.predictor_.labels[at] for at in self._columns]
        return np.array([[name in answer["labels"] for name in names] for answer in self._answers(X)], self._dtype)
