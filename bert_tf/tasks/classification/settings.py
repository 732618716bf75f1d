"""The settings that are stored with a classifier."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassifierSettings:
    """What a classifier remembers of its training, so that it reads and answers the same way later."""

    long_texts: str | None = None
    max_windows: int | None = None
    thresholds: list[float] | None = None  # The probability that each of several labels must pass. Default: 0.5.
    needs_label: bool | None = None  # Whether the likeliest label is given where none passes its threshold.
    temperature: float | None = None  # What the head's weights have been divided by.
    calibrated_on: str | None = None  # The digest of the rows that the temperature was fitted on.
    sure_threshold: float | None = None  # An answer is sure above this confidence. With None, there is no `is_sure`.
    columns: dict[str, str] | None = None  # The table's column for each of the options that name one.
