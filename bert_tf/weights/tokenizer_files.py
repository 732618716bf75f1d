"""A folder's tokenizer, read as `transformers` reads it. A plain BERT vocabulary keeps the original's tokenizer."""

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

_AS_DEFINED = ("PreTrainedTokenizer", "TokenizersBackend")
_OVERRULING = [f"{name}Tokenizer" for name in ("Bert", "DistilBert", "Electra", "MPNet")]
_CLASSES = (
    *_AS_DEFINED,
    *_OVERRULING,
    *(f"{name}Tokenizer" for name in "Roberta XLMRoberta Camembert DebertaV2".split()),
)
_ROLES = dict(zip(Specials._fields, ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), strict=True))
_MARKERS = ("additional_special_tokens", "extra_special_tokens")
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized", "special")
_FOLLOWED = "tokenizer_class do_lower_case strip_accents tokenize_chinese_chars add_prefix_space added_tokens_decoder"
_HARMLESS = """
    model_max_length max_len max_length stride truncation_strategy pad_to_multiple_of pad_token_type_id padding_side
    truncation_side do_basic_tokenize bos_token eos_token errors trim_offsets clean_up_tokenization_spaces backend
    model_input_names name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file is_local local_files_only
    model_specific_special_tokens use_fast processor_class vocab_type unk_id sp_model_kwargs
"""
_KEPT = "bos_token", "eos_token", "padding_side", "clean_up_tokenization_spaces"  # Harmless, and still true when saved.
_KNOWN = {*_ROLES.values(), *_MARKERS, *_FOLLOWED.split(), *_HARMLESS.split()}


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _settings(folder: str, class_name: str | None) -> dict[str, Any]:
    settings = optional_json(folder, "special_tokens_map.json") | optional_json(folder, TOKENIZER_CONFIG)
    path = os.path.join(folder, TOKENIZER_CONFIG)
    kind = settings["tokenizer_class"] = str(
        settings.get("tokenizer_class") or class_name or "BertTokenizer"
    ).removesuffix("Fast")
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
    """In the order of their ids."""
    entries = {index: {"content": text} for text, index in optional_json(folder, "added_tokens.json").items()}
    entries |= {int(index): entry for index, entry in settings.get("added_tokens_decoder", {}).items()}
    markers = [_content(token) for key in _MARKERS if isinstance(settings.get(key), list) for token in settings[key]]
    listed = [entries[index] for index in sorted(entries)]
    listed += [{"content": text} for text in markers if all(entry["content"] != text for entry in listed)]
    return [
        tokenizers.AddedToken(
            entry["content"],
            **{"special": entry["content"] in markers} | {flag: entry[flag] for flag in _FLAGS if flag in entry},
        )
        for entry in listed
    ]


def _wordpiece(vocab: Vocab, specials: Specials, separators: int) -> tokenizers.Tokenizer:
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab.ids, unk_token=specials.unknown))
    library.pre_tokenizer, library.decoder = (
        tokenizers.pre_tokenizers.BertPreTokenizer(),
        tokenizers.decoders.WordPiece(),
    )
    end, start = ((token, vocab.special(token)) for token in (specials.separator, specials.start))
    framing = tokenizers.processors.RobertaProcessing if separators > 1 else tokenizers.processors.BertProcessing
    library.post_processor = framing(end, start)
    library.add_special_tokens([token for token in specials if token in vocab.ids])
    return library


def _byte_pairs(folder: str, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """RoBERTa's tokenizer, from the two files that it had before tokenizer.json."""
    ids, lines = optional_json(folder, "vocab.json"), read_lines(os.path.join(folder, "merges.txt"))
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    try:
        library = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{folder}: merges.txt does not fit vocab.json ({error}). Fetch them again.") from None
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = tokenizers.decoders.ByteLevel()
    library.post_processor = tokenizers.processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    mask = settings.get("mask_token")
    takes_spaces = mask.get("lstrip", False) if isinstance(mask, dict) else True
    library.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", tokenizers.AddedToken("<mask>", lstrip=takes_spaces)])
    return library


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
    """The vocabulary, and `do_lower_case` where the folder states it. `lowered` text is lower-cased first."""
    settings, origin = _settings(folder, class_name), os.path.join(folder, JsonVocab.file_name)
    lower, added, library = settings.get("do_lower_case"), _added_tokens(folder, settings), None
    if files.is_file(origin):
        library = parse_definition(files.read_bytes(origin).decode(errors="replace"), origin)
        added = [token for _, token in sorted(library.get_added_tokens_decoder().items())] + added
    elif {"vocab.json", "merges.txt"} <= set(files.names_in(folder)):
        library, origin = _byte_pairs(folder, settings), os.path.join(folder, "vocab.json")
    elif name := min({*SENTENCEPIECE_FILES} & {*files.names_in(folder)}, default=None):
        origin = os.path.join(folder, name)
        library = read_sentencepiece(origin, settings["tokenizer_class"])
    if library and not (
        settings["tokenizer_class"] in _OVERRULING and isinstance(library.model, tokenizers.models.WordPiece)
    ):
        if settings["tokenizer_class"] not in _AS_DEFINED and isinstance(
            library.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel
        ):
            library.pre_tokenizer.add_prefix_space = settings.get(
                "add_prefix_space", library.pre_tokenizer.add_prefix_space
            )
        if lowered:
            library.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [library.normalizer])])
    else:  # For these classes the settings overrule the definition.
        if files.is_file(path := os.path.join(folder, Vocab.file_name)):
            plain = Vocab.read(path)
        elif library:
            ids = json.loads(library.to_str())["model"]["vocab"]
            plain = Vocab(sorted(ids, key=ids.get), origin)
        elif "vocab.json" in files.names_in(folder):
            raise InputError(
                f"{folder} has no tokenizer.json. Load its tokenizer in `transformers`, and save it there."
            )
        else:
            return None, lower
        is_mpnet = settings["tokenizer_class"] == "MPNetTokenizer" or plain.tokens[:2] == ("<s>", "<pad>")
        usual = Specials("<pad>", "[UNK]", "<s>", "</s>", "<mask>") if is_mpnet else Specials()
        specials = Specials(
            *(_content(settings.get(key) or token) for key, token in zip(_ROLES.values(), usual, strict=True))
        )
        folds = not plain.looks_cased if lower is None else lower
        if lowered and not folds:
            settings, folds = (
                {"strip_accents": False} | {key: value for key, value in settings.items() if value is not None},
                True,
            )
        if _is_plain(settings, folds, specials, added):
            return plain, lowered or lower
        library, origin = _wordpiece(plain, specials, 1 + is_mpnet), plain.origin
        splits_ideographs = settings.get("tokenize_chinese_chars") is not False
        library.normalizer = normalizers.BertNormalizer(True, splits_ideographs, settings.get("strip_accents"), folds)
    known = {token.content for token in library.get_added_tokens_decoder().values()}
    library.add_tokens([token for token in added if token.content not in known])
    vocab = _checked(JsonVocab(library, origin), settings)
    return vocab, not vocab.looks_cased


def write_tokenizer_definition(folder: str, spec: ModelSpec) -> None:
    """A tokenizer.json that truncates to the model's length, which the `tokenizers` library opens in any language."""
    if isinstance(spec.vocab, JsonVocab):
        library = tokenizers.Tokenizer.from_str(spec.vocab.to_text())
    elif spec.vocab:
        library = _wordpiece(spec.vocab, spec.vocab.specials, 1)
        library.normalizer = normalizers.BertNormalizer(lowercase=spec.do_lower_case)
    else:
        return
    library.enable_truncation(spec.text.max_seq_length or spec.config.max_length)
    atomic.write_text(os.path.join(folder, JsonVocab.file_name), library.to_str())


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
        settings["model_input_names"] = [
            "input_ids",
            *["token_type_ids"] * (spec.config.type_vocab_size > 1),
            "attention_mask",
        ]
    if vocab:
        atomic.write_text(os.path.join(folder, vocab.file_name), vocab.to_text())
    atomic.write_json(os.path.join(folder, TOKENIZER_CONFIG), spec.kept.get(TOKENIZER_CONFIG, {}) | settings)
