"""Entities from raw text. Round 0 chooses a batch size, and round -1 gives the F1 on all the scored sentences."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import bert_tf
from benchmarks import workloads
from benchmarks.contest import Play
from benchmarks.contestants import runtimes
from data_prep.datasets.tags import entities_of

_BATCH_SIZES = (1, 4, 16, 64)


def _playing(
    folder: Path, tag: Callable[[list[str], int], Any], sizes: Sequence[int], f1: Callable[[int], float]
) -> Play:
    rounds, best = json.loads((folder / "sentences.json").read_text())["rounds"], sizes[0]

    def seconds(texts: list[str], size: int) -> float:
        started = time.perf_counter()
        tag(texts, size)
        return time.perf_counter() - started

    def play(number: int) -> Any:
        nonlocal best
        if number < 0:
            return f1(best)
        texts = rounds[number]
        if not number:
            tag(texts[:8], 2)
            best = min(sizes, key=lambda size: seconds(texts, size))
            return {}
        singles = [seconds([text], 1) for text in texts[: 4 * workloads.SINGLE_REQUESTS]]
        return {"seconds": seconds(texts, best), "singles": singles, "batch_size": best}

    return play


def ours(folder: Path, export: str) -> Play:
    model, scored = bert_tf.load(folder / export), json.loads((folder / "sentences.json").read_text())["scored"]
    return _playing(folder, lambda texts, _: model.predict(texts), [0], lambda _: model.evaluate(scored)["eval_f1"])


def peer(folder: Path, runtime: str, *options: Any) -> Play:
    """It gets its sentences sorted by their tokens, and already cut into words."""
    logits, tokenizer = getattr(runtimes, runtime)(folder, *options), runtimes.tokenizer_in(folder)
    labels = json.loads((folder / "model/config.json").read_text())["id2label"]
    scored = json.loads((folder / "sentences.json").read_text())["scored"]

    def tag(texts: list[str], size: int) -> list[set[Any]]:
        words, found = [text.split() for text in texts], {}
        sizes = (
            [sum(row.attention_mask) for row in tokenizer.encode_batch_fast(texts)] if size > 1 else [0] * len(texts)
        )
        order = sorted(range(len(texts)), key=sizes.__getitem__)
        for places in (order[at : at + size] for at in range(0, len(order), size)):
            rows = tokenizer.encode_batch([words[at] for at in places], is_pretokenized=True)
            for at, row, best in zip(places, rows, logits(runtimes.inputs_of(rows)).argmax(axis=2), strict=True):
                firsts = {word: token for token, word in reversed(list(enumerate(row.word_ids)))}
                found[at] = set(entities_of([labels[str(best[firsts[word]])] for word in range(len(words[at]))]))
        return [found[at] for at in range(len(texts))]

    def f1(size: int) -> float:
        found = tag([" ".join(row["words"]) for row in scored], size)
        true = [set(entities_of(row["tags"])) for row in scored]
        return 2 * sum(map(len, map(set.intersection, found, true))) / sum(map(len, found + true))

    return _playing(folder, tag, _BATCH_SIZES, f1)
