import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import bert_tf
from bert_tf.cli.main import main
from bert_tf.tasks.lookup import load_reader
from bert_tf.tasks.options import Actions
from bert_tf.weights.hub import fetch
from bert_tf.weights.sources import open_model
from bert_tf.weights.tensor_files import read_tensors
from data_prep.io.console import InputError

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
TF1, INPUTS = FIXTURES / "tf1_tiny", FIXTURES / "inputs"
SAMPLE = ROOT / "bert_tf/sample"
EXPECTED = json.loads((TF1 / "expected.json").read_text())
# Quick to overfit.
NEW_MODEL = {
    "bert_config_file": "tiny",
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "vocab_file": TF1,
    "dropout": 0,
    "optimizer": "adamw",
}
# For tests of the run around the model: half the graph takes half the time to trace.
SHALLOW = {"init_checkpoint": None, "bert_config_file": TF1 / "bert_config.json", "num_hidden_layers": 1}
FIT = {"learning_rate": 3e-3, "num_train_epochs": 100, "train_batch_size": 8, "eval_batch_size": 32}
QUICK_FIT = FIT | {"num_train_epochs": 40, "max_seq_length": 16}
TINY = "google/bert_uncased_L-2_H-128_A-2"


def lacking(reason):
    """Skips a test for want of something outside the project. In CI, where all must be there, it fails."""
    (pytest.fail if os.environ.get("BERT_TF_NO_SKIPS") else pytest.skip)(reason)


def data(path):
    folder = Path(os.environ.get("BERT_TF_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        lacking(f"no real data in {folder}; set BERT_TF_DATA")
    return folder / path


@functools.cache
def hub(name, with_weights=True):
    try:
        return fetch(name, with_weights)
    except InputError as error:
        if "cannot be reached" in str(error):
            lacking(str(error))
        raise


def arguments(flags):
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items() if value is not None]


_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["preloaded"])


def spawn(command, env=None, before="", **flags):
    """A process of its own. `before` is Python that runs first, to inject a fault.

    It is forked from one that has only imported TensorFlow, which saves most of its time.
    """
    log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
    process = _FORKS.Process(
        target=run_command, args=([command, *arguments(flags)], os.environ | (env or {}), before, log.name)
    )
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # For the fork server's own imports.
        process.start()
    process.log = log
    return process


def run_command(words, env, before, log):
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.environ.update(env)
    exec(before, {})
    sys.exit(main(words))


def run_fresh(code, *words, env=None, exit_code=0, **options):
    """Python in a new interpreter."""
    command = [sys.executable, "-c", code, *map(str, words)]
    result = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == exit_code, result.stderr
    return result


def without_tensorflow(*lines, cwd):
    """Runs commands as the light install would, and returns their output."""
    code = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
from bert_tf.cli.main import main
for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
"""
    return run_fresh(code, *lines, cwd=cwd).stdout


def refused_afresh(command, env=None, before="", **flags):
    code = f"{before}\nimport sys\nfrom bert_tf.cli.main import main\nsys.exit(main())"
    return run_fresh(code, command, *arguments(flags), env=env, exit_code=1).stderr


def signal_after_step(step, number):
    return f"""
import os
from bert_tf.training.step import Stepper
def run(self, batches, run=Stepper.run):
    report = run(self, batches)
    if self.counters.step.numpy() == {step}: os.kill(os.getpid(), {number})
    return report
Stepper.run = run
"""


def kill_before_renaming(suffix):
    return f"""
import os
from data_prep.io import files
def rename(source, target, rename=files.rename):
    if {suffix}: os.kill(os.getpid(), 9)
    rename(source, target)
files.rename = rename
"""


def finish(process, code=0):
    process.join(300)
    process.kill()
    with process.log as log:
        stderr = log.read()
    assert code is None or process.exitcode == code, stderr
    return stderr


def scores(folder):
    lines = (Path(folder) / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def own_scores(folder):
    """Without the baselines, which only a run that trains can fit."""
    return {name: value for name, value in scores(folder).items() if not name.startswith("baseline_")}


def weights(run):
    return read_tensors(f"{run}/model/model.safetensors")


def model_bytes(run):
    return (Path(run) / "model/model.safetensors").read_bytes()


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max(float(np.abs(np.asarray(first[name]) - np.asarray(second[name])).max()) for name in first)


def assert_trains_alike_on_accelerators(model, rows, **options):
    """Under XLA, packed and on two replicas, as on a TPU or on GPUs, a run gives the model of one plain CPU."""
    from bert_tf.training.step import Stepper

    options = {"dropout": 0, "max_steps": 3, "train_batch_size": 8, "max_seq_length": 16, "verbose": False} | options
    plain = bert_tf.fine_tune(model, rows, **options)
    with mock.patch("bert_tf.training.loop.Stepper", wraps=Stepper) as made:
        compiled = bert_tf.fine_tune(model, rows, **options, xla=True, num_replicas=2)
    cluster, gradients, *_ = made.call_args.args
    assert cluster.replicas == 2 and gradients.execution.compile
    start, tensors = open_model(str(model)).tensors, plain.stored().tensors
    moved = max(np.abs(start[name] - tensors[name]).max() for name in start if ".layer.0." in name)
    for name, found in compiled.stored().tensors.items():
        # A head that was fitted by regression has large weights, and so larger rounding.
        limit = moved / 20 if name in start else max(moved / 20, 1e-4 * np.abs(tensors[name]).max())
        assert np.abs(found - tensors[name]).max() < limit, name
    assert compiled.scores == pytest.approx(plain.scores, abs=1e-3)


def alike(found, expected, tolerance=1e-5):
    """Answers that are equal, but for the rounding of their numbers."""
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(alike(found[key], expected[key], tolerance) for key in found)
    if isinstance(expected, list):
        return len(found) == len(expected) and all(
            alike(*pair, tolerance) for pair in zip(found, expected, strict=True)
        )
    return found == pytest.approx(expected, abs=tolerance, nan_ok=True)


def read_records(*paths, compression=None):
    """With TensorFlow's own reader and protobuf, not ours."""
    import tensorflow as tf

    dataset = tf.data.TFRecordDataset(list(map(str, paths)), compression).batch(10**6)
    examples = [tf.train.Example.FromString(record).features.feature for record in next(iter(dataset)).numpy()]
    return {
        name: np.array([example[name].int64_list.value or example[name].float_list.value for example in examples])
        for name in examples[0]
    }


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def without_checksums(folder):
    """As someone does who edits a model on purpose."""
    config = json.loads((folder / "config.json").read_text())
    del config["bert_tf"]["checksums"]
    return write(folder / "config.json", json.dumps(config)).parent


def sample_sentences():
    return [line for line in (TF1 / "corpus.txt").read_text().splitlines() if line]


def write_squad(path, *paragraphs):
    """Each paragraph is (context, [(question, answer or None), ...])."""

    def entry(context, id, question, answer):
        answers = [] if answer is None else [{"text": answer, "answer_start": context.index(answer)}]
        return {"id": id, "question": question, "answers": answers}

    content = [
        {"context": context, "qas": [entry(context, f"{p}-{q}", *qa) for q, qa in enumerate(qas)]}
        for p, (context, qas) in enumerate(paragraphs)
    ]
    return write(path, json.dumps({"data": [{"paragraphs": content}]}))


def read(data, task="classification", **options):
    """The reader and the training split of a run on this file or these rows. A bare name is in `fixtures/inputs`."""
    kind = load_reader(task)
    actions = Actions(train_file=INPUTS / data if isinstance(data, str) else data, do_train=True)
    reader = kind(actions, kind.options_class(**{"eval_fraction": 0} | options))
    return reader, reader.read_splits().train[0]


def marked(data, task="entities", **options):
    """Each span's text and label, as such a run reads them."""
    reader, split = read(data, task, **options)
    items = [item for example in split.examples for item in reader.items(example)]
    return [(item.texts[-1][start:end], label) for item in items for start, end, label in item.spans]
