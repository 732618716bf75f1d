"""What the first command gives on tables like a user's own. Run: python -m benchmarks.first_command [part] [table ...]

The parts are tables (the default), models, paper and autogluon. For the last, name the Python of an environment with
autogluon.multimodal in AUTOGLUON_PYTHON. SEEDS=1,2 names other seeds. A time is the whole command's, start included.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import bert_tf
from benchmarks import measure
from benchmarks.measure import DATA, TINY, describe_cpu
from bert_tf import startup
from bert_tf.tasks.classification.baselines import baseline_scores
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.reader import TableReader
from bert_tf.tasks.options import Actions
from bert_tf.weights.hub import fetch
from data_prep.io.console import quietly

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "12345,1").split(",")]


class Table(NamedTuple):
    score: str
    command: str = "classify"
    switch: str | None = None


TABLES = {
    "chatbot": Table("eval_accuracy"),
    "banking": Table("eval_accuracy"),
    "emotions": Table("eval_macro_f1"),
    "sentiment": Table("eval_accuracy"),
    "requests": Table("eval_micro_f1", switch="multi_label"),
    "years": Table("eval_r2", switch="regression"),
    "levels": Table("eval_accuracy"),
    "science-names": Table("eval_f1", "ner"),
}
# Made of SQuAD v1.1: 300 questions to train on, and 1,000 from other articles to score.
FROM_SQUAD = {"questions": Table("f1", "squad"), "pairs": Table("eval_mrr", "embed")}


class Outcome(NamedTuple):
    """The mean score on the test file, each seed's, and the longest time."""

    score: float
    each: str
    seconds: float


def _from_squad(name: str, split: str, scratch: str) -> Path:
    articles = json.loads((DATA / f"squad/{'train' if split == 'train' else 'dev'}-v1.1.json").read_text())["data"]
    rows = [
        {"question": qa["question"], "context": paragraph["context"], "answers": qa["answers"]}
        if name == "questions"
        else {"anchor": qa["question"], "positive": paragraph["context"]}
        for article in articles
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"][:1]
    ]
    count, path = 300 if split == "train" else 1000, Path(scratch, f"{split}.jsonl")
    path.write_text("".join(f"{json.dumps(rows[at * len(rows) // count])}\n" for at in range(count)))
    return path


def _file(name: str, split: str, scratch: str = "") -> Path:
    return _from_squad(name, split, scratch) if name in FROM_SQUAD else next((DATA / "own" / name).glob(f"{split}.*"))


def _outcome(model: str, name: str, *flags: str) -> Outcome:
    table, scores, seconds = (TABLES | FROM_SQUAD)[name], [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            own = [f"--init_checkpoint={fetch(model)}", f"--train_file={_file(name, 'train', scratch)}", "--do_train"]
            own += [f"--output_dir={scratch}/run", f"--random_seed={seed}", *[f"--{table.switch}"] * bool(table.switch)]
            seconds.append(measure.bert_tf(table.command, *own, *flags).seconds)
            trained = bert_tf.load(f"{scratch}/run")
            scores.append(trained.evaluate(_file(name, "test", scratch), eval_batch_size=16)[table.score])
    return Outcome(statistics.mean(scores), " ".join(f"{score:.3f}" for score in scores), max(seconds))


def _baselines(name: str) -> list[float | str]:
    """One answer for every text, and TF-IDF. Both learn from the whole training file, and answer the test file."""
    table = TABLES[name]
    if table.command != "classify":
        return ["", ""]
    options: dict[str, Any] = {"eval_fraction": 0} | ({table.switch: True} if table.switch else {})
    actions = Actions(train_file=_file(name, "train"), eval_file=_file(name, "test"), do_train=True)
    reader = TableReader(actions, ClassificationOptions(**options))
    (train,), (test,), *_ = reader.read_splits()
    scores = baseline_scores(reader.target, [(train.examples, test.examples)])
    return [scores[table.score.replace("eval", f"baseline_{kind}")] for kind in ("constant", "tfidf")]


def _row(*cells: object) -> None:
    print("".join(f"{cell:<15.3f}" if isinstance(cell, float) else f"{cell!s:<15}" for cell in cells), flush=True)


def tables(names: Sequence[str]) -> None:
    _row("table", "score", "mean", "each seed", "constant", "TF-IDF", "seconds")
    for name in names or TABLES:
        score, each, seconds = _outcome(MINI_LM, name)
        _row(name, TABLES[name].score.removeprefix("eval_"), score, each, *_baselines(name), round(seconds))


def models(names: Sequence[str]) -> None:
    others = "distilbert/distilbert-base-uncased", "cross-encoder/nli-deberta-v3-xsmall"
    runs = [(model, name) for model in others for name in ("chatbot", "sentiment")]
    _row("table", "mean", "each seed", "TF-IDF", "seconds", "model")
    for model, name in [*runs, ("google-bert/bert-base-cased", "science-names")]:
        if name in (names or TABLES):
            # The score from held-out rows is not needed here, and leaving it out does not change the labels.
            score, each, seconds = _outcome(model, name, "--eval_fraction=0")
            _row(name, score, each, _baselines(name)[1], round(seconds), model)


def paper(names: Sequence[str]) -> None:
    _row("Tiny on", "auto", "each seed", "paper", "each seed")
    for name in names or TABLES | FROM_SQUAD:
        _row(name, *(cell for recipe in ("auto", "paper") for cell in _outcome(TINY, name, f"--recipe={recipe}")[:2]))


def autogluon(names: Sequence[str]) -> None:
    script = Path(__file__).parent / "contestants/autogluon_peer.py"
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0"}
    _row("table", "ours", "our seconds", "AutoGluon", "its seconds", "time ratio")
    for name in names or ("chatbot", "banking", "sentiment"):
        ours, theirs = _outcome(MINI_LM, name), []
        for seed in SEEDS:
            command = [os.environ["AUTOGLUON_PYTHON"], "-P", script, fetch(MINI_LM), DATA / "own" / name, seed]
            done = subprocess.run(list(map(str, command)), env=os.environ | quiet, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr[-2000:])
            theirs.append(list(map(float, done.stdout.split()[-2:])))
        accuracy, seconds = map(statistics.mean, zip(*theirs, strict=True))
        _row(name, ours.score, round(ours.seconds), accuracy, round(seconds), ours.seconds / seconds)


PARTS: dict[str, Callable[[Sequence[str]], None]] = {each.__name__: each for each in (tables, models, paper, autogluon)}

if __name__ == "__main__":
    words = sys.argv[1:]
    part = PARTS[words.pop(0)] if words and words[0] in PARTS else tables
    if unknown := set(words) - {*TABLES, *FROM_SQUAD}:
        sys.exit(f"There is no part or table {min(unknown)}.")
    startup.start()
    print(describe_cpu())
    with quietly():
        part(words)
