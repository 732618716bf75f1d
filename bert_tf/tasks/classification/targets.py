"""The four kinds of target. Each knows its labels in a table, its loss, its scores and its answers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bert_tf.lazy import ops, tf
from bert_tf.serving.answerer import log_sum_exp, softmax
from bert_tf.tasks.classification.metrics import best_threshold, metric
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.training.objective import Objective, Tensor, Tensors, one_weight_each, softened_divergence
from bert_tf.weights.heads import ClassifierHead
from data_prep.datasets import user_data
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError, some
from data_prep.io.sources import Record
from data_prep.io.tables import Table

Columns = dict[str, Sequence[Any]]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


@dataclass(frozen=True)
class Target(ABC):
    """`logits` are [rows, outputs] everywhere. `output` is what the stored head calls this kind."""

    names: tuple[str, ...] = ()
    output: str = ""
    metrics: ClassVar[tuple[str, ...]]

    @property
    def blank(self) -> Any:
        """The label of a row that has none."""
        return None

    @abstractmethod
    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]: ...

    def shown(self, label: Any) -> tuple[str | float, ...]:
        """A row's label as a person would read it."""
        return label if isinstance(label, tuple) else (label,)

    def true(self, batch: Tensors) -> Tensor:
        return batch["label_ids"][:, 0]

    @abstractmethod
    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors: ...

    @property
    def objective(self) -> Objective:
        return Objective(one_weight_each, self.losses)

    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor:
        return tf.reduce_mean(tf.square(own - theirs), axis=1)

    def over_windows(self, logits: Tensor, real: Tensor) -> Tensor:
        """[texts, windows, outputs] -> [texts, outputs], from the windows that `real` [texts, windows] marks."""
        weights = ops.cast(real, "float32")[:, :, None]
        return self._pooled(logits, weights, ops.maximum(ops.sum(weights, axis=1), 1.0))

    def _pooled(self, logits: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        return ops.sum(logits * weights, axis=1) / count

    def pooled(self, logits: np.ndarray) -> np.ndarray:
        """As `over_windows`, for one text: [windows, outputs] -> [outputs]"""
        return logits.mean(axis=0)

    def values(self, logits: np.ndarray) -> np.ndarray:
        """The probabilities, or the numbers themselves."""
        return logits

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        """In the form of `true`."""
        return self.values(logits)

    def measure(self, name: str, true: np.ndarray, logits: np.ndarray) -> float:
        return metric(name, true, self.predicted(logits))

    @abstractmethod
    def answer_columns(self, logits: np.ndarray) -> Columns:
        """What a table of predictions gains."""

    @abstractmethod
    def answer(self, logits: np.ndarray) -> Record:
        """From one row's logits."""

    @abstractmethod
    def answers(self, logits: Tensor) -> Tensors:
        """The same for all rows, in the serving graph."""


@dataclass(frozen=True)
class Categorical(Target):
    """The two kinds whose answers are labels. With a `sure_threshold`, answers say whether they are sure."""

    sure_threshold: float | None = None

    @abstractmethod
    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """[rows]: the probability that the whole answer is right."""

    @abstractmethod
    def log_loss(self, true: np.ndarray, logits: np.ndarray, smoothing: float) -> float:
        """The mean cross-entropy, where that share of each row's label is moved to the wrong answers."""

    def is_right(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return (self.predicted(logits) == true).reshape(len(true), -1).all(axis=1)

    def is_sure(self, logits: np.ndarray) -> np.ndarray:
        return self.confidence(logits) > np.float32(self.sure_threshold)

    def _sureness(self, logits: np.ndarray) -> Record:
        return {} if self.sure_threshold is None else {"is_sure": self.is_sure(logits).tolist()}

    def _sureness_in_graph(self, confidence: Tensor) -> Tensors:
        return {} if self.sure_threshold is None else {"is_sure": confidence > self.sure_threshold}

    def _pooled(self, logits: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        """A soft maximum, so that one sure window decides."""
        return ops.logsumexp(logits + (weights - 1) * 1e4, axis=1) - ops.log(count)

    def pooled(self, logits: np.ndarray) -> np.ndarray:
        return log_sum_exp(logits, axis=0) - np.log(len(logits), dtype=np.float32)

    def _probability_columns(self, logits: np.ndarray) -> Columns:
        columns = self.values(logits).T.tolist()
        named = {f"probability_{name}": column for name, column in zip(self.names, columns, strict=True)}
        return self._sureness(logits) | named

    @abstractmethod
    def balanced_objective(self, labels: Sequence[Any]) -> Objective:
        """Weighs each class against how common it is among the training `labels`."""

    @abstractmethod
    def wrong_confidence(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """[rows]: the probability of the row's surest wrong answer, or 0 where it is right."""


class Classes(Categorical):
    """One class for each row."""

    metrics = ("accuracy", "macro_f1", "matthews")

    def __str__(self) -> str:
        return f"{len(self.names)} classes ({some(list(self.names), 6)})"

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return user_data.class_names(user_data.label_cells(table, columns), self.names)

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": tf.nn.sparse_softmax_cross_entropy_with_logits(self.true(batch), outputs["logits"])}

    def balanced_objective(self, labels: Sequence[Any]) -> Objective:
        by_name = Counter(labels)
        counts = np.array([by_name[name] for name in self.names])
        weights = (counts.sum() / len(counts) / np.maximum(counts, 1)).astype(np.float32)
        return Objective(lambda batch: {"loss": tf.gather(weights, self.true(batch))}, self.losses)

    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor:
        return softened_divergence({"logits": theirs}, {"logits": own})

    def values(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        return self.values(logits).max(axis=-1)

    def log_loss(self, true: np.ndarray, logits: np.ndarray, smoothing: float) -> float:
        losses = log_sum_exp(logits)[:, None] - logits
        own = losses[np.arange(len(true)), true]
        others = (losses.sum(axis=1) - own) / (logits.shape[1] - 1)
        return float(np.mean((1 - smoothing) * own + smoothing * others))

    def wrong_confidence(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return self.values(logits).max(axis=1) * (self.predicted(logits) != true)

    def answer_columns(self, logits: np.ndarray) -> Columns:
        labels = [self.names[index] for index in self.predicted(logits)]
        return {"predicted_label": labels, **self._probability_columns(logits)}

    def answer(self, logits: np.ndarray) -> Record:
        answer = {"label": self.names[logits.argmax()], "probabilities": self.values(logits).tolist()}
        return answer | self._sureness(logits)

    def answers(self, logits: Tensor) -> Tensors:
        probabilities = tf.nn.softmax(logits)
        answers = {"label": tf.gather(self.names, tf.argmax(logits, axis=1)), "probabilities": probabilities}
        return answers | self._sureness_in_graph(tf.reduce_max(probabilities, axis=1))


@dataclass(frozen=True)
class SeveralLabels(Categorical):
    """Any number of labels for each row. A label is given where its probability passes its threshold."""

    output: str = "sigmoid"
    thresholds: list[float] | None = None
    metrics = ("micro_f1", "macro_f1")

    def __str__(self) -> str:
        return f"{len(self.names)} labels, any number a row ({some(list(self.names), 6)})"

    @property
    def blank(self) -> Any:
        return (0.0,) * len(self.names)

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        if all(table.find([name]) is not None for name in self.names):
            return user_data.column_targets(table, self.names, binary=True)
        rows = (
            user_data.class_names(cells, self.names) for cells in user_data.listed_labels(table, columns, separator)
        )
        return [tuple(float(name in row) for name in self.names) for row in rows]

    def true(self, batch: Tensors) -> Tensor:
        return batch["label_ids"]

    def shown(self, label: Any) -> tuple[str | float, ...]:
        return tuple(name for name, given in zip(self.names, label, strict=True) if given)

    def losses(self, batch: Tensors, outputs: Tensors, positive_weights: Any = 1.0) -> Tensors:
        each = tf.nn.weighted_cross_entropy_with_logits(self.true(batch), outputs["logits"], positive_weights)
        return {"loss": tf.reduce_mean(each, axis=1)}

    def balanced_objective(self, labels: Sequence[Any]) -> Objective:
        shares = np.mean(labels, axis=0).clip(1e-6)
        weights = ((1 - shares) / shares).clip(1).astype(np.float32)
        return Objective(one_weight_each, lambda batch, outputs: self.losses(batch, outputs, weights))

    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(theirs), own), axis=1)

    def values(self, logits: np.ndarray) -> np.ndarray:
        return _sigmoid(logits).astype(np.float64)

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return self.values(logits) > np.array(self.thresholds or 0.5)

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        probabilities = self.values(logits)
        return np.where(self.predicted(logits), probabilities, 1 - probabilities).prod(axis=-1)

    def log_loss(self, true: np.ndarray, logits: np.ndarray, smoothing: float) -> float:
        wanted = np.abs(true - smoothing / logits.shape[1])
        return float(np.mean(np.logaddexp(0, logits) - wanted * logits))

    def tuned(self, true: np.ndarray, logits: np.ndarray) -> "SeveralLabels":
        """With each label's threshold of the best F1 on these rows."""
        return replace(self, thresholds=list(map(best_threshold, true.T, self.values(logits).T)))

    def wrong_confidence(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return (np.abs(self.values(logits) - true) * (self.predicted(logits) != true)).max(axis=1)

    def answer_columns(self, logits: np.ndarray) -> Columns:
        labels = ["|".join(np.array(self.names, object)[given]) for given in self.predicted(logits)]
        return {"predicted_labels": labels, **self._probability_columns(logits)}

    def answer(self, logits: np.ndarray) -> Record:
        answer = {"labels": list(self.shown(self.predicted(logits))), "probabilities": self.values(logits).tolist()}
        return answer | self._sureness(logits)

    def answers(self, logits: Tensor) -> Tensors:
        probabilities = tf.sigmoid(logits)
        given = probabilities > (self.thresholds or 0.5)
        confidence = tf.reduce_prod(tf.where(given, probabilities, 1 - probabilities), axis=1)
        answers = {"labels": tf.where(given, self.names, ""), "probabilities": probabilities}
        return answers | self._sureness_in_graph(confidence)


@dataclass(frozen=True)
class Number(Target):
    """One number for each row. A published reranker may have a sigmoid as its `output`, or offer one beside it."""

    offers_sigmoid: bool = False
    metrics = ("pearson", "spearman")

    def __str__(self) -> str:
        return "a number"

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return user_data.targets_of(user_data.label_cells(table, columns))

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": tf.square(outputs["logits"][:, 0] - self.true(batch))}

    def values(self, logits: np.ndarray) -> np.ndarray:
        return _sigmoid(logits) if self.output else logits

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return self.values(logits)[:, 0]

    def answer_columns(self, logits: np.ndarray) -> Columns:
        return {"predicted_score": self.predicted(logits).tolist()}

    def answer(self, logits: np.ndarray) -> Record:
        beside = {"probability": float(_sigmoid(logits)[0])} if self.offers_sigmoid else {}
        return {"score": float(self.values(logits)[0])} | beside

    def answers(self, logits: Tensor) -> Tensors:
        beside = {"probability": tf.sigmoid(logits)[:, 0]} if self.offers_sigmoid else {}
        return {"score": (tf.sigmoid(logits) if self.output else logits)[:, 0]} | beside


@dataclass(frozen=True)
class SeveralNumbers(Target):
    """A number for each row under each name."""

    output: str = "scores"
    metrics = Number.metrics

    def __str__(self) -> str:
        return f"{len(self.names)} numbers ({some(list(self.names), 6)})"

    @property
    def blank(self) -> Any:
        return (0.0,) * len(self.names)

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return user_data.column_targets(table, self.names, binary=False)

    def true(self, batch: Tensors) -> Tensor:
        return batch["label_ids"]

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": tf.reduce_mean(tf.square(outputs["logits"] - self.true(batch)), axis=1)}

    def measure(self, name: str, true: np.ndarray, logits: np.ndarray) -> float:
        return float(np.mean([metric(name, *pair) for pair in zip(true.T, logits.T, strict=True)]))

    def answer_columns(self, logits: np.ndarray) -> Columns:
        return {f"predicted_{name}": column for name, column in zip(self.names, logits.T.tolist(), strict=True)}

    def answer(self, logits: np.ndarray) -> Record:
        return {"scores": logits.tolist()}

    def answers(self, logits: Tensor) -> Tensors:
        return {"scores": logits}


def target_of(head: ClassifierHead, settings: ClassifierSettings = ClassifierSettings()) -> Target:  # noqa: B008
    if not head.labels:
        return Number(output=head.output, offers_sigmoid=head.offers_sigmoid)
    if head.output == SeveralLabels.output:
        return SeveralLabels(head.labels, sure_threshold=settings.sure_threshold, thresholds=settings.thresholds)
    return SeveralNumbers(head.labels) if head.output else Classes(head.labels, sure_threshold=settings.sure_threshold)


def learn_target(table: Table, columns: ColumnNames, options: ClassificationOptions) -> Target:
    """What the training rows' labels are."""
    if options.multi_label and options.regression:
        raise InputError("`multi_label` contradicts `regression`. Use one of the two.")
    if len(several := tuple(user_data.label_columns(table, columns))) > 1:
        if not (options.multi_label or options.regression):
            raise InputError("`label_column` names several columns. Add `multi_label` for 0 and 1, or `regression`.")
        return SeveralLabels(several) if options.multi_label else SeveralNumbers(several)
    if options.multi_label:
        cells = [cell for row in user_data.listed_labels(table, columns, options.label_separator) for cell in row]
        if not cells:
            raise InputError(f"{table.source.name}: no row has a label. Check `label_column`.")
        lists = [
            cell for _, cell in table.column(table.require(columns.label_column or "label")) if isinstance(cell, list)
        ]
        if options.label_separator is None and not lists:
            user_data.check_labels_are_parted(cells)
        user_data.warn_of_missing_labels(cells, can_skip=False)
        return SeveralLabels(user_data.classes_of(cells, table.source.name))
    if options.label_separator:
        raise InputError("`label_separator` needs `multi_label`.")
    cells = user_data.label_cells(table, columns)
    if options.multi_label is None and options.regression is None:
        user_data.check_labels_are_single(cells)
    if options.regression or (options.regression is None and user_data.looks_like_regression(cells)):
        return Number()
    user_data.warn_of_missing_labels(cells)
    return Classes(user_data.classes_of(cells, table.source.name))
