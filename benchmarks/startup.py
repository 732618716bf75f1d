"""From the start of `run_classifier.py` to its first finished step."""

import shutil
from pathlib import Path

from benchmarks.contest import with_range
from benchmarks.measure import DATA, TINY, bert_tf


def first_step(folder: Path) -> None:
    """Times a whole run of one step, so the figure also holds saving the model and exiting."""
    seconds = []
    for _ in range(3):
        shutil.rmtree(folder / "run", ignore_errors=True)
        task = "--task_name=MRPC", f"--data_dir={DATA}/glue/MRPC", f"--init_checkpoint={TINY}"
        seconds.append(
            bert_tf("classify", *task, f"--output_dir={folder}/run", "--do_train", "--num_train_epochs=0.001").seconds
        )
    print(f"\nrun_classifier.py with tiny, from its start to the end of a one-step run: {with_range(seconds, 1)} s")
