"""BERT-Tiny on data shaped like people's own, built from SQuAD, CoNLL and a book. Run: python -m benchmarks.own_data"""

import json
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import bert_tf
from benchmarks.measure import DATA, TINY
from bert_tf import startup
from data_prep.datasets import conll
from data_prep.datasets.tags import Sentence, entities_of
from data_prep.io.console import quietly
from data_prep.io.sources import Record, Source

Rows = list[Record]


def _articles(name: str) -> list[Rows]:
    """Each article's questions, with its title as their label and their paragraph as the positive."""
    articles = json.loads((DATA / "squad" / name).read_text())["data"]
    return [
        [
            {"text": qa["question"], "label": article["title"], "positive": paragraph["context"]}
            for paragraph in article["paragraphs"]
            for qa in paragraph["qas"]
        ]
        for article in articles
    ]


def _tickets(train: list[int], held: int) -> tuple[Rows, Rows]:
    """This many questions of each of the largest articles, and `held` others of each."""
    largest = sorted(_articles("dev-v1.1.json"), key=len, reverse=True)[: len(train)]
    shuffled = [random.Random(0).sample(rows, len(rows)) for rows in largest]
    return (
        [row for rows, size in zip(shuffled, train, strict=True) for row in rows[held : held + size]],
        [row for rows in shuffled for row in rows[:held]],
    )


def _scores(train: Any, held: Any, **options: Any) -> dict[str, float]:
    options.setdefault("learning_rate", 3e-4)
    return bert_tf.fine_tune(TINY, train, eval=held, eval_batch_size=32, recipe="paper", **options).scores


def several_labels() -> None:
    rng = random.Random(0)

    def joined(rows: Rows, count: int) -> Rows:
        picks = [rng.sample(rows, rng.randint(1, 3)) for _ in range(count)]
        return [{"text": " ".join(r["text"] for r in pick), "label": [r["label"] for r in pick]} for pick in picks]

    train, held = _tickets([250] * 8, 50)
    scores = _scores(joined(train, 4000), joined(held, 800), multi_label=True, num_train_epochs=4)
    print(f"Several labels: micro F1 {scores['eval_micro_f1']:.3f}, macro F1 {scores['eval_macro_f1']:.3f}")


def long_texts() -> None:
    rng, splits = random.Random(0), _tickets([250] * 8, 50)
    book = max((DATA / "books").rglob("*.txt"), key=lambda path: path.stat().st_size).read_text(errors="replace")
    tokenizer = bert_tf.load(TINY).stored().spec.tokenizer()
    starts = tokenizer.encode_with_offsets(book).starts

    def prose(tokens: int) -> str:
        first = rng.randrange(1000, len(starts) - 5000)
        return book[starts[first] : starts[first + tokens]]

    recipe = {"train_batch_size": 8, "learning_rate": 1.5e-4}
    print(f"Bare questions: accuracy {_scores(*splits, **recipe)['eval_accuracy']:.3f}")
    for before, after, epochs, modes in ((600, 0, 3, ("head", "head_tail", "windows")), (300, 300, 6, ("windows",))):
        buried = [[r | {"text": f"{prose(before)} {r['text']} {prose(after)}"} for r in rows] for rows in splits]
        for mode in modes:
            accuracy = _scores(buried[0], buried[1], long_texts=mode, num_train_epochs=epochs, **recipe)[
                "eval_accuracy"
            ]
            print(f"After {before} and before {after} tokens of a book, {mode}: accuracy {accuracy:.3f}")


def rare_classes() -> None:
    train, held = _tickets([250] * 4 + [5] * 4, 50)
    for weight in (None, "balanced"):
        found = [_scores(train, held, class_weight=weight, random_seed=seed)["eval_macro_f1"] for seed in range(3)]
        print(f"50 to 1, class_weight {weight}: macro F1 {statistics.mean(found):.3f} ± {statistics.stdev(found):.3f}")


def spans() -> None:
    def as_spans(sentence: Sentence) -> Record:
        def end(words: int) -> int:
            return len(" ".join(sentence.words[:words]))

        found = entities_of(sentence.tags or ())
        return {"text": " ".join(sentence.words), "label": [[end(a) + bool(a), end(b), kind] for kind, a, b in found]}

    paths = [str(DATA / "conll2003" / name) for name in ("eng.train", "eng.testa")]
    rows = [list(map(as_spans, conll.read_conll(Source(path), True)[0])) for path in paths]
    for name, (train, held) in (("columns", paths), ("spans", rows)):
        print(f"CoNLL as {name}: F1 {_scores(train, held, task='entities', learning_rate=1e-4)['eval_f1']:.3f}")


def _sentence_transformers(pairs: Rows, folder: str) -> None:
    """The same recipe: one epoch at batch 32, a tenth of it warm-up, with no repeated text in a batch's negatives."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(0)
    model, steps = SentenceTransformer(TINY).train(), len(pairs) // 32
    model.max_seq_length = 128
    loss, optimizer = MultipleNegativesRankingLoss(model), torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    order = random.Random(0).sample(pairs, len(pairs))
    for step in range(steps):
        batch = {row["positive"]: row["anchor"] for row in order[32 * step : 32 * step + 32]}
        loss([model.preprocess(list(texts)) for texts in (batch.values(), batch)], None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for finish in (optimizer.step, schedule.step, optimizer.zero_grad):
            finish()
    model.save(folder)


def search() -> None:
    train, held = (
        [{"anchor": row["text"], "positive": row["positive"]} for rows in articles for row in rows]
        for articles in (_articles("train-v1.1.json"), _articles("dev-v1.1.json")[:10])
    )
    recipe = {"learning_rate": 1e-4, "num_train_epochs": 1, "optimizer": "adamw"}
    before = bert_tf.load(TINY, task="embedding", pooling="mean", max_seq_length=128).evaluate(held)
    ours = _scores(train, held, task="embedding", **recipe)
    with tempfile.TemporaryDirectory() as folder:
        _sentence_transformers(train, folder)
        theirs = bert_tf.load(folder).evaluate(held)
    for name, scores in (("untrained", before), ("bert-tf", ours), ("sentence-transformers", theirs)):
        print(f"Search, {name}: MRR {scores['eval_mrr']:.3f}, recall at 10 {scores['eval_recall_at_10']:.3f}")


PARTS: list[Callable[[], None]] = [several_labels, long_texts, rare_classes, spans, search]

if __name__ == "__main__":
    startup.start()
    with quietly():
        for part in PARTS:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
