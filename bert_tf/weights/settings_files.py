"""Reads a model's JSON settings, and warns about any key that we neither use nor know to be harmless."""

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
    """Lists the unknown keys whose values are truthy. A similar known key is added as a guess, as in "kye (key?)"."""
    keys = [key for key, value in content.items() if value and key not in known and not key.startswith("_")]
    unused = [key for key in known if key not in content]
    described = []
    for key in keys:
        nearest = difflib.get_close_matches(key, unused, 1)
        described.append(f"{key} ({nearest[0]}?)" if nearest else key)
    return described


def warn_of_unknown(content: dict[str, Any], known: Collection[str], path: str) -> None:
    if unknown := unknown_keys(content, known):
        warn(f"{path} sets {some(unknown, 8)}, which bert-tf does not follow. Results may differ from its makers'.")


def unused_settings(content: dict[str, Any], used: Collection[str]) -> dict[str, Any]:
    """Returns the settings that are not `used`, less those that start with _, which only say what wrote the file."""
    return {key: value for key, value in content.items() if key not in used and not key.startswith("_")}
