"""Makes a command of a function of options: its absl flags, its help, and short messages for its faults."""

import inspect
import io
import os
import re
import signal
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

from absl import flags as absl_flags

from bert_tf import startup
from data_prep.io import files
from data_prep.io.console import InputError, Interrupted, Terminated, quietly, spelled, spelling_options
from data_prep.options import Option, Options, Verbosity

_DEFINERS: dict[type, Any] = {
    bool: absl_flags.DEFINE_bool,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
}


def as_flag(name: str, value: str | None) -> str:
    if value is None:
        return f"--{name}"
    return f"--{name}={value.lower() if value in ('True', 'False') else value}"


def flag_sections(groups: Sequence[type[Options]]) -> dict[str, dict[str, Option]]:
    """Returns the groups' options by heading and by name. One that several groups have stands only under the first."""
    sections: dict[str, dict[str, Option]] = defaultdict(dict)
    for group in groups:
        for title, options in group.sections().items():
            for name, option in options.items():
                if option.kind is not list and not any(name in listed for listed in sections.values()):
                    sections[title][name] = option
    return sections


def _help(description: str, groups: Sequence[type[Options]], required: Sequence[str]) -> str:
    def entry(name: str, option: Option) -> str:
        flag = as_flag(name, None if option.default is None else str(option.default))
        text = textwrap.indent(textwrap.fill(spelled(option.description), 94), " " * 6)
        return f"  {flag}{' (required)' if name in required else ''}\n{text}"

    parts = [
        "\n".join([f"{spelled(title)}:", *starmap(entry, options.items())])
        for title, options in flag_sections(groups).items()
    ]
    return "\n\n".join([description, *parts, "--flagfile=FILE reads more flags from a file, one a line."])


def _parse(arguments: list[str], declared: dict[str, Option], passes_on_with: str | None) -> dict[str, Any]:
    """Returns the values of the flags that were given, by name."""
    flags = absl_flags.FlagValues()
    flags.set_gnu_getopt()
    for name, option in declared.items():
        if option.kind is not list:
            _DEFINERS.get(option.kind, absl_flags.DEFINE_string)(name, None, option.help, flag_values=flags)
    try:
        arguments = flags.read_flags_from_files(arguments)
        switches = {f"--{name}" for name, option in declared.items() if option.kind is bool}
        for name, word in pairwise(arguments):
            if name in switches and word.lower() in ("true", "false", "0", "1"):  # absl would read it as true.
                raise InputError(f'"{name} {word}" is not understood. Write {name}={word.lower()}.')
        switched_on = re.compile(f"--{passes_on_with}(=(true|True|1))?").fullmatch
        passes_on = passes_on_with is not None and any(map(switched_on, arguments))
        extra = flags(["", *arguments], known_only=passes_on)[1:]
    except absl_flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}. See --help.") from None
    if extra and not passes_on:
        raise InputError(f"Unexpected argument: {extra[0]}. Flags look like --name=value. Put a glob in quotes.")
    values = {name: extra if option.kind is list else flags[name].value for name, option in declared.items()}
    return {name: value for name, value in values.items() if value not in (None, "")}


def _check_output_file(path: str | None, groups: Sequence[Options]) -> None:
    inputs = [each for options in groups for each in options.input_paths()]
    models = [each for options in groups for each in options.given("model", "init_checkpoint").values()]
    files.check_outputs([os.path.expanduser(path)] if path else [], inputs, models)


def _exit_code(run: Callable[[], None]) -> int:
    try:
        with spelling_options(as_flag), startup.quiet_loggers():
            run()
    except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        names_file = isinstance(error, OSError) and error.filename
        print(f"Error: {error.filename}: {error.strerror}." if names_file else f"Error: {error}", file=sys.stderr)  # type: ignore[union-attr]
        return 1
    except (Interrupted, Terminated) as stop:
        print(stop, file=sys.stderr)
        return 128 + (signal.SIGINT if isinstance(stop, Interrupted) else signal.SIGTERM)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


@dataclass(frozen=True)
class Command:
    """A function whose parameters are annotated with groups of options. Calling it with `argv` gives an exit code."""

    function: Callable[..., None]
    required: Sequence[str]
    passes_on_with: str | None  # With this switch on, unknown flags are left for another program to read.
    tunes: bool  # Whether the process's allocator is tuned for training.

    @property
    def groups(self) -> list[type[Options]]:
        return [*(each.annotation for each in inspect.signature(self.function).parameters.values()), Verbosity]

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.function.__doc__ or "")

    def __call__(self, argv: Sequence[str] | None = None) -> int:
        return _exit_code(lambda: self._run(list(sys.argv[1:] if argv is None else argv)))

    def _run(self, arguments: list[str]) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal's encoding may lack a letter of a user's text.
            sys.stdout.reconfigure(errors="backslashreplace")
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            return print(_help(self.description, self.groups, self.required))
        declared = {name: option for group in self.groups for name, option in group.declared().items()}
        values = _parse(arguments, declared, self.passes_on_with)
        filled = [group(**{name: values.get(name) for name in group.declared()}) for group in self.groups]
        for options in filled:
            options.require(*(name for name in self.required if name in options.declared()))
        _check_output_file(values.get("output_file"), filled)
        if self.tunes:
            startup.own_process()
        *own, verbosity = filled
        with quietly(not Verbosity.of(verbosity).verbose):
            self.function(*own)


def command(
    *required: str, passes_on_with: str | None = None, tunes: bool = True
) -> Callable[[Callable[..., None]], Command]:
    """Makes a `Command` of the decorated function. `required` names the options that must be given."""
    return lambda function: Command(function, required, passes_on_with, tunes)


def require_action(**actions: object) -> None:
    if not any(actions.values()):
        raise InputError(f"Nothing to do. Pass at least one of {', '.join('--' + name for name in actions)}.")
