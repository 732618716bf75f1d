"""ModernBERT, DeBERTa-v3, long texts and adapters, beside PyTorch."""

import json
from pathlib import Path

import numpy as np

from benchmarks.contest import Entry, Player, alternate, with_range
from benchmarks.measure import DATA
from benchmarks.training import mrpc_features
from benchmarks.workloads import Work, config_of, training_work
from bert_tf.model.config import BertConfig
from bert_tf.weights.hub import fetch
from bert_tf.weights.sources import open_vocab
from data_prep.text.tokenizer import Tokenizer, tokenizer_for

MODERNBERT, DEBERTA = "answerdotai/ModernBERT-base", "cross-encoder/nli-deberta-v3-xsmall"
_BASE = "google-bert/bert-base-uncased"
_ROUNDS = 3


def _tokenizer(name: str) -> Tokenizer:
    vocab, lower = open_vocab(name)
    return tokenizer_for(vocab, lower is not False)


def _contest(title: str, work: Work, ours: Entry, peer: Entry, folder: Path) -> list[list]:
    """Returns what each gave in each round."""
    work.write(folder)
    with Player(ours, folder) as first, Player(peer, folder) as second:
        first.play(0), second.play(0)
        own, theirs = alternate([first, second], len(work.rounds) - 1)
    print(f"\n{title}")
    for entry, turns in ((ours, own), (peer, theirs)):
        print(f"{entry.name:10}{with_range([turn.seconds for turn in turns], 2)} s, peak {turns[-1].peak_mb:,.0f} MB")
    ratios = [other.seconds / turn.seconds for turn, other in zip(own, theirs, strict=True)]
    print(f"Ratio {with_range(ratios, 2)}", flush=True)
    return [[turn.result for turn in turns] for turns in (own, theirs)]


def fine_tuning(folder: Path, name: str, lora_rank: int | None = None) -> None:
    work, options = (
        training_work(config_of("base"), mrpc_features(_tokenizer(name)), 32, 1, _ROUNDS),
        (fetch(name), lora_rank),
    )
    entries = Entry("bert-tf", "ours.fine_tune", options), Entry("PyTorch", "pytorch.fine_tune", options)
    title = f"A step of {name} on 32 pairs of MRPC" + (f", adapters of rank {lora_rank}" if lora_rank else "")
    _contest(title, work, *entries, folder)


def adapters(folder: Path) -> None:
    fine_tuning(folder, _BASE, lora_rank=8)
    with Player(Entry("bert-tf", "ours.fine_tune", (fetch(_BASE),)), folder) as whole:
        turns = [whole.play(number) for number in range(_ROUNDS + 1)]
    print(f"With every weight trained, ours peaks at {turns[-1].peak_mb:,.0f} MB.")


def long_texts(folder: Path) -> None:
    articles = json.loads((DATA / "squad/dev-v1.1.json").read_text())["data"]
    text = " ".join(paragraph["context"] for article in articles[:6] for paragraph in article["paragraphs"])
    ends, rng = _tokenizer(MODERNBERT).encode_with_offsets(text).ends, np.random.default_rng(0)

    def of_length(tokens: int) -> str:
        first = rng.integers(len(ends) - tokens)
        return text[ends[first] : ends[first + tokens]]

    lengths = np.geomspace(20, 2000, 10).astype(int)
    works = {
        "Ten texts of 20 to 2,000 tokens": [list(map(of_length, rng.permutation(lengths))) for _ in range(_ROUNDS)],
        "One text of 8,192 tokens": [[of_length(8300)]],
    }
    entries = (
        Entry("bert-tf", "ours.embed", (fetch(MODERNBERT),)),
        Entry("PyTorch", "pytorch.embed", (fetch(MODERNBERT),)),
    )
    for title, rounds in works.items():
        work = Work(BertConfig(), [[of_length(20), of_length(500)], *rounds], len(rounds[0]), [])
        own, theirs = _contest(f"{title}, with {MODERNBERT}", work, *entries, folder)
        print(f"Largest difference {np.abs(np.array(own) - np.array(theirs)).max():.1e}")
