"""Describes the files of the GLUE tasks and XNLI, and reads them."""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

from data_prep.datasets.texts import Example
from data_prep.io import files
from data_prep.io.console import InputError
from data_prep.io.sources import Source


class Columns(NamedTuple):
    """Column indices, from 0 or negative from the end. Rows whose `language` is another one are skipped."""

    text: int
    text_pair: int | None = None
    label: int | None = None
    language: int | None = None


class SplitFile(NamedTuple):
    """`name` tells apart a task's several dev or test files. `submission` is the GLUE server's name for it."""

    path: str
    name: str = ""
    submission: str | None = None
    columns: Columns | None = None
    optional: bool = False


@dataclass(frozen=True)
class DataSet:
    """A data set with no `labels` is a regression. The first of its `metrics` is the one in the paper's table."""

    name: str
    labels: tuple[str, ...]
    metrics: tuple[str, ...]
    columns: Columns
    test_columns: Columns
    train: SplitFile = SplitFile("train.tsv")
    dev: tuple[SplitFile, ...] = (SplitFile("dev.tsv"),)
    test: tuple[SplitFile, ...] = (SplitFile("test.tsv"),)


_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_NLI = ("contradiction", "entailment", "neutral")
_LABEL_ALIASES = {"contradictory": "contradiction"}  # XNLI's translated training files spell it so.

# The order is that of the paper's table.
GLUE = [
    DataSet(
        "MNLI",
        _NLI,
        ("accuracy",),
        Columns(8, 9, -1),
        Columns(8, 9),
        dev=(SplitFile("dev_matched.tsv"), SplitFile("dev_mismatched.tsv", "mismatched", optional=True)),
        test=(
            SplitFile("test_matched.tsv", submission="MNLI-m"),
            SplitFile("test_mismatched.tsv", "mismatched", "MNLI-mm", optional=True),
            SplitFile("../diagnostic/diagnostic.tsv", "ax", "AX", Columns(1, 2), optional=True),
        ),
    ),
    DataSet("QQP", _BINARY, ("f1", "accuracy"), Columns(3, 4, 5), Columns(1, 2)),
    DataSet("QNLI", _ENTAILMENT, ("accuracy",), Columns(1, 2, -1), Columns(1, 2)),
    DataSet("SST-2", _BINARY, ("accuracy",), Columns(0, None, 1), Columns(1)),
    DataSet("CoLA", _BINARY, ("matthews", "accuracy"), Columns(3, None, 1), Columns(1)),
    DataSet("STS-B", (), ("spearman", "pearson"), Columns(7, 8, -1), Columns(7, 8)),
    DataSet("MRPC", _BINARY, ("f1", "accuracy"), Columns(3, 4, 0), Columns(3, 4)),
    DataSet("RTE", _ENTAILMENT, ("accuracy",), Columns(1, 2, -1), Columns(1, 2)),
    DataSet("WNLI", _BINARY, ("accuracy",), Columns(1, 2, -1), Columns(1, 2)),
]
DATA_SETS = [
    *GLUE,
    DataSet(
        "XNLI",
        _NLI,
        ("accuracy",),
        Columns(6, 7, 1, language=0),
        Columns(6, 7, language=0),
        train=SplitFile("multinli/multinli.train.{language}.tsv", columns=Columns(0, 1, 2)),
        dev=(SplitFile("xnli.dev.tsv"),),
        test=(SplitFile("xnli.test.tsv"),),
    ),
]


def _key(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def find_data_set(name: str) -> DataSet:
    for data_set in DATA_SETS:
        if _key(data_set.name) == _key(name):
            return data_set
    raise InputError(f"There is no task {name}. Choose from {', '.join(d.name for d in DATA_SETS)}, or all.")


def find_subfolder(data_dir: str, data_set: DataSet) -> str | None:
    names = [name for name in files.names_in(data_dir) if _key(name) == _key(data_set.name)]
    return os.path.join(data_dir, names[0]) if names else None


def _label(cell: str, data_set: DataSet) -> str | float | None:
    cell = cell.strip()
    if data_set.labels:
        cell = _LABEL_ALIASES.get(cell.lower(), cell.lower())
        return next((label for label in data_set.labels if label.lower() == cell), None)
    try:
        return float(cell) if math.isfinite(float(cell)) else None
    except ValueError:
        return None


def read_split(source: Source, columns: Columns, data_set: DataSet, language: str) -> list[Example]:
    """Reads a TSV file without a CSV parser, since its quotes are plain characters and often unbalanced."""
    path = source.name
    min_width = max(index for index in columns if index is not None) + 1
    if columns.label == -1:  # The label follows all other columns.
        min_width += 1
    examples = []
    width = 0
    for number, line in enumerate(source.lines(), 1):
        if not line.strip():
            continue
        cells = line.split("\t")
        is_first = width == 0
        if is_first:
            width = max(len(cells), min_width)
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: {len(cells)} columns, where {data_set.name} has {width}. Mend that row."
            )
        label = None if columns.label is None else _label(cells[columns.label], data_set)
        # CoLA has no header and the rest do, so a first row counts as one unless it looks like data.
        if is_first and label is None and not any(cell.strip().isdigit() for cell in cells):
            if columns.label is None and columns.language is None and cells[0].lower() not in ("index", "id"):
                raise InputError(f'{path} is not laid out as GLUE\'s test files are: its first column is not "index".')
            continue
        if columns.label is not None and label is None:
            expected = f"one of {', '.join(data_set.labels)}" if data_set.labels else "a number"
            raise InputError(f"{path}, line {number}: the label is {cells[columns.label]!r}, but must be {expected}.")
        if columns.language is None or cells[columns.language] == language:
            pair = None if columns.text_pair is None else cells[columns.text_pair]
            examples.append(Example(cells[columns.text], pair, label, cells[0] if columns.label is None else ""))
    if not examples:
        raise InputError(
            f"{path} holds no examples" + (f" in the language {language}." if columns.language is not None else ".")
        )
    return examples
