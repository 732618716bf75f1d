"""`audit` finds the labels of a table that are likely to be wrong."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.api import cross_validate
from bert_tf.arguments import AnyTask, Model, TableOptions
from bert_tf.engines.results import results_folder
from bert_tf.keywords import Sections, keywords_of
from bert_tf.predictor import Predictor
from bert_tf.report.content import MISTAKES_SHOWN, Chart, Confusion, Findings, Listing, Report, Section, Series
from bert_tf.review.label_errors import conflicting_copies, confused_classes, scores_and_suspects
from bert_tf.review.rows import as_predictor, format_answer, knows_trained_rows, rereadable, text_in, write_rows
from bert_tf.tasks.grades import Grades
from data_prep.io.console import InputError, counted, each_message_once, note, some, warn
from data_prep.io.sources import Record
from data_prep.io.table_writing import write_table
from data_prep.options import Data, Path, Verbosity, output, text

_TASKS = ("classification", "entities")
_ROWS = "audit.csv"
_COPIES = "copies.csv"
_CONFUSED = "confused.csv"
_PAGE = "audit.html"
_FILES = _ROWS, _COPIES, _CONFUSED, _PAGE
_CURVE_POINTS = 200
_MOST_TRAINED_SHARE = 0.05  # This is above 0 because most new tables repeat a few of the training texts.


class AuditOptions(AnyTask):
    """Audit"""

    task: str | None = text(
        None, "What the table is for. Default: entities for a tagger, otherwise classification.", _TASKS
    )
    output_dir: Path = output(f"The folder that gets {', '.join(_FILES)}.")

    @classmethod
    def sections(cls) -> Sections:
        """Shows only the most useful training options in the help, although all are accepted."""
        declared = cls.declared()
        groups = {
            "Audit": ["task", "output_dir"],
            "Your table": [*TableOptions.declared(), "multi_label", "regression"],
            "Cross-validation, which also takes fine-tuning's other options": [
                "max_seq_length",
                "num_train_epochs",
                "learning_rate",
                "precision",
            ],
        }
        return {title: {name: declared[name] for name in names} for title, names in groups.items()}


class AuditArguments(AuditOptions, Verbosity, kw_only=False):
    model: Model
    table: Data


class Audit(list[Record]):
    """A dict for each row, with the likeliest wrong label first.

    Attributes:
        copies: For each text that has different labels in different rows, those rows.
        confused: The pairs of classes that the data cannot tell apart. Each has its `first` and `second` class, the
            number of `rows` in the two, and how many of those were `swapped`, or predicted as the other class.
    """

    copies: list[list[int]]
    confused: list[Record]


def _grades_without_training(model: Predictor, table: Data, options: dict[str, Any]) -> Grades | None:
    """Grades the table with the model as it is, or returns None if it must be cross-validated instead.

    A model must have the table's labels, and have been trained on few or none of its rows. An export cannot be
    trained, so it always grades the table as it is.
    """
    training_options = options.keys() - TableOptions.declared().keys()
    if model.is_export:
        if training_options:
            raise InputError(f"`{min(training_options)}` is for cross-validation, which needs a model folder.")
        return model.grade(table, **options)
    if not training_options:
        with contextlib.suppress(InputError):  # If the table itself is at fault, training says so too.
            grades = model.grade(table, **options)
            has_all_labels = len(grades.labels) == len(model.labels)
            if has_all_labels and _count_trained_rows(grades) <= _MOST_TRAINED_SHARE * len(grades.rows):
                return grades
    return None


def _count_trained_rows(grades: Grades) -> int:
    return sum(bool(row["is_trained_on"]) for row in grades.rows)


def _grades(model: Model, table: Data, task: str | None, options: dict[str, Any]) -> Grades:
    loaded = as_predictor(model)
    task = task or (loaded.task if loaded.task in _TASKS else _TASKS[0])
    if loaded.task == task and (grades := _grades_without_training(loaded, table, options)):
        note("The model has these labels already, so it judges the rows as it is.")
        if not knows_trained_rows(grades):
            warn("It does not record its training rows. If it has learned these, it vouches for wrong labels too.")
        elif learned := _count_trained_rows(grades):
            note(f"It was trained on {learned:,} of these texts, and may vouch for their labels.")
        return grades
    if loaded.is_export:
        raise InputError(f"This export is for {loaded.task}, and cannot be trained for {task}. Name a model folder.")
    del loaded  # Training needs the memory.
    return cross_validate(model, table, task, **options)


def _sentences(rows: Sequence[Record], found: Audit) -> list[str]:
    suspects = sum(each["is_suspect"] for each in found)
    sentences = [f"{suspects:,} of the {len(rows):,} rows {'looks' if suspects == 1 else 'look'} wrongly labelled."]
    if found.copies:
        sentences.append(f"The labels of {counted(len(found.copies), 'text')} differ between copies.")
    if pairs := [f"{pair['first']!r} from {pair['second']!r}" for pair in found.confused]:
        sentences.append(f"The data can hardly tell {some(pairs)}.")
    return sentences


def _report(grades: Grades, ranked: Sequence[Record], copies: Sequence[Record], found: Audit) -> Report:
    ranks = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).astype(int)).tolist()
    curve = Series("rows", [(rank + 1, found[rank]["score"]) for rank in ranks])
    worst = [
        [
            row["place"],
            text_in(row),
            format_answer(row, row["label"]),
            format_answer(row, row["predicted"]),
            f"{result['score']:.3f}",
        ]
        for row, result in zip(ranked, found, strict=True)
        if result["is_suspect"]
    ]
    copy_rows = [[row["place"], text_in(row), format_answer(row, row["label"])] for row in copies]
    pairs = [list(map(str, pair.values())) for pair in found.confused]
    counts = Counter((row["label"], row["predicted"]) for row in ranked) if grades.kind == "class" else None
    return Report(
        title="Audit of the labels",
        verdict=_sentences(ranked, found),
        sections=[
            Section(
                "How far to read",
                f"Read {_ROWS} from its top, until the model is wrong more often than the label is.",
                [Chart("Doubt about each label", "rank", "score", [curve])],
            )
        ],
        listings=[
            Listing(
                "Suspects",
                f"{_ROWS} has all.",
                ["Where", "Text", "Label", "Suggested", "Score"],
                worst[:MISTAKES_SHOWN],
            ),
            Listing(
                "Copies with other labels",
                f"{_COPIES} has all.",
                ["Where", "Text", "Label"],
                copy_rows[:MISTAKES_SHOWN],
            ),
            Listing(
                "Confused classes",
                "Merge these, or say what parts them.",
                ["First", "Second", "Swapped", "Rows"],
                pairs,
            ),
        ],
        findings=Findings(confusion=Confusion(grades.labels, counts) if counts else None),
    )


def _write(folder: str, grades: Grades, ranked: list[Record], copies: list[list[Record]], found: Audit) -> None:
    from bert_tf.report.page import write_page  # In the light install, Jinja is only an extra.

    added = {
        "score": [each["score"] for each in found],
        "is_suspect": [each["is_suspect"] for each in found],
        "suggested": [format_answer(row, row["predicted"]) for row in ranked],
    }
    write_rows(os.path.join(folder, _ROWS), ranked, added)
    copy_rows = [row for group in copies for row in group]
    numbers = [number for number, group in enumerate(copies, 1) for _ in group]
    write_rows(os.path.join(folder, _COPIES), copy_rows, {"group": numbers})
    pairs = (list(pair.values()) for pair in found.confused)
    write_table(os.path.join(folder, _CONFUSED), ["first", "second", "swapped", "rows"], pairs, ",")
    note(f"Wrote {_ROWS}, {_COPIES} and {_CONFUSED} in {folder}.")
    write_page(folder, _report(grades, ranked, copy_rows, found), _PAGE)


@keywords_of(AuditArguments, init_checkpoint="model", train_file="table", eval_file="table")
def audit(model: Model, table: Data, **options: Any) -> Audit:
    """Ranks a table's rows by how likely their label is wrong.

    Each entry has its `row`, its `label`, the `suggested` one, a `score` from 0 to 1, and whether it `is_suspect`.

    Args:
        model: Anything that `load` opens or returns. It is cross-validated, unless it has the table's labels and
            was not trained on these rows.
        table: A path, a data frame, or any iterable of dicts.

    Example:
        suspects = [row for row in bert_tf.audit(model, "tickets.csv") if row["is_suspect"]]
    """
    settings = AuditOptions(**options)
    others = settings.given(*settings.declared().keys() - {"task", "output_dir"})
    with results_folder(settings.output_dir, _FILES, [table]), each_message_once():
        grades = _grades(model, rereadable(table), settings.task, others)
        judged = sorted(zip(scores_and_suspects(grades), grades.rows, strict=True), key=lambda pair: -pair[0][0])
        found = Audit(
            {
                "row": row["row"],
                "label": row["label"],
                "suggested": row["predicted"],
                "score": score,
                "is_suspect": is_suspect,
            }
            for (score, is_suspect), row in judged
        )
        copies = conflicting_copies(grades.rows)
        found.copies = [[row["row"] for row in group] for group in copies]
        found.confused = confused_classes(grades.rows) if grades.kind == "class" else []
        if settings.output_dir:
            _write(settings.output_dir, grades, [row for _, row in judged], copies, found)
    note("\n".join(_sentences(grades.rows, found)))
    return found
