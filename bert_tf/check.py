"""Proves in a minute that training works on this hardware, and at this output path."""

import contextlib
import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Callable
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from bert_tf import __version__, devices
from bert_tf.model.config import BertConfig
from bert_tf.tasks.loading import build_model
from bert_tf.tasks.pretraining.objective import OBJECTIVE
from bert_tf.training.batches import Examples
from bert_tf.training.cluster import Cluster
from bert_tf.training.loop import Phase, Plan, Trainer
from bert_tf.training.options import Cadence, Hardware, Schedule
from bert_tf.training.run import Run
from bert_tf.weights.folder import CONFIG
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.locate import checkpoint_folder
from bert_tf.weights.stored import ModelSpec
from data_prep.io import atomic, files, ownership
from data_prep.io.console import InputError, quietly
from data_prep.records.reader import RecordSet
from data_prep.records.writer import encode_blocks, write_records
from data_prep.text.sequences import Features

_STEPS, _SAVED_STEP = 12, 6
_MICRO_BATCH_SIZE = 16
_LENGTH = 64
_PREDICTIONS = 10
_CONFIG = BertConfig.preset("tiny", vocab_size=512, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
_SPEC = ModelSpec(_CONFIG, PreTrainingHead(next_sentence=False))
# The norm's limit is high, because clipping would hide gradients of the wrong scale.
_SCHEDULE = Schedule(
    learning_rate=1e-4, num_train_steps=_STEPS, num_warmup_steps=0, optimizer="adamw", max_grad_norm=1e3
)
# These are limits on the relative error. Accelerators round float32 matmuls' inputs as half precision does.
_EXACT, _ROUNDED = 1e-3, 0.05


class _Failed(Exception):
    pass


def _random_records(count: int) -> Features:
    rng = np.random.default_rng(0)
    lengths = rng.integers(_LENGTH // 2, _LENGTH + 1, (count, 1))
    mask = (np.arange(_LENGTH) < lengths).astype(np.int32)
    return {
        "input_ids": rng.integers(1, _CONFIG.vocab_size, mask.shape) * mask,
        "input_mask": mask,
        "segment_ids": 0 * mask,
        "masked_lm_positions": rng.integers(lengths, size=(count, _PREDICTIONS)),
        "masked_lm_ids": rng.integers(_CONFIG.vocab_size, size=(count, _PREDICTIONS)),
        "masked_lm_weights": np.ones((count, _PREDICTIONS), np.float32),
    }


def _first_moments(trainer: Trainer) -> np.ndarray:
    """Returns Adam's running means of all gradients, as one vector."""
    slots = trainer.optimizer.slots
    return np.concatenate([slots[name].numpy().ravel() for name in sorted(slots) if name.endswith("adam_m")])


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


class _Checks:
    """Each public method is one check. It returns what it observed, or raises an error."""

    def __init__(self, cluster: Cluster, folder: str, scratch: str) -> None:
        self.cluster = cluster
        self.folder = folder
        self.scratch = scratch
        self.batch_size = _MICRO_BATCH_SIZE * cluster.replicas * cluster.hardware.gradient_accumulation_steps
        on_cpu = not (cluster.on_tpu or tf.config.list_physical_devices("GPU"))
        self.limit = _EXACT if on_cpu and cluster.hardware.precision == "float32" else _ROUNDED

    def devices(self) -> str:
        if not self.cluster.on_tpu and (fault := devices.unusable_gpu()):
            raise _Failed(fault)
        return self.cluster.describe()

    def storage(self) -> str:
        content = bytes(range(256)) * 64
        folder = os.path.join(self.folder, f"probe-{self.cluster.local_replicas.start}")
        with atomic.new_folder(folder, marker="content") as staged:
            atomic.write_bytes(os.path.join(staged, "content"), content)
        path = os.path.join(folder, "content")
        if files.read_bytes(path) != content or files.read_range(path, 300, 900) != content[300:900]:
            raise _Failed(f"{path} gave back other bytes than were written")
        return f"wrote a folder in {os.path.dirname(self.folder)}, and read it whole and in part"

    def steps(self) -> str:
        trained = self._uninterrupted
        with tf.device("/cpu:0"):
            one_cpu = Cluster(Hardware(distribution_strategy="default", xla=False))
            reference = self._train(one_cpu, os.path.join(self.scratch, "plain"))
        losses = [np.array(trainer.state.losses)[:, 1] for trainer in (trained, reference)]
        loss_error = _relative_error(*losses)
        gradient_error = _relative_error(_first_moments(trained), _first_moments(reference))
        seen = f"losses differ by {loss_error:.1e} and gradients by {gradient_error:.1e} from one CPU's in float32"
        if not (loss_error < self.limit and gradient_error < self.limit):
            raise _Failed(f"{seen}. The limit is {self.limit}")
        return f"{seen}; {trained.tokens_per_second:,.0f} tokens/s"

    def resume(self) -> str:
        expected = _first_moments(self._uninterrupted)
        if self.cluster.is_chief:
            ownership.remove_ours(checkpoint_folder(self.folder, _STEPS), CONFIG)
        resumed = self._train(self.cluster, self.folder)
        if resumed.first_step != _SAVED_STEP:
            raise _Failed(f"the checkpoint of step {_SAVED_STEP} was not found")
        error = _relative_error(_first_moments(resumed), expected)
        seen = f"resumed from step {_SAVED_STEP}, gradients differ by {error:.1e} from the unbroken run's"
        if not error < self.limit:
            raise _Failed(seen)
        return seen

    @cached_property
    def _uninterrupted(self) -> Trainer:
        return self._train(self.cluster, self.folder)

    @cached_property
    def _examples(self) -> Examples:
        path = os.path.join(self.scratch, "records")
        write_records(path, [encode_blocks(_random_records(_STEPS * self.batch_size))], {})
        return Examples(RecordSet([path], self.scratch), _CONFIG)

    def _train(self, cluster: Cluster, folder: str) -> Trainer:
        with cluster.strategy.scope():
            model = build_model(_SPEC, cluster.hardware.precision)
        phase = Phase(self._examples, self.batch_size, range(_STEPS))
        plan = Plan(OBJECTIVE, [phase], _SCHEDULE, Cadence(save_checkpoints_steps=_SAVED_STEP))
        trainer = Trainer(Run(folder, cluster), _SPEC, model, plan)
        trainer.run()
        return trainer


def _passes(method: Callable[[], str]) -> bool:
    try:
        with quietly():
            verdict, seen = "pass", method()
    except Exception as error:  # Any error is reported as a failed check, and the other checks still run.
        verdict, seen = "FAIL", str(error).strip().partition("\n")[0] or type(error).__name__
    print(f"{verdict}  {method.__name__:8} {seen}", flush=True)
    return verdict == "pass"


def check(cluster: Cluster, output_dir: str | None) -> None:
    """Runs every check and prints its result. It leaves nothing behind in `output_dir`."""
    if cluster.is_multi_worker and not output_dir:
        raise InputError("Several workers need an `output_dir` that they all share.")
    versions = f"TensorFlow {tf.__version__}, Keras {keras.__version__}, fsspec {importlib.metadata.version('fsspec')}"
    print(f"bert-tf {__version__}, {versions}, Python {platform.python_version()}, {platform.platform()}", flush=True)
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        folder = os.path.join(output_dir or scratch, ".bert-tf-check")
        checks = _Checks(cluster, folder, scratch)
        _clear(cluster, folder)
        methods = checks.devices, checks.storage, checks.steps, checks.resume
        failed = [method.__name__ for method in methods if not _passes(method)]
        _clear(cluster, folder)
    if failed:
        raise InputError(f"These checks failed: {', '.join(failed)}.")


def _clear(cluster: Cluster, folder: str) -> None:
    cluster.barrier()
    if cluster.is_chief:
        with contextlib.suppress(OSError):  # The storage check reports a path that does not work.
            files.remove(folder)
    cluster.barrier()
