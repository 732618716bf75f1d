"""Splits raw text into words as CoNLL does, since a tagger is trained only on each word's first piece."""

from itertools import pairwise

import numpy as np

from data_prep.datasets.word_cuts import ABBREVIATIONS, lacks_its_space
from data_prep.text.vocab import Specials, Vocab
from data_prep.text.wordpiece import IDEOGRAPH, UNSPACED, Encoding, FullTokenizer, fold_case, is_punctuation

# The rules name only these few tokens. They serve to find the words for a model with another kind of tokenizer.
RULE_VOCAB = Vocab([*Specials(), *ABBREVIATIONS, *"—/-.'’sS0123456789"])


def _before(values: np.ndarray, fill: object = False) -> np.ndarray:
    return np.append(np.array(fill, values.dtype), values[:-1])


def _after(values: np.ndarray, fill: object = False) -> np.ndarray:
    return np.append(values[1:], np.array(fill, values.dtype))


def first_tokens(text: str, tokens: Encoding, splitter: FullTokenizer, cuts_marks: bool) -> list[int]:
    """Returns the indices of the tokens that begin a word.

    Punctuation at the edge of a word, and a possessive, are words of their own. Punctuation inside a word
    (`Jean-Paul`) and the full stop of an abbreviation (`U.S.`) are not, unless `cuts_marks`, or unless only
    a space was forgotten (`Madrid,Lisbon`).
    """
    if not tokens.ids:
        return []
    ids, starts, ends = map(np.array, tokens)
    fold = fold_case if splitter.do_lower_case else str
    is_mark = np.array([is_punctuation(fold(text[start])[:1] or "a") for start in tokens.starts])
    is_ideograph = np.array([bool(IDEOGRAPH.match(text, start)) for start in tokens.starts])

    def is_one_of(*spellings: str) -> np.ndarray:
        return np.isin(ids, [splitter.vocab.get(fold(spelling), -1) for spelling in spellings])

    index = np.arange(len(ids))
    # A divider splits words even with no space around it: a dash, a slash, or a mark whose space was forgotten.
    is_divider = is_one_of("—", "/") | (is_one_of("-") & (ids == _after(ids, -1)))
    is_divider |= np.array([mark and lacks_its_space(text, start) for mark, start in zip(is_mark, starts, strict=True)])
    # Spaces, ideographs and dividers cut the tokens into runs.
    begins_run = (index == 0) | (starts > _before(ends, 0)) | is_ideograph | _before(is_ideograph)
    begins_run |= is_divider | _before(is_divider)
    # For each token, `first` and `last` are the first and last token of its run that are not punctuation.
    run_starts = np.flatnonzero(begins_run)
    runs = np.cumsum(begins_run) - 1
    first = np.minimum.reduceat(np.where(is_mark, len(ids), index), run_starts)[runs]
    last = np.maximum.reduceat(np.where(is_mark, -2, index), run_starts)[runs]

    is_stop = is_one_of(".")
    is_initial = (ends - starts == 1) & ((index == first) | _before(is_stop)) & ~is_one_of(*"0123456789")
    abbreviates = is_stop & _before(is_initial | is_one_of(*ABBREVIATIONS)) & (index - 1 == last)
    possessive = is_one_of("'", "’") & _after(is_one_of("s", "S") & (index == last))
    at_edge = (index <= first) | (index > last)
    begins = begins_run | possessive | (at_edge & ~abbreviates & ~_before(possessive))
    if cuts_marks:
        begins |= is_mark | _before(is_mark)
    return np.flatnonzero(begins).tolist()


def with_unspaced_apart(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Splits a word's span so that each character of a script without spaces is a word of its own."""
    cuts = {start, end, *(edge for match in UNSPACED.finditer(text, start, end) for edge in match.span())}
    return list(pairwise(sorted(cuts)))
