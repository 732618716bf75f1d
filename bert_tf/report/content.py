"""What a report holds. Every text here is plain, and is escaped when the page is made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MISTAKES_SHOWN = 25
SHOWN_CHARACTERS = 400  # A longer text is shortened.

Point = tuple[float, float]
Span = tuple[int, int, str]  # A start, an end and a label.
WeightedSpan = tuple[int, int, float]  # A word's start, its end, and its weight from -1 to 1.
LabelScores = tuple[str, float, float, float, int]  # A label's precision, recall, F1 and count.


class Series(NamedTuple):
    """`style` is "line", "dots", or "guide" for a dashed line to compare with."""

    name: str
    points: Sequence[Point]
    style: str = "line"


class Chart(NamedTuple):
    """If every x is of type int, as steps are, that axis starts at 0 and has whole numbers as its ticks."""

    title: str
    x_name: str
    y_name: str
    series: Sequence[Series]


class Section(NamedTuple):
    title: str
    text: str
    charts: Sequence[Chart]


class Listing(NamedTuple):
    """A table of texts."""

    title: str
    text: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Mistake(NamedTuple):
    """Where the answers are spans, the `passage` is shown twice: with the true ones, and with the predicted ones."""

    place: str
    texts: Sequence[str]
    true: str
    predicted: str
    measure: float
    passage: str = ""
    true_spans: Sequence[Span] = ()
    predicted_spans: Sequence[Span] = ()
    weights: Sequence[Sequence[WeightedSpan]] = ()  # For each text, how much its words led to the wrong answer.


class Mistakes(NamedTuple):
    """`worst` holds up to `MISTAKES_SHOWN` mistakes, sorted by their `measure`, such as the confidence."""

    title: str
    summary: str
    measure_name: str
    worst: Sequence[Mistake]


class Confusion(NamedTuple):
    labels: Sequence[str]
    counts: Counter[tuple[str, str]]  # By the true label and the predicted one.


class Findings(NamedTuple):
    """What a task can say of its evaluation, beyond the scores."""

    mistakes: Mistakes | None = None
    label_scores: Sequence[LabelScores] = ()
    confusion: Confusion | None = None


class Trial(NamedTuple):
    """One run of a search over learning rates and seeds."""

    learning_rate: float
    seed: int
    score: float
    is_kept: bool


class SearchTrials(NamedTuple):
    score_name: str
    trials: Sequence[Trial]
    diverged: Sequence[str]  # The folder names of the runs whose loss exploded.
    charts: Sequence[Chart]


@dataclass(frozen=True)
class Report:
    """A part that is empty is left out of the page."""

    title: str
    summary: str = ""
    verdict: Sequence[str] = ()  # The sentences that the page opens with.
    scores: Mapping[str, float] = field(default_factory=dict)
    curves: Sequence[Chart] = ()
    search: SearchTrials | None = None
    sections: Sequence[Section] = ()
    listings: Sequence[Listing] = ()
    findings: Findings = Findings()
    overviews: Sequence[Any] = ()  # Each is an Overview of `tasks/overview.py`, which only the template reads.
    records: Mapping[str, str] = field(default_factory=dict)  # Describes record files, which have no overview.
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # In groups, each under its heading.
