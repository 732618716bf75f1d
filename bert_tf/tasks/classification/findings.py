"""Builds what a report shows of a classifier or a regression: mistakes, each label's scores, and charts."""

from collections import Counter

import numpy as np

from bert_tf.report.content import Chart, Confusion, Findings, LabelScores, Mistake, Mistakes, Section, Series
from bert_tf.tasks.classification.targets import Categorical, Classes, Target
from bert_tf.tasks.classification.word_weights import weighted_spans
from bert_tf.tasks.mistakes import most_confident, worst_rows
from bert_tf.tasks.overview import place_of
from bert_tf.tasks.reader import Split
from data_prep.io.console import rounded
from data_prep.text.sequences import Features

_MOST_DOTS = 500
_MOST_CHARTS = 6


def predicted_in(target: Target, outputs: Features) -> np.ndarray:
    """Returns the predictions. Rows that fitted the thresholds have cross-validated ones in `outputs`."""
    return outputs["predicted"] if "predicted" in outputs else target.predicted(outputs["logits"])


def label_scores(target: Categorical, outputs: Features) -> list[LabelScores]:
    from sklearn import metrics

    true, predicted = outputs["targets"], predicted_in(target, outputs)
    columns = metrics.precision_recall_fscore_support(true, predicted, labels=range(len(target.names)), zero_division=0)
    return [
        (label, float(p), float(r), float(f), int(n)) for label, p, r, f, n in zip(target.names, *columns, strict=True)
    ]


def _in_words(target: Target, answer: np.ndarray) -> str:
    """`answer` is one row, in the form of the target's `true`."""
    if isinstance(target, Classes):
        return target.names[answer]
    if isinstance(target, Categorical):
        return "\n".join(map(str, target.shown(answer))) or "(no label)"
    if target.names:
        return "\n".join(f"{name}: {value:.5g}" for name, value in zip(target.names, answer, strict=True))
    return f"{answer:.5g}"


def findings_of(target: Target, split: Split, outputs: Features) -> Findings:
    true, predicted = outputs["targets"], target.predicted(outputs["logits"])
    sizes = target.mistake_sizes(true, outputs["logits"])

    def describe(row: int) -> Mistake:
        example = split.examples[row]
        answers = _in_words(target, true[row]), _in_words(target, predicted[row])
        weights = weighted_spans(example, outputs["word_weights"][row]) if "word_weights" in outputs else ()
        return Mistake(place_of(split, row), list(example.texts), *answers, float(sizes[row]), weights=weights)

    if not isinstance(target, Categorical):
        summary = f"Half of the {len(true):,} examples are off by no more than {rounded(np.median(sizes))}."
        return Findings(Mistakes("Largest errors", summary, "Error", list(map(describe, worst_rows(sizes)))))
    confusion = confusion_of(target.names, true, predicted) if isinstance(target, Classes) else None
    return Findings(most_confident(sizes, "examples", describe), label_scores(target, outputs), confusion)


def confusion_of(labels: tuple[str, ...], true: np.ndarray, predicted: np.ndarray) -> Confusion:
    """`true` and `predicted` hold each row's class, as an index into `labels`."""
    names = np.array(labels, object)
    return Confusion(labels, Counter(zip(names[true], names[predicted], strict=True)))


def predicted_against_true(target: Target, outputs: Features) -> Section:
    """Returns scatter plots for a regression, one for each of its first few outputs."""
    count = len(outputs["targets"])
    rows = np.linspace(0, count - 1, min(count, _MOST_DOTS)).astype(int)
    true = outputs["targets"].reshape(count, -1)[rows]
    predicted = target.predicted(outputs["logits"]).reshape(count, -1)[rows]
    charts = []
    for column, name in enumerate(target.names[:_MOST_CHARTS] or ["The number"]):
        xs, ys = true[:, column].tolist(), predicted[:, column].tolist()
        dots = Series("examples", list(zip(xs, ys, strict=True)), "dots")
        diagonal = Series("no error", [(min(xs), min(xs)), (max(xs), max(xs))], "guide")
        charts.append(Chart(name, "true", "predicted", [dots, diagonal]))
    text = "Each dot is an example." if len(rows) == count else f"The dots are {len(rows):,} of the {count:,} examples."
    return Section("Predicted against true", text, charts)
