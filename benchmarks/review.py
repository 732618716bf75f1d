"""The tools of docs/improving.md on real data, with MiniLM. Run: python -m benchmarks.review [part ...]"""

import csv
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

import bert_tf
from benchmarks.measure import DATA
from bert_tf import startup
from bert_tf.tasks.options import Serving
from data_prep.datasets import conll
from data_prep.io.console import quietly
from data_prep.io.sources import Record, Source

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Rows = list[Record]


def _rows(name: str) -> Rows:
    with open(DATA / name, newline="") as file:
        return [{"text": row["text"], "label": row.get("label") or row.get("category")} for row in csv.DictReader(file)]


def _texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def _report_caught(name: str, model: bert_tf.Predictor, own: Rows, others: dict[str, list[str]]) -> None:
    """The confidence gets the threshold that keeps as many of the model's own test rows."""
    answers = model.predict(_texts(own))
    kept = np.mean([answer["is_familiar"] for answer in answers])
    threshold = np.quantile([answer["confidence"] for answer in answers], 1 - kept)
    print(f"{name}: keeps {kept:.3f} of its test rows")
    for kind, texts in others.items():
        answers = model.predict(texts)
        caught = np.mean([not answer["is_familiar"] for answer in answers])
        by_confidence = np.mean([answer["confidence"] < threshold for answer in answers])
        print(f"  {kind}: catches {caught:.3f} of {len(texts):,}, and the confidence {by_confidence:.3f}")


def _far_texts() -> dict[str, list[str]]:
    articles = json.loads((DATA / "squad/dev-v1.1.json").read_text())["data"]
    questions = [qa["question"] for article in articles for each in article["paragraphs"] for qa in each["qas"]]
    reviews = [line.split("\t")[0] for line in (DATA / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]]
    return {"SQuAD's questions": random.Random(0).sample(questions, 1000), "SST-2's sentences": reviews}


def far_topics() -> None:
    for name in ("banking", "sentiment"):
        model = bert_tf.fine_tune(MINILM, DATA / f"own/{name}/train.csv")
        _report_caught(name, model, _rows(f"own/{name}/test.csv"), _far_texts())


def near_topics() -> None:
    model = bert_tf.fine_tune(MINILM, DATA / "own/chatbot/train.csv")
    others = {"out of scope": _texts(_rows("own/chatbot/out-of-scope.csv"))}
    _report_caught("chatbot", model, _rows("own/chatbot/test.csv"), others)
    train, test = _rows("own/banking/train.csv"), _rows("banking77/test.csv")
    left_out = random.Random(0).sample(sorted({row["label"] for row in train}), 17)
    model = bert_tf.fine_tune(MINILM, [row for row in train if row["label"] not in left_out])
    others = {"17 other classes": _texts([row for row in test if row["label"] in left_out])}
    _report_caught("60 classes of banking", model, [row for row in test if row["label"] not in left_out], others)


def answer_time() -> None:
    """The same weights with and without the two fields, in turns."""
    from bert_tf.engines.keras_model import KerasEngine

    texts = _texts(_rows("own/banking/test.csv"))[:300]
    model = bert_tf.fine_tune(MINILM, DATA / "own/banking/train.csv", max_steps=1)
    stored = model.stored()
    bare = replace(stored, spec=replace(stored.spec.with_head(gives_vector=False), familiarity=None))
    engines = [model.engine, KerasEngine(bare, Serving())]
    for name, size in (("in bulk", len(texts)), ("one at a time", 1)):
        seconds = np.zeros((15, 2))
        for turn in range(len(seconds)):
            for start in range(0, len(texts), size):
                for side in (0, 1) if (turn + start) % 2 else (1, 0):
                    started = time.perf_counter()
                    engines[side].answer([{"text": text} for text in texts[start : start + size]])
                    seconds[turn, side] += time.perf_counter() - started
        print(f"With the two fields, {name}: {np.median(seconds[1:, 0] / seconds[1:, 1]):.3f} times the time")


def _report_flipped(name: str, seed: int) -> None:
    from cleanlab.rank import get_label_quality_scores

    rows, rng = _rows(f"own/{name}/train.csv"), random.Random(seed)
    labels, is_flipped = sorted({row["label"] for row in rows}), np.zeros(len(rows), bool)
    for at in rng.sample(range(len(rows)), round(0.08 * len(rows))):
        rows[at]["label"] = rng.choice([label for label in labels if label != rows[at]["label"]])
        is_flipped[at] = True
    found = sorted(bert_tf.audit(MINILM, rows), key=lambda each: each["row"])
    ours = average_precision_score(is_flipped, [each["score"] for each in found])
    suspects = np.array([each["is_suspect"] for each in found])
    vectors, given = bert_tf.load(MINILM).embed(_texts(rows)), np.array([labels.index(r["label"]) for r in rows])
    theirs = []
    for C in (1, 10, 100):
        shares = cross_val_predict(LogisticRegression(C=C, max_iter=400), vectors, given, method="predict_proba")
        theirs.append(average_precision_score(is_flipped, -get_label_quality_scores(given, shares)))
    print(
        f"{name}: average precision {ours:.3f}, and cleanlab {np.round(theirs, 3)}. Of {suspects.sum()} suspects "
        f"{is_flipped[suspects].mean():.2f} were flipped, which are {suspects[is_flipped].mean():.2f} of all such",
        flush=True,
    )


def flipped_labels() -> None:
    """cleanlab gets the frozen vectors, and three strengths for its logistic regression, of which 1 is its default.

    The smallest table has only 26 flips, and so gets four draws. The draw of seed 1 chose our method, and is left out.
    """
    for name, seeds in {"chatbot": (0, 2, 3, 4), "sentiment": (0,), "banking": (0,)}.items():
        for seed in seeds:
            _report_flipped(name, seed)


def conll_corrections() -> None:
    from cleanlab.token_classification.rank import get_label_quality_scores

    paths = [DATA / "conll2003/eng.testb", DATA / "conllpp/conllpp_test.txt"]
    old, new = (conll.read_conll(Source(str(path)), True)[0] for path in paths)
    is_corrected = [before.tags != after.tags for before, after in zip(old, new, strict=True)]
    model = bert_tf.load("dslim/bert-base-NER")
    found = sorted(bert_tf.audit(model, paths[0]), key=lambda each: each["row"])
    # cleanlab's score needs only each given tag's probability, so the rest goes to one other class.
    shares = [
        np.stack([each, 1 - each], axis=1) for each in (r["label_probabilities"] for r in model.grade(paths[0]).rows)
    ]
    quality, _ = get_label_quality_scores([[0] * len(each) for each in shares], shares)
    ours, theirs = (average_precision_score(is_corrected, each) for each in ([r["score"] for r in found], -quality))
    print(f"{sum(is_corrected)} corrected sentences: average precision {ours:.4f}, and cleanlab {theirs:.4f}")


def _five_rounds(seed: int) -> tuple[float, float]:
    """Holding nothing out gives the same weights in half the time, and the margins' order needs no temperature."""
    pool, rng = _rows("banking77/train.csv"), random.Random(seed)
    rng.shuffle(pool)
    first = [
        row for label in sorted({r["label"] for r in pool}) for row in [r for r in pool if r["label"] == label][:2]
    ]
    pool = [row for row in pool if row not in first]

    def trained(rows: Rows) -> bert_tf.Predictor:
        return bert_tf.fine_tune(MINILM, rows, eval_fraction=0)

    picked = list(first)
    for _ in range(5):
        picked += [pool[row] for row in trained(picked).select(_texts(pool), 100)]
    test = _rows("banking77/test.csv")
    return trained(picked).evaluate(test)["eval_accuracy"], trained(first + pool[:500]).evaluate(test)["eval_accuracy"]


def next_labels() -> None:
    draws = []
    for seed in range(3):
        draws.append(_five_rounds(seed))
        print(f"Draw {seed}: select {draws[-1][0]:.3f}, random rows {draws[-1][1]:.3f}", flush=True)
    print("Mean: select {:.3f}, random rows {:.3f}".format(*map(statistics.mean, zip(*draws, strict=True))))


def planted_words() -> None:
    rng, planted = random.Random(0), ["walrus", "violin", "granite"]

    def with_a_word(rows: Rows) -> Rows:
        changed = []
        for words in map(str.split, _texts(rows)):
            words.insert(rng.randrange(len(words) + 1), word := rng.choice(planted))
            changed.append({"text": " ".join(words), "label": str(planted.index(word))})
        return changed

    model = bert_tf.fine_tune(MINILM, with_a_word(_rows("own/banking/train.csv")[:300]))
    test = with_a_word(_rows("own/banking/test.csv")[:200])
    with tempfile.TemporaryDirectory() as folder:
        for name, each in (("model", model), ("ONNX export", bert_tf.load(model.export(folder, format="onnx")))):
            firsts = [max(each.explain(text), key=lambda word: word["weight"])["text"] for text in _texts(test)]
            print(f"From the {name}, the planted word is first in {np.isin(firsts, planted).mean():.3f} of the texts")


PARTS: list[Callable[[], None]] = [
    far_topics,
    near_topics,
    answer_time,
    flipped_labels,
    conll_corrections,
    next_labels,
    planted_words,
]

if __name__ == "__main__":
    startup.own_process()
    with quietly():
        for part in PARTS:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
                sys.stdout.flush()
