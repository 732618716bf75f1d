"""The peak memory of one pre-training step of BERT-Large at length 512, with and without recomputation.

Run: python -m benchmarks.large_memory
"""

import sys

import numpy as np

from benchmarks.measure import run, stepper_for
from bert_tf import startup
from bert_tf.model.config import BertConfig

BATCH_SIZE, LENGTH, PREDICTIONS = 3, 512, 80


def step(recompute: bool) -> None:
    rng = np.random.default_rng(0)

    def below(limit: int, *shape: int) -> np.ndarray:
        return rng.integers(limit, size=(BATCH_SIZE, *shape), dtype=np.int32)

    config = BertConfig.preset("large")
    batch = {
        "input_ids": below(config.vocab_size, LENGTH),
        "input_mask": np.ones((BATCH_SIZE, LENGTH), np.int32),
        "segment_ids": below(2, LENGTH),
        "masked_lm_positions": below(LENGTH, PREDICTIONS),
        "masked_lm_ids": below(config.vocab_size, PREDICTIONS),
        "masked_lm_weights": np.ones((BATCH_SIZE, PREDICTIONS), np.float32),
        "next_sentence_labels": below(2),
    }
    stepper = stepper_for(config, BATCH_SIZE, recompute=recompute)
    sys.exit(int(stepper.run(stepper.cluster.distribute([batch])).diverged))


if __name__ == "__main__":
    if sys.argv[1:]:
        startup.start()
        step(sys.argv[1] == "recomputed")
    for activations in ("kept", "recomputed"):
        cost = run("-m", "benchmarks.large_memory", activations)
        print(f"batch {BATCH_SIZE}, activations {activations}: {cost.peak_mb / 1024:.1f} GiB peak")
