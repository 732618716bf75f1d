"""Rules for where a word ends, which annotated texts and raw texts share."""

import re
import unicodedata
from collections.abc import Iterable

from data_prep.datasets.tags import (
    Sentence,
)
from data_prep.text.wordpiece import UNSPACED

ABBREVIATIONS = ("Inc", "Corp", "Co", "Ltd", "Plc", "Bros", "Jr", "Sr", "St", "Mt", "Mr", "Mrs", "Dr")


def lacks_its_space(text: str, at: int) -> bool:
    """Whether the punctuation at `at` ends a word although no space follows, as in `Madrid,Lisbon` or `Rome.Then`."""
    if not 2 <= at < len(text) - 2:
        return False
    if text[at] == ".":
        return [unicodedata.category(text[at + step]) for step in (-2, -1, 1, 2)] == ["Ll", "Ll", "Lu", "Ll"]
    return text[at] in ",;:!?()" and text[at + 1].isalpha()


def how_words_are_cut(sentences: Iterable[Sentence]) -> dict[str, bool | None]:
    """Infers how the data was split into words, as settings with which raw text is later split alike."""
    words = [word for sentence in sentences for word in sentence.words]
    unspaced = [len(word) == 1 for word in words if UNSPACED.search(word)]
    hyphenated = sum(bool(re.search(r"\w-\w", word)) for word in words)
    # Where a line break is a word, as in spaCy, lines are not sentences, and an entity may span several.
    settings: dict[str, bool | None] = {"document_context": None} if any("\n" in word for word in words) else {}
    return settings | {
        "cuts_marks": hyphenated < 0.05 * words.count("-"),
        "cuts_unspaced": sum(unspaced) > 0.9 * len(unspaced),
    }
