"""The step that most runs take: all-MiniLM at batch 16, as a classifier and as a tagger, beside PyTorch."""

from collections import Counter
from pathlib import Path

from benchmarks.contest import Entry
from benchmarks.measure import DATA, has_bfloat16
from benchmarks.training import compare, joined
from benchmarks.workloads import training_work
from bert_tf.arguments import task_options
from bert_tf.tasks.lookup import load_problem
from bert_tf.tasks.options import Actions
from bert_tf.tasks.problem import Problem
from bert_tf.weights.sources import open_model
from data_prep.io.console import quietly

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TABLES = {"classification": "own/banking/train.csv", "entities": "own/science-names/train.conll"}


def problem_of(task: str) -> Problem:
    """As a run with no options sets it up."""
    actions = Actions(train_file=DATA / TABLES[task], do_train=True)
    with quietly():
        return load_problem(task)(task, open_model(MINILM), actions, task_options(task, {"eval_fraction": 0})).load()


def beside_pytorch(folder: Path, task: str, steps: int, rounds: int) -> None:
    problem = problem_of(task)
    features = joined(problem.features(problem.train[0], Counter()))
    work = training_work(problem.spec.config, features, 16, steps, rounds, reads_every_token=True)
    for precision in ("float32", "bfloat16")[: 1 + has_bfloat16()]:
        options = MINILM, len(problem.spec.head.labels), precision == "bfloat16"
        peers = [
            Entry("PyTorch, grouped", "pytorch.small_step", (*options, False)),
            Entry("The same, compiled", "pytorch.small_step", (*options, True)),
        ]
        ours = Entry("bert-tf", "ours.small_step", (task, precision))
        compare(f"MiniLM on {TABLES[task]}, batch 16, {precision}", work, peers, folder, ours, precision)
