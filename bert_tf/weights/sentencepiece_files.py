"""Converts a SentencePiece model to the tokenizer that `transformers` makes of it for each family."""

import os
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from data_prep.io import files
from data_prep.io.console import InputError

SENTENCEPIECE_FILES = ("spm.model", "sentencepiece.bpe.model")
_UNIGRAM = 1

Pieces = list[tuple[str, float]]


def _unigram(pieces: Pieces, unknown: str, specials: list[str]) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, [piece for piece, _ in pieces].index(unknown)))
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens([tokenizers.AddedToken(token, lstrip=token == "<mask>") for token in specials])
    return tokenizer


def _deberta(pieces: Pieces, charsmap_steps: list[Any]) -> tokenizers.Tokenizer:
    tokenizer = _unigram(pieces, "[UNK]", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"])
    spaces = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Strip(), *charsmap_steps, spaces])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    end, start = ((token, tokenizer.token_to_id(token) or 0) for token in ("[SEP]", "[CLS]"))
    tokenizer.post_processor = processors.BertProcessing(end, start)
    return tokenizer


def _fairseq(pieces: Pieces, charsmap_steps: list[Any]) -> tokenizers.Tokenizer:
    tokenizer = _unigram([*pieces, ("<mask>", 0.0)], "<unk>", ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    tokenizer.normalizer = normalizers.Sequence(charsmap_steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    marks = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> </s> $B </s>", marks)
    return tokenizer


def _unscored(*tokens: str) -> Pieces:
    return [(token, 0.0) for token in tokens]


def read_sentencepiece(path: str, tokenizer_class: str) -> tokenizers.Tokenizer:
    """fairseq's models put special tokens of their own before the file's pieces."""
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(files.read_bytes(path))  # type: ignore[attr-defined]
    except DecodeError:
        raise InputError(f"{path} is truncated or corrupt. Fetch it again.") from None
    pieces = [(each.piece, each.score) for each in model.pieces]
    charsmap = model.normalizer_spec.precompiled_charsmap
    charsmap_steps = [normalizers.Precompiled(charsmap)] if charsmap else []
    if model.trainer_spec.model_type == _UNIGRAM and pieces:
        if os.path.basename(path) == "spm.model" and "[CLS]" in dict(pieces):
            return _deberta(pieces, charsmap_steps)
        if tokenizer_class == "XLMRobertaTokenizer":
            return _fairseq([*_unscored("<s>", "<pad>", "</s>", "<unk>"), *pieces[3:]], charsmap_steps)
    raise InputError(
        f"{path} is a kind of SentencePiece model that bert-tf lacks. "
        "Load its tokenizer in `transformers`, and save it there, which writes a tokenizer.json."
    )
