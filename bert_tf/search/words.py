"""Prepares texts and queries for SQLite's full-text search, which stems English words and ranks by BM25."""

import re
import unicodedata
from itertools import groupby

from data_prep.text.wordpiece import UNSPACED

# Combining marks count as letters, since many scripts write their vowels with them.
TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
# Korean has spaces, but joins particles to its words.
_UNSPACED_RUN = re.compile(f"(?:{UNSPACED.pattern}|[가-힣])+")
_MOST_TERMS = 256
_PHRASE_TERMS = 12
# Stop words have next to no weight in BM25, and nearly every passage would have to be scored for them.
_STOP_WORDS = frozenset(
    "a am an and are as at be but by can could did do does for from had has have he her his how i if in into is it its "
    "me my no not of on or our s she should such t that the their then there these they this to us was we were what "
    "when where which who why will with would you your".split()
)


def _unigrams_and_bigrams(match: re.Match[str]) -> str:
    """Splits a run of a script that has no spaces between words into character unigrams and bigrams."""
    run = match[0]
    grams = (run[at : at + size] for at in range(len(run)) for size in (1, 2) if at + size <= len(run))
    return f" {' '.join(grams)} "


def words_of(text: str) -> str:
    """Normalizes a text for FTS5's tokenizer, and adds spaces where its script has none."""
    if text.isascii():
        return text
    return _UNSPACED_RUN.sub(_unigrams_and_bigrams, unicodedata.normalize("NFKC", text).casefold())


def _terms(text: str) -> list[str]:
    runs = groupby(words_of(text).lower(), lambda letter: unicodedata.category(letter)[0] in "LNM")
    return ["".join(run) for is_word, run in runs if is_word]


def any_word(query: str) -> str:
    """Returns an FTS5 query for any of the words. Each is quoted, so that nothing in a user's text is an operator."""
    terms = list(dict.fromkeys(_terms(query)))
    acronyms = {word.lower() for word in re.findall(r"\b[A-Z]{2,}\b", query)}  # IT and WHO are not stop words.
    content_terms = [term for term in terms if term not in _STOP_WORDS or term in acronyms] or terms
    return " OR ".join(f'"{term}"' for term in content_terms[:_MOST_TERMS])


def opening_phrase(text: str) -> str:
    """Returns an FTS5 query for the passages that contain the start of this text."""
    return f'"{" ".join(_terms(text[:500])[:_PHRASE_TERMS])}"'
