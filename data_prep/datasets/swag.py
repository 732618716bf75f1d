"""Reads multiple-choice examples from SWAG's CSV files, or from rows with a `context` and a list of `choices`."""

from data_prep.datasets.cells import unpacked
from data_prep.datasets.texts import Choices
from data_prep.io.console import InputError
from data_prep.io.tables import Table

SWAG_COLUMNS = ["sent1", "sent2", *(f"ending{index}" for index in range(4))]


def _swag_rows(table: Table) -> list[Choices]:
    """The context is `sent1`. Each choice is the start of the next sentence, `sent2`, with one ending."""
    columns = [table.require(name) for name in SWAG_COLUMNS]
    for name, at in zip(SWAG_COLUMNS, columns, strict=True):
        if name != "sent2" and not any(str(cells[at] or "").strip() for _, cells in table.rows):
            raise InputError(
                f"{table.source.name}: the column {name} is empty in every row. Fill it, or check the header."
            )
    rows = ([str(cells[at] or "") for at in columns] for _, cells in table.rows)
    return [Choices(context, tuple(f"{start} {ending}" for ending in endings)) for context, start, *endings in rows]


def _listed_rows(table: Table) -> list[Choices]:
    context_at, choices_at = table.require("context"), table.require("choices")
    first = unpacked(table.rows[0][1][choices_at])
    for number, cell in table.column(choices_at):
        if not isinstance(choices := unpacked(cell), list) or not 1 < len(choices) == len(first):
            raise InputError(
                f'{table.source.place(number)}: "choices" must list as many texts in every row, two or more.'
            )
    return [
        Choices(str(cells[context_at] or ""), tuple(map(str, unpacked(cells[choices_at])))) for _, cells in table.rows
    ]


def choices_of(table: Table, labelled: bool) -> list[Choices]:
    examples = _swag_rows(table) if table.find(["choices"]) is None else _listed_rows(table)
    if not labelled:
        return examples
    column = table.require("label", "Use `predict_file` for a file with no labels.")
    indices = [str(index) for index in range(len(examples[0].choices))]
    labels = [str(cells[column]).strip().removesuffix(".0") for _, cells in table.rows]
    for (number, _), label in zip(table.rows, labels, strict=True):
        if label not in indices:
            raise InputError(f"{table.source.place(number)}: the label is {label!r}, but must be 0 to {indices[-1]}.")
    return [example._replace(label=int(label)) for example, label in zip(examples, labels, strict=True)]
