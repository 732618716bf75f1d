import contextlib
import functools
import gc
import io
import os

import pytest
from filelock import FileLock
from helpers import FIT, NEW_MODEL, QUICK_FIT, TF1, arguments
from hypothesis import settings
from samples import planted_rows, write_task

import bert_tf
from bert_tf import startup
from bert_tf.cli.main import main

# The test models are tiny, so compiling them takes far longer than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")
# Each worker has one core's worth of time, and threads that wait for work would spin on the other's.
for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
startup.start()
gc.set_threshold(100_000)  # Tracing makes many objects that live on, and the collector would scan them often.
import tensorflow as tf  # noqa: E402

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # All that the tests import is there by now.


def _run(command, words, flags):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        code = main([command, *arguments(flags), *words])
    return code, stderr.getvalue()


@pytest.fixture(scope="session")
def cli():
    """Runs a command that must succeed, and returns its stderr."""

    def run(command, *words, **flags):
        code, stderr = _run(command, words, flags)
        assert code == 0, stderr
        return stderr

    return run


@pytest.fixture(scope="session")
def refused():
    """Runs a command that must end in one short message, and returns that."""

    def run(command, *words, **flags):
        code, stderr = _run(command, words, flags)
        message = stderr.splitlines()[-1] if stderr else ""
        assert code == 1 and message.startswith("Error: ") and len(message) < 700, stderr
        return message

    return run


@pytest.fixture
def pretraining(tmp_path):
    """Flags for a few steps from the original's checkpoint, on the original's records."""
    return {
        "input_file": TF1 / "pretrain.tfrecord",
        "init_checkpoint": TF1,
        "output_dir": tmp_path / "run",
        "do_train": True,
        "num_train_steps": 4,
        "num_warmup_steps": 1,
        "learning_rate": 1e-3,
    }


@pytest.fixture
def records(tmp_path):
    """Flags that write records of the fixture's corpus."""
    return {
        "input_file": TF1 / "corpus.txt",
        "output_file": tmp_path / "out/records",
        "vocab_file": TF1 / "vocab.txt",
        "max_seq_length": 32,
        "num_workers": 1,
    }


@pytest.fixture(scope="session")
def trained(cli, tmp_path_factory, pytestconfig):
    """The folder of a task's run that has learned its sample by heart, predicted it, and for slow tests exported."""
    exports = pytestconfig.option.markexpr != "not slow"

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def train(task):
        folder = shared / f"trained-{task}"
        with FileLock(f"{folder}.lock"):
            if not (folder / ("export/1" if exports else "eval_results.txt")).exists():
                folder.mkdir(exist_ok=True)
                command, files = write_task(task, folder)
                actions = {
                    "do_train": True,
                    "do_eval": task != "squad",
                    "do_predict": True,
                    "export_dir": folder / "export" if exports else None,
                }
                cli(command, **files, **actions, **FIT, **NEW_MODEL, output_dir=folder)
        return folder

    return train


@pytest.fixture(scope="session")
def served(trained):
    """The predictor of such a run, or of its export, traced once for all tests."""
    return functools.cache(lambda task, part="": bert_tf.load(trained(task) / part))


@pytest.fixture(scope="session")
def planted_run(tmp_path_factory):
    """The folder of a classifier for which one word decides."""
    folder = tmp_path_factory.mktemp("planted") / "run"
    rows = planted_rows(150, seed=0)
    bert_tf.fine_tune(None, rows, output_dir=folder, eval_fraction=0.2, min_precision=0.8, **NEW_MODEL, **QUICK_FIT)
    return folder


@pytest.fixture(scope="session")
def planted(planted_run):
    return bert_tf.load(planted_run)
