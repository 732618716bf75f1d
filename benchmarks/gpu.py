"""BERT-Base's bfloat16 training step on a GPU: our model on Keras's JAX backend, beside PyTorch `transformers`.

Run `python -m benchmarks.gpu write FOLDER` where the data is, then `python -m benchmarks.gpu time FOLDER` on the GPU.
"""

import sys
from pathlib import Path

from benchmarks.contest import Entry, Player, alternate, with_range
from benchmarks.workloads import read_work, training_work

ENTRIES = [
    Entry("bert-tf on JAX", "ours_on_jax.train"),
    Entry("PyTorch", "pytorch.train", ("cuda",)),
    Entry("PyTorch, compiled", "pytorch.train", ("cuda", True)),
]


def write(folder: Path) -> None:
    from benchmarks.training import mrpc_features, wikipedia_features

    folder.mkdir(parents=True, exist_ok=True)
    for name, features, batch_size, steps in (
        ("fine-tune-batch-32", mrpc_features(), 32, 20),
        ("pre-train-batch-256", wikipedia_features(folder), 256, 5),
    ):
        (folder / name).mkdir(exist_ok=True)
        training_work("base", features, batch_size, steps, rounds=5).write(folder / name)


def time(folder: Path) -> None:
    for place in sorted(path.parent for path in folder.glob("*/work.pickle")):
        work = read_work(place)
        with (
            Player(ENTRIES[0], place) as ours,
            Player(ENTRIES[1], place) as eager,
            Player(ENTRIES[2], place) as compiled,
        ):
            players = [ours, eager, compiled]
            for player in players:
                player.play(0)
            turns = alternate(players, len(work.rounds) - 1)
        print(f"\n{place.name}\n{'':20}{'examples/s':26}{'ratio':24}last loss")
        for entry, theirs in zip(ENTRIES, turns, strict=True):
            speed = with_range([work.examples / turn.seconds for turn in theirs], 0)
            ratios = with_range([other.seconds / own.seconds for own, other in zip(turns[0], theirs, strict=True)], 2)
            print(f"{entry.name:20}{speed:26}{ratios:24}{theirs[-1].result[-1]:.3f}", flush=True)


if __name__ == "__main__":
    {"write": write, "time": time}[sys.argv[1]](Path(sys.argv[2]))
