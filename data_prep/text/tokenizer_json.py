"""A tokenizer that a `tokenizer.json` defines: byte-level BPE, Unigram, or WordPiece with options."""

import json
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import tokenizers

from data_prep.io import files
from data_prep.io.console import InputError
from data_prep.io.text_files import without_lone_surrogates
from data_prep.text.sequences import Template
from data_prep.text.vocab import CONTINUATION, Specials, Vocab
from data_prep.text.wordpiece import Encoding

_LONG_TEXT_CHARS = 100_000


def parse_definition(text: str, origin: str) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{origin} is truncated or corrupt ({error}). Fetch it again.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def steps_of(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The steps of a normalizer or a pre-tokenizer, with nested sequences flattened."""
    if part is None or part["type"] != "Sequence":
        return [part] if part else []
    return [step for inner in part.get("normalizers") or part.get("pretokenizers") or () for step in steps_of(inner)]


class JsonVocab(Vocab):
    """The vocabulary of a `tokenizer.json`, which defines its own casing, special tokens and pair template."""

    file_name = "tokenizer.json"

    def __init__(self, library: tokenizers.Tokenizer, origin: str) -> None:
        self.library = library
        super().__init__((library.id_to_token(index) or "" for index in range(library.get_vocab_size())), origin)
        single, pair = library.encode(""), library.encode("", "")
        if (
            len(single.ids) != 2
            or len(pair.ids) not in (3, 4)
            or pair.ids[:2] != single.ids
            or len(set(pair.ids[1:])) > 1
        ):
            raise InputError(
                f"{origin} frames its texts as {' '.join(pair.tokens) or 'nothing'}, unlike BERT and RoBERTa."
            )
        start, separator = single.ids
        self.specials = Specials(
            self._first_known("<pad>", "[PAD]"),
            getattr(library.model, "unk_token", None) or self._first_known("<unk>", "[UNK]"),
            self.tokens[start],
            self.tokens[separator],
            self._first_known("<mask>", "[MASK]"),
        )
        pad = self.ids.get(self.specials.pad, 0)
        self.template = Template(start, separator, pad, separators=len(pair.ids) - 2, second_segment=pair.type_ids[-1])

    @classmethod
    def read(cls, path: str) -> "JsonVocab":
        return cls(parse_definition(files.read_bytes(path).decode(errors="replace"), path), path)

    def _first_known(self, *names: str) -> str:
        return next((name for name in names if name in self.ids), names[-1])

    def to_text(self) -> str:
        return self.library.to_str()

    def spellings(self) -> list[str]:
        if self.kind == "WordPiece":
            return list(self.tokens)
        return self.library.decode_batch([[index] for index in range(len(self))], skip_special_tokens=False)

    @property
    def kind(self) -> str:
        return type(self.library.model).__name__

    @cached_property
    def continues_word(self) -> np.ndarray:
        if self.kind == "WordPiece":
            return np.array([token.startswith(CONTINUATION) for token in self.tokens])
        # Byte-level BPE writes the space before a word as Ġ, which Python counts as a letter.
        return np.array([token[:1].isalnum() and not token.startswith("Ġ") for token in self.tokens])

    @property
    def looks_cased(self) -> bool:
        return not self.library.normalizer or "A" in self.library.normalizer.normalize_str("A")

    @cached_property
    def mask_takes_spaces(self) -> bool:
        """Whether the mask token absorbs the spaces before it."""
        return any(
            token.lstrip
            for token in self.library.get_added_tokens_decoder().values()
            if token.content == self.specials.mask
        )

    @cached_property
    def text_rules(self) -> dict[str, Any]:
        """The definition, changed so that no text can spell a special token, and none is added to a text."""
        rules = json.loads(self.to_text()) | {"post_processor": None}
        specials = {*self.specials, "<unk>"}
        model = rules["model"]
        for token in rules["added_tokens"]:
            # A special token past the model's own vocabulary is renamed, since removing it would shift later ids.
            if token["content"] in specials and token["id"] >= len(model["vocab"]):
                token["content"] = _unspellable(token["id"])
        rules["added_tokens"] = [token for token in rules["added_tokens"] if token["content"] not in specials]
        if self.kind == "Unigram":
            for index, entry in enumerate(model["vocab"]):
                if entry[0] in specials:
                    entry[0] = _unspellable(index)
        if "dropout" in model:
            model["dropout"] = None
        return rules


def _unspellable(index: int) -> str:
    """A unique token that real text never holds, since U+10FFFE is a noncharacter."""
    return f"\U0010fffe{index}\U0010fffe"


class JsonTokenizer:
    """Tokenizes with the `tokenizers` library. A token's offsets never include spaces at its start or end."""

    def __init__(self, vocab: JsonVocab) -> None:
        self.vocabulary = vocab
        self._library = tokenizers.Tokenizer.from_str(json.dumps(vocab.text_rules))

    def _encoded(self, text: str) -> tokenizers.Encoding:
        text = without_lone_surrogates(text)
        # Only `encode_batch` releases the GIL, which lets other threads run during a long text.
        return self._library.encode_batch([text])[0] if len(text) > _LONG_TEXT_CHARS else self._library.encode(text)

    def encode(self, text: str) -> list[int]:
        return self._encoded(text).ids

    def encode_word(self, word: str) -> list[int]:
        return self.encode(f" {word}")

    def encode_with_offsets(self, text: str) -> Encoding:
        found = self._encoded(text)
        starts = [end - len(text[start:end].lstrip(" ")) for start, end in found.offsets]
        ends = [start + len(text[start:end].rstrip(" ")) for start, (_, end) in zip(starts, found.offsets, strict=True)]
        return Encoding(found.ids, starts, ends)

    def encode_lines(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Encodes each line as if it followed a space, as a sentence does in running text."""
        rows = [self.encode_word(line) if line else [] for line in lines]
        return np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64)
