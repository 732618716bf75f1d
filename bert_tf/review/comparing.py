"""`compare` tests whether a second model is significantly better than a first."""

import os
from typing import Any

import numpy as np

from bert_tf.arguments import Model, TableOptions
from bert_tf.engines.results import results_folder
from bert_tf.keywords import keywords_of
from bert_tf.report.content import MISTAKES_SHOWN, Chart, Listing, Report, Section, Series
from bert_tf.review.paired_tests import PairedTest, paired_test, tallies_of
from bert_tf.review.rows import as_predictor, format_answer, knows_trained_rows, rereadable, text_in, write_rows
from bert_tf.tasks.grades import Grades
from data_prep.io.console import InputError, counted, note, only_progress, warn
from data_prep.io.sources import Record
from data_prep.options import Data, Path, Verbosity, output

_ROWS = "compare.csv"
_PAGE = "compare.html"
_FILES = _ROWS, _PAGE
# In regression, a row is fixed or broken if its error changes by more than this many standard deviations of the labels.
_CLEAR_CHANGE = 0.5
_VERDICTS = {
    "better": "The second model is better.",
    "worse": "The second model is worse.",
    "as good": "The two models are within a point of each other.",
    "too few rows to tell": "There are too few rows to tell which model is better.",
}
_SHOWN = ("first", "second", "difference", "low", "high", "p_value")


class CompareOptions(TableOptions):
    """Results"""

    output_dir: Path = output(f"A folder for {_ROWS}, with the rows that changed, and for {_PAGE}.")


class CompareArguments(CompareOptions, Verbosity, kw_only=False):
    first: Model
    second: Model
    table: Data


def _have_same_labels(first: Grades, second: Grades) -> bool:
    """Whether both models read the same rows and labels from the table.

    Each looks for the columns that it was trained on, and may spell the labels in its own way.
    """
    if [row["row"] for row in first.rows] != [row["row"] for row in second.rows]:
        return False
    if first.kind == "numbers":
        numbers = [[np.sort(row["label"], None).tolist() for row in each.rows] for each in (first, second)]
        return numbers[0] == numbers[1]
    if first.kind not in ("class", "labels"):
        return True
    first_labels, second_labels = ([str(row["label"]) for row in each.rows] for each in (first, second))
    # The two spellings must map one to one.
    return len(set(zip(first_labels, second_labels, strict=True))) == len(set(first_labels)) == len(set(second_labels))


def _on_new_rows(first: Grades, second: Grades) -> tuple[Grades, Grades]:
    """Drops the rows that either model was trained on, since they would flatter it, unless too few would remain."""
    if not (knows_trained_rows(first) and knows_trained_rows(second)):
        warn("A model does not record its training rows. If it has learned from these, they flatter it.")
    pairs = list(zip(first.rows, second.rows, strict=True))
    new = [pair for pair in pairs if not any(row["is_trained_on"] for row in pair)]
    if len(new) < 2:
        warn("A model has learned from these rows, so this does not show which is better on new ones.")
        return first, second
    if len(new) < len(pairs):
        note(f"Leaving out {counted(len(pairs) - len(new), 'row')} that a model was trained on.")
    return first._replace(rows=[row for row, _ in new]), second._replace(rows=[row for _, row in new])


def _graded(first: Model, second: Model, table: Data, options: dict[str, Any]) -> tuple[Grades, Grades]:
    models = as_predictor(first), as_predictor(second)
    if models[0].task != models[1].task:
        raise InputError(f"The first model is for {models[0].task}, but the second for {models[1].task}.")
    before = models[0].grade(table, **options)
    with only_progress():
        after = models[1].grade(table, **options)
    if before.kind != after.kind:
        raise InputError(f"The first model's kind of answer is {before.kind}, but the second's is {after.kind}.")
    if not _have_same_labels(before, after):
        raise InputError("The two models read different labels from this table. Name one column with `label_column`.")
    if len(before.rows) < 2:
        raise InputError("Comparing needs two rows or more.")
    return _on_new_rows(before, after)


def _row_errors(grades: Grades) -> np.ndarray:
    """Returns each regression row's root mean squared error, in standard deviations of the labels, [rows]."""
    tallies, _ = tallies_of(grades)
    squared_errors, _, _ = np.split(tallies, 3, axis=1)
    return np.sqrt(squared_errors.mean(axis=1))


def _changes(first: Grades, second: Grades) -> np.ndarray:
    """Returns 1 where the second model fixed a row, -1 where it broke one, and 0 elsewhere, [rows]."""
    if first.kind != "numbers":
        was_right, is_right = (np.array([row["credit"] == 1 for row in each.rows]) for each in (first, second))
        return is_right.astype(int) - was_right
    before, after = _row_errors(first), _row_errors(second)
    return np.sign(before - after) * (np.abs(before - after) > _CLEAR_CHANGE)


def sentences_of(result: Record) -> list[str]:
    name = {"f1": "F1", "micro_f1": "micro F1", "r2": "R²", "mrr": "MRR"}.get(result["metric"], result["metric"])
    p_value = "p < 0.001" if result["p_value"] < 0.001 else f"p = {result['p_value']:.3f}"
    return [
        f"On {result['rows']:,} rows, the {name} goes from {result['first']:.3f} to {result['second']:.3f}.",
        f"The difference is {result['difference']:+.3f}, with a 95% interval of {result['low']:+.3f} to "
        f"{result['high']:+.3f} ({p_value}).",
        f"The second model fixes {counted(len(result['fixed']), 'row')}, and breaks {len(result['broken']):,}.",
        _VERDICTS[result["verdict"]],
    ]


def _chart(test: PairedTest) -> Section:
    shares = np.linspace(0.002, 0.998, 100)
    curve = Series("resamples", list(zip(np.quantile(test.resampled, shares).tolist(), shares.tolist(), strict=True)))
    zero_line = Series("no difference", [(0.0, 0.0), (0.0, 1.0)], "guide")
    chart = Chart("The second model's lead", "lead", "share of resamples below it", [curve, zero_line])
    return Section("How sure the difference is", "The rows were drawn again many times, with replacement.", [chart])


def _write(folder: str, first: Grades, second: Grades, changes: np.ndarray, test: PairedTest, result: Record) -> None:
    from bert_tf.report.page import write_page  # In the light install, Jinja is only an extra.

    changed_rows = {"broken": np.flatnonzero(changes < 0).tolist(), "fixed": np.flatnonzero(changes > 0).tolist()}

    def answers(at: int) -> list[str]:
        return [format_answer(each.rows[at], each.rows[at]["predicted"]) for each in (first, second)]

    def line(at: int) -> list[str]:
        row = second.rows[at]
        return [row["place"], text_in(row), format_answer(row, row["label"]), *answers(at)]

    changed = [(name, at) for name, indices in changed_rows.items() for at in indices]
    added = {
        "change": [name for name, _ in changed],
        "first": [answers(at)[0] for _, at in changed],
        "second": [answers(at)[1] for _, at in changed],
    }
    write_rows(os.path.join(folder, _ROWS), [second.rows[at] for _, at in changed], added)
    note(f"Wrote {os.path.join(folder, _ROWS)}.")
    header = "Where", "Text", "Label", "First", "Second"
    report = Report(
        title="Two models compared",
        verdict=sentences_of(result),
        scores={name: result[name] for name in _SHOWN},
        sections=[_chart(test)],
        listings=[
            Listing(f"{name.title()} rows", f"{_ROWS} has all.", header, list(map(line, indices[:MISTAKES_SHOWN])))
            for name, indices in changed_rows.items()
        ],
    )
    write_page(folder, report, _PAGE)


@keywords_of(CompareArguments, eval_file="table")
def compare(first: Model, second: Model, table: Data, **options: Any) -> Record:
    """Scores two models on the same rows, and tests their difference.

    The result has the `metric`, the `first` and the `second` score, and the count of `rows`. The `difference` is the
    second minus the first, with a 95% interval from `low` to `high`, and a `p_value`. `fixed` and `broken` list rows.
    The `verdict` on the second is "better", "worse", "as good" or "too few rows to tell".

    Args:
        first: Anything that `load` opens or returns, such as the model in use.
        second: Another model in the same forms, such as the successor of the first.
        table: Labelled rows: a path, a data frame, or any iterable of dicts.

    Example:
        bert_tf.compare("old", "new", "test.csv")["verdict"]
    """
    settings = CompareOptions(**options)
    with results_folder(settings.output_dir, _FILES, [table]):
        before, after = _graded(first, second, rereadable(table), settings.given(*TableOptions.declared()))
        first_tallies, _ = tallies_of(before)
        second_tallies, score = tallies_of(after)
        test = paired_test(first_tallies, second_tallies, score)
        changes = _changes(before, after)
        result = {
            "metric": before.metric,
            "first": test.first,
            "second": test.second,
            "difference": test.second - test.first,
            "low": test.low,
            "high": test.high,
            "p_value": test.p_value,
            "verdict": test.verdict,
            "rows": test.rows,
            "fixed": [before.rows[at]["row"] for at in np.flatnonzero(changes > 0)],
            "broken": [before.rows[at]["row"] for at in np.flatnonzero(changes < 0)],
        }
        if settings.output_dir:
            _write(settings.output_dir, before, after, changes, test, result)
    return result
