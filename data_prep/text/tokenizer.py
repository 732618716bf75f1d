"""The two kinds of tokenizer, behind one interface."""

from typing import Protocol

import numpy as np

from data_prep.text.tokenizer_json import JsonTokenizer, JsonVocab
from data_prep.text.vocab import Vocab
from data_prep.text.wordpiece import Encoding, FullTokenizer


class Tokenizer(Protocol):
    """Turns text into ids. No method adds special tokens, or recognises one in the text."""

    @property
    def vocabulary(self) -> Vocab: ...

    def encode(self, text: str) -> list[int]: ...

    def encode_word(self, word: str) -> list[int]:
        """The ids that the word would have inside a sentence."""

    def encode_with_offsets(self, text: str) -> Encoding: ...

    def encode_lines(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all lines end to end, and the number of ids in each line."""


def read_vocab(path: str) -> Vocab:
    return (JsonVocab if path.endswith(".json") else Vocab).read(path)


def tokenizer_for(vocab: Vocab, do_lower_case: bool) -> Tokenizer:
    return JsonTokenizer(vocab) if isinstance(vocab, JsonVocab) else FullTokenizer(vocab, do_lower_case)
