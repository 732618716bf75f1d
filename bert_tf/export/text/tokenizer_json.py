"""The tokenizer of a `tokenizer.json` as core ops: added tokens, normalising, words, and then pieces."""

import json
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.export import limits
from bert_tf.export.text import probing, subwords
from bert_tf.export.text.characters import CharacterTable
from bert_tf.export.text.composing import Composer
from bert_tf.export.text.lookup import PairTable, Trie
from bert_tf.export.text.probing import CONTROL, EXTENDS, ITSELF, LETTER, NUMBER, PUNCTUATION, SPACE, WORD
from bert_tf.export.text.tokens import (
    GraphTokenizer,
    Symbols,
    Tokens,
    after,
    at,
    before,
    count_by,
    decode,
    has,
    indices_of,
    numbered,
    reached,
    spread,
)
from data_prep.io.console import InputError
from data_prep.text.tokenizer_json import JsonVocab, steps_of

MAX_WORD_SYMBOLS = 4096  # A longer word is cut there, which bounds the rounds of a search.

_BY_CHARACTER = ("BertNormalizer", "Lowercase", "StripAccents", "NFD", "NFKD", "Nmt", "Precompiled", "NFC")
_ANY_SPACES = {"Regex": r"\s{2,}|[\n\r\t]"}
_SPLITS = {
    "WordPiece": [["BertPreTokenizer"]],
    "BPE": [["ByteLevel"]],
    "Unigram": [["WhitespaceSplit", "Metaspace"], ["Metaspace"]],
}
_MODELS: dict[str, Any] = {"WordPiece": subwords.WordPiece, "BPE": subwords.BytePairs, "Unigram": subwords.Unigram}
_BLANK = ord(" ")


def refuse_unknown_steps(vocab: JsonVocab) -> None:
    normalizers, splits = (steps_of(vocab.text_rules[part]) for part in ("normalizer", "pre_tokenizer"))
    model, last = vocab.text_rules["model"], splits[-1] if splits else {}
    lacks = [
        step["type"]
        for step in normalizers
        if step["type"] not in (*_BY_CHARACTER, "Strip") and not _joins_spaces(step)
    ]
    kinds = [step["type"] for step in normalizers]
    by_character = [at for at, kind in enumerate(kinds) if kind in _BY_CHARACTER]
    if by_character and (by_character[-1] - by_character[0] >= len(by_character) or "NFC" in kinds[: by_character[-1]]):
        lacks.append(f"the order {', '.join(kinds)}")
    if [step["type"] for step in splits] not in _SPLITS.get(vocab.kind, []):
        lacks.append(f"{vocab.kind} after {', '.join(step['type'] for step in splits) or 'no pre-tokenizer'}")
    lacks += [key for key in ("byte_fallback", "ignore_merges", "end_of_word_suffix") if model.get(key)]
    lacks += [f"{key}=false" for key in ("use_regex", "split") if last.get(key) is False]
    if (model.get("continuing_subword_prefix") or "") != ("##" if vocab.kind == "WordPiece" else ""):
        lacks.append("its continuing_subword_prefix")
    if lacks:
        raise InputError(
            f"{vocab.origin} uses {', '.join(lacks)}, which a SavedModel cannot hold. Export with `signatures=tokens` "
            "or `format=onnx`, from which bert-tf still answers raw text."
        )


def _joins_spaces(step: dict[str, Any]) -> bool:
    replaced = step["type"] == "Replace" and (step["pattern"], step["content"])
    return replaced in (({"Regex": " {2,}"}, " "), ({"Regex": " {2,}"}, "▁"), (_ANY_SPACES, " "))


def _utf8_sizes(codes: tf.Tensor) -> tf.Tensor:
    return 1 + tf.add_n([tf.cast(codes >= limit, tf.int32) for limit in (0x80, 0x800, 0x10000)])


class JsonGraphTokenizer(GraphTokenizer):
    def __init__(self, vocab: JsonVocab) -> None:
        rules, self._kind = vocab.text_rules, vocab.kind
        normalizers, self._splits = steps_of(rules["normalizer"]), steps_of(rules["pre_tokenizer"])
        refuse_unknown_steps(vocab)
        by_character = [step for step in normalizers if step["type"] in _BY_CHARACTER]
        decomposing = [{"type": "NFD"} if step["type"] == "NFC" else step for step in by_character]
        table, composed = probing.probe(json.dumps(decomposing), self._kind == "BPE")
        self._composer = Composer() if decomposing != by_character else None
        # One table does all the steps that go character by character, where the first of them stands.
        self._steps = [step for step in normalizers if step["type"] not in _BY_CHARACTER or step is by_character[0]]
        self._table = CharacterTable(*map(tf.constant, table))
        self._pairs = PairTable(composed[:, 0], composed[:, 1]) if len(composed) else None
        self._composed = tf.constant(np.append(0, composed[:, 2]), tf.int32)
        self._model, self._added = _MODELS[self._kind](rules["model"]), rules["added_tokens"]
        self._normalize = vocab.library.normalizer.normalize_str if vocab.library.normalizer else str

    def __call__(self, texts: tf.Tensor) -> Tokens:
        codes, bounds = decode(limits.readable(texts))
        rows, places = spread(bounds[1:] - bounds[:-1])[0], tf.range(tf.size(codes))
        symbols = self._with_added(Symbols(codes, rows, places, places + 1), normalized=False)
        symbols = self._with_added(self._normalized(symbols), normalized=True)
        split = {"WordPiece": self._bert_words, "BPE": self._byte_words, "Unigram": self._metaspace_words}[self._kind]
        symbols, begins = split(symbols)
        if self._kind != "WordPiece":
            begins |= spread(count_by(numbered(begins), tf.size(begins)))[1] % MAX_WORD_SYMBOLS == 0
        ids, firsts = self._model(
            tf.where(symbols.codes < 0, ord("a"), symbols.codes), begins
        )  # A stand-in: one piece.
        tokens = symbols.taken(firsts)
        ends = tf.gather(symbols.ends, tf.concat([firsts, [tf.size(begins)]], 0)[1:] - 1)

        visible = tf.concat([[-1], indices_of(codes != _BLANK), [tf.size(codes)]], 0)  # Spaces are trimmed off.
        starts = tf.minimum(tf.gather(visible, tf.searchsorted(visible, tokens.starts)), ends)
        ends = tf.maximum(tf.gather(visible, tf.searchsorted(visible, ends) - 1) + 1, starts)
        origins, counts = tf.gather(bounds, tokens.rows), count_by(tokens.rows, tf.size(texts))
        ids, no = tf.where(tokens.codes < 0, -1 - tokens.codes, ids), tf.zeros_like(ids, tf.bool)
        return Tokens(ids, starts - origins, ends - origins, no, no, tf.cumsum(counts, exclusive=True), counts)

    def settled_counts(self, texts: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        """Those well before the last space, as an added token may hold spaces. Else all but a word's worth."""
        last_space = tf.strings.length(tf.strings.regex_replace(texts, r"[^ \n]*\z", ""), unit="UTF8_CHAR")
        owners, _ = spread(tokens.counts)
        early = count_by(tf.where(tokens.ends < tf.gather(last_space, owners), owners, -1), tf.size(texts))
        return tf.maximum(early - 100, tokens.counts - MAX_WORD_SYMBOLS)

    def _runs(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._table.firsts, tf.maximum(codes, 0), side="right") - 1

    def _flags(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.where(codes < 0, 0, tf.gather(self._table.flags, self._runs(codes)))

    def _with_added(self, symbols: Symbols, normalized: bool) -> Symbols:
        """Each added token becomes one symbol. The leftmost wins, and of those the longest."""
        added = [token for token in self._added if token["normalized"] == normalized]
        if not added:
            return symbols
        trie = Trie([self._normalize(token["content"]) if normalized else token["content"] for token in added])
        sections, places, flags = (
            numbered(symbols.begins_section),
            tf.range(tf.size(symbols.codes)),
            self._flags(symbols.codes),
        )
        matches = trie.matches(symbols.codes, sections, 1)
        sizes = tf.reduce_max(tf.where(matches >= 0, tf.range(1, trie.depth + 1)[:, None], 0), axis=0)
        following = places + tf.maximum(sizes, 1)
        firsts = indices_of(
            reached(places == 0, tf.where(following < tf.size(places), following, places)) & (sizes > 0)
        )
        sizes = tf.gather(sizes, firsts)
        which, ends = tf.gather_nd(matches, tf.stack([sizes - 1, firsts], axis=1)), firsts + sizes

        def option(name: str) -> tf.Tensor:
            return tf.gather([token[name] for token in added], which)

        def beside(flag: int, neighbours: tf.Tensor) -> tf.Tensor:
            return has(at(flags, neighbours), flag) & (at(sections, neighbours) == tf.gather(sections, firsts))

        counted = ~(option("single_word") & (beside(WORD, firsts - 1) | beside(WORD, ends)))
        spaces = numbered(symbols.begins_section | (has(flags, SPACE) != before(has(flags, SPACE), False)))
        run_starts, run_ends = tf.math.segment_min(places, spaces), tf.math.segment_max(places, spaces) + 1
        froms = tf.where(option("lstrip") & beside(SPACE, firsts - 1), at(run_starts, at(spaces, firsts - 1)), firsts)
        tos = tf.where(option("rstrip") & beside(SPACE, ends), at(run_ends, at(spaces, ends)), ends)
        froms = tf.maximum(froms, before(tf.where(counted, tos, 0), 0))  # The token before may have taken those spaces.
        size = tf.size(places) + 1
        covered = (
            tf.cumsum(count_by(tf.where(counted, froms, -1), size) - count_by(tf.where(counted, tos, -1), size))[:-1]
            > 0
        )
        heads = tf.boolean_mask(firsts, counted)[:, None]
        symbols = symbols._replace(
            codes=tf.tensor_scatter_nd_update(symbols.codes, heads, -1 - tf.boolean_mask(option("id"), counted)),
            starts=tf.tensor_scatter_nd_update(
                symbols.starts, heads, tf.boolean_mask(tf.gather(symbols.starts, froms), counted)
            ),
            ends=tf.tensor_scatter_nd_update(
                symbols.ends, heads, tf.boolean_mask(tf.gather(symbols.ends, tos - 1), counted)
            ),
        )
        return symbols.taken(indices_of(~covered | (symbols.codes < 0)))

    def _normalized(self, symbols: Symbols) -> Symbols:
        for step in self._steps:
            if step["type"] == "Strip":
                symbols = self._stripped(symbols, step["strip_left"], step["strip_right"])
            elif step["type"] == "Replace":
                symbols = self._with_spaces_joined(symbols, step["pattern"] == _ANY_SPACES)
            else:
                symbols = self._composer(self._mapped(symbols)) if self._composer else self._mapped(symbols)
        return symbols

    def _mapped(self, symbols: Symbols) -> Symbols:
        table, codes = self._table, symbols.codes
        runs = self._runs(codes)
        counts = tf.where(codes < 0, 1, tf.gather(table.counts, runs))
        offsets = tf.where(codes < 0, 0, tf.gather(table.offsets, runs))
        if self._pairs:  # SentencePiece's rules replace a cluster of under six bytes as a whole, by how it starts.
            flags = self._flags(codes)
            joins = has(flags, EXTENDS) & ~before(has(flags, CONTROL), False)
            joins = (joins | ((codes == ord("\n")) & (before(codes, 0) == ord("\r")))) & ~symbols.begins_section
            clusters = numbered(~joins)
            is_short = tf.gather(tf.math.segment_sum(_utf8_sizes(codes), clusters), clusters) < 6
            is_mapped = (counts != 1) | (offsets > 0)
            pairs = self._pairs.find(
                codes, tf.where(is_short & ~joins & ~is_mapped & after(joins, False), after(codes, 0), -1)
            )
            replaced = tf.gather(is_mapped | (pairs >= 0), tf.gather(indices_of(~joins), clusters))
            counts = tf.where(joins & is_short & replaced, 0, counts)
            codes = tf.where(pairs >= 0, tf.gather(self._composed, pairs + 1), codes)
        sources, within = spread(counts)
        offsets, codes = tf.gather(offsets, sources), tf.gather(codes, sources)
        replacements = tf.gather(table.replacements, offsets + within)
        return symbols.taken(sources)._replace(
            codes=tf.where((offsets > 0) & (replacements != ITSELF), replacements, codes)
        )

    def _stripped(self, symbols: Symbols, left: bool, right: bool) -> Symbols:
        solid = tf.cast(~has(self._flags(symbols.codes), SPACE), tf.int32)
        sections, seen, kept = numbered(symbols.begins_section), tf.cumsum(solid), tf.ones_like(solid, tf.bool)
        if left:
            kept &= seen > tf.gather(tf.math.segment_min(seen - solid, sections), sections)
        if right:
            kept &= seen - solid < tf.gather(tf.math.segment_max(seen, sections), sections)
        return symbols.taken(indices_of(kept))

    def _with_spaces_joined(self, symbols: Symbols, of_any_kind: bool) -> Symbols:
        """A run of spaces becomes one blank. With `of_any_kind`, so does a single tab or line break."""
        codes = symbols.codes
        is_space = has(self._flags(codes), SPACE) if of_any_kind else codes == _BLANK
        follows = is_space & before(is_space, False) & ~symbols.begins_section
        is_break = is_space & tf.reduce_any(codes[:, None] == list(b"\n\r\t"), axis=1)
        symbols = symbols._replace(codes=tf.where(follows | is_break, _BLANK, codes))
        return symbols.taken(indices_of(~after(follows, False)))

    def _bert_words(self, symbols: Symbols) -> tuple[Symbols, tf.Tensor]:
        flags = self._flags(symbols.codes)
        begins = symbols.begins_section | has(flags, PUNCTUATION) | before(has(flags, SPACE | PUNCTUATION), False)
        kept = indices_of(~has(flags, SPACE))
        return symbols.taken(kept), tf.gather(begins, kept)

    def _metaspace_words(self, symbols: Symbols) -> tuple[Symbols, tf.Tensor]:
        mark, scheme = ord(self._splits[-1]["replacement"]), self._splits[-1]["prepend_scheme"]
        begins = symbols.begins_section
        if len(self._splits) > 1:
            space = has(self._flags(symbols.codes), SPACE)
            kept = indices_of(~space)
            symbols, begins = symbols.taken(kept), tf.gather(begins | before(space, False), kept)
        symbols = symbols._replace(codes=tf.where(symbols.codes == _BLANK, mark, symbols.codes))
        wants = {"always": begins, "first": symbols.rows != before(symbols.rows, -1), "never": begins & False}[scheme]
        symbols, sources, is_first = _prefixed(symbols, wants, mark)
        return symbols, (tf.gather(begins, sources) & is_first) | (symbols.codes == mark)

    def _byte_words(self, symbols: Symbols) -> tuple[Symbols, tf.Tensor]:
        """GPT-2's rule: runs of letters, numbers or other signs, each with one space before it, and contractions."""
        if self._splits[0]["add_prefix_space"]:
            symbols, *_ = _prefixed(symbols, symbols.begins_section, _BLANK)
        codes, new = symbols.codes, symbols.begins_section
        kinds = tf.bitwise.bitwise_and(self._flags(codes), SPACE | LETTER | NUMBER)
        leads = (kinds == SPACE) & after((kinds != SPACE) & ~new, False)  # The last space before a word.
        begins = new | leads | ((kinds != before(kinds, -1)) & ~before(leads & (codes == _BLANK), False))
        second, third = after(tf.where(new, 0, codes), 0), after(after(tf.where(new, 0, codes), 0), 0)
        quote = begins & (codes == ord("'"))
        short = quote & tf.reduce_any(second[:, None] == list(b"stmd"), axis=1)
        long = quote & tf.reduce_any([(second == a) & (third == b) for a, b in (b"re", b"ve", b"ll")], axis=0)
        begins = (begins & ~before(short | long, False)) | before(before(short | before(long, False), False), False)

        sizes = tf.where(codes < 0, 1, _utf8_sizes(codes))
        sources, within = spread(sizes)
        codes, sizes = tf.gather(codes, sources), tf.gather(sizes, sources)
        bits = tf.bitwise.right_shift(codes, 6 * (sizes - 1 - within))
        as_bytes = tf.where(within > 0, 0x80 + bits % 64, tf.gather([0, 0, 0xC0, 0xE0, 0xF0], sizes) + bits)
        return symbols.taken(sources)._replace(codes=as_bytes), tf.gather(begins, sources) & (within == 0)


def _prefixed(symbols: Symbols, wanted: tf.Tensor, code: int) -> tuple[Symbols, tf.Tensor, tf.Tensor]:
    """With `code` before the wanted symbols that differ from it. Also their sources, and the first of each."""
    needs = wanted & (symbols.codes >= 0) & (symbols.codes != code)
    sources, within = spread(1 + tf.cast(needs, tf.int32))
    symbols = symbols.taken(sources)
    return (
        symbols._replace(codes=tf.where(tf.gather(needs, sources) & (within == 0), code, symbols.codes)),
        sources,
        within == 0,
    )
