from bert_tf.tasks.options import FineTuning
from data_prep.datasets.user_data import ColumnNames
from data_prep.io.console import InputError
from data_prep.options import count, share, switch, text

_NOT_WITH_FEW_SHOT = ("teacher", "keep_best", "learning_rates", "bilstm_layers", "regression", "lora_rank")


class ClassificationOptions(ColumnNames, FineTuning):
    """Classification"""

    regression: bool | None = switch(None, "Predict a number, not a class. Default: if the labels have fractions.")
    multi_label: bool | None = switch(
        None, "A row has any number of labels: a list, a cell with | ; or commas, or columns of 0 and 1."
    )
    label_separator: str | None = text(None, "What stands between a cell's labels. Default: | ; # or else a comma.")
    tune_thresholds: bool = switch(False, "Give each of those labels the threshold with its best F1 on the evaluation.")
    class_weight: str | None = text(None, "Weighs each class against how common it is.", ["balanced"])
    skip_labels: str | None = text(None, "Leaves out the rows with these labels, separated by commas.")
    long_texts: str | None = text(
        None,
        "What is read of a long text: its start (the default), its start and end, or all in windows.",
        ["head", "head_tail", "windows"],
    )
    max_windows: int = count(16, "The most windows that are read of one text.")
    few_shot: bool = switch(False, "Learn from a few examples of each class, with a sentence encoder.")
    calibrate: bool = switch(False, "Scale the probabilities to be right as often as they say, on held-out rows.")
    min_precision: float | None = share(
        None, "Calibrates, and marks answers `is_sure` where they are right at least this often."
    )

    @property
    def calibrates(self) -> bool:
        return self.few_shot or self.calibrate or self.min_precision is not None

    @property
    def cross_validates(self) -> bool:
        return self.few_shot

    def check(self) -> None:
        super().check()
        if self.min_precision in (0, 1):
            raise InputError("`min_precision` must lie between 0 and 1, such as 0.95.")
        if self.calibrates and self.given("calibrate") and not self.calibrate:
            raise InputError("`few_shot` and `min_precision` always calibrate. Leave out `calibrate`.")
        if self.min_precision and self.tune_thresholds:
            raise InputError("`tune_thresholds` would change the answers that `min_precision` vouches for. Use one.")
        others = {name: getattr(self, name) for name in _NOT_WITH_FEW_SHOT}
        others |= {"num_restarts": self.num_restarts > 1, "long_texts=windows": self.long_texts == "windows"}
        for name in (name for name, value in others.items() if self.few_shot and value):
            raise InputError(f"`few_shot` has a recipe of its own, which `{name}` does not fit. Leave one out.")
