import gzip
import json
import pickle
import sys
import unicodedata

import pytest
import tensorflow as tf
from helpers import FIXTURES, TF1, data, hub
from hypothesis import example, given
from hypothesis import strategies as st
from official.nlp.tools import tokenization as garden

from bert_tf.export.pipeline import graph_tokenizer
from data_prep.text.vocab import Vocab
from data_prep.text.wordpiece import FullTokenizer, fold_case, is_invisible, split_words

ASSIGNED = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
ASSIGNED += ["\ue000", "\U000f0000", "\u0378"]
TRICKY = "aAbΣσς.'#İéß山한が \t\n\u0301\u0307\u00ad\u200b\u00a0\u2028\x1c\x85\0\ufffd\u0345≠\uf900"
texts = st.text(st.sampled_from(TRICKY) | st.characters(codec="utf-8"), max_size=40)


@pytest.fixture(scope="module", params=["uncased", "cased"])
def casing(request):
    return request.param


@pytest.fixture(scope="module")
def ours(casing):
    return FullTokenizer(hub(f"google-bert/bert-base-{casing}", False) + "/vocab.txt", casing == "uncased")


@pytest.fixture(scope="module")
def theirs(ours):
    return garden.FullTokenizer(ours.vocabulary.origin, ours.do_lower_case)


@pytest.fixture(scope="module")
def in_graph(ours):
    function = tf.function(graph_tokenizer(ours.vocabulary, ours.do_lower_case).__call__, autograph=False)
    function = function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def encode(batch):
        ids, starts, ends, _, _, firsts, counts = (part.numpy().tolist() for part in function(tf.constant(batch)))
        return [(ids[a : a + n], starts[a : a + n], ends[a : a + n]) for a, n in zip(firsts, counts, strict=True)]

    return encode


def test_matches_the_original(ours, casing, in_graph):
    cases = [json.loads(line) for line in (FIXTURES / "tokenizer_cases.jsonl").read_text().splitlines()]
    for case, (ids, _, _) in zip(cases, in_graph([case["text"] for case in cases]), strict=True):
        assert ours.tokenize(case["text"]) == ours.convert_ids_to_tokens(ids) == case[casing]


@pytest.mark.slow
def test_every_code_point_matches_model_garden_and_the_graph(ours, theirs, in_graph):
    batch = [" ".join(f"a{c}b {c} ΑΣ{c}" for c in ASSIGNED[at : at + 64]) for at in range(0, len(ASSIGNED), 64)]
    for text, graph in zip(batch, in_graph(batch), strict=True):
        encoding = ours.encode_with_offsets(text)
        assert ours.convert_ids_to_tokens(encoding.ids) == theirs.tokenize(text)
        assert graph == encoding
        assert ours.encode(text) == encoding.ids
        plain = text.replace("Σ", "")
        assert ours.encode_lines([plain])[0].tolist() == ours.encode(plain)


@pytest.mark.slow
def test_words_match_model_garden_even_where_the_vocabulary_would_hide_it(ours, theirs):
    for char in ASSIGNED:
        if not char.isspace():
            words = [word for word, _ in split_words(f"x{char}y", ours.do_lower_case)]
            assert words == theirs.basic_tokenizer.tokenize(f"x{char}y")


@pytest.mark.slow
def test_real_text_matches_model_garden_and_the_graph(ours, theirs, in_graph):
    with gzip.open(data("wikipedia/enwiki-2015-doc-10shards.txt.gz"), "rt") as file:
        lines = file.read().splitlines()[::30]
    for line, graph in zip(lines, in_graph(lines), strict=True):
        assert ours.tokenize(line) == theirs.tokenize(line)
        assert graph == ours.encode_with_offsets(line)


@pytest.mark.slow
@example(["ΑΣ.Β ΑΣ'", "a=\u0338b\nc"])
@given(st.lists(texts, min_size=1, max_size=3))
def test_any_text_agrees_everywhere(ours, theirs, in_graph, batch):
    for text, graph in zip(batch, in_graph(batch), strict=True):
        assert ours.tokenize(text) == theirs.tokenize(text)
        assert graph == ours.encode_with_offsets(text)
        assert graph[0] == ours.encode(text)
    batch = [*batch, ""]
    ids, counts = ours.encode_lines(batch)
    assert ids.tolist() == [index for text in batch for index in ours.encode(text)]
    assert counts.tolist() == [len(ours.encode(text)) for text in batch]


@given(texts)
def test_offsets_point_at_each_piece(ours, text):
    encoding = ours.encode_with_offsets(text)
    assert encoding.starts == sorted(encoding.starts)
    for piece, start, end in zip(ours.tokenize(text), encoding.starts, encoding.ends, strict=True):
        raw = "".join(char for char in text[start:end] if not is_invisible(char))
        raw = fold_case(raw) if ours.do_lower_case else raw
        assert raw and raw == raw.strip()
        assert piece == "[UNK]" or piece.removeprefix("##").replace("ς", "σ") in raw.replace("ς", "σ")


def test_a_stripped_accent_stays_inside_the_span():
    tokenizer = pickle.loads(pickle.dumps(FullTokenizer(TF1 / "vocab.txt")))
    assert tokenizer.encode_with_offsets("the cafe\u0301!")[1:] == ([0, 4, 9], [3, 9, 10])


def test_the_graph_takes_a_vocabulary_with_repeated_and_empty_entries():
    vocab = Vocab(["[UNK]", "a", "", "##", "a", "##b"])
    assert graph_tokenizer(vocab, True)(tf.constant(["ab c"])).ids.numpy().tolist() == [4, 5, 0]
    assert FullTokenizer(vocab).encode("ab c") == [4, 5, 0]
