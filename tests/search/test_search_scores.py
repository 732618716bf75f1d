import math
import re

import pytest
import pytrec_eval
from corpora import DOCUMENTS, SENTENCES, encoder, ids, index_of
from helpers import data, scores, write
from random_models import random_model
from samples import write_csv

import bert_tf
from bert_tf.search.judgements import Judgements
from bert_tf.search.mining import mined_rows

QUERIES = {"q1": "the boat", "q2": SENTENCES[5], "q3": "walrus"}
QRELS = {"q1": {"d3": 2, "d9": 1, "d4": 0}, "q2": {"d5": 1}, "q3": {"d7": 1}}
GRADES = [(query, id, grade) for query, own in QRELS.items() for id, grade in own.items()]


@pytest.fixture(scope="module")
def index():
    return index_of()


def by_hand(found, grades):
    def gain(listed):
        return sum(grade / math.log2(rank + 2) for rank, grade in enumerate(listed[:10]))

    ranks = [rank for rank, id in enumerate(found, 1) if grades.get(id)]
    ndcg = gain([grades.get(id, 0) for id in found]) / gain(sorted(grades.values(), reverse=True))
    return ndcg, 1 / ranks[0] if ranks else 0, len(ranks) / sum(map(bool, grades.values()))


def test_scores_are_those_of_what_search_returns_and_of_the_runs_it_writes(index, tmp_path):
    reranker = random_model("reranker")
    figures = index.evaluate(QUERIES, QRELS, reranker=reranker, rerank_depth=100, output_dir=tmp_path)
    assert list(figures) == ["bm25", "dense", "hybrid", "reranked"]
    for method, own in figures.items():
        options = {"reranker": reranker} if method == "reranked" else {"method": method}
        each = [by_hand(ids(index.search(query, 100, **options)), QRELS[id]) for id, query in QUERIES.items()]
        assert list(own.values()) == pytest.approx([sum(column) / 3 for column in zip(*each, strict=True)])
        with (tmp_path / f"{method}.trec").open() as file:
            theirs = pytrec_eval.RelevanceEvaluator(QRELS, {"ndcg_cut_10"}).evaluate(pytrec_eval.parse_run(file))
        assert own["ndcg_at_10"] == pytest.approx(sum(each["ndcg_cut_10"] for each in theirs.values()) / 3)


def test_every_layout_of_judgements_gives_the_same_scores(index, tmp_path):
    expected = index.evaluate(QUERIES, QRELS)
    write(tmp_path / "corpus.jsonl", "")
    queries = write(
        tmp_path / "queries.jsonl", "".join(f'{{"_id": "{id}", "text": "{q}"}}\n' for id, q in QUERIES.items())
    )
    beir = write_csv(write(tmp_path / "qrels/test.tsv", ""), ["query-id", "corpus-id", "score"], GRADES, delimiter="\t")
    trec = write(tmp_path / "qrels.txt", "".join(f"{query} 0 {id}\t{grade}\r\n" for query, id, grade in GRADES))
    rows = [{"query": QUERIES[query], "doc_id": id, "rating": grade} for query, id, grade in GRADES]
    for arguments in ([queries, beir], [queries, trec], [tmp_path], [rows]):
        assert index.evaluate(*arguments) == expected, arguments
    pairs = [
        {"query": "the boat", "positive": SENTENCES[3].upper()},
        {"query": "walrus", "positive": SENTENCES[7].rpartition(" ")[0]},
    ]
    assert index.evaluate(pairs) == index.evaluate({"a": "the boat", "b": "walrus"}, {"a": ["d3"], "b": ["d7"]})


def test_judgements_for_unknown_ids(index, capsys):
    figures = index.evaluate({"q2": QUERIES["q2"]}, {"q2": {"d5": 1, "lost": 1}, "q9": {"d1": 1}})
    warnings = capsys.readouterr().err
    assert figures["bm25"]["recall_at_100"] == 0.5 and "'lost'" in warnings and "'q9'" in warnings
    for queries, qrels, cause in [
        (QUERIES, {"q1": {"3": 1}}, "none of the judged documents, such as '3'. Its ids are like 'd0'"),
        (QUERIES, {"1": {"d3": 1}}, "for other queries"),
        (QUERIES | {"q1": " "}, QRELS, "row 0: The query is empty"),
        (QUERIES, {"q1": {"d3": 0.5}}, "whole number"),
        ([{"id": "d3", "query": "boat"}], None, "does not say which documents"),
        (QUERIES, None, "must say which documents"),
    ]:
        with pytest.raises(bert_tf.InputError, match=cause):
            index.evaluate(queries, qrels)


@pytest.mark.slow
def test_bm25_on_scifact():
    index = bert_tf.Index.build(encoder(), data("scifact"), split_documents=False)
    assert index.evaluate(data("scifact"))["bm25"]["ndcg_at_10"] >= 0.66


def test_a_negative_is_the_nearest_passage_that_scores_clearly_below_the_positive():
    index = index_of([*DOCUMENTS, {"id": "copy", "text": SENTENCES[5]}], split_documents=False)
    ranked = index.search("the boat", 99, "dense")
    own, other = ranked[1], ranked[20]
    judgements = Judgements({"q": "the boat"}, {"q": {own["id"]: 1, other["id"]: 1, ranked[0]["id"]: 0}})
    for row, positive in zip(mined_rows(index._contents, judgements), (own, other), strict=True):
        below = [hit for hit in ranked if hit["score"] < 0.95 * positive["score"] and hit is not other]
        assert row == {"anchor": "the boat", "positive": positive["text"], "negatives": [below[0]["text"]]}
    assert ranked[2]["score"] > 0.95 * own["score"]


def telling_pairs():
    """Each query is three words of its document, of which there are several for each."""
    words = [(row["id"], row["text"].split()) for row in DOCUMENTS]
    return [{"query": " ".join(own[at : at + 5]), "doc_id": id} for id, own in words for at in range(len(own) - 4)]


@pytest.mark.slow
def test_tuning_keeps_a_better_model_and_repeats_its_scores(tmp_path, capsys):
    options = {"task": "embedding", "learning_rate": 3e-3, "num_train_epochs": 8, "dropout": 0, "output_dir": tmp_path}
    model = bert_tf.fine_tune(encoder(), telling_pairs(), corpus=iter(DOCUMENTS), **options)
    found = scores(tmp_path)
    assert found["eval_dense_ndcg_at_10"] == found["tuned_dense_ndcg_at_10"] > found["start_dense_ndcg_at_10"] + 0.1
    assert model.engine.fingerprint == bert_tf.load(tmp_path).engine.fingerprint != encoder().engine.fingerprint
    bert_tf.Index.build(tmp_path, DOCUMENTS).evaluate(telling_pairs()[:100])
    assert re.search(r"tuned on \d\d of these", capsys.readouterr().err)
    again = bert_tf.fine_tune(encoder(), telling_pairs(), corpus=DOCUMENTS, **options)
    assert again.scores == pytest.approx(found) and "against the whole corpus" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_model_that_tuning_made_worse_is_not_kept(cli, tmp_path):
    good = bert_tf.fine_tune(
        encoder(),
        telling_pairs(),
        task="embedding",
        corpus=DOCUMENTS,
        learning_rate=3e-3,
        num_train_epochs=8,
        dropout=0,
    )
    good.save(tmp_path / "good")
    wrong = [[row["query"], SENTENCES[(int(row["doc_id"][1:]) + 7) % 40]] for row in telling_pairs()[::2]]
    flags = {
        "corpus": write_csv(
            tmp_path / "corpus.csv", ["id", "text"], [[row["id"], row["text"]] for row in DOCUMENTS[1:]]
        ),
        "train_file": write_csv(tmp_path / "wrong.csv", ["query", "positive"], wrong),
        "eval_file": write_csv(
            tmp_path / "right.csv", ["query", "doc_id"], [row.values() for row in telling_pairs()[1::2]]
        ),
    }
    said = cli(
        "embed",
        init_checkpoint=tmp_path / "good",
        do_train=True,
        learning_rate=3e-3,
        output_dir=tmp_path / "run",
        **flags,
    )
    found = scores(tmp_path / "run")
    assert found["eval_dense_ndcg_at_10"] == found["start_dense_ndcg_at_10"] > found["tuned_dense_ndcg_at_10"]
    assert "Tuning made search worse" in said and "lacks 1 of the positives" in said
    assert bert_tf.load(tmp_path / "run").engine.fingerprint == good.engine.fingerprint
