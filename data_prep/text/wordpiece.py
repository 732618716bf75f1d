"""BERT's WordPiece tokenizer, exact to google-research/bert, with offsets into the raw text.

It is our own because the libraries differ from the original on hundreds to thousands of code points.
Real text repeats its words, so each distinct chunk between spaces is tokenized once and then looked up.
"""

import os
import re
import string
import unicodedata
from array import array
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from data_prep.text.vocab import CONTINUATION, Vocab

MAX_WORD_CHARS = 200
_CACHE_CHUNKS = 200_000

_IDEOGRAPHS = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
_IDEOGRAPH_OR_REST = re.compile(f"[{_IDEOGRAPHS}]|[^{_IDEOGRAPHS}]+")
IDEOGRAPH = re.compile(f"[{_IDEOGRAPHS}]")
# These scripts put no spaces between words: Thai and Lao, Burmese, Khmer, kana, and ideographs.
UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0xFF66, 0xFF9F),
)
UNSPACED = re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in UNSPACED_RANGES)}]")
# Python calls these whitespace. To BERT they are control characters, which are removed without splitting a word.
_CONTROL_SPACES = "\x0b\x0c\x1c\x1d\x1e\x1f\x85"
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+|.")
_CHUNK = re.compile(rf"[\S{_CONTROL_SPACES}]+")

Span = tuple[int, int]
T = TypeVar("T")


class Encoding(NamedTuple):
    """Piece `i` comes from `text[starts[i]:ends[i]]`."""

    ids: list[int]
    starts: list[int]
    ends: list[int]


@lru_cache(maxsize=1 << 16)
def is_invisible(char: str) -> bool:
    return char == "\ufffd" or (unicodedata.category(char) in ("Cc", "Cf") and char not in "\t\n\r")


@lru_cache(maxsize=1 << 16)
def is_punctuation(char: str) -> bool:
    """Whether BERT splits at the character: Unicode punctuation, or any ASCII symbol such as `$` or `^`."""
    return ("!" <= char <= "~" and not char.isalnum()) or unicodedata.category(char).startswith("P")


def fold_case(text: str) -> str:
    """The text as an uncased model sees it: in lower case, with no accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", text.lower())
    return "".join(char for char in decomposed if unicodedata.category(char) != "Mn")


def split_words(chunk: str, do_lower_case: bool) -> list[tuple[str, list[Span]]]:
    """Cuts text that holds no space into normalised words, with the raw span of each of their characters."""
    words = []
    for match in _IDEOGRAPH_OR_REST.finditer(chunk):
        visible = [(at, char) for at, char in enumerate(match.group(), match.start()) if not is_invisible(char)]
        text = "".join(char for _, char in visible)
        spans: list[Span] = []
        for at, char in visible:
            count = len(fold_case(char)) if do_lower_case else 1
            spans += [(at, at + 1)] * count
            if count == 0 and spans:  # A stripped accent belongs to the letter before it.
                spans[-1] = (spans[-1][0], at + 1)
        if do_lower_case:
            text = fold_case(text)  # The text is folded as a whole, since a final sigma depends on its neighbours.
        cuts = [at + side for at, char in enumerate(text) if is_punctuation(char) for side in (0, 1)]
        bounds = zip([0, *cuts], [*cuts, len(text)], strict=True)
        words += [(text[start:end], spans[start:end]) for start, end in bounds if start < end]
    return words


def _is_plain(chunk: str) -> bool:
    """Whether the chunk is printable ASCII, which is the usual case and needs none of the Unicode rules."""
    return chunk.isascii() and chunk.isprintable()


def words_of_chunk(chunk: str, do_lower_case: bool) -> list[str]:
    if _is_plain(chunk):
        chunk = chunk.lower() if do_lower_case else chunk
        return [chunk] if chunk.isalnum() else _ASCII_WORD.findall(chunk)
    if chunk.isalpha() and not IDEOGRAPH.search(chunk):
        return [fold_case(chunk) if do_lower_case else chunk]
    return [word for word, _ in split_words(chunk, do_lower_case)]


def _without_control_spaces(text: str) -> str:
    for char in _CONTROL_SPACES:
        if char in text:
            text = text.replace(char, "")
    return text


def split_chunks(text: str) -> list[str]:
    """The runs of text between spaces."""
    return _without_control_spaces(text).split()


def _with_punctuation_spaced(text: str) -> str:
    """Puts spaces around ASCII punctuation, which gives the same words in fewer distinct chunks.

    A text with a Σ is left alone, since that letter's lower case depends on what lies beyond the punctuation.
    """
    if "Σ" in text:
        return text
    for mark in string.punctuation:
        if mark in text:
            text = text.replace(mark, f" {mark} ")
    return text


class _Memo(dict[str, T]):
    """A bounded cache whose hits cost one dictionary look-up, with no Python call."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> T:
        value = self._compute(key)
        if len(self) >= _CACHE_CHUNKS:
            self.clear()
        if len(key) <= 40:
            self[key] = value
        return value


class FullTokenizer:
    """Text to WordPiece tokens.

    Args:
        vocab_file: A file with one token on each line.
        do_lower_case: Whether to lower-case the text and strip its accents.

    Example:
        tokenizer = FullTokenizer("vocab.txt")
        tokenizer.convert_tokens_to_ids(tokenizer.tokenize("Unaffable"))  # The ids of un, ##aff and ##able.
    """

    def __init__(self, vocab_file: str | os.PathLike[str] | Vocab, do_lower_case: bool = True) -> None:
        self.vocabulary = vocab_file if isinstance(vocab_file, Vocab) else Vocab.read(os.fspath(vocab_file))
        self.vocab = self.vocabulary.ids
        self.inv_vocab = dict(enumerate(self.vocabulary.tokens))
        self._do_lower_case = do_lower_case
        self._unknown = self.vocabulary.unknown_id
        self._continuations = {t[2:]: index for t, index in self.vocab.items() if t.startswith(CONTINUATION)}
        self._longest = max(map(len, self.vocab))
        self._chunk_ids = _Memo(self._ids_of_chunk)
        self._chunk_pieces = _Memo(self._pieces_of_chunk)

    @property
    def do_lower_case(self) -> bool:
        """Whether the text is lower-cased. It is read-only, since the caches depend on it."""
        return self._do_lower_case

    def __reduce__(self) -> tuple[type, tuple[Vocab, bool]]:
        return type(self), (self.vocabulary, self.do_lower_case)

    def tokenize(self, text: str | bytes) -> list[str]:
        """The pieces of `text`, as in `tokenize("Unaffable") == ["un", "##aff", "##able"]`."""
        return self.convert_ids_to_tokens(
            self.encode(text.decode(errors="ignore") if isinstance(text, bytes) else text)
        )

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        """The id of each of the `tokens`, as in `convert_tokens_to_ids(["[CLS]"]) == [101]`."""
        return [self.vocab[token] for token in tokens]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        """The token of each of the `ids`, as in `convert_ids_to_tokens([101]) == ["[CLS]"]`."""
        return [self.inv_vocab[index] for index in ids]

    def encode(self, text: str) -> list[int]:
        """The ids of the pieces of `text`, with no [CLS] or [SEP], as in `encode("the") == [1996]`."""
        return array("i", b"".join(map(self._chunk_ids.__getitem__, split_chunks(text)))).tolist()

    def encode_word(self, word: str) -> list[int]:
        """The ids of a word inside a sentence. Unlike byte-level BPE, WordPiece ignores the space before it."""
        return self.encode(word)

    def encode_lines(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Encodes many lines at once. Returns their ids end to end, and the number of ids in each line."""
        text = _with_punctuation_spaced(_without_control_spaces("\n".join([line.replace("\n", " ") for line in lines])))
        ids_of = self._chunk_ids.__getitem__
        rows = [b"".join(map(ids_of, line.split())) for line in text.split("\n")[: len(lines)]]
        # The rows are bytes, four for each id.
        return np.frombuffer(b"".join(rows), np.int32), np.fromiter(map(len, rows), np.int64) // 4

    def encode_with_offsets(self, text: str) -> Encoding:
        ids: list[int] = []
        starts: list[int] = []
        ends: list[int] = []
        for match in _CHUNK.finditer(text):
            base = match.start()
            for index, start, end in self._chunk_pieces[match.group()]:
                ids.append(index)
                starts.append(base + start)
                ends.append(base + end)
        return Encoding(ids, starts, ends)

    def _ids_of_chunk(self, chunk: str) -> bytes:
        """The chunk's ids as the bytes of int32s, which join far faster than tuples."""
        ids = array("i")
        for word in words_of_chunk(chunk, self._do_lower_case):
            if word in self.vocab and len(word) <= MAX_WORD_CHARS:
                ids.append(self.vocab[word])
            else:
                ids.extend([piece[0] for piece in self._word_pieces(word)])
        return ids.tobytes()

    def _pieces_of_chunk(self, chunk: str) -> list[tuple[int, int, int]]:
        if _is_plain(chunk):  # Normalising drops and adds no characters here, so the offsets are running sums.
            pieces: list[tuple[int, int, int]] = []
            at = 0
            for word in words_of_chunk(chunk, self._do_lower_case):
                pieces += [(index, at + start, at + end) for index, start, end in self._word_pieces(word)]
                at += len(word)
            return pieces
        return [
            (index, spans[start][0], spans[end - 1][1])
            for word, spans in split_words(chunk, self._do_lower_case)
            for index, start, end in self._word_pieces(word)
        ]

    def _word_pieces(self, word: str) -> list[tuple[int, int, int]]:
        """The (id, start, end) of each longest match from the left, or one [UNK] if any part has no match."""
        size = len(word)
        pieces = []
        start = 0
        table = self.vocab if size <= MAX_WORD_CHARS else {}  # A longer word matches nothing, and becomes [UNK].
        while start < size:
            rest = word[start : start + self._longest]
            while rest and rest not in table:
                rest = rest[:-1]
            if not rest:
                return [(self._unknown, 0, size)]
            pieces.append((table[rest], start, start + len(rest)))
            start += len(rest)
            table = self._continuations
        return pieces
