"""Declares each option once, with its type, default and help. It is then both a keyword and a flag."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar, dataclass_transform

from data_prep.io import files
from data_prep.io.console import OPTION_NAMES, InputError

T = TypeVar("T")


class Accepts(Generic[T]):
    """Tells type checkers what a caller may give for an option that is read back in another form."""

    if TYPE_CHECKING:

        def __get__(self, options: object, owner: type) -> Any: ...
        def __set__(self, options: object, value: T | None) -> None: ...


class DataFrame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | DataFrame | Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any] | str]
Path: TypeAlias = Accepts[PathLike | Sequence[PathLike]]  # Read back as one str, with commas between several.

# Other libraries' names for some of our options. An error suggests the first of ours that the function accepts.
_OTHER_NAMES = {
    "epochs": ["num_train_epochs"],
    "num_epochs": ["num_train_epochs"],
    "batch_size": ["train_batch_size", "eval_batch_size"],
    "lr": ["learning_rate"],
    "seed": ["random_seed"],
    "max_length": ["max_seq_length"],
}
_KINDS = {bool: (bool, "true or false"), int: (numbers.Integral, "a whole number"), float: (numbers.Real, "a number")}


@dataclass(frozen=True)
class Option:
    default: Any
    help: str
    kind: type = str
    low: float = 0
    high: float = math.inf
    choices: Sequence[str] = ()
    is_path: bool = False
    is_output: bool = False

    def __set_name__(self, owner: type, name: str) -> None:
        OPTION_NAMES.add(name)

    def __get__(self, options: object, owner: type) -> Any:
        """Gives the default. A value that the caller set is in the instance's `__dict__`, and takes precedence."""
        return self if options is None else self.default

    @property
    def description(self) -> str:
        return f"{self.help} One of: {', '.join(self.choices)}." if self.choices else self.help

    def checked(self, name: str, value: Any) -> Any:
        if self.kind is list:
            return list(value)
        if self.kind in _KINDS:
            return self._checked_number(name, value)
        if self.kind is str and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(value, self.kind):
            raise InputError(f"`{name}` must be text, not {type(value).__name__}.")
        if self.choices and value not in self.choices:
            raise InputError(f"`{name}` is {value}, but must be one of {', '.join(self.choices)}.")
        if self.is_path and isinstance(value, str):
            for part in value.split(","):
                files.check_driver(part.strip())
            return os.path.expanduser(value)  # A shell leaves the ~ of a flag's value as it is.
        return value

    def _checked_number(self, name: str, value: Any) -> Any:
        accepted, wanted = _KINDS[self.kind]
        if not isinstance(value, accepted) or not math.isfinite(value):  # type: ignore[arg-type]
            raise InputError(f"`{name}` is {value!r}, but must be {wanted}.")
        value = self.kind(value)
        if not self.low <= value <= self.high:
            bound = f"at most {self.high}" if value > self.high else f"at least {self.low}"
            raise InputError(f"`{name}` is {value}, but must be {bound}.")
        return value


def switch(default: bool | None, help: str) -> Any:
    return Option(default, help, bool)


def count(default: int | None, help: str, low: int = 1, high: int = 2**31 - 2) -> Any:
    return Option(default, help, int, low, high)


def number(default: float | None, help: str, low: float = 0) -> Any:
    return Option(default, help, float, low)


def share(default: float | None, help: str) -> Any:
    """Declares a fraction from 0 to 1."""
    return Option(default, help, float, high=1)


def text(default: str | None, help: str, choices: Sequence[str] = ()) -> Any:
    return Option(default, help, choices=choices)


def path(help: str) -> Any:
    return Option(None, help, is_path=True)


def output(help: str) -> Any:
    return Option(None, help, is_path=True, is_output=True)


def data(help: str) -> Any:
    """Declares an option that takes a path or, from Python, the data itself."""
    return Option(None, help, object, is_path=True)


def words(help: str) -> Any:
    """Declares a list option. On a command line, it gets every argument that is not one of our flags."""
    return Option((), help, list)


def like(option: Any, **changes: Any) -> Any:
    """Copies another class's option, with a different default or help."""
    return dataclasses.replace(option, **changes)


def comma_list(value: str | None) -> list[str]:
    return [name.strip() for name in value.split(",")] if value else []


def unknown_option(name: str, known: Collection[str]) -> InputError:
    nearest = [ours for ours in _OTHER_NAMES.get(name, ()) if ours in known] or difflib.get_close_matches(name, known)
    guess = f" Did you mean `{nearest[0]}`?" if nearest else ""
    return InputError(f"There is no option {name} here.{guess}")


@dataclass_transform(kw_only_default=True)
class Options:
    """A group of options. A subclass's docstring is its heading in the help.

    Groups combine by inheritance. Passing None for an option is the same as leaving it out.
    """

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        """Accepts `kw_only`, which only type checkers read."""

    def __init__(self, **values: Any) -> None:
        declared = self.declared()
        for name, value in values.items():
            if name not in declared:
                raise unknown_option(name, declared)
            if value is not None:
                vars(self)[name] = declared[name].checked(name, value)
        self.check()

    def check(self) -> None:
        """Refuses values that contradict each other. An override must call `super().check()`."""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        names = (name for group in cls.__mro__ for name, value in vars(group).items() if isinstance(value, Option))
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def sections(cls) -> dict[str, dict[str, Option]]:
        """The options by heading. Each is under the heading of the group that declares it."""
        sections: dict[str, dict[str, Option]] = {}
        for name, option in cls.declared().items():
            group = next(group for group in cls.__mro__ if name in vars(group) and group.__doc__)
            sections.setdefault(str(group.__doc__), {})[name] = option
        return sections

    @classmethod
    def of(cls, other: "Options", **values: Any) -> Self:
        """Builds this group from the options that were set in `other`, overridden by `values`."""
        return cls(**other.given(*cls.declared()) | values)

    def changed(self, **values: Any) -> Self:
        return self.of(self, **values)

    def given(self, *names: str) -> dict[str, Any]:
        """The values of those named options that the caller set."""
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def input_paths(self) -> list[str]:
        """Every string that may name an input file or folder: each comma list, both whole and in parts."""
        names = [name for name, option in self.declared().items() if option.is_path and not option.is_output]
        values = [value for value in self.given(*names).values() if isinstance(value, str)]
        return [part.strip() for value in values for part in {value, *value.split(",")}]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.declared()}

    def require(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is None or (isinstance(getattr(self, name), str) and not getattr(self, name)):
                purpose = self.declared()[name].help
                raise InputError(f"`{name}` is required: {purpose[0].lower()}{purpose[1:]}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_dict()})"


class Verbosity(Options):
    """Messages"""

    verbose: bool = switch(True, "Show notes and progress. Warnings show either way.")


class Seeded(Options):
    """Randomness"""

    random_seed: int = count(12345, "The seed of all randomness.", low=0)
