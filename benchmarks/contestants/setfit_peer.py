"""Trains SetFit on ./train.csv, and prints its accuracy on ./test.csv and its seconds. It needs nothing of ours."""

import sys
import time

import datasets
import pandas
import setfit

if __name__ == "__main__":
    train, test = (pandas.read_csv(f"{name}.csv")[["text", "label"]] for name in ("train", "test"))
    started = time.perf_counter()
    model = setfit.SetFitModel.from_pretrained(sys.argv[1])
    settings = setfit.TrainingArguments(num_iterations=20, save_strategy="no", report_to="none")
    setfit.Trainer(model, settings, datasets.Dataset.from_pandas(train, preserve_index=False)).train()
    seconds = time.perf_counter() - started
    print((model.predict(list(test.text)) == test.label).mean(), seconds)
