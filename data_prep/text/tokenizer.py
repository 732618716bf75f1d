"""The two kinds of tokenizer, behind one interface."""

from typing import Protocol

import numpy as np

from data_prep.text.tokenizer_json import JsonTokenizer, JsonVocab
from data_prep.text.vocab import Vocab
from data_prep.text.wordpiece import Encoding, FullTokenizer


class Tokenizer(Protocol):
    """None of these adds special tokens, or finds one in the text."""

    @property
    def vocabulary(self) -> Vocab: ...

    def encode(self, text: str) -> list[int]: ...

    def encode_word(self, word: str) -> list[int]:
        """As it would be inside a sentence."""

    def encode_with_offsets(self, text: str) -> Encoding: ...

    def encode_lines(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all lines end to end, and each line's count of them."""


def read_vocab(path: str) -> Vocab:
    return (JsonVocab if path.endswith(".json") else Vocab).read(path)


def tokenizer_for(vocab: Vocab, do_lower_case: bool) -> Tokenizer:
    return JsonTokenizer(vocab) if isinstance(vocab, JsonVocab) else FullTokenizer(vocab, do_lower_case)
