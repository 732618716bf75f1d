"""The input pipeline alone, with masking at training time, beside the rate at which Tiny trains on it.

Run: python -m benchmarks.input_pipeline
"""

import tempfile
import time
from pathlib import Path

from benchmarks.measure import SCHEDULE, bert_tf, stepper_for, vocab_file, write_wikipedia
from bert_tf import runtime

BATCH_SIZE = 32


def main(folder: Path) -> None:
    from bert_tf.model.config import BertConfig, Head, Task
    from bert_tf.tasks import pretraining
    from bert_tf.training.batches import Examples
    from bert_tf.weights.stored import ModelSpec
    from data_prep.records.reader import RecordSet
    from data_prep.vocab import Vocab

    text, path = write_wikipedia(folder / "10.txt", 10), f"{folder}/records"
    flags = f"--input_file={text}", f"--output_file={path}", f"--vocab_file={vocab_file()}"
    bert_tf("create-pretraining-data", *flags, "--mask_at_training")
    spec = ModelSpec(BertConfig.preset("tiny"), Head(Task.PRETRAINING), Vocab.read(vocab_file()))
    examples = pretraining.prepared(
        Examples(RecordSet([path], path), spec.config), spec, pretraining.PreTraining(path, SCHEDULE), 0
    )

    started = time.perf_counter()
    batches = [examples.shuffled(step, BATCH_SIZE, range(BATCH_SIZE), 0) for step in range(2000)]
    reading = len(batches) * BATCH_SIZE / (time.perf_counter() - started)

    stepper = stepper_for(spec.config, BATCH_SIZE)
    stepper.run(batches[:3])
    started = time.perf_counter()
    stepper.run(batches[3:33])
    training = 30 * BATCH_SIZE / (time.perf_counter() - started)
    print(f"input {reading:,.0f} sequences/s, Tiny {training:,.0f} sequences/s, ratio {reading / training:.0f}")


if __name__ == "__main__":
    runtime.start()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
