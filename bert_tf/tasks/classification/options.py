"""The options of classification and regression on the user's own table."""

from bert_tf.tasks.options import FineTuning
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError
from data_prep.options import count, share, switch, text


class ClassificationOptions(ColumnNames, FineTuning):
    """Classification"""

    regression: bool | None = switch(None, "Predict a number, not a class. Default: if the labels have fractions.")
    multi_label: bool | None = switch(
        None, "A row has any number of labels: a list, a cell with | ; or commas, or columns of 0 and 1."
    )
    label_separator: str | None = text(None, "What stands between a cell's labels. Default: | ; # or else a comma.")
    tune_thresholds: bool = switch(False, "With `multi_label`, give each label its own threshold, not one for all.")
    class_weight: str | None = text(
        None, "Gives rarer classes more weight in the loss. `recipe=auto` goes half way.", ["balanced", "none"]
    )
    skip_labels: str | None = text(None, "Leaves out the rows with these labels, separated by commas.")
    keep_labels: str | None = text(None, "Labels such as N/A or none that are real classes, separated by commas.")
    long_texts: str | None = text(
        None,
        "What is read of a long text: its start, its start and end, or all in windows. Default: as the recipe says.",
        ["head", "head_tail", "windows"],
    )
    max_windows: int = count(16, "The most windows that are read of one text.")
    few_shot: bool = switch(False, "Cross-validate, and train on every row, whatever that costs.")
    calibrate: bool = switch(
        False,
        "Scale the probabilities to be right as often as they say. `recipe=auto` does, unless it has an `eval_file`.",
    )
    min_precision: float | None = share(
        None, "Calibrates, and marks answers `is_sure` where they are right at least this often."
    )

    @property
    def must_calibrate(self) -> bool:
        return self.calibrate or self.min_precision is not None

    @property
    def cross_validates(self) -> bool:
        return self.few_shot

    def check(self) -> None:
        super().check()
        if self.min_precision in (0, 1):
            raise InputError("`min_precision` must lie between 0 and 1, such as 0.95.")
        if self.min_precision and self.given("calibrate") and not self.calibrate:
            raise InputError("`min_precision` always calibrates. Leave out `calibrate`.")
        if self.few_shot and self.picks_best:
            raise InputError("`few_shot` scores every row, and leaves none for `keep_best` or a search. Leave one out.")
