"""Identifies the version of the code that makes features, so that records from before a fix are never reused."""

import hashlib
import unicodedata
from functools import cache
from pathlib import Path


@cache
def code_version(*other_folders: Path) -> str:
    """A digest of the source in this package and in `other_folders`.

    It also covers the Unicode version, which the tokenizer depends on.
    """
    digest = hashlib.sha256(unicodedata.unidata_version.encode())
    for folder in (Path(__file__).parent, *other_folders):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
