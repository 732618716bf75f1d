"""The training step beside the peers': fine-tuning on MRPC, and pre-training on Wikipedia."""

import statistics
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.contest import Entry, Player, alternate, with_range
from benchmarks.measure import bert_tf, has_bfloat16, matmul_rate, mrpc, vocab_file, write_wikipedia
from benchmarks.workloads import LENGTH, Work, config_of, training_work
from data_prep.datasets.texts import classification_features
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.wordpiece import FullTokenizer

OURS = Entry("bert-tf", "ours.train")
PYTORCH = Entry("PyTorch", "pytorch.train")
GROUPED = Entry("PyTorch, grouped", "pytorch.train", (True,))
GARDEN = Entry("Model Garden", "garden.train")
KERAS_HUB = Entry("KerasHub", "hub.train")
OURS_IN_BFLOAT16 = Entry("bert-tf", "ours.train", ("bfloat16",))
AUTOCAST = Entry("PyTorch, autocast", "pytorch.train", (False, True))
GROUPED_AUTOCAST = Entry("The same, grouped", "pytorch.train", (True, True))


def joined(slabs: Iterable[Features]) -> Features:
    parts = [{name: values.reshape(len(values), -1) for name, values in slab.items()} for slab in slabs]
    return {name: np.concatenate([part[name] for part in parts]).astype(np.int32) for name in parts[0]}


def mrpc_features(tokenizer: Tokenizer | None = None) -> Features:
    tokenizer = tokenizer or FullTokenizer(vocab_file())
    return joined(classification_features(mrpc("train"), ("0", "1"), tokenizer, LENGTH, Counter()))


def wikipedia_features(folder: Path) -> Features:
    from bert_tf import startup

    startup.import_tensorflow()
    from bert_tf.model.config import BertConfig
    from bert_tf.training.batches import Examples
    from data_prep.records.reader import RecordSet

    text, path = write_wikipedia(folder / "2.txt", 2), f"{folder}/wikipedia.tfrecord"
    bert_tf("create-pretraining-data", f"--input_file={text}", f"--output_file={path}", f"--vocab_file={vocab_file()}")
    features = next(Examples(RecordSet([path], path), BertConfig()).in_order([np.arange(2048)]))
    return features | {"next_sentence_labels": features["next_sentence_labels"][:, 0]}


def compare(
    title: str, work: Work, peers: list[Entry], folder: Path, own_entry: Entry = OURS, precision: str = "float32"
) -> None:
    """One peer at a time, since they would not all fit in memory."""
    work.write(folder)
    print(f"\n{title}\n{'':22}{'examples/s':26}{'ours, in its turns':26}{'ratio':24}peak MB", flush=True)
    shares = []
    with Player(own_entry, folder) as ours:
        for entry in peers:
            with Player(entry, folder) as peer:
                peer.play(0)
                if entry is peers[0]:
                    ours.play(0)
                rates = [matmul_rate(precision)]
                own, theirs = alternate([ours, peer], len(work.rounds) - 1)
                rates.append(matmul_rate(precision))
            if not np.isfinite([np.mean(turn.result) for turn in own + theirs]).all():
                raise SystemExit(f"A loss is not finite in the turns with {entry.name}.")
            speeds = [with_range([work.examples / turn.seconds for turn in turns], 2) for turns in (theirs, own)]
            ratios = with_range([other.seconds / turn.seconds for turn, other in zip(own, theirs, strict=True)], 2)
            print(f"{entry.name:22}{speeds[0]:26}{speeds[1]:26}{ratios:24}{theirs[-1].peak_mb:,.0f}", flush=True)
            shares += [(done / turn.seconds, max(rates)) for done, turn in zip(work.operations[1:], own, strict=True)]
    useful, best = (statistics.median(column) / 1e9 for column in zip(*shares, strict=True))
    share = f"{useful:.0f} of {best:.0f} GFLOP/s: {useful / best:.0%}"
    print(f"bert-tf peaked at {own[-1].peak_mb:,.0f} MB, and ran at {share}.")


def fine_tuning(folder: Path, size: str, steps: int, rounds: int) -> None:
    work = training_work(config_of(size), mrpc_features(), 32, steps, rounds)
    peers = [PYTORCH, GROUPED] if size == "distilbert" else [PYTORCH, GROUPED, GARDEN, KERAS_HUB]
    compare(f"Fine-tune {size} on MRPC, batch 32", work, peers, folder)


def fine_tuning_in_bfloat16(folder: Path, rounds: int) -> None:
    if not has_bfloat16():
        print("\nThis CPU has no bfloat16 to measure.")
        return
    work = training_work(config_of("base"), mrpc_features(), 32, 1, rounds)
    compare("Fine-tune base in bfloat16", work, [AUTOCAST, GROUPED_AUTOCAST], folder, OURS_IN_BFLOAT16, "bfloat16")


def pretraining(folder: Path, size: str, batch_size: int, steps: int, rounds: int) -> None:
    work = training_work(config_of(size), wikipedia_features(folder), batch_size, steps, rounds)
    compare(f"Pre-train {size} at length {LENGTH}, batch {batch_size}", work, [PYTORCH, GARDEN], folder)
