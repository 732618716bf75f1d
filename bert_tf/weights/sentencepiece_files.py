"""A SentencePiece model, as the tokenizer.json that `transformers` makes of it for each family."""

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
    library = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, [piece for piece, _ in pieces].index(unknown)))
    library.decoder = tokenizers.decoders.Metaspace()
    library.add_special_tokens([tokenizers.AddedToken(token, lstrip=token == "<mask>") for token in specials])
    return library


def _deberta(pieces: Pieces, mapping: list[Any]) -> tokenizers.Tokenizer:
    library = _unigram(pieces, "[UNK]", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"])
    spaces = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
    library.normalizer = normalizers.Sequence([normalizers.Strip(), *mapping, spaces])
    library.pre_tokenizer = pre_tokenizers.Metaspace()
    end, start = ((token, library.token_to_id(token) or 0) for token in ("[SEP]", "[CLS]"))
    library.post_processor = processors.BertProcessing(end, start)
    return library


def _fairseq(pieces: Pieces, mapping: list[Any]) -> tokenizers.Tokenizer:
    library = _unigram([*pieces, ("<mask>", 0.0)], "<unk>", ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    library.normalizer = normalizers.Sequence(mapping)
    library.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    marks = [(token, library.token_to_id(token)) for token in ("<s>", "</s>")]
    library.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> </s> $B </s>", marks)
    return library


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
    pieces, table = [(each.piece, each.score) for each in model.pieces], model.normalizer_spec.precompiled_charsmap
    mapping = [normalizers.Precompiled(table)] if table else []
    if model.trainer_spec.model_type == _UNIGRAM and pieces:
        if os.path.basename(path) == "spm.model" and "[CLS]" in dict(pieces):
            return _deberta(pieces, mapping)
        if tokenizer_class == "XLMRobertaTokenizer":
            return _fairseq([*_unscored("<s>", "<pad>", "</s>", "<unk>"), *pieces[3:]], mapping)
    raise InputError(
        f"{path} is a kind of SentencePiece model that bert-tf lacks. "
        "Load its tokenizer in `transformers`, and save it there, which writes a tokenizer.json."
    )
