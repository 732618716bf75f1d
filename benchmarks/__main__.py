"""bert-tf beside its peers. Run: python -m benchmarks [name ...]"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import fastest, modern, prediction, records, serving, small_steps, soak, startup, training
from benchmarks.measure import DATA, describe_cpu

BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "fine-tune-tiny": partial(training.fine_tuning, size="tiny", steps=10, rounds=5),
    "fine-tune-base": partial(training.fine_tuning, size="base", steps=1, rounds=6),
    "fine-tune-bfloat16": partial(training.fine_tuning_in_bfloat16, rounds=6),
    "fine-tune-distilbert": partial(training.fine_tuning, size="distilbert", steps=2, rounds=5),
    "small-classifier": partial(small_steps.beside_pytorch, task="classification", steps=12, rounds=5),
    "small-tagger": partial(small_steps.beside_pytorch, task="entities", steps=6, rounds=5),
    "pre-train-mini": partial(training.pretraining, size="mini", batch_size=32, steps=2, rounds=5),
    "pre-train-base": partial(training.pretraining, size="base", batch_size=16, steps=1, rounds=5),
    "predict": partial(prediction.beside_peers, precision="float32"),
    "predict-bfloat16": partial(prediction.beside_peers, precision="bfloat16"),
    "first-answer": prediction.first_answer,
    "fine-tune-modernbert": partial(modern.fine_tuning, name=modern.MODERNBERT),
    "fine-tune-deberta": partial(modern.fine_tuning, name=modern.DEBERTA),
    "fine-tune-lora": modern.adapters,
    "long-texts": modern.long_texts,
    "predict-int8": partial(prediction.beside_peers, precision="int8"),
    "fastest": fastest.beside_peers,
    "serve": serving.beside_peers,
    "soak": soak.mixed_load,
    "records": records.beside_garden,
    "start-up": startup.first_step,
}


def main(names: list[str]) -> None:
    if set(names) - set(BENCHMARKS):
        sys.exit(f"Choose from {', '.join(BENCHMARKS)}.")
    if not DATA.is_dir():
        sys.exit(f"{DATA} does not exist. Set BERT_TF_DATA to the folder of real data: see docs/architecture.md.")
    print(describe_cpu())
    print("Figures are medians, with the lowest and the highest. A ratio above 1 means that bert-tf is faster.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or BENCHMARKS:
            BENCHMARKS[name](Path(scratch))
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
