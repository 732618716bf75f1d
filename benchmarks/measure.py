"""What the benchmarks share: real text of any size, and the time and memory of a whole process."""

import json
import os
import random
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bert_tf.model.config import BertConfig
from bert_tf.training.objective import Objective
from bert_tf.training.options import Hardware, Schedule
from bert_tf.weights.heads import ClassifierHead, PreTrainingHead
from bert_tf.weights.hub import fetch
from data_prep.datasets.glue import find_data_set, read_split
from data_prep.datasets.texts import Example
from data_prep.io.sources import Source

if TYPE_CHECKING:
    from bert_tf.model.heads import TaskModel
    from bert_tf.training.step import Stepper
    from bert_tf.training.used_rows import UsedRows

DATA = Path(os.environ.get("BERT_TF_DATA", "../shared/data"))
SCHEDULE = Schedule(learning_rate=1e-4, num_train_steps=1000, num_warmup_steps=0)
TINY = "google/bert_uncased_L-2_H-128_A-2"
_INSTRUCTION_SETS = ("avx2", "fma", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")


class Cost(NamedTuple):
    """`peak_mb` is the resident memory of the largest single process."""

    seconds: float
    cpu_seconds: float
    peak_mb: float


# A process starts with its parent's peak memory as its own. So a small process stands between us and the one measured.
_METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


def run(*arguments: object) -> Cost:
    """Runs Python with these arguments."""
    started = time.perf_counter()
    command = [sys.executable, "-S", "-c", _METER, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr[-2000:])
    return Cost(time.perf_counter() - started, *map(float, result.stdout.split()))


def bert_tf(*arguments: object) -> Cost:
    return run("-m", "bert_tf", *arguments)


def vocab_file() -> str:
    return os.path.join(fetch(TINY, with_weights=False), "vocab.txt")


def describe_cpu() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    found = [name for name in _INSTRUCTION_SETS if name in facts.get("flags", "").split()]
    model = f"{facts.get('model name')}, family {facts.get('cpu family')}"
    return f"{os.cpu_count()} cores of {model}, with {', '.join(found)}."


def has_bfloat16() -> bool:
    return "_bf16" in describe_cpu()


def matmul_rate(precision: str = "float32") -> float:
    """The machine's best rate just now, in operations a second, on one of BERT-Base's products.

    That is oneDNN's, through PyTorch, with weights that are packed beforehand. In float32 it is NumPy's if higher.
    """
    import torch

    left, right = np.ones((2048, 768), np.float32), np.ones((3072, 768), np.float32)
    inputs, weights = (torch.tensor(each, dtype=getattr(torch, precision)) for each in (left, right))
    weights = torch.ops.mkldnn._reorder_linear_weight(weights, len(left))
    ways: list[Callable[[], object]] = [
        partial(torch.ops.mkldnn._linear_pointwise, inputs, weights, None, "none", [], "")
    ]
    if precision == "float32":
        ways.append(partial(np.matmul, left, right.T, out=left @ right.T))
    return 2 * left.size * len(right) / min(min(timeit.repeat(way, number=1, repeat=10)) for way in ways)


def mrpc(split: str) -> list[Example]:
    data_set = find_data_set("MRPC")
    return read_split(Source(f"{DATA}/glue/MRPC/{split}.tsv"), data_set.columns, data_set, "")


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


def stepper_for(
    config: BertConfig,
    batch_size: int,
    pretrains: bool = True,
    recompute: bool = False,
    precision: str = "float32",
    rows: "UsedRows | None" = None,
) -> "Stepper":
    """The trainer's own step, for a new pre-training model or a new classifier. Start TensorFlow first."""
    from bert_tf.tasks.loading import build_model
    from bert_tf.weights.stored import ModelSpec

    head = PreTrainingHead() if pretrains else ClassifierHead(labels=("0", "1"))
    return stepper_of(build_model(ModelSpec(config, head), precision), batch_size, recompute, precision, rows=rows)


def stepper_of(
    model: "TaskModel",
    batch_size: int,
    recompute: bool = False,
    precision: str = "float32",
    objective: Objective | None = None,
    schedule: Schedule = SCHEDULE,
    rows: "UsedRows | None" = None,
) -> "Stepper":
    from bert_tf.tasks.classification.targets import Classes
    from bert_tf.tasks.pretraining.objective import OBJECTIVE
    from bert_tf.training.cluster import Cluster
    from bert_tf.training.gradients import Execution, Gradients
    from bert_tf.training.optimizers import Optimizer
    from bert_tf.training.step import Counters, Stepper

    cluster = Cluster(Hardware(precision=precision))
    objective = objective or (OBJECTIVE if isinstance(model.head, PreTrainingHead) else Classes().objective)
    gradients = Gradients(model, objective, Execution(batch_size, recompute=recompute), rows)
    return Stepper(cluster, gradients, Optimizer(gradients.weights, schedule, rows=rows), Counters(precision))
