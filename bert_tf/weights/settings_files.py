"""Warns about any key in a model's files that we neither use nor know to be harmless."""

import difflib
import os
from collections.abc import Collection
from typing import Any

from data_prep.io import files
from data_prep.io.console import some, warn
from data_prep.io.text_files import read_json_object


def optional_json(folder: str, *name: str) -> dict[str, Any]:
    path = os.path.join(folder, *name)
    return read_json_object(path) if files.is_file(path) else {}


def unknown_keys(content: dict[str, Any], known: Collection[str]) -> list[str]:
    """Those that are switched on, each with the nearest known key."""
    keys = [key for key, value in content.items() if value and key not in known and not key.startswith("_")]
    unused = [key for key in known if key not in content]
    return [key + "".join(f" ({near}?)" for near in difflib.get_close_matches(key, unused, 1)) for key in keys]


def warn_of_unknown(content: dict[str, Any], known: Collection[str], path: str) -> None:
    if unknown := unknown_keys(content, known):
        warn(f"{path} sets {some(unknown, 8)}, which bert-tf does not follow. Results may differ from its makers'.")


def unused_settings(content: dict[str, Any], used: Collection[str]) -> dict[str, Any]:
    """Without those that only say which library wrote the file, and from where."""
    return {key: value for key, value in content.items() if key not in used and not key.startswith("_")}
