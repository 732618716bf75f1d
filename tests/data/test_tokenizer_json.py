"""The graph's tokenizers for `tokenizer.json`, against the `tokenizers` library."""

import functools
import json
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from helpers import data, hub
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, normalizers, pre_tokenizers

from bert_tf.export.pipeline import graph_tokenizer
from bert_tf.weights.tokenizer_files import read_tokenizer
from data_prep.io.console import InputError
from data_prep.text.tokenizer_json import JsonTokenizer, JsonVocab

NAMES = {
    "bpe": "FacebookAI/roberta-base",
    "unigram": "FacebookAI/xlm-roberta-base",
    "modernbert": "answerdotai/ModernBERT-base",
    "deberta": "cross-encoder/nli-deberta-v3-xsmall",
    "wordpiece": "sentence-transformers/all-mpnet-base-v2",
}
PARTS = [
    *"the dog it's we'll 're ' '' don't aaaa === 12 3.5 İ ß Σ ﬁ ½".split(),
    *"㎏ ｶﾞ Ａ ª 山水 한국어 がぎ हिन्दी ไทย عربي שלום привет".split(),
    *[
        "e\u0301",
        "e\u0323\u0302",
        "\u0301",
        "a\u0302\u0323\u0345",
        "\u1112\u1161\u11ab",
        "\u212b\u0958\u00a8",
        "👍🏽",
        "👨\u200d👩\u200d👧",
        "❤\ufe0f",
        "🇳🇴",
        "▁",
        "\u200b",
        "\u00ad",
        "\ufeff",
        "\ufffd",
    ],
    *[" ", " ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028", "\x85", "\x1c"],
    *["<s>", "<mask>", "[SEP]", "[E1]", "[E1]x", "Covid", "new york", "zz"],
]
texts = st.lists(
    st.sampled_from(PARTS) | st.text(st.characters(codec="utf-8", max_codepoint=0x1FAFF), max_size=3), max_size=12
).map("".join)


@functools.cache
def both(kind, varied=False):
    vocab, _ = read_tokenizer(hub(NAMES[kind], False))
    library = vocab.library
    if varied:
        library.add_special_tokens(["[E1]", "[E1]x"])
        library.add_tokens(
            [AddedToken("Covid", lstrip=True), AddedToken("new york", rstrip=True), AddedToken("zz", single_word=True)]
        )
        if kind == "deberta":  # As `transformers` writes it where it has no SentencePiece rules.
            joins = normalizers.Replace(tokenizers.Regex(r"\s{2,}|[\n\r\t]"), " ")
            library.normalizer = normalizers.Sequence([joins, normalizers.NFC(), normalizers.Strip(left=False)])
        elif kind in ("bpe", "modernbert"):
            library.pre_tokenizer.add_prefix_space = True
        elif kind == "wordpiece":
            library.normalizer = normalizers.BertNormalizer(handle_chinese_chars=False, strip_accents=False)
        else:
            joins = normalizers.Replace(tokenizers.Regex(" {2,}"), "▁")
            library.normalizer = normalizers.Sequence([library.normalizer, normalizers.Strip(left=False), joins])
            library.pre_tokenizer = pre_tokenizers.Metaspace()
        vocab = JsonVocab(library, "")
    graph, spec = graph_tokenizer(vocab, False), [tf.TensorSpec([None], tf.string)]
    function = tf.function(graph.__call__, spec, autograph=False)

    def in_graph(batch):
        ids, starts, ends, _, _, firsts, counts = (part.numpy().tolist() for part in function(tf.constant(batch)))
        return [(ids[a : a + n], starts[a : a + n], ends[a : a + n]) for a, n in zip(firsts, counts, strict=True)]

    return JsonTokenizer(vocab), in_graph, graph


@pytest.mark.slow
@pytest.mark.parametrize("kind", NAMES)
def test_squads_passages_get_the_librarys_ids_and_offsets(kind):
    articles = [
        a for version in ("1.1", "2.0") for a in json.loads(data(f"squad/dev-v{version}.json").read_text())["data"]
    ]
    passages = sorted({paragraph["context"] for article in articles for paragraph in article["paragraphs"]})
    library = tokenizers.Tokenizer.from_file(f"{hub(NAMES[kind], False)}/tokenizer.json")
    library.no_padding(), library.no_truncation()
    python, in_graph, _ = both(kind)
    for passage, found in zip(passages, in_graph(passages), strict=True):
        expected = library.encode(passage, add_special_tokens=False)
        assert found[0] == expected.ids and found == python.encode_with_offsets(passage)
        for start, end, (their_start, their_end) in zip(*found[1:], expected.offsets, strict=True):
            # For some tokenizers the library counts the space before a word too.
            assert passage[start:end] == passage[their_start:their_end].strip(" ") and their_start <= start <= their_end


@pytest.mark.slow
@pytest.mark.parametrize("varied", [False, True])
@pytest.mark.parametrize("kind", NAMES)
@given(batch=st.lists(texts, min_size=1, max_size=6))
def test_any_text_gets_the_librarys_ids_and_offsets(kind, varied, batch):
    python, in_graph, _ = both(kind, varied)
    normalizer = python.vocabulary.library.normalizer
    for text, found in zip(batch, in_graph(batch), strict=True):
        expected = python.encode_with_offsets(text)
        assert found[0] == expected.ids, ascii(text)
        # The library's own offsets slip where SentencePiece's rules delete a character.
        # They also delete a mark after a character that they spell out, such as a ligature.
        if kind not in ("unigram", "deberta") or not any(
            not (normalizer.normalize_str(char) or (char.isspace() and char not in "\x1c\x1d\x1e\x1f"))
            or (len(normalizer.normalize_str(char)) > 1 and unicodedata.category(following)[0] in "MC")
            for char, following in pairwise(f"{text} ")
        ):
            in_order = unicodedata.is_normalized("NFD", "".join(unicodedata.normalize("NFD", char) for char in text))
            assert found == expected or not in_order, ascii(text)
        assert not {python.vocabulary.mask_id, python.vocabulary.template.start} & set(found[0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", NAMES)
def test_only_the_start_of_a_long_text_is_read(kind):
    python, _, graph = both(kind)
    batch = ["The dog's bowl. " * 50_000, "山水，" * 100_000, "short", ""]
    ids, counts = graph.leading_ids(tf.constant(batch), 40)
    assert max(counts) < 20_000
    assert [row[:40].tolist() for row in np.split(ids.numpy(), np.cumsum(counts)[:-1])] == [
        python.encode(text[:3000])[:40] for text in batch
    ]


@pytest.mark.slow
def test_a_step_that_the_graph_lacks_is_refused_by_name():
    vocab, _ = read_tokenizer(hub(NAMES["wordpiece"], False))
    vocab.library.normalizer = normalizers.NFKC()
    with pytest.raises(InputError, match="uses NFKC"):
        graph_tokenizer(JsonVocab(vocab.library, "tokenizer.json"), False)
