"""SWAG's CSV files."""

from data_prep.console import InputError
from data_prep.datasets.tables import read_table
from data_prep.datasets.texts import Choices

NUM_CHOICES = 4
_COLUMNS = ["sent1", "sent2", *(f"ending{index}" for index in range(NUM_CHOICES))]


def read_swag(path: str, labelled: bool) -> list[Choices]:
    """The context is `sent1`. Each choice is the start of the next sentence, `sent2`, with one ending."""
    table = read_table(path, _COLUMNS)
    columns = [table.require(name) for name in _COLUMNS]
    label_column = table.require("label", "Use --predict_file for a file with no labels.") if labelled else None
    for name, at in zip(_COLUMNS, columns, strict=True):
        if name != "sent2" and not any(str(cells[at] or "").strip() for _, cells in table.rows):
            raise InputError(f"{path}: the column {name} is empty in every row. Fill it, or check the header.")
    examples = []
    for line, cells in table.rows:
        context, start, *endings = (str(cells[at] or "") for at in columns)
        label = None if label_column is None else str(cells[label_column]).strip().removesuffix(".0")
        if labelled and label not in [str(index) for index in range(NUM_CHOICES)]:
            raise InputError(f"{path}, line {line}: the label is {label!r}, but must be 0 to {NUM_CHOICES - 1}.")
        examples.append(
            Choices(context, tuple(f"{start} {ending}" for ending in endings), int(label) if label else None)
        )
    return examples
