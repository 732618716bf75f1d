"""Trains AutoGluon with its own defaults, and prints its accuracy and its seconds. It needs nothing of ours.

Its arguments are an encoder's folder, a folder with train.csv and test.csv, and a seed.
"""

import sys
import tempfile
import time

if __name__ == "__main__":
    started = time.perf_counter()
    import pandas
    from autogluon.multimodal import MultiModalPredictor

    encoder, folder, seed = sys.argv[1:]
    train, test = (pandas.read_csv(f"{folder}/{name}.csv") for name in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        predictor = MultiModalPredictor(label="label", path=f"{scratch}/run")
        predictor.fit(
            train, hyperparameters={"model.hf_text.checkpoint_name": encoder}, time_limit=25 * 60, seed=int(seed)
        )
        seconds = time.perf_counter() - started
        accuracy = (predictor.predict(test[["text"]]) == test.label).mean()
    print(f"\n{accuracy} {seconds}")
