"""What the user sees: notes, warnings and progress, and the error for bad input.

A message names an option in backticks, such as `precision=bfloat16`. It is shown as the caller spells options.
Notes and warnings go through the standard logger "bert_tf".
"""

import contextlib
import logging
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar, copy_context
from typing import Any, TextIO

from tqdm import tqdm

Spelling = Callable[[str, str | None], str]  # Formats an option's name and value as a flag or a keyword.

OPTION_NAMES: set[str] = set()
LOGGER = logging.getLogger("bert_tf")
_spelling = ContextVar[Spelling | None]("spelling", default=None)
_quiet = ContextVar("quiet", default=False)
_shows_notes = ContextVar("shows_notes", default=True)
_muted = ContextVar("muted", default=False)
_shown: ContextVar[set[str] | None] = ContextVar("shown", default=None)


class InputError(ValueError):
    """Bad input: a fault that the caller can fix. Commands show the message alone, with no traceback."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the work cleanly. The message says what was saved."""


class Terminated(SystemExit):
    """SIGTERM stopped the work cleanly, and the process should exit too."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = 128 + signal.SIGTERM


def printable(text: str) -> str:
    """Escapes the control characters in a user's text, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def spelled(message: str) -> str:
    """Rewrites each option that the message names in backticks as the caller spells it: as a flag or a keyword."""

    def spell(match: re.Match[str]) -> str:
        spelling = _spelling.get()
        return spelling(*match.groups()) if spelling and match[1] in OPTION_NAMES else match[0]

    return re.sub(r"`(\w+)(?:=([^`]*))?`", spell, printable(message))


@contextlib.contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    """Sets how messages spell options. In nested calls the outermost spelling wins, since its caller reads them."""
    token = _spelling.set(_spelling.get() or spelling)
    try:
        yield
    except InputError as error:
        error.args = (spelled(str(error)),)
        raise
    finally:
        _spelling.reset(token)


@contextlib.contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Suppresses notes and progress bars. Warnings still show."""
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


@contextlib.contextmanager
def only_progress() -> Iterator[None]:
    """Suppresses notes, for work whose result needs no commentary. Progress bars and warnings still show."""
    token = _shows_notes.set(False)
    try:
        yield
    finally:
        _shows_notes.reset(token)


@contextlib.contextmanager
def each_message_once() -> Iterator[None]:
    """Suppresses repeated notes and warnings, for work that reads the same file more than once."""
    token = _shown.set(set())
    try:
        yield
    finally:
        _shown.reset(token)


def muted_context() -> Context:
    """A context that suppresses notes, warnings and progress bars, for repeated work whose messages show elsewhere."""
    context = copy_context()
    for variable in (_quiet, _muted):
        context.run(variable.set, True)
    return context


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _stream() -> TextIO:
    """The stream for notes and progress. In a notebook it is stdout, since stderr is displayed as an error there."""
    return sys.stdout if _in_notebook() else sys.stderr


class _Console(logging.Handler):
    """Shows our messages around the progress bars, unless the program's own logging shows them already."""

    def emit(self, record: logging.LogRecord) -> None:
        others = [*LOGGER.handlers, *(logging.root.handlers if LOGGER.propagate else ())]
        others = [getattr(each, "python_handler", each) for each in others]  # absl's handler wraps the real one.
        consoles = [each for each in others if getattr(each, "stream", None) in (sys.stderr, sys.stdout)]
        if any(console.level <= record.levelno for console in consoles):
            return
        if record.levelno >= logging.WARNING:
            tqdm.write(f"Warning: {record.getMessage()}", file=sys.stderr)
        else:
            tqdm.write(record.getMessage(), file=_stream())


LOGGER.addHandler(_Console())
LOGGER.setLevel(LOGGER.level or logging.INFO)


def is_verbose() -> bool:
    return not _quiet.get() and LOGGER.isEnabledFor(logging.INFO)


def _log(level: int, message: str) -> None:
    if (shown := _shown.get()) is not None:
        if message in shown:
            return
        shown.add(message)
    LOGGER.log(level, "%s", spelled(message))


def note(message: str) -> None:
    if is_verbose() and _shows_notes.get():
        _log(logging.INFO, message)


def warn(message: str) -> None:
    if not _muted.get():
        _log(logging.WARNING, message)


class _Bar(tqdm):
    def display(self, *args: Any, **options: Any) -> Any:
        self.delay = 0  # A note redraws a bar that is still hidden. tqdm would then not end the bar's line.
        return super().display(*args, **options)


def progress(label: str, total: int | None = None, unit: str = "it", disable: bool = False, **options: Any) -> tqdm:
    """A progress bar that stays hidden for quick work, and updates rarely in a log file."""
    live = sys.stderr.isatty() or _in_notebook()
    return _Bar(
        desc=label,
        total=total,
        unit=unit,
        file=_stream(),
        delay=1 if live else 5,
        mininterval=0.2 if live else 15,
        miniters=0,
        dynamic_ncols=sys.stderr.isatty(),
        disable=disable or not is_verbose(),
        **options,
    )


def some(items: list[str], limit: int = 3) -> str:
    """Lists the first `limit` items and counts the rest, as in "a, b, c and 4 more"."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def listed(items: list[str]) -> str:
    """Lists all the items, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def rounded(value: float) -> str:
    """Formats a number with three significant digits, or from 100 on as a whole number, as in "0.870" or "8,706"."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
