from bert_tf.tasks.options import FineTuning
from data_prep.datasets.user_data import ColumnNames
from data_prep.options import count, switch, text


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
