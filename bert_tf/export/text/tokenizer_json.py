"""The tokenizer of a `tokenizer.json` as graph ops: added tokens, normalizers, the pre-tokenizer and the model."""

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
    group_ids,
    has,
    indices_of,
    reachable,
    spread,
)
from data_prep.io.console import InputError
from data_prep.text.tokenizer_json import JsonVocab, steps_of

MAX_WORD_SYMBOLS = 4096  # A longer word is cut there, which bounds the rounds of BPE's and Unigram's loops.

# These normalizers work character by character, so one table can apply them all.
_BY_CHARACTER = ("BertNormalizer", "Lowercase", "StripAccents", "NFD", "NFKD", "Nmt", "Precompiled", "NFC")
_ANY_SPACES = {"Regex": r"\s{2,}|[\n\r\t]"}
# Each kind of model is supported after these sequences of pre-tokenizers.
_PRE_TOKENIZERS = {
    "WordPiece": [["BertPreTokenizer"]],
    "BPE": [["ByteLevel"]],
    "Unigram": [["WhitespaceSplit", "Metaspace"], ["Metaspace"]],
}
_MODELS: dict[str, Any] = {"WordPiece": subwords.WordPiece, "BPE": subwords.BytePairs, "Unigram": subwords.Unigram}
_BLANK = ord(" ")


def refuse_unknown_steps(vocab: JsonVocab) -> None:
    """Raises an error that names each step of the tokenizer which the graph cannot reproduce."""
    normalizers = steps_of(vocab.text_rules["normalizer"])
    pre_tokenizers = steps_of(vocab.text_rules["pre_tokenizer"])
    model = vocab.text_rules["model"]
    last = pre_tokenizers[-1] if pre_tokenizers else {}
    unsupported = [
        step["type"]
        for step in normalizers
        if step["type"] not in (*_BY_CHARACTER, "Strip") and not _joins_spaces(step)
    ]
    kinds = [step["type"] for step in normalizers]
    by_character = [at for at, kind in enumerate(kinds) if kind in _BY_CHARACTER]
    # To share one table, the per-character steps must be adjacent, and NFC can only be the last of them.
    if by_character and (by_character[-1] - by_character[0] >= len(by_character) or "NFC" in kinds[: by_character[-1]]):
        unsupported.append(f"the order {', '.join(kinds)}")
    splitting = [step["type"] for step in pre_tokenizers]
    if splitting not in _PRE_TOKENIZERS.get(vocab.kind, []):
        unsupported.append(f"{vocab.kind} after {', '.join(splitting) or 'no pre-tokenizer'}")
    unsupported += [key for key in ("byte_fallback", "ignore_merges", "end_of_word_suffix") if model.get(key)]
    unsupported += [f"{key}=false" for key in ("use_regex", "split") if last.get(key) is False]
    if (model.get("continuing_subword_prefix") or "") != ("##" if vocab.kind == "WordPiece" else ""):
        unsupported.append("its continuing_subword_prefix")
    if unsupported:
        raise InputError(
            f"{vocab.origin} uses {', '.join(unsupported)}, which a SavedModel cannot hold. "
            "Export with `signatures=tokens` or `format=onnx`, from which bert-tf still answers raw text."
        )


def _joins_spaces(step: dict[str, Any]) -> bool:
    """Whether the step is one of the known `Replace` normalizers that collapse runs of spaces."""
    replaced = step["type"] == "Replace" and (step["pattern"], step["content"])
    return replaced in (({"Regex": " {2,}"}, " "), ({"Regex": " {2,}"}, "▁"), (_ANY_SPACES, " "))


def _utf8_sizes(codes: tf.Tensor) -> tf.Tensor:
    return 1 + tf.add_n([tf.cast(codes >= limit, tf.int32) for limit in (0x80, 0x800, 0x10000)])


class JsonGraphTokenizer(GraphTokenizer):
    def __init__(self, vocab: JsonVocab) -> None:
        rules = vocab.text_rules
        self._kind = vocab.kind
        normalizers = steps_of(rules["normalizer"])
        self._pre_tokenizers = steps_of(rules["pre_tokenizer"])
        refuse_unknown_steps(vocab)
        by_character = [step for step in normalizers if step["type"] in _BY_CHARACTER]
        # NFC is done in two halves: the table decomposes, and then a `Composer` composes.
        decomposing = [{"type": "NFD"} if step["type"] == "NFC" else step for step in by_character]
        table, composed = probing.probe(json.dumps(decomposing), self._kind == "BPE")
        self._composer = Composer() if decomposing != by_character else None
        # One table applies all the per-character steps, so only the first of them stays in the list.
        self._steps = [step for step in normalizers if step["type"] not in _BY_CHARACTER or step is by_character[0]]
        self._table = CharacterTable(*map(tf.constant, table))
        self._pairs = PairTable(composed[:, 0], composed[:, 1]) if len(composed) else None
        self._composed = tf.constant(np.append(0, composed[:, 2]), tf.int32)
        self._model = _MODELS[self._kind](rules["model"])
        self._added = rules["added_tokens"]
        self._normalize = vocab.library.normalizer.normalize_str if vocab.library.normalizer else str

    def __call__(self, texts: tf.Tensor) -> Tokens:
        codes, bounds = decode(limits.within_size_limit(texts))
        rows, _ = spread(bounds[1:] - bounds[:-1])
        places = tf.range(tf.size(codes))

        # 1. Normalize. Some added tokens are matched before that, and the others after it.
        symbols = self._with_added(Symbols(codes, rows, places, places + 1), normalized=False)
        symbols = self._with_added(self._normalized(symbols), normalized=True)

        # 2. Pre-tokenize. `begins` marks each word's first symbol.
        split = {"WordPiece": self._bert_words, "BPE": self._byte_words, "Unigram": self._metaspace_words}[self._kind]
        symbols, begins = split(symbols)
        if self._kind != "WordPiece":
            begins |= spread(count_by(group_ids(begins), tf.size(begins)))[1] % MAX_WORD_SYMBOLS == 0

        # 3. Cut the words into pieces. An "a" stands in for each added token, so that it comes out as one piece.
        ids, firsts = self._model(tf.where(symbols.codes < 0, ord("a"), symbols.codes), begins)
        tokens = symbols.taken(firsts)
        ends = tf.gather(symbols.ends, tf.concat([firsts, [tf.size(begins)]], 0)[1:] - 1)

        # 4. Trim spaces off the offsets, make those relative to each text, and restore the added tokens' ids.
        visible = tf.concat([[-1], indices_of(codes != _BLANK), [tf.size(codes)]], 0)
        starts = tf.minimum(tf.gather(visible, tf.searchsorted(visible, tokens.starts)), ends)
        ends = tf.maximum(tf.gather(visible, tf.searchsorted(visible, ends) - 1) + 1, starts)
        origins = tf.gather(bounds, tokens.rows)
        counts = count_by(tokens.rows, tf.size(texts))
        ids = tf.where(tokens.codes < 0, -1 - tokens.codes, ids)
        unset = tf.zeros_like(ids, tf.bool)
        return Tokens(ids, starts - origins, ends - origins, unset, unset, tf.cumsum(counts, exclusive=True), counts)

    def settled_counts(self, texts: tf.Tensor, tokens: Tokens) -> tf.Tensor:
        """Counts the tokens well before the last space, or all but one longest word's tokens if that is more.

        The margin before the space is there because an added token may hold spaces.
        """
        last_space = tf.strings.length(tf.strings.regex_replace(texts, r"[^ \n]*\z", ""), unit="UTF8_CHAR")
        owners, _ = spread(tokens.counts)
        early = count_by(tf.where(tokens.ends < tf.gather(last_space, owners), owners, -1), tf.size(texts))
        return tf.maximum(early - 100, tokens.counts - MAX_WORD_SYMBOLS)

    def _runs(self, codes: tf.Tensor) -> tf.Tensor:
        """Returns each code point's row in the character table."""
        return tf.searchsorted(self._table.firsts, tf.maximum(codes, 0), side="right") - 1

    def _flags(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.where(codes < 0, 0, tf.gather(self._table.flags, self._runs(codes)))

    def _with_added(self, symbols: Symbols, normalized: bool) -> Symbols:
        """Replaces each added token by one symbol. Of overlapping matches the leftmost wins, and then the longest."""
        added = [token for token in self._added if token["normalized"] == normalized]
        if not added:
            return symbols
        trie = Trie([self._normalize(token["content"]) if normalized else token["content"] for token in added])
        sections = group_ids(symbols.begins_section)
        places = tf.range(tf.size(symbols.codes))
        flags = self._flags(symbols.codes)

        # Find the longest match at each position. Keep those that a scan from the left meets, as it jumps over each.
        matches = trie.matches(symbols.codes, sections, 1)
        sizes = tf.reduce_max(tf.where(matches >= 0, tf.range(1, trie.depth + 1)[:, None], 0), axis=0)
        following = places + tf.maximum(sizes, 1)
        firsts = indices_of(
            reachable(places == 0, tf.where(following < tf.size(places), following, places)) & (sizes > 0)
        )
        sizes = tf.gather(sizes, firsts)
        which = tf.gather_nd(matches, tf.stack([sizes - 1, firsts], axis=1))
        ends = firsts + sizes

        def option(name: str) -> tf.Tensor:
            return tf.gather([token[name] for token in added], which)

        def beside(flag: int, neighbours: tf.Tensor) -> tf.Tensor:
            return has(at(flags, neighbours), flag) & (at(sections, neighbours) == tf.gather(sections, firsts))

        # A `single_word` token does not count next to a word character.
        counted = ~(option("single_word") & (beside(WORD, firsts - 1) | beside(WORD, ends)))
        # `lstrip` and `rstrip` widen a match over the spaces beside it.
        spaces = group_ids(symbols.begins_section | (has(flags, SPACE) != before(has(flags, SPACE), False)))
        run_starts = tf.math.segment_min(places, spaces)
        run_ends = tf.math.segment_max(places, spaces) + 1
        wide_firsts = tf.where(
            option("lstrip") & beside(SPACE, firsts - 1), at(run_starts, at(spaces, firsts - 1)), firsts
        )
        wide_ends = tf.where(option("rstrip") & beside(SPACE, ends), at(run_ends, at(spaces, ends)), ends)
        wide_firsts = tf.maximum(
            wide_firsts, before(tf.where(counted, wide_ends, 0), 0)
        )  # The token before may have taken those spaces.

        # A match's first symbol becomes the added token, and the other symbols that it covers are dropped.
        size = tf.size(places) + 1
        edges = count_by(tf.where(counted, wide_firsts, -1), size) - count_by(tf.where(counted, wide_ends, -1), size)
        covered = tf.cumsum(edges)[:-1] > 0
        heads = tf.boolean_mask(firsts, counted)[:, None]
        symbols = symbols._replace(
            codes=tf.tensor_scatter_nd_update(symbols.codes, heads, -1 - tf.boolean_mask(option("id"), counted)),
            starts=tf.tensor_scatter_nd_update(
                symbols.starts, heads, tf.boolean_mask(tf.gather(symbols.starts, wide_firsts), counted)
            ),
            ends=tf.tensor_scatter_nd_update(
                symbols.ends, heads, tf.boolean_mask(tf.gather(symbols.ends, wide_ends - 1), counted)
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
        """Applies the per-character normalizers. Each symbol becomes none, one or several."""
        table, codes = self._table, symbols.codes
        runs = self._runs(codes)
        counts = tf.where(codes < 0, 1, tf.gather(table.counts, runs))
        offsets = tf.where(codes < 0, 0, tf.gather(table.offsets, runs))
        if self._pairs:
            # SentencePiece's rules replace a grapheme cluster of under six bytes as a whole, by how it starts.
            # `joins` marks the symbols that continue a cluster. They are dropped where their cluster is replaced.
            flags = self._flags(codes)
            joins = has(flags, EXTENDS) & ~before(has(flags, CONTROL), False)
            joins = (joins | ((codes == ord("\n")) & (before(codes, 0) == ord("\r")))) & ~symbols.begins_section
            clusters = group_ids(~joins)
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
        """Removes the white space at the left or right end of each section."""
        non_space = tf.cast(~has(self._flags(symbols.codes), SPACE), tf.int32)
        sections = group_ids(symbols.begins_section)
        seen = tf.cumsum(non_space)
        kept = tf.ones_like(non_space, tf.bool)
        if left:
            kept &= seen > tf.gather(tf.math.segment_min(seen - non_space, sections), sections)
        if right:
            kept &= seen - non_space < tf.gather(tf.math.segment_max(seen, sections), sections)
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
        """Splits at spaces, which are dropped, and around punctuation."""
        flags = self._flags(symbols.codes)
        begins = symbols.begins_section | has(flags, PUNCTUATION) | before(has(flags, SPACE | PUNCTUATION), False)
        kept = indices_of(~has(flags, SPACE))
        return symbols.taken(kept), tf.gather(begins, kept)

    def _metaspace_words(self, symbols: Symbols) -> tuple[Symbols, tf.Tensor]:
        """Replaces each space by the `mark` (usually ▁), which begins a word. The scheme may prepend more marks."""
        mark = ord(self._pre_tokenizers[-1]["replacement"])
        scheme = self._pre_tokenizers[-1]["prepend_scheme"]
        begins = symbols.begins_section
        if len(self._pre_tokenizers) > 1:  # WhitespaceSplit comes first.
            space = has(self._flags(symbols.codes), SPACE)
            kept = indices_of(~space)
            symbols = symbols.taken(kept)
            begins = tf.gather(begins | before(space, False), kept)
        symbols = symbols._replace(codes=tf.where(symbols.codes == _BLANK, mark, symbols.codes))
        wants = {"always": begins, "first": symbols.rows != before(symbols.rows, -1), "never": begins & False}[scheme]
        symbols, sources, is_first = _prefixed(symbols, wants, mark)
        return symbols, (tf.gather(begins, sources) & is_first) | (symbols.codes == mark)

    def _byte_words(self, symbols: Symbols) -> tuple[Symbols, tf.Tensor]:
        """Splits by GPT-2's rule, and returns the symbols as UTF-8 bytes.

        A word is a run of letters, of numbers or of other signs, with up to one space before it, or a contraction.
        """
        if self._pre_tokenizers[0]["add_prefix_space"]:
            symbols, *_ = _prefixed(symbols, symbols.begins_section, _BLANK)
        codes = symbols.codes
        new_section = symbols.begins_section
        kinds = tf.bitwise.bitwise_and(self._flags(codes), SPACE | LETTER | NUMBER)
        leads = (kinds == SPACE) & after((kinds != SPACE) & ~new_section, False)  # This is a word's leading space.
        begins = new_section | leads | ((kinds != before(kinds, -1)) & ~before(leads & (codes == _BLANK), False))

        # The contractions 's, 't, 'm, 'd (short) and 're, 've, 'll (long) are words of their own.
        second = after(tf.where(new_section, 0, codes), 0)
        third = after(after(tf.where(new_section, 0, codes), 0), 0)
        quote = begins & (codes == ord("'"))
        short = quote & tf.reduce_any(second[:, None] == list(b"stmd"), axis=1)
        long = quote & tf.reduce_any([(second == a) & (third == b) for a, b in (b"re", b"ve", b"ll")], axis=0)
        begins = (begins & ~before(short | long, False)) | before(before(short | before(long, False), False), False)

        # Encode as UTF-8: a lead byte that states the size, and then continuation bytes of six bits each.
        sizes = tf.where(codes < 0, 1, _utf8_sizes(codes))
        sources, within = spread(sizes)
        codes, sizes = tf.gather(codes, sources), tf.gather(sizes, sources)
        bits = tf.bitwise.right_shift(codes, 6 * (sizes - 1 - within))
        as_bytes = tf.where(within > 0, 0x80 + bits % 64, tf.gather([0, 0, 0xC0, 0xE0, 0xF0], sizes) + bits)
        return symbols.taken(sources)._replace(codes=as_bytes), tf.gather(begins, sources) & (within == 0)


def _prefixed(symbols: Symbols, wanted: tf.Tensor, code: int) -> tuple[Symbols, tf.Tensor, tf.Tensor]:
    """Inserts `code` before each `wanted` symbol, unless that is the same code or an added token.

    Returns the new symbols, each one's index among the old, and whether it is the first that comes from there.
    """
    needs = wanted & (symbols.codes >= 0) & (symbols.codes != code)
    sources, within = spread(1 + tf.cast(needs, tf.int32))
    symbols = symbols.taken(sources)
    codes = tf.where(tf.gather(needs, sources) & (within == 0), code, symbols.codes)
    return symbols._replace(codes=codes), sources, within == 0
