"""What one cell holds: a text, a number, a list, or one spelling of a class."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)|NaN")
_NUMPY_ENTRY = r""" '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | -?\d[\d.]*+ """.replace(" ", "")
_NUMPY_LIST = re.compile(rf"\[\s*(?:(?:{_NUMPY_ENTRY})\s*)++\]")


def text_of(cell: Any) -> str:
    cell = getattr(cell, "value", cell) if isinstance(cell, str) else cell  # A workbook's 15% is 0.15.
    return "" if cell is None or cell != cell else str(cell).strip()


def unpacked(cell: Any) -> Any:
    """A list or an object that a table holds as JSON, or as Python prints it. Any other cell stays as it is."""
    if isinstance(cell, str) and cell.strip()[:1] + cell.strip()[-1:] in ("[]", "{}"):
        text = cell.strip()
        if _NUMPY_LIST.fullmatch(text):  # It has no commas, and Python would join its strings into one.
            text = f"[{', '.join(re.findall(_NUMPY_ENTRY, text))}]"
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return cell


def number_in(text: str) -> float | None:
    """Takes a decimal comma, and where both marks appear, the last as the decimal one."""
    text = re.sub(r"(?<=\d)\s(?=\d{3})", "", text.replace("\u2212", "-"))
    is_decimal_comma = text.count(",") == 1 and text.rfind(",") > text.rfind(".")
    text = text.replace(".", "").replace(",", ".") if is_decimal_comma else text.replace(",", "")
    try:
        return float(text) if math.isfinite(float(text)) and "_" not in text else None
    except ValueError:
        return None


def class_key(text: str) -> tuple[float, str]:
    """Equal for spellings of one class, such as `Positive` and `positive` or `1` and `1.0`. Numbers sort by value."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0+|,00?)?", text):
        return int(re.split("[.,]", text)[0]), ""
    return math.inf, " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_key(text: str) -> str:
    """Equal for copies of one text, which may differ in their case, their spacing or their final mark."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".!? ")


def usual_spellings(texts: Iterable[str]) -> dict[tuple[float, str], str]:
    """The commonest spelling of each class, under its key."""
    spellings = defaultdict(list)
    for text, _ in Counter(texts).most_common():
        spellings[class_key(text)].append(text)
    return {key: spellings[key][0] if key[1] else str(key[0]) for key in sorted(spellings)}
