"""Shows a function's options as its keywords: to type checkers, to `help()`, and in its messages."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar, cast, get_args, get_origin

from bert_tf import startup
from data_prep.io.console import quietly, spelling_options
from data_prep.options import Accepts, Option, Options, Verbosity

P = ParamSpec("P")
R = TypeVar("R")
Sections = dict[str, dict[str, Option]]


def as_keyword(name: str, value: str | None) -> str:
    """Spells an option for a message, as a Python caller would write it."""
    if value is None:
        return f"`{name}`"
    if value in ("true", "false"):
        return f"`{name}={value.title()}`"
    is_number = re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", value)
    return f"`{name}={value}`" if is_number else f'`{name}="{value}"`'


def _annotation(group: type[Options], name: str, option: Option) -> Any:
    annotations = (found[name] for found in map(inspect.get_annotations, group.__mro__) if name in found)
    declared = next(annotations, option.kind)  # A task's options need not be among the group's base classes.
    if option.choices:
        declared = Literal[*option.choices]
    elif get_origin(declared) is Accepts:
        (declared,) = get_args(declared)
    return declared | None if option.default is None else declared


def _options_help(sections: Sections) -> str:
    lines = []
    for title, options in sections.items():
        lines += ["", f"{title}:"]
        for name, option in options.items():
            default = "" if option.default in (None, ()) else f" Default: {option.default!r}."
            entry = f"{name}: {option.description}{default}"
            lines.append(textwrap.fill(entry, 110, initial_indent=" " * 4, subsequent_indent=" " * 8))
    return "\n".join(lines)


def keywords_of(arguments: Callable[P, Any], **renamed: str) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Turns a function that takes `**options` into a public one with a full signature, and handles its `verbose`.

    `arguments` is a class of options. `renamed` maps some flags to the names that the function has for them.
    """
    group = cast(type[Options], arguments)

    def decorate(function: Callable[..., R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: Any, verbose: bool = True, **kwargs: Any) -> R:
            with (
                spelling_options(lambda name, value: as_keyword(renamed.get(name, name), value)),
                quietly(not Verbosity(verbose=verbose).verbose),
                startup.quiet_loggers(),
            ):
                return function(*args, **kwargs)

        signature = inspect.signature(function)
        sections = group.sections()
        parameters = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        for options in sections.values():
            for name, option in options.items():
                annotation = _annotation(group, name, option)
                keyword = inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
                )
                parameters.setdefault(name, keyword)
        call.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        call.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n{_options_help(sections)}"
        return cast(Callable[P, R], call)

    return decorate
