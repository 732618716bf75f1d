"""A WordPiece vocabulary: its file, its special tokens and its identity."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from data_prep.console import InputError
from data_prep.text_files import read_lines

UNK, CLS, SEP, MASK = "[UNK]", "[CLS]", "[SEP]", "[MASK]"
SPECIAL_TOKENS = ("[PAD]", UNK, CLS, SEP, MASK)
CONTINUATION = "##"


class Vocab:
    """Tokens in id order. `origin` names the vocabulary in messages."""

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

    def require(self, *tokens: str) -> None:
        for token in tokens:
            self.special(token)

    def to_text(self) -> str:
        return "".join(f"{token}\n" for token in self.tokens)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_text().encode()).hexdigest()

    @cached_property
    def continues_word(self) -> np.ndarray:
        """[vocab] bool: the `##` pieces."""
        return np.array([token.startswith(CONTINUATION) for token in self.tokens])

    @property
    def looks_cased(self) -> bool:
        """Whether capitals are common enough that the vocabulary was built from cased text."""
        words = [token for token in self.tokens if not token.startswith(("[", "<"))]
        return sum(word != word.lower() for word in words) > 0.01 * len(words)
