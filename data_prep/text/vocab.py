"""A vocabulary: its file, its special tokens and its identity."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from unicodedata import category

import numpy as np

from data_prep.io.console import InputError
from data_prep.io.text_files import read_lines
from data_prep.text.sequences import Template

CONTINUATION = "##"


def has_vowel_signs(text: str) -> bool:
    """Whether the text has the combining marks that spell vowels in scripts such as Devanagari and Thai.

    The original BERT's lower-casing strips all combining marks, and so these vowels too.
    """
    return not text.isascii() and any("\u0900" <= char < "\u1800" and category(char) == "Mn" for char in text)


class Specials(NamedTuple):
    """The special tokens, which stand for no text. The defaults are BERT's."""

    pad: str = "[PAD]"
    unknown: str = "[UNK]"
    start: str = "[CLS]"
    separator: str = "[SEP]"
    mask: str = "[MASK]"


class Vocab:
    """A plain BERT vocabulary: tokens in id order. `origin` names it in messages."""

    file_name = "vocab.txt"
    specials = Specials()

    def __init__(self, tokens: Iterable[str], origin: str = "The vocabulary") -> None:
        self.tokens = tuple(tokens)
        self.origin = origin
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    @classmethod
    def read(cls, path: str) -> "Vocab":
        tokens = [line.strip() for line in read_lines(path)]
        while tokens and not tokens[-1]:
            tokens.pop()
        return cls(tokens, origin=path)

    def __len__(self) -> int:
        return len(self.tokens)

    def special(self, token: str) -> int:
        if token not in self.ids:
            raise InputError(f"{self.origin} has no {token} token. Use a BERT vocab.txt, one token a line.")
        return self.ids[token]

    @cached_property
    def unknown_id(self) -> int:
        return self.special(self.specials.unknown)

    @cached_property
    def mask_id(self) -> int:
        return self.special(self.specials.mask)

    @cached_property
    def template(self) -> Template:
        return Template(self.special(self.specials.start), self.special(self.specials.separator))

    def check(self, masks: bool = False) -> None:
        """Refuses a vocabulary that lacks a needed special token. The mask token is needed only with `masks`."""
        needed = [self.specials.unknown, self.specials.start, self.specials.separator]
        if masks:
            needed.append(self.specials.mask)
        for token in needed:
            self.special(token)

    def to_text(self) -> str:
        return "".join(f"{token}\n" for token in self.tokens)

    def spellings(self) -> list[str]:
        """The text that answers show for each token."""
        return list(self.tokens)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_text().encode()).hexdigest()

    @cached_property
    def continues_word(self) -> np.ndarray:
        """[vocab] bool: whether each token continues the word before it."""
        return np.array([token.startswith(CONTINUATION) for token in self.tokens])

    @property
    def looks_cased(self) -> bool:
        """Whether capitals, or marks that lower-casing strips, are common enough to show that the text kept them."""
        words = [token for token in self.tokens if not token.startswith(("[", "<"))]
        return sum(word != word.lower() or has_vowel_signs(word) for word in words) > 0.01 * len(words)
