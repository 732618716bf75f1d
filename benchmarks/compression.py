"""What fewer bits cost published models, and what a teacher gives Tiny. Run: python -m benchmarks.compression"""

import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import scipy.stats

import bert_tf
from benchmarks.measure import DATA, TINY
from bert_tf import startup
from data_prep.datasets.glue import find_data_set, read_split
from data_prep.datasets.texts import Example
from data_prep.io.sources import Record, Source

_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def _glue(name: str, split: str) -> list[Example]:
    data_set = find_data_set(name)
    return read_split(Source(f"{DATA}/glue/{name}/{split}.tsv"), data_set.columns, data_set, "")


def _reviews(split: str) -> list[Record]:
    return [{"text": e.text, "label": "POSITIVE" if e.label == "1" else "NEGATIVE"} for e in _glue("SST-2", split)]


def _questions(count: int) -> list[Record]:
    articles = json.loads((DATA / "squad/dev-v2.0.json").read_text())["data"]
    rows = [qa | {"context": p["context"]} for article in articles for p in article["paragraphs"] for qa in p["qas"]]
    return random.Random(0).sample(rows, count)


def _narrowed(folder: Path, **narrowing: Any) -> None:
    """Each export prints its own score, size and speed."""
    bert_tf.load(_SENTIMENT).export(folder / "classes", eval_file=_reviews("dev"), **narrowing)
    bert_tf.load("dslim/bert-base-NER").export(folder / "tags", eval_file=DATA / "conll2003/eng.testb", **narrowing)
    answerer = bert_tf.load("deepset/bert-base-cased-squad2", null_score_diff_threshold=0)
    answerer.export(folder / "answers", eval_file=_questions(500), **narrowing)
    encoder, pairs = bert_tf.load("sentence-transformers/all-MiniLM-L6-v2"), _glue("STS-B", "dev")
    for options in ({}, narrowing):
        version = Path(encoder.export(folder / "vectors", **options))
        embed = bert_tf.load(version).embed
        cosines = (embed([pair.text for pair in pairs]) * embed([pair.text_pair or "" for pair in pairs])).sum(axis=1)
        score = scipy.stats.spearmanr(cosines, [pair.label for pair in pairs]).statistic
        size = sum(path.stat().st_size for path in version.rglob("*"))
        print(f"all-MiniLM on STS-B, {options or 'float32'}: Spearman {score:.4f}, {size / 1e6:.1f} MB")


def int8(folder: Path) -> None:
    _narrowed(folder, quantize="int8")


def bfloat16(folder: Path) -> None:
    _narrowed(folder, precision="bfloat16")


def teacher(folder: Path) -> None:
    rows, held = random.Random(0).sample(_reviews("train"), 67349), _reviews("dev")
    labelled, texts = rows[:2000], [row["text"] for row in rows[2000:]]
    train = partial(bert_tf.fine_tune, TINY, labelled, eval=held, recipe="paper")
    alone = max(train(learning_rate=rate, num_train_epochs=5).scores["eval_accuracy"] for rate in (1e-4, 3e-4))
    taught = train(teacher=_SENTIMENT, unlabelled_file=texts, learning_rate=2e-4, num_train_epochs=2)
    print(f"Accuracy alone {alone:.3f}, with a teacher {taught.scores['eval_accuracy']:.3f}")


if __name__ == "__main__":
    startup.start()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (int8, bfloat16, teacher):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(scratch))
