import math
import re
from collections import Counter

import numpy as np
import pytest
from corpora import DOCUMENTS, SENTENCES, encoder, ids, index_of
from hypothesis import given
from hypothesis import strategies as st
from random_models import PARTS, random_model
from scipy.spatial.distance import cdist

import bert_tf
from bert_tf.search import contents, neighbours
from bert_tf.search.passages import passages_of


@pytest.fixture(scope="module")
def index():
    return index_of(split_documents=False)


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_vectors_rank_by_the_models_similarity_with_its_prompts(similarity):
    model = encoder(similarity)
    query, passages = model.embed(["the dog"], "query"), model.embed(SENTENCES, "passage")
    scores = {
        "cosine": 1 - cdist(query, passages, "cosine"),
        "dot": query @ passages.T,
        "euclidean": -cdist(query, passages),
        "manhattan": -cdist(query, passages, "cityblock"),
    }[similarity][0]
    hits = bert_tf.Index.build(model, SENTENCES, split_documents=False).search("the dog", 5, "dense")
    assert ids(hits) == np.argsort(-scores)[:5].tolist()
    assert [hit["score"] for hit in hits] == pytest.approx(np.sort(scores)[::-1][:5], rel=1e-4)


def test_bm25_is_the_textbooks():
    texts = ["red fox", "red red hen and dog", "blue dog", "hen", "green boat", "old man", "sea", "far sea"]
    words = [text.split() for text in texts]
    length, holders = np.mean(list(map(len, words))), Counter(word for own in words for word in set(own))

    def score(own, word):
        rarity = math.log((len(texts) - holders[word] + 0.5) / (holders[word] + 0.5))
        return rarity * own.count(word) * 2.2 / (own.count(word) + 1.2 * (0.25 + 0.75 * len(own) / length))

    found = {hit["id"]: hit["score"] for hit in index_of(texts).search("the Red dogs?", method="bm25")}
    assert found == pytest.approx({at: score(words[at], "red") + score(words[at], "dog") for at in range(3)})


def test_the_default_adds_both_scores_once_each_is_scaled(index):
    dense, words = ({hit["id"]: hit["score"] for hit in index.search("boat", 99, way)} for way in ("dense", "bm25"))
    low, high = min(dense.values()), max(dense.values())
    expected = {id: (dense[id] - low) / (high - low) / 2 + words.get(id, 0) / max(words.values()) / 2 for id in dense}
    hits = index.search("boat", 3)
    assert ids(hits) == sorted(expected, key=expected.get, reverse=True)[:3]
    assert hits[0]["score"] == pytest.approx(max(expected.values()))
    own = DOCUMENTS[int(hits[0]["id"][1:])]
    assert hits[0] == own | {"start": 0, "end": len(own["text"]), "score": hits[0]["score"]}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("东京", 0),
        ("猫", 1),
        ("タワー", 2),
        ("ข้าวผัด", 3),
        ("서울", 4),
        ("किताब", 5),
        ("CAFE", 6),
        ("ｃａｆé", 6),
        ("ПОЕЗД", 7),
    ],
)
def test_words_are_found_in_any_script(query, found):
    texts = [
        "我明年去东京旅行。",
        "京东上有很多猫粮。",
        "スカイタワーに登った。",
        "ฉันชอบกินข้าวผัดมาก",
        "내일 서울에서 만나요",
    ]
    texts += ["यह किताब अच्छी है", "Un café noir.", "Поезд ушёл.", "कुत्ता बात", "nothing", "more", "still more"]
    assert ids(index_of(texts).search(query, 1, "bm25")) == [found]


@pytest.mark.parametrize("query", ['"', "a AND (", "NEAR(x y) * ^ text:", "\0", "\ud800 boat", "?!", "the"])
def test_nothing_in_a_query_is_an_operator(index, query):
    assert len(index.search(query)) == 10 and len(index.search(query, method="bm25")) <= 10


@pytest.mark.parametrize(
    ("query", "cause"), [("", "empty"), (" \n", "empty"), (["a"], "one text"), ("a" * 10001, "limit")]
)
def test_a_query_must_be_one_text(index, query, cause):
    with pytest.raises(bert_tf.InputError, match=cause):
        index.search(query)


@pytest.mark.parametrize("method", ["dense", "bm25", "hybrid"])
def test_a_filter_comes_before_the_ranking(index, method):
    def kept(row):
        return row["lang"] in ("de", "fr") and row["year"] >= 2020

    everything = [hit for hit in index.search("the", 99, method) if kept(hit)]
    hits = index.search("the", 3, method, where="Lang=de|fr,year>=2020")
    assert len(hits) == 3 and all(map(kept, hits)) and (method == "hybrid" or hits == everything[:3])
    assert ids(index.search("the", 9, "dense", where={"year": [2003, 2004], "lang": "en"})) == ["d3"]
    assert index.search("the", method=method, where="lang=it") == []
    with pytest.raises(bert_tf.InputError, match=r"no column 'tongue'.*lang"):
        index.search("the", where="tongue=en")


def test_a_filter_reads_lists_nested_keys_and_missing_cells():
    rows = [
        {"text": "a", "tags": ["x", "y"], "meta": {"n": 1}},
        {"text": "b", "tags": ["y"]},
        {"text": "c", "score": 7},
    ]
    index = index_of(rows)
    for where, found in {"tags=x": [0], "tags!=x": [1, 2], "meta.n>0": [0], "score=7": [2]}.items():
        assert sorted(ids(index.search("a", where=where))) == found
    assert index.search("c", method="bm25")[0]["input_score"] == 7


@given(st.lists(st.sampled_from([*PARTS, ". ", "\n\n", "。"]), max_size=150).map("".join), st.integers(4, 30))
def test_passages_lose_nothing_and_fit(text, room):
    tokenizer = encoder().engine.tokenizer
    passages = passages_of(text, tokenizer, room)
    assert "".join(passages) == text
    if not re.search(r"\S{8}", text):  # A word that is cut may take more pieces.
        assert max(len(tokenizer.encode(passage)) for passage in passages) <= room


def test_a_long_document_is_found_by_its_end_and_comes_once(capsys):
    long = " ".join(SENTENCES) + " The walrus sleeps."
    index = index_of([{"title": "Notes", "text": long}, {"title": "", "text": "A dog."}])
    (hit,) = index.search("walrus", method="bm25")
    assert hit["text"] == long[hit["start"] : hit["end"]] and hit["text"].endswith("sleeps.") and hit["start"] > 1000
    assert sorted(ids(index.search("the"))) == [0, 1] and index[0]["text"] == long
    passages = [each for each in index.passages() if each["id"] == 0]
    assert np.mean([each["text"].endswith((".", "!", "?", '"')) for each in passages]) > 0.8
    vector = encoder().embed(f"Notes {passages[3]['text']}", "passage")
    assert passages[3]["vector"] == pytest.approx(vector / np.linalg.norm(vector), abs=1e-5)
    assert "cut to that length" not in capsys.readouterr().err


def test_a_reranker_orders_the_best_again(index):
    reranker, first = random_model("reranker"), index.search("the boat", 6)
    scores = [reranker.predict(text="the boat", text_pair=hit["text"])["score"] for hit in first]
    hits = index.search("the boat", 2, reranker=reranker, rerank_depth=6)
    assert ids(hits) == [first[at]["id"] for at in np.argsort(scores)[::-1][:2]]
    assert hits[0]["score"] == pytest.approx(max(scores), abs=1e-4)
    with pytest.raises(bert_tf.InputError, match="one score for a pair"):
        index.search("the boat", reranker=random_model("pairs"))


def test_an_answer_has_its_place_in_its_document(served):
    index, reader = index_of([" ".join(SENTENCES), "A dog."]), served("squad")
    answers = [index.ask(sentence, reader=reader) for sentence in SENTENCES[10:30:2]]
    answered = [each for each in answers if each["answer"]]
    assert max(each["start"] for each in answered) > 500
    assert all(index[each["id"]]["text"][each["start"] : each["end"]] == each["answer"] for each in answered)
    nothing = {"answer": "", "id": None, "start": 0, "end": 0, "score": 0.0}
    assert index.ask("walrus?", reader, method="bm25") == nothing
    declining = bert_tf.Predictor.of_stored(
        reader.stored(), bert_tf.arguments.LoadOptions(null_score_diff_threshold=-1e3)
    )
    assert index.ask(SENTENCES[10], declining) == nothing
    with pytest.raises(bert_tf.InputError, match="answers questions"):
        index.ask("Who?", encoder())


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_many_vectors_are_searched_in_the_nearest_clusters(monkeypatch, similarity):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(50, 16))[rng.integers(50, size=5020)] + 0.3 * rng.normal(size=(5020, 16))).astype("f")
    blocks, queries = [(np.arange(5000) << 20, vectors[:5000])], vectors[5000:]
    exact = neighbours.Neighbours.build(lambda: iter(blocks), 5000, 16, similarity)
    monkeypatch.setattr(neighbours, "MOST_EXACT", 1000)
    monkeypatch.setattr(neighbours, "_SCANNED", 1000)
    near = neighbours.Neighbours.build(lambda: iter(blocks), 5000, 16, similarity)
    assert exact.is_exact and not near.is_exact
    for rows in (None, exact.rows_of(range(0, 5000, 200))):
        shared = [len(near.nearest(each, 10, rows).keys() & exact.nearest(each, 10, rows).keys()) for each in queries]
        assert np.mean(shared) >= 9.5


def test_a_large_index_stores_its_clusters_until_it_shrinks(monkeypatch, tmp_path):
    for module in (neighbours, contents):
        monkeypatch.setattr(module, "MOST_EXACT", 39)
    index = index_of(index=tmp_path, split_documents=False)
    assert (tmp_path / "clusters.faiss").exists()
    assert bert_tf.Index.load(tmp_path, encoder()).search("boat") == index.search("boat")
    index.remove("d0")
    index.save(tmp_path)
    assert not (tmp_path / "clusters.faiss").exists()
