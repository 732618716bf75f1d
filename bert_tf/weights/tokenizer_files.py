"""Reads a folder's tokenizer as `transformers` does, and writes it.

A plain BERT vocabulary keeps the original's tokenizer.
"""

import json
import os
from typing import Any

import tokenizers
from tokenizers import normalizers

from bert_tf.weights.sentencepiece_files import SENTENCEPIECE_FILES, read_sentencepiece
from bert_tf.weights.settings_files import optional_json, unused_settings, warn_of_unknown
from bert_tf.weights.stored import ModelSpec
from data_prep.io import atomic, files
from data_prep.io.console import InputError
from data_prep.io.text_files import read_lines
from data_prep.text.tokenizer_json import JsonVocab, parse_definition
from data_prep.text.vocab import Specials, Vocab

TOKENIZER_CONFIG = "tokenizer_config.json"

# These classes use tokenizer.json as it is.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
# These classes rebuild a WordPiece tokenizer from their settings, which overrule tokenizer.json.
_WORDPIECE_CLASSES = [f"{name}Tokenizer" for name in ("Bert", "DistilBert", "Electra", "MPNet")]
_CLASSES = (
    *_GENERIC_CLASSES,
    *_WORDPIECE_CLASSES,
    *(f"{name}Tokenizer" for name in "Roberta XLMRoberta Camembert DebertaV2".split()),
)
_ROLES = dict(zip(Specials._fields, ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), strict=True))
_EXTRA_SPECIAL_KEYS = ("additional_special_tokens", "extra_special_tokens")
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized", "special")
_FOLLOWED = "tokenizer_class do_lower_case strip_accents tokenize_chinese_chars add_prefix_space added_tokens_decoder"
_HARMLESS = """
    model_max_length max_len max_length stride truncation_strategy pad_to_multiple_of pad_token_type_id padding_side
    truncation_side do_basic_tokenize bos_token eos_token errors trim_offsets clean_up_tokenization_spaces backend
    model_input_names name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file is_local local_files_only
    model_specific_special_tokens use_fast processor_class vocab_type unk_id sp_model_kwargs
"""
# These harmless keys still hold for a saved model, so they are written back.
_KEPT = "bos_token", "eos_token", "padding_side", "clean_up_tokenization_spaces"
_KNOWN = {*_ROLES.values(), *_EXTRA_SPECIAL_KEYS, *_FOLLOWED.split(), *_HARMLESS.split()}


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _settings(folder: str, class_name: str | None) -> dict[str, Any]:
    settings = optional_json(folder, "special_tokens_map.json") | optional_json(folder, TOKENIZER_CONFIG)
    path = os.path.join(folder, TOKENIZER_CONFIG)
    kind = str(settings.get("tokenizer_class") or class_name or "BertTokenizer").removesuffix("Fast")
    settings["tokenizer_class"] = kind
    if kind not in _CLASSES:
        raise InputError(f"{path} asks for {kind}, which bert-tf lacks. Other tokens would give other answers.")
    if settings.get("truncation_side") == "left" or settings.get("do_basic_tokenize") is False:
        raise InputError(f"{path} sets truncation_side or do_basic_tokenize in a way that bert-tf lacks.")
    if settings.get("split_by_punct") or (kind == "DebertaV2Tokenizer" and settings.get("do_lower_case")):
        raise InputError(f"{path} sets split_by_punct or do_lower_case, which bert-tf lacks for this tokenizer.")
    warn_of_unknown(settings, _KNOWN, path)
    return settings


def unused_tokenizer_settings(folder: str) -> dict[str, Any]:
    return unused_settings(optional_json(folder, TOKENIZER_CONFIG), {*_KNOWN, "auto_map"} - set(_KEPT))


def _added_tokens(folder: str, settings: dict[str, Any]) -> list[tokenizers.AddedToken]:
    """Returns the added tokens in the order of their ids, followed by any further special tokens."""
    entries = {index: {"content": text} for text, index in optional_json(folder, "added_tokens.json").items()}
    entries |= {int(index): entry for index, entry in settings.get("added_tokens_decoder", {}).items()}
    extra_specials = [
        _content(token) for key in _EXTRA_SPECIAL_KEYS if isinstance(settings.get(key), list) for token in settings[key]
    ]
    listed = [entries[index] for index in sorted(entries)]
    listed += [{"content": text} for text in extra_specials if all(entry["content"] != text for entry in listed)]
    return [
        tokenizers.AddedToken(
            entry["content"],
            **{"special": entry["content"] in extra_specials} | {flag: entry[flag] for flag in _FLAGS if flag in entry},
        )
        for entry in listed
    ]


def _wordpiece(vocab: Vocab, specials: Specials, separators: int) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab.ids, unk_token=specials.unknown))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    end, start = ((token, vocab.special(token)) for token in (specials.separator, specials.start))
    processor = tokenizers.processors.RobertaProcessing if separators > 1 else tokenizers.processors.BertProcessing
    tokenizer.post_processor = processor(end, start)
    tokenizer.add_special_tokens([token for token in specials if token in vocab.ids])
    return tokenizer


def _byte_level_bpe(folder: str, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """Builds RoBERTa's tokenizer from vocab.json and merges.txt, its format before tokenizer.json."""
    ids = optional_json(folder, "vocab.json")
    lines = read_lines(os.path.join(folder, "merges.txt"))
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    try:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{folder}: merges.txt does not fit vocab.json ({error}). Fetch them again.") from None
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    mask = settings.get("mask_token")
    takes_spaces = mask.get("lstrip", False) if isinstance(mask, dict) else True
    tokenizer.add_special_tokens(
        ["<s>", "<pad>", "</s>", "<unk>", tokenizers.AddedToken("<mask>", lstrip=takes_spaces)]
    )
    return tokenizer


def _is_plain(settings: dict[str, Any], lower: bool, specials: Specials, added: list[tokenizers.AddedToken]) -> bool:
    usual = settings.get("strip_accents") in (None, lower) and settings.get("tokenize_chinese_chars") is not False
    return usual and specials == Specials() and all(token.content in specials for token in added)


def _checked(vocab: JsonVocab, settings: dict[str, Any]) -> JsonVocab:
    for role, key in _ROLES.items():
        if settings.get(key) and _content(settings[key]) != getattr(vocab.specials, role):
            raise InputError(f"{vocab.origin}: bert-tf cannot use {_content(settings[key])} as the {key}.")
    return vocab


def read_tokenizer(
    folder: str, lowered: bool = False, class_name: str | None = None
) -> tuple[Vocab | None, bool | None]:
    """Returns the vocabulary, and `do_lower_case` where the folder states it.

    With `lowered`, text is lower-cased before it is tokenized. `class_name` applies if the folder names no class.
    """
    settings = _settings(folder, class_name)
    kind = settings["tokenizer_class"]
    lower = settings.get("do_lower_case")
    added = _added_tokens(folder, settings)
    origin = os.path.join(folder, JsonVocab.file_name)
    tokenizer = None
    if files.is_file(origin):
        tokenizer = parse_definition(files.read_bytes(origin).decode(errors="replace"), origin)
        added = [token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())] + added
    elif {"vocab.json", "merges.txt"} <= set(files.names_in(folder)):
        origin = os.path.join(folder, "vocab.json")
        tokenizer = _byte_level_bpe(folder, settings)
    elif name := min({*SENTENCEPIECE_FILES} & {*files.names_in(folder)}, default=None):
        origin = os.path.join(folder, name)
        tokenizer = read_sentencepiece(origin, kind)
    if tokenizer and not (kind in _WORDPIECE_CLASSES and isinstance(tokenizer.model, tokenizers.models.WordPiece)):
        is_byte_level = isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
        if is_byte_level and kind not in _GENERIC_CLASSES and "add_prefix_space" in settings:
            tokenizer.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
        if lowered:
            tokenizer.normalizer = normalizers.Sequence(
                [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
            )
    else:  # A WordPiece tokenizer is built from the vocabulary and the settings.
        if files.is_file(path := os.path.join(folder, Vocab.file_name)):
            plain = Vocab.read(path)
        elif tokenizer:
            ids = json.loads(tokenizer.to_str())["model"]["vocab"]
            plain = Vocab(sorted(ids, key=ids.get), origin)
        elif "vocab.json" in files.names_in(folder):
            raise InputError(
                f"{folder} has no tokenizer.json. Load its tokenizer in `transformers`, and save it there."
            )
        else:
            return None, lower
        is_mpnet = kind == "MPNetTokenizer" or plain.tokens[:2] == ("<s>", "<pad>")
        usual = Specials("<pad>", "[UNK]", "<s>", "</s>", "<mask>") if is_mpnet else Specials()
        specials = Specials(
            *(_content(settings.get(key) or token) for key, token in zip(_ROLES.values(), usual, strict=True))
        )
        lowercases = not plain.looks_cased if lower is None else lower
        if lowered and not lowercases:
            # Lower-casing would also strip accents by default, which a cased tokenizer does not.
            settings = {"strip_accents": False} | {key: value for key, value in settings.items() if value is not None}
            lowercases = True
        if _is_plain(settings, lowercases, specials, added):
            return plain, lowered or lower
        origin = plain.origin
        tokenizer = _wordpiece(plain, specials, separators=2 if is_mpnet else 1)
        splits_ideographs = settings.get("tokenize_chinese_chars") is not False
        tokenizer.normalizer = normalizers.BertNormalizer(
            True, splits_ideographs, settings.get("strip_accents"), lowercases
        )
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_tokens([token for token in added if token.content not in known])
    vocab = _checked(JsonVocab(tokenizer, origin), settings)
    return vocab, not vocab.looks_cased


def write_tokenizer_definition(folder: str, spec: ModelSpec) -> None:
    """Writes a tokenizer.json that truncates to the model's length. `tokenizers` opens it in any language."""
    if isinstance(spec.vocab, JsonVocab):
        tokenizer = tokenizers.Tokenizer.from_str(spec.vocab.to_text())
    elif spec.vocab:
        tokenizer = _wordpiece(spec.vocab, spec.vocab.specials, separators=1)
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=spec.do_lower_case)
    else:
        return
    tokenizer.enable_truncation(spec.text.max_seq_length or spec.config.max_length)
    atomic.write_text(os.path.join(folder, JsonVocab.file_name), tokenizer.to_str())


def write_tokenizer_files(folder: str, spec: ModelSpec) -> None:
    """With no vocabulary the casing is only a guess, so it is left for a later `vocab_file` to settle."""
    vocab = spec.vocab
    settings: dict[str, Any] = {
        "tokenizer_class": "BertTokenizer",
        "model_max_length": spec.text.max_seq_length or spec.config.max_length,
    }
    if isinstance(vocab, JsonVocab):
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        settings |= {
            key: token for key, token in zip(_ROLES.values(), vocab.specials, strict=True) if token in vocab.ids
        }
    elif vocab:
        settings["do_lower_case"] = spec.do_lower_case
    if isinstance(vocab, JsonVocab) or not spec.config.type_vocab_size:
        segments = ["token_type_ids"] if spec.config.type_vocab_size > 1 else []
        settings["model_input_names"] = ["input_ids", *segments, "attention_mask"]
    if vocab:
        atomic.write_text(os.path.join(folder, vocab.file_name), vocab.to_text())
    atomic.write_json(os.path.join(folder, TOKENIZER_CONFIG), spec.kept.get(TOKENIZER_CONFIG, {}) | settings)
