"""What the user sees: notes, warnings and progress on stderr, and the error for bad input."""

import sys
from typing import Any

from tqdm import tqdm


class InputError(ValueError):
    """A fault the user can fix. Commands show the message alone, with no traceback."""


class Stopped(Exception):
    """A signal ended the work early, and nothing was lost."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    note(f"Warning: {message}")


def progress(label: str, total: int | None = None, unit: str = "it", **options: Any) -> tqdm:
    """A bar that stays hidden for quick work, and updates rarely when stderr is a log file."""
    live = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        file=sys.stderr,
        delay=1 if live else 5,
        mininterval=0.2 if live else 15,
        miniters=0,
        dynamic_ncols=live,
        **options,
    )


def some(items: list[str], limit: int = 3) -> str:
    """`a, b, c and 4 more`, for messages."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
