"""Parses one cell of a table as a text, a number, a list or the name of a class."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)|NaN")
_NUMPY_ENTRY = r""" '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | -?\d[\d.]*+ """.replace(" ", "")
_NUMPY_LIST = re.compile(rf"\[\s*(?:(?:{_NUMPY_ENTRY})\s*)++\]")
# Digit groups have three digits. In Indian notation, the groups before the last have two.
_NUMBER = re.compile(r"[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_SWAPPED_MARKS = str.maketrans(".,", ",.")


def text_of(cell: Any) -> str:
    """Returns the cell as stripped text. None and NaN give an empty text."""
    cell = getattr(cell, "value", cell) if isinstance(cell, str) else cell  # A workbook shows 15% for 0.15.
    return "" if cell is None or cell != cell else str(cell).strip()


def unpacked(cell: Any) -> Any:
    """Parses a list or an object that is written as JSON or as Python prints it. Other cells stay as they are."""
    if isinstance(cell, str) and cell.strip()[:1] + cell.strip()[-1:] in ("[]", "{}"):
        text = cell.strip()
        if _NUMPY_LIST.fullmatch(text):  # NumPy prints no commas, so Python would join the strings into one.
            text = f"[{', '.join(re.findall(_NUMPY_ENTRY, text))}]"
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return cell


def _number(text: str, decimal_mark: str) -> float | None:
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", text.replace("\u2212", "-"))
    if decimal_mark == ",":
        text = text.translate(_SWAPPED_MARKS)
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", ""))
    return number if math.isfinite(number) else None


def is_number(text: str) -> bool:
    return _number(text, ".") is not None or _number(text, ",") is not None


class MixedNumbers(ValueError):
    """The cell at `index` has an ambiguous decimal mark, or one that contradicts the rest of its column."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(f"{reason}. Write numbers as 1234.5.")
        self.index = index


def numbers_in(texts: Sequence[str]) -> list[float | None]:
    """Parses a whole column by one convention, 1,234.5 or 1.234,5. A cell that is no number in either gives None."""
    with_point = [_number(text, ".") for text in texts]
    with_comma = [_number(text, ",") for text in texts]
    differing = [at for at, pair in enumerate(zip(with_point, with_comma, strict=True)) if pair[0] != pair[1]]
    need_point = [at for at in differing if with_comma[at] is None]
    need_comma = [at for at in differing if with_point[at] is None]
    if need_point and need_comma:
        first, second = sorted([need_point[0], need_comma[0]])
        raise MixedNumbers(second, f"{texts[second]} has another decimal mark than {texts[first]} above it")
    if not (need_point or need_comma) and (unclear := [at for at in differing if "," in texts[at]]):
        raise MixedNumbers(unclear[0], f"the comma in {texts[unclear[0]]} could mark thousands or decimals")
    # A rating may have three decimals. But where all end in a zero and one is like 12.500, thousands are likelier.
    is_round = all(texts[at].endswith("0") for at in differing) and any(len(texts[at]) > 5 for at in differing)
    if is_round and not (need_point or need_comma):
        raise MixedNumbers(differing[0], f"the point in {texts[differing[0]]} could mark thousands or decimals")
    return with_comma if need_comma else with_point


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def class_key(text: str) -> tuple[float, str]:
    """Returns a key that the spellings of one class share, such as `Positive.` and `positive`, or `1` and `1.0`.

    Whole numbers sort by value, and before all names.
    """
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0+|,00?)?", text):
        return int(re.split("[.,]", text)[0]), ""
    return math.inf, re.sub(r"(?<=[^\W\d])\.$", "", _folded(text))


def text_key(text: str) -> str:
    """Returns a key that copies of one text share, even if their case, spacing or final punctuation differs."""
    return _folded(text).rstrip(".!? ")


def usual_spellings(texts: Iterable[str]) -> dict[tuple[float, str], str]:
    """Maps the `class_key` of each class to its commonest spelling, or for a whole number, to its plain digits."""
    spellings = defaultdict(list)
    for text, _ in Counter(texts).most_common():
        spellings[class_key(text)].append(text)
    return {key: spellings[key][0] if key[1] else str(key[0]) for key in sorted(spellings)}
