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
_ROWS_PER_PART, _LENGTH, _PREDICTIONS = 16, 64, 10
_CONFIG = BertConfig.preset("tiny", vocab_size=512, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
_SPEC = ModelSpec(_CONFIG, PreTrainingHead(next_sentence=False))
# Clipping would hide gradients of a wrong scale.
_SCHEDULE = Schedule(
    learning_rate=1e-4, num_train_steps=_STEPS, num_warmup_steps=0, optimizer="adamw", max_grad_norm=1e3
)
# Relative errors. Accelerators round the inputs of float32 products as half precision does.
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


def _mean_gradients(trainer: Trainer) -> np.ndarray:
    slots = trainer.optimizer.slots
    return np.concatenate([slots[name].numpy().ravel() for name in sorted(slots) if name.endswith("adam_m")])


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


class _Parts:
    """Each part says what it saw, or raises."""

    def __init__(self, cluster: Cluster, folder: str, scratch: str) -> None:
        self.cluster, self.folder, self.scratch = cluster, folder, scratch
        self.batch_size = _ROWS_PER_PART * cluster.replicas * cluster.hardware.gradient_accumulation_steps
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
        trained = self._unbroken
        with tf.device("/cpu:0"):
            plain = self._train(
                Cluster(Hardware(distribution_strategy="default", xla=False)), os.path.join(self.scratch, "plain")
            )
        losses = [np.array(trainer.state.losses)[:, 1] for trainer in (trained, plain)]
        errors = _relative_error(*losses), _relative_error(_mean_gradients(trained), _mean_gradients(plain))
        seen = f"losses differ by {errors[0]:.1e} and gradients by {errors[1]:.1e} from one CPU's in float32"
        if not all(error < self.limit for error in errors):
            raise _Failed(f"{seen}. The limit is {self.limit}")
        return f"{seen}; {trained.tokens_per_second:,.0f} tokens/s"

    def resume(self) -> str:
        expected = _mean_gradients(self._unbroken)
        if self.cluster.is_chief:
            ownership.remove_ours(checkpoint_folder(self.folder, _STEPS), CONFIG)
        resumed = self._train(self.cluster, self.folder)
        if resumed.first_step != _SAVED_STEP:
            raise _Failed(f"the checkpoint of step {_SAVED_STEP} was not found")
        error = _relative_error(_mean_gradients(resumed), expected)
        seen = f"resumed from step {_SAVED_STEP}, gradients differ by {error:.1e} from the unbroken run's"
        if not error < self.limit:
            raise _Failed(seen)
        return seen

    @cached_property
    def _unbroken(self) -> Trainer:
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


def _passes(part: Callable[[], str]) -> bool:
    try:
        with quietly():
            verdict, seen = "pass", part()
    except Exception as error:  # Whatever breaks is a finding, and the other parts still run.
        verdict, seen = "FAIL", str(error).strip().partition("\n")[0] or type(error).__name__
    print(f"{verdict}  {part.__name__:8} {seen}", flush=True)
    return verdict == "pass"


def check(cluster: Cluster, output_dir: str | None) -> None:
    """Leaves nothing behind in `output_dir`."""
    if cluster.is_multi_worker and not output_dir:
        raise InputError("Several workers need an `output_dir` that they all share.")
    versions = f"TensorFlow {tf.__version__}, Keras {keras.__version__}, fsspec {importlib.metadata.version('fsspec')}"
    print(f"bert-tf {__version__}, {versions}, Python {platform.python_version()}, {platform.platform()}", flush=True)
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        folder = os.path.join(output_dir or scratch, ".bert-tf-check")
        parts = _Parts(cluster, folder, scratch)
        _clear(cluster, folder)
        failed = [
            part.__name__ for part in (parts.devices, parts.storage, parts.steps, parts.resume) if not _passes(part)
        ]
        _clear(cluster, folder)
    if failed:
        raise InputError(f"These checks failed: {', '.join(failed)}.")


def _clear(cluster: Cluster, folder: str) -> None:
    cluster.barrier()
    if cluster.is_chief:
        with contextlib.suppress(OSError):  # The storage part reports a path that does not work.
            files.remove(folder)
    cluster.barrier()
