"""What the benchmarks share: real text of any size, and the time and memory of a whole process."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

from bert_tf.weights.hub import fetch

DATA = Path(os.environ.get("BERT_TF_DATA", "../shared/data"))
TINY = "google/bert_uncased_L-2_H-128_A-2"


class Cost(NamedTuple):
    """`peak_mb` is the resident memory of the largest single process."""

    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(*arguments: object) -> Cost:
    """Runs Python with these arguments."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(log.read().decode()[-2000:])
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def bert_tf(*arguments: object) -> Cost:
    return run("-m", "bert_tf", *arguments)


def vocab_file() -> str:
    return os.path.join(fetch(TINY, with_weights=False), "vocab.txt")


def write_wikipedia(path: Path, megabytes: int, as_json: bool = False) -> Path:
    """Real articles. Each pass after the first shuffles their sentences, so that none is a duplicate."""
    clean = path.with_name("clean.txt")
    if not clean.exists():
        bert_tf("corpus", f"--input_file={DATA}/wikipedia/enwiki-2015-doc-10shards.txt.gz", f"--output_file={clean}")
    documents = [document.splitlines() for document in clean.read_text().split("\n\n")]
    rng = random.Random(0)
    with path.open("wb") as file:
        for index in count():
            sentences = documents[index % len(documents)]
            if index >= len(documents):
                rng.shuffle(sentences)
            text = "\n".join(sentences)
            file.write((json.dumps({"text": text}, ensure_ascii=False) if as_json else text + "\n").encode() + b"\n")
            if file.tell() >= megabytes * 1e6:
                break
    return path


def record_count(path: Path) -> int:
    return json.loads(Path(f"{path}.manifest.json").read_text())["num_records"]
