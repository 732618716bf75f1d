"""The limits of a table, the same in every format. docs/your-data.md states them."""

from data_prep.io.console import InputError

MAX_CELL_CHARS = 10_000_000  # This also limits a line of a text file.
MAX_COLUMNS = 16_384  # A spreadsheet has the same limit.
MAX_JSON_CHARS = 500_000_000  # A whole JSON document often stands on one line.
MAX_NESTING = 32
MAX_SHEET_ROWS = 1_048_576


def long_cell(place: str) -> InputError:
    return InputError(
        f"{place}: a cell is longer than the limit of {MAX_CELL_CHARS:,} characters. Split it into several rows."
    )
