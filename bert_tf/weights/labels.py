"""Matches the labels of a new classifier to the weight rows of a trained one."""

import re
from collections.abc import Sequence

from data_prep.datasets.cells import class_key
from data_prep.io.console import InputError, note, some, warn


def label_key(label: str) -> str:
    """Normalizes a label as `class_key` does, but reads a model's LABEL_0 as the class 0."""
    number, name = class_key(re.sub("(?i)^label_", "", label))
    return name or str(number)


def is_entailment(labels: Sequence[str]) -> bool:
    """Whether these are the labels of natural language inference, which compares two texts."""
    return bool({"entailment", "entail", "entails"} & set(map(label_key, labels)))


def _are_numbers(labels: Sequence[str]) -> bool:
    return all(label_key(label).isdecimal() for label in labels)


def _pair_by_position(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether to match labels by position, because one side merely numbers them.

    LABEL_0 is a position, even beside data whose classes count from 1.
    """
    if len(old) != len(new) or sorted(map(label_key, old)) == sorted(map(label_key, new)):
        return False
    is_unnamed = all(label.startswith("LABEL_") for label in old)
    shares_no_name = not set(map(label_key, old)) & set(map(label_key, new))
    return is_unnamed or (shares_no_name and _are_numbers(old) != _are_numbers(new))


def matching_rows(old: Sequence[str], new: Sequence[str], will_train: bool) -> list[int | None]:
    """Returns each new label's index among the old ones, or None. It logs which labels are kept, new or dropped."""
    if _pair_by_position(old, new):
        old_are_positions = list(map(label_key, old)) == list(map(str, range(len(old))))
        say = note if old_are_positions and _are_numbers(new) else warn
        say(f"The model's labels ({some(list(old), 5)}) stand, in order, for {some(list(new), 5)}.")
        return list(range(len(new)))
    counts_from_one = _are_numbers(new) and "0" not in map(label_key, new) and not set(old) & set(new)
    if will_train and counts_from_one and "LABEL_0" in old:  # LABEL_1 is the second class, and "1" is the first.
        return [None] * len(new)
    places = {label_key(label): at for at, label in enumerate(old)} | {label: at for at, label in enumerate(old)}
    rows = [places.get(label, places.get(label_key(label))) for label in new]
    kept = [label for label, row in zip(new, rows, strict=True) if row is not None]
    added = [label for label in new if label not in kept]
    dropped = [label for at, label in enumerate(old) if at not in rows]
    if added and not will_train:
        raise InputError(f"The model has no label {added[0]!r}, only {some(list(old), 8)}. Train it with `do_train`.")
    if kept and (added or dropped):
        groups = {"keep their weights": kept, "are new": added, "are dropped": dropped}
        note(" ".join(f"Labels that {verb}: {some(labels, 8)}." for verb, labels in groups.items() if labels))
    return rows
