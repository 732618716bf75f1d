"""How busy `run_pretraining.py` keeps a device that takes 20,000 sequences a second.

The device is a stand-in: it takes each batch from the real transfer, and then waits out its step.
Run: python -m benchmarks.input_pipeline
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.measure import bert_tf, vocab_file, write_wikipedia
from bert_tf import startup
from data_prep.io import files

RATE, BATCH_SIZE, STEPS = 20_000, 256, 6000


def busy_share(records: Path, output_dir: Path, read_seconds: float) -> float:
    """From the start of the first step to the end of the last."""
    from bert_tf.cli.pretrain import main
    from bert_tf.training import step

    calls: list[tuple[float, float]] = []

    def device_loop(iterator: Iterator[Any], steps: Any) -> None:
        started = free_at = time.perf_counter()
        for _ in range(int(steps)):
            next(iterator)  # As a device does, it holds one batch ready while it computes on another.
            arrived = time.perf_counter()
            time.sleep(max(free_at - arrived, 0))
            free_at = max(free_at, arrived) + BATCH_SIZE / RATE
        time.sleep(max(free_at - time.perf_counter(), 0))
        calls.append((started, time.perf_counter()))

    def with_stand_in(stepper: Any, *arguments: Any, build: Any = step.Stepper.__init__) -> None:
        build(stepper, *arguments)
        stepper.device_loop = device_loop

    def slow_read(path: str, start: int, end: int, read: Any = files.read_range) -> bytes:
        time.sleep(read_seconds)
        return read(path, start, end)

    flags = [f"--input_file={records}", f"--output_dir={output_dir}", "--bert_config_file=tiny", "--do_train"]
    flags += [f"--train_batch_size={BATCH_SIZE}", f"--num_train_steps={STEPS}", f"--save_checkpoints_steps={STEPS}"]
    with (
        mock.patch.object(step.Stepper, "__init__", with_stand_in),
        mock.patch.object(files, "read_range", slow_read),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        if main(flags):
            raise SystemExit(log.getvalue())
    return STEPS * BATCH_SIZE / RATE / (calls[-1][1] - calls[0][0])


def main(folder: Path) -> None:
    source = f"--input_file={write_wikipedia(folder / '30.txt', 30)}", f"--vocab_file={vocab_file()}"
    for name, flags in {"masked": (), "masked at training": ("--mask_at_training", "--dupe_factor=10")}.items():
        records = folder / name
        bert_tf("create-pretraining-data", *source, f"--output_file={records}", *flags)
        for seconds in (0, 0.05):
            share = busy_share(records, folder / f"{name}-{seconds}", seconds)
            print(f"Records {name}, {seconds * 1000:.0f} ms added to each read: busy {share:.1%}", flush=True)


if __name__ == "__main__":
    startup.start()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
