"""The four kinds of target. Each knows its labels in a table, its loss, its scores and its answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from bert_tf.inference.answerer import cross_entropy, log_sum_exp, sigmoid, softmax
from bert_tf.lazy import ops, tf
from bert_tf.tasks.classification.metrics import best_threshold, metric
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.training.objective import Objective, Tensor, Tensors, one_weight_each, softened_divergence
from bert_tf.weights.heads import ClassifierHead
from data_prep.datasets import table_labels
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import some
from data_prep.io.sources import Record
from data_prep.io.tables import Table
from data_prep.text.sequences import Features

Columns = dict[str, Sequence[Any]]


@dataclass(frozen=True)
class Target(ABC):
    """What a model predicts for each row.

    `logits` are [rows, outputs], unless a method says otherwise. `output` is the stored head's name for this kind of
    target.
    """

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
        """Returns a row's label as a person would read it."""
        return label if isinstance(label, tuple) else (label,)

    def true(self, batch: Tensors) -> Tensor:
        """Returns the true labels: [rows] for one class or one number, and [rows, outputs] for several."""
        return batch["label_ids"][:, 0]

    @abstractmethod
    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors: ...

    @abstractmethod
    def row_losses(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Computes `losses` in NumPy, as [rows], for the scores."""

    @property
    def objective(self) -> Objective:
        return Objective(one_weight_each, self.losses)

    @abstractmethod
    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor: ...

    def over_windows(self, outputs: Tensors, real: Tensor) -> Tensors:
        """Pools each output from [texts, windows, size] to [texts, size]. `real` [texts, windows] masks the padding."""
        weights = ops.cast(real, "float32")[:, :, None]
        count = ops.maximum(ops.sum(weights, axis=1), 1.0)
        return {name: ops.sum(values * weights, axis=1) / count for name, values in outputs.items()}

    def pooled(self, outputs: Features) -> Features:
        """Does the same as `over_windows` in NumPy, for one text: [windows, size] -> [size]."""
        return {name: values.mean(axis=0) for name, values in outputs.items()}

    def values(self, logits: np.ndarray) -> np.ndarray:
        """Returns the probabilities, or for regression the predicted numbers."""
        return logits

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        """Returns the predictions, in the form of `true`."""
        return self.values(logits)

    def measure(self, name: str, true: np.ndarray, predicted: np.ndarray) -> float:
        return metric(name, true, predicted)

    def mistake_sizes(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Returns how bad each row's answer is, or 0 where it is right."""
        return np.abs(self.predicted(logits) - true).reshape(len(true), -1).max(axis=1)

    def plain(self, answer: np.ndarray) -> Any:
        """Converts one row from the form of `true` to the Python value that `predict` gives."""
        return answer.tolist()

    def encoded(self, labels: Sequence[Any]) -> np.ndarray:
        """Converts the examples' labels to the form of `true`."""
        return np.array(labels, np.float64)

    def as_matrix(self, answers: np.ndarray, outputs: int) -> np.ndarray:
        """Converts from the form of `true` to [rows, outputs]."""
        return answers.reshape(len(answers), outputs).astype(np.float64)

    @abstractmethod
    def answer_columns(self, logits: np.ndarray) -> Columns:
        """Returns the columns that are added to a table of predictions."""

    @abstractmethod
    def answer(self, logits: np.ndarray) -> Record:
        """Returns the answer for one row, whose `logits` are [outputs]."""

    @abstractmethod
    def answers(self, logits: Tensor) -> Tensors:
        """Returns the answers for all rows, as ops in the serving graph."""


@dataclass(frozen=True)
class Categorical(Target):
    """The base of the targets whose answers are labels. With a `sure_threshold`, answers say whether they are sure."""

    sure_threshold: float | None = None
    gives_confidence: bool = False

    @abstractmethod
    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """Returns each row's probability that its whole answer is right."""

    @abstractmethod
    def log_loss(self, true: np.ndarray, logits: np.ndarray, smoothing: float) -> float:
        """Returns the mean cross-entropy with label smoothing, which moves that share to the wrong answers."""

    def is_right(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return (self.predicted(logits) == true).reshape(len(true), -1).all(axis=1)

    def is_sure(self, logits: np.ndarray) -> np.ndarray:
        return self.confidence(logits) > np.float32(self.sure_threshold)

    def _confidence_fields(self, confidence: Any) -> dict[str, Any]:
        """`confidence` may be a NumPy array or a tensor."""
        fields = {"confidence": confidence} if self.gives_confidence else {}
        if self.sure_threshold is not None:
            fields["is_sure"] = confidence > np.float32(self.sure_threshold)
        return fields

    def _plain_confidence_fields(self, logits: np.ndarray) -> Record:
        return {name: each.tolist() for name, each in self._confidence_fields(self.confidence(logits)).items()}

    def over_windows(self, outputs: Tensors, real: Tensor) -> Tensors:
        """The logits are pooled by log-mean-exp, a soft maximum, so that one confident window decides."""
        weights = ops.cast(real, "float32")[:, :, None]
        count = ops.maximum(ops.sum(weights, axis=1), 1.0)
        logits = ops.logsumexp(outputs["logits"] + (weights - 1) * 1e4, axis=1) - ops.log(count)
        return super().over_windows(outputs, real) | {"logits": logits}

    def pooled(self, outputs: Features) -> Features:
        logits = log_sum_exp(outputs["logits"], axis=0) - np.log(len(outputs["logits"]), dtype=np.float32)
        return super().pooled(outputs) | {"logits": logits}

    def _probability_columns(self, logits: np.ndarray) -> Columns:
        columns = self.values(logits).T.tolist()
        named = {f"probability_{name}": column for name, column in zip(self.names, columns, strict=True)}
        return self._plain_confidence_fields(logits) | named

    def likeliest_columns(self, logits: np.ndarray, count: int) -> Columns:
        """Returns columns for the `count` likeliest labels, for use where there are too many labels to show all."""
        values = self.values(logits)
        columns: Columns = {}
        for rank, places in enumerate(np.argsort(-values, axis=1, kind="stable")[:, :count].T, 1):
            columns[f"likeliest_{rank}"] = [self.names[at] for at in places]
            columns[f"likeliest_{rank}_probability"] = values[np.arange(len(values)), places].tolist()
        return columns

    @abstractmethod
    def balanced_objective(self, true: np.ndarray, power: float) -> Objective:
        """Gives the training rows' rarer classes more weight. At a `power` of 1, the classes are balanced."""

    def at_temperature(self, temperature: float) -> Self:
        """Returns the target that predicts the same labels from logits that are divided by the temperature."""
        return self


class Classes(Categorical):
    """One class for each row."""

    metrics = ("accuracy", "macro_f1", "matthews")

    def __str__(self) -> str:
        return f"{len(self.names)} classes ({some(list(self.names), 6)})"

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return table_labels.class_names(table_labels.label_cells(table, columns), self.names)

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": tf.nn.sparse_softmax_cross_entropy_with_logits(self.true(batch), outputs["logits"])}

    def row_losses(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return cross_entropy(logits, true)

    def encoded(self, labels: Sequence[Any]) -> np.ndarray:
        places = {name: at for at, name in enumerate(self.names)}
        return np.array([places[label] for label in labels])

    def as_matrix(self, answers: np.ndarray, outputs: int) -> np.ndarray:
        return (answers[:, None] == np.arange(outputs)).astype(np.float64)

    def class_weights(self, true: np.ndarray, power: float) -> np.ndarray:
        """Returns a weight for each class, scaled so that the mean over the rows is 1."""
        counts = np.bincount(true, minlength=len(self.names))
        weights = np.maximum(counts, 1) ** -float(power)
        return weights * len(true) / (weights @ counts)

    def balanced_objective(self, true: np.ndarray, power: float) -> Objective:
        weights = self.class_weights(true, power).astype(np.float32)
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

    def mistake_sizes(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """A mistake's size is the probability of the wrongly predicted class."""
        return self.values(logits).max(axis=1) * (self.predicted(logits) != true)

    def plain(self, answer: np.ndarray) -> Any:
        return self.names[answer] if self.names else int(answer)

    def answer_columns(self, logits: np.ndarray) -> Columns:
        labels = [self.names[index] for index in self.predicted(logits)]
        return {"predicted_label": labels, **self._probability_columns(logits)}

    def answer(self, logits: np.ndarray) -> Record:
        answer = {"label": self.names[logits.argmax()], "probabilities": self.values(logits).tolist()}
        return answer | self._plain_confidence_fields(logits)

    def answers(self, logits: Tensor) -> Tensors:
        probabilities = tf.nn.softmax(logits)
        answers = {"label": tf.gather(self.names, tf.argmax(logits, axis=1)), "probabilities": probabilities}
        return answers | self._confidence_fields(tf.reduce_max(probabilities, axis=1))


@dataclass(frozen=True)
class SeveralLabels(Categorical):
    """Any number of labels for each row. A label is given where its probability passes its threshold.

    With `needs_label`, the likeliest one is given where none does.
    """

    output: str = "sigmoid"
    thresholds: list[float] | None = None
    needs_label: bool = False
    metrics = ("micro_f1", "macro_f1")

    def __str__(self) -> str:
        return f"{len(self.names)} labels, any number a row ({some(list(self.names), 6)})"

    @property
    def blank(self) -> Any:
        return (0.0,) * len(self.names)

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        if all(table.find([name]) is not None for name in self.names):
            return table_labels.column_targets(table, self.names, binary=True)
        rows = table_labels.listed_labels(table, columns, separator)
        found = table_labels.class_names([cell for cells in rows for cell in cells], self.names)
        places = {name: at for at, name in enumerate(self.names)}
        row_of_each_label = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        grid = np.zeros((len(rows), len(self.names)), bool)
        grid[row_of_each_label, [places[name] for name in found]] = True
        # All rows share the same two float objects, which saves memory where there are many labels.
        return [tuple([1.0 if has_label else 0.0 for has_label in row]) for row in grid.tolist()]

    def true(self, batch: Tensors) -> Tensor:
        return batch["label_ids"]

    def shown(self, label: Any) -> tuple[str | float, ...]:
        return tuple(compress(self.names, label))

    def losses(self, batch: Tensors, outputs: Tensors, positive_weights: Any = 1.0) -> Tensors:
        each = tf.nn.weighted_cross_entropy_with_logits(self.true(batch), outputs["logits"], positive_weights)
        return {"loss": tf.reduce_mean(each, axis=1)}

    def row_losses(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return (np.logaddexp(0, logits) - true * logits).mean(axis=1)

    def balanced_objective(self, true: np.ndarray, power: float) -> Objective:
        shares = true.mean(axis=0).clip(1e-6)
        weights = (((1 - shares) / shares).clip(1) ** power).astype(np.float32)
        return Objective(one_weight_each, lambda batch, outputs: self.losses(batch, outputs, weights))

    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(theirs), own), axis=1)

    def values(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits).astype(np.float64)

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        given = self.values(logits) > np.array(self.thresholds or 0.5)
        if self.needs_label:
            is_likeliest = np.arange(logits.shape[-1]) == logits.argmax(axis=-1, keepdims=True)
            given |= is_likeliest & ~given.any(axis=-1, keepdims=True)
        return given

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        probabilities = self.values(logits)
        return np.where(self.predicted(logits), probabilities, 1 - probabilities).prod(axis=-1)

    def log_loss(self, true: np.ndarray, logits: np.ndarray, smoothing: float) -> float:
        wanted = np.abs(true - smoothing / logits.shape[1])
        return float(self.row_losses(wanted, logits).mean())

    def tuned(self, true: np.ndarray, logits: np.ndarray, for_each_label: bool) -> Self:
        """Returns a copy with the thresholds of the best F1 on these rows. A shared threshold needs far fewer rows."""
        if for_each_label:
            return replace(self, thresholds=list(map(best_threshold, true.T, self.values(logits).T)))
        return replace(self, thresholds=[best_threshold(true.ravel(), self.values(logits).ravel())] * len(self.names))

    def at_temperature(self, temperature: float) -> Self:
        if not self.thresholds:
            return self
        thresholds = np.clip(self.thresholds, 1e-12, 1 - 1e-12)
        return replace(self, thresholds=sigmoid(np.log(thresholds / (1 - thresholds)) / temperature).tolist())

    def plain(self, answer: np.ndarray) -> Any:
        return list(self.shown(answer))

    def mistake_sizes(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """A mistake's size is the probability of the row's most confident wrong decision."""
        return (np.abs(self.values(logits) - true) * (self.predicted(logits) != true)).max(axis=1)

    def answer_columns(self, logits: np.ndarray) -> Columns:
        labels = ["|".join(np.array(self.names, object)[given]) for given in self.predicted(logits)]
        return {"predicted_labels": labels, **self._probability_columns(logits)}

    def answer(self, logits: np.ndarray) -> Record:
        answer = {"labels": list(self.shown(self.predicted(logits))), "probabilities": self.values(logits).tolist()}
        return answer | self._plain_confidence_fields(logits)

    def answers(self, logits: Tensor) -> Tensors:
        probabilities = tf.sigmoid(logits)
        given = probabilities > (self.thresholds or 0.5)
        if self.needs_label:
            is_likeliest = tf.range(len(self.names)) == tf.argmax(logits, axis=1, output_type=tf.int32)[:, None]
            given |= is_likeliest & ~tf.reduce_any(given, axis=1, keepdims=True)
        confidence = tf.reduce_prod(tf.where(given, probabilities, 1 - probabilities), axis=1)
        answers = {"labels": tf.where(given, self.names, ""), "probabilities": probabilities}
        return answers | self._confidence_fields(confidence)


@dataclass(frozen=True)
class Numeric(Target):
    """The base of the regression targets. Their losses are in units of the training labels' standard `deviations`."""

    deviations: tuple[float, ...] = ()
    metrics = ("pearson", "spearman", "r2", "rmse", "mae")

    def squared_errors(self, found: Tensor, wanted: Tensor) -> Tensor:
        errors = found - wanted
        return tf.square(errors / np.array(self.deviations, np.float32) if self.deviations else errors)

    def row_losses(self, true: np.ndarray, logits: np.ndarray) -> np.ndarray:
        errors = (logits - true.reshape(logits.shape)) / np.array(self.deviations or 1, np.float32)
        return np.square(errors).mean(axis=1)

    def teacher_losses(self, theirs: Tensor, own: Tensor) -> Tensor:
        return tf.reduce_mean(self.squared_errors(own, theirs), axis=1)


@dataclass(frozen=True)
class Number(Numeric):
    """One number for each row. A published reranker may have a sigmoid as its `output`, or offer one beside it."""

    offers_sigmoid: bool = False

    def __str__(self) -> str:
        return "a number"

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return table_labels.targets_of(table_labels.label_cells(table, columns))

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": self.squared_errors(outputs["logits"][:, 0], self.true(batch))}

    def values(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits) if self.output else logits

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return self.values(logits)[:, 0]

    def answer_columns(self, logits: np.ndarray) -> Columns:
        return {"predicted_score": self.predicted(logits).tolist()}

    def answer(self, logits: np.ndarray) -> Record:
        probability = {"probability": float(sigmoid(logits)[0])} if self.offers_sigmoid else {}
        return {"score": float(self.values(logits)[0])} | probability

    def answers(self, logits: Tensor) -> Tensors:
        probability = {"probability": tf.sigmoid(logits)[:, 0]} if self.offers_sigmoid else {}
        return {"score": (tf.sigmoid(logits) if self.output else logits)[:, 0]} | probability


@dataclass(frozen=True)
class SeveralNumbers(Numeric):
    """A number for each row under each name."""

    output: str = "scores"

    def __str__(self) -> str:
        return f"{len(self.names)} numbers ({some(list(self.names), 6)})"

    @property
    def blank(self) -> Any:
        return (0.0,) * len(self.names)

    def labels_in(self, table: Table, columns: ColumnNames, separator: str | None = None) -> Sequence[Any]:
        return table_labels.column_targets(table, self.names, binary=False)

    def true(self, batch: Tensors) -> Tensor:
        return batch["label_ids"]

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"loss": tf.reduce_mean(self.squared_errors(outputs["logits"], self.true(batch)), axis=1)}

    def measure(self, name: str, true: np.ndarray, predicted: np.ndarray) -> float:
        return float(np.mean([metric(name, *pair) for pair in zip(true.T, predicted.T, strict=True)]))

    def answer_columns(self, logits: np.ndarray) -> Columns:
        return {f"predicted_{name}": column for name, column in zip(self.names, logits.T.tolist(), strict=True)}

    def answer(self, logits: np.ndarray) -> Record:
        return {"scores": logits.tolist()}

    def answers(self, logits: Tensor) -> Tensors:
        return {"scores": logits}


def target_of(head: ClassifierHead, settings: ClassifierSettings = ClassifierSettings()) -> Target:  # noqa: B008
    if not head.labels:
        return Number(output=head.output, deviations=head.deviations, offers_sigmoid=head.offers_sigmoid)
    if head.output == SeveralLabels.output:
        return SeveralLabels(
            head.labels,
            sure_threshold=settings.sure_threshold,
            gives_confidence=head.gives_vector,
            thresholds=settings.thresholds,
            needs_label=bool(settings.needs_label),
        )
    if head.output:
        return SeveralNumbers(head.labels, deviations=head.deviations)
    return Classes(head.labels, sure_threshold=settings.sure_threshold, gives_confidence=head.gives_vector)
