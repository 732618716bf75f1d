"""What a classifier's export spends on 32 texts of 1 MB each. Run: python -m benchmarks.large_request"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import DATA, TINY, bert_tf, run
from bert_tf import startup


def measure(export: str) -> None:
    startup.import_tensorflow()
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    serve = tf.saved_model.load(f"{export}/1").signatures["serving_default"]
    book = (DATA / "books/2701-0.txt").read_bytes()
    lines = []
    for name, size in (("warm-up", 100), ("32 x 100 bytes", 100), ("32 x 1 MB", 10**6)):
        started = time.process_time()
        serve(text=tf.constant([book[at : at + size] for at in range(0, 32_000, 1000)]))
        seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        lines.append(f"{name}: {seconds:.2f} s of CPU, peak {peak:,.0f} MB")
    Path(export).with_name("report").write_text("\n".join(lines[1:]))


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        task = f"--data_dir={DATA}/glue", "--task_name=CoLA", "--do_train", "--num_train_epochs=0.02"
        bert_tf(
            "classify",
            *task,
            f"--init_checkpoint={TINY}",
            f"--output_dir={scratch}/run",
            f"--export_dir={scratch}/export",
        )
        run("-m", "benchmarks.large_request", f"{scratch}/export")
        print(Path(scratch, "report").read_text())
