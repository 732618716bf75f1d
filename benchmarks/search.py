"""Search on SciFact, SQuAD and synthetic vectors, with MiniLM. Run: python -m benchmarks.search [part ...]"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import bert_tf
from benchmarks import measure
from benchmarks.measure import DATA, describe_cpu
from bert_tf import startup
from bert_tf.search.encoder import Encoder
from bert_tf.search.scoring import table_lines
from bert_tf.tasks.question_answering.metrics import exact_and_f1
from data_prep.datasets.squad import Question, read_squad
from data_prep.io.console import quietly
from data_prep.io.sources import Record, Source

MINILM, SCIFACT = "sentence-transformers/all-MiniLM-L6-v2", DATA / "scifact"
READER, RERANKER = "distilbert/distilbert-base-cased-distilled-squad", "cross-encoder/ms-marco-MiniLM-L6-v2"


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _scifact_documents() -> list[Record]:
    return [json.loads(line) for line in (SCIFACT / "corpus.jsonl").open()]


def _show(title: str, index: bert_tf.Index, reranker: str | None = None) -> None:
    print(title, *table_lines(index.evaluate(SCIFACT, reranker=reranker)), sep="\n", flush=True)


def tuning() -> None:
    started = time.perf_counter()
    model = bert_tf.fine_tune(MINILM, SCIFACT, task="embedding", corpus=SCIFACT)
    print(f"Tuned in {(time.perf_counter() - started) / 60:.1f} minutes. Held-out training queries: {model.scores}")
    _show("The default, after tuning", bert_tf.Index.build(model, SCIFACT))
    train, test = ([line.split() for line in (SCIFACT / f"qrels/{name}.tsv").open()][1:] for name in ("train", "test"))
    answering = {document for _, document, _ in train}
    shared, queries = {query for query, document, _ in test if document in answering}, {query for query, *_ in test}
    print(f"Of {len(queries)} test queries, {len(shared)} have a document that also answers a training query.")


def scifact() -> None:
    """In turns, on quarters of the corpus. Both sides read a document's first 256 tokens, unless we split it."""
    from sentence_transformers import SentenceTransformer

    documents, peer, model = _scifact_documents(), SentenceTransformer(MINILM, device="cpu"), bert_tf.load(MINILM)
    texts = [f"{each['title']} {each['text']}" for each in documents]
    peer.encode(texts[:8])
    size = min((1, 2, 4, 8, 16, 32, 64), key=lambda size: _seconds(partial(peer.encode, texts[:64], batch_size=size)))
    whole, split = (bert_tf.Index.build(model, documents[:1], split_documents=each) for each in (False, True))
    seconds = np.zeros(3)
    for part in (slice(start, None, 4) for start in range(4)):
        ways: list[Callable[[], object]] = [
            partial(peer.encode, texts[part], batch_size=size),
            *(partial(each.add, documents[part]) for each in (whole, split)),
        ]
        seconds += list(map(_seconds, ways))
    with tempfile.TemporaryDirectory() as folder:
        seconds[1:] += [_seconds(partial(each.save, f"{folder}/{at}")) for at, each in enumerate((whole, split))]
    for name, own in zip(
        [f"sentence-transformers at batch {size}", "One passage", "Every passage"], seconds, strict=True
    ):
        print(f"{name}: {own:.1f} s, {seconds[0] / own:.2f} times as fast")
    _show("One passage a document", whole)
    _show("The default", split, RERANKER)


def growth() -> None:
    """The whole command, on questions as short documents."""
    texts = [line.split(",")[0] for line in (DATA / "banking77/train.csv").open()][1:]
    with tempfile.TemporaryDirectory() as folder:
        for count in (3000, 30_000):
            corpus = Path(folder, f"{count}.jsonl")
            corpus.write_text("".join(json.dumps({"text": f"{texts[at % 3000]} {at}"}) + "\n" for at in range(count)))
            cost = measure.bert_tf("index", f"--model={MINILM}", f"--corpus={corpus}", f"--index={folder}/{count}")
            print(f"{count:,} documents: {cost.seconds:.1f} s")


def _synthetic_vectors(rows: np.ndarray) -> np.ndarray:
    """Around 10,000 centres, which lie around 100 others. A row's cosine to its centre is about 0.7."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((100, 384), np.float32)[np.arange(10_000) % 100] + rng.standard_normal(
        (10_000, 384), np.float32
    )
    vectors = centres[rows % 10_000] + 1.4 * np.random.default_rng(rows[0]).standard_normal(
        (len(rows), 384), np.float32
    )
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _synthetic_texts(count: int, words: int) -> Iterator[str]:
    """Their words are as common as in SciFact."""
    pool, rng = [word for each in _scifact_documents() for word in each["text"].split()], random.Random(count)
    return (" ".join(rng.choices(pool, k=words)) for _ in range(count))


_OPEN_AND_SEARCH = "import sys, bert_tf; bert_tf.Index.load(sys.argv[1]).search('a')"


def million() -> None:
    """The vectors stand in for the model's, so these times leave out all embedding."""
    vectors = np.concatenate(
        [_synthetic_vectors(np.arange(start, start + 50_000)) for start in range(0, 10**6, 50_000)]
    )
    queries, model = _synthetic_vectors(np.arange(10**6, 10**6 + 200)), bert_tf.load(MINILM)

    def passage_vectors(_: Encoder, passages: Sequence[tuple[str, str]], length: int) -> np.ndarray:
        return vectors[[int(text.partition(" ")[0]) for _, text in passages]]

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Encoder, "passage_vectors", passage_vectors):
        for count in (10**5, 10**6):
            corpus, place = Path(folder, "corpus.jsonl"), f"{folder}/{count}"
            with corpus.open("w") as file:
                file.writelines(
                    json.dumps({"text": f"{at} {text}"}) + "\n" for at, text in enumerate(_synthetic_texts(count, 30))
                )
            seconds = _seconds(lambda: bert_tf.Index.build(MINILM, corpus, place))  # noqa: B023
            megabytes = sum(each.stat().st_size for each in Path(place).iterdir()) / 1e6
            print(f"{count:,} documents: built in {seconds:.1f} s, {megabytes:,.0f} MB on disk")
        print(f"Opens in {_seconds(lambda: bert_tf.Index.load(place, model)):.2f} s, beside its model")
        index, exact = bert_tf.Index.load(place, model), np.argsort(-(queries @ vectors.T), axis=1)[:, :10]
        for method in ("dense", "hybrid"):
            times, shares = [], []
            for text, query, best in zip(_synthetic_texts(200, 6), queries, exact, strict=True):
                with mock.patch.object(Encoder, "query_vectors", return_value=query[None]):
                    started = time.perf_counter()
                    hits = index.search(text, method=method)
                    times.append(1000 * (time.perf_counter() - started))
                shares.append(np.isin(best, [hit["id"] for hit in hits]).mean())
            found = f", with {np.mean(shares):.3f} of the exact top ten" * (method == "dense")
            print(
                f"{method}: median {np.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms{found}"
            )
        print(f"A process that searches it peaks at {measure.run('-c', _OPEN_AND_SEARCH, place).peak_mb:,.0f} MB")


def squad_questions(name: str, count: int) -> tuple[list[str], list[tuple[Question, str]]]:
    """All passages, and some questions with their own."""
    paragraphs = read_squad(Source(str(DATA / name)), with_negatives=False, for_training=False)
    questions = [(question, each.context) for each in paragraphs for question in each.questions]
    return [each.context for each in paragraphs], random.Random(0).sample(questions, count)


def f1_of(question: Question, answer: Record) -> float:
    return 100 * exact_and_f1(question, answer["answer"], False)[1]


def answers() -> None:
    passages, questions = squad_questions("squad/dev-v1.1.json", 300)
    index, reader = bert_tf.Index.build(MINILM, passages), bert_tf.load(READER)
    given = statistics.mean(f1_of(each, reader.predict(question=each.text, context=own)) for each, own in questions)
    found = statistics.mean(f1_of(each, index.ask(each.text, reader)) for each, _ in questions)
    print(f"F1 is {found:.1f} over {len(passages):,} passages, and {given:.1f} with the right one: {found / given:.3f}")


PARTS: list[Callable[[], None]] = [scifact, tuning, growth, million, answers]

if __name__ == "__main__":
    startup.own_process()
    print(describe_cpu())
    with quietly():
        for part in PARTS:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
                sys.stdout.flush()
