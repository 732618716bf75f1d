"""The devices and processes that a run uses, behind one `tf.distribute` strategy."""

import contextlib
import json
import os
import timeit
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf import devices, startup
from bert_tf.lazy import distribute_utils
from bert_tf.training.options import Hardware
from data_prep.io.console import InputError, note, warn
from data_prep.text.sequences import Features


class Transfer(NamedTuple):
    """The batches for one call to the devices, one for each of `steps`."""

    iterator: Iterator[Any]
    steps: int


@cache
def _mirrored_on_cpu(count: int) -> tf.distribute.Strategy:
    """The process shares one strategy, since a second would reuse the first's keys for its collective ops."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or [cpu]) < count:
        try:
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
        except RuntimeError:
            raise InputError(f"`num_replicas={count}` on a CPU must come before any other use of TensorFlow.") from None
    return tf.distribute.MirroredStrategy([f"/cpu:{index}" for index in range(count)])


def _tpu_strategy(hardware: Hardware) -> tf.distribute.Strategy:
    address = devices.tpu_address(hardware.tpu_name or hardware.master)
    try:
        if not (hardware.tpu_zone or hardware.gcp_project):
            return distribute_utils.get_distribution_strategy("tpu", tpu_address=address)
        # Model Garden's helper takes no zone or project.
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            tpu=address, zone=hardware.tpu_zone, project=hardware.gcp_project
        )
        if address != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot start the TPU: {cause} See docs/hardware.md for the set-up.") from None


def _workers_in_tf_config() -> int:
    try:
        jobs = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        return len(jobs.get("chief", [])) + len(jobs.get("worker", []))
    except (ValueError, AttributeError) as error:
        raise InputError(f"TF_CONFIG is not a valid cluster description ({error}).") from None


def _make_strategy(hardware: Hardware) -> tf.distribute.Strategy:
    if hardware.on_tpu:
        return _tpu_strategy(hardware)
    kind = hardware.distribution_strategy
    gpus = len(tf.config.list_physical_devices("GPU"))
    replicas = hardware.num_replicas or max(gpus, 1)
    if kind == "auto" and _workers_in_tf_config() > 1:
        kind = "multi_worker"
    elif kind == "auto":
        kind = "mirrored" if replicas > 1 else "default"
    if kind == "multi_worker":
        if not _workers_in_tf_config():
            raise InputError("`distribution_strategy=multi_worker` needs TF_CONFIG. See docs/hardware.md.")
        if hardware.num_replicas:
            raise InputError("`num_replicas` does not apply with TF_CONFIG: each worker uses all of its GPUs.")
        note(f"Connecting {_workers_in_tf_config()} workers. This waits until all have started.")
        with startup.silenced():
            return tf.distribute.MultiWorkerMirroredStrategy()
    if kind == "default":
        return tf.distribute.get_strategy()
    if not gpus:
        return _mirrored_on_cpu(replicas)
    if replicas > gpus:
        raise InputError(f"`num_replicas` is {replicas}, but this machine has {gpus} GPUs.")
    return distribute_utils.get_distribution_strategy("mirrored", num_gpus=replicas)


class Cluster:
    """This process feeds `local_replicas` of all `replicas`. Create it before any other use of TensorFlow."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.strategy = _make_strategy(hardware)
        self.replicas: int = self.strategy.num_replicas_in_sync
        self.is_multi_worker = isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.on_tpu = hardware.on_tpu
        self.accelerated = self.on_tpu or bool(tf.config.list_physical_devices("GPU"))
        self.xla = self.on_tpu or (self.accelerated if hardware.xla is None else hardware.xla)
        self.compiles = self.xla and not self.on_tpu  # A TPU compiles the whole step by itself.
        self.packs = self.xla if hardware.pack_sequences is None else hardware.pack_sequences
        self.local_replicas = range(self.replicas)
        if self.is_multi_worker:
            own = self.strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
            ids = [int(index) for index in self.strategy.experimental_local_results(own)]
            self.local_replicas = range(ids[0], ids[-1] + 1)
        self.is_chief = 0 in self.local_replicas
        with startup.silenced():  # The first use of a device, and of XLA, each log a few lines.
            tf.function(tf.negative, jit_compile=self.compiles)(tf.constant(1.0))

    def describe(self) -> str:
        """Returns a description such as `2 GPUs (NVIDIA L4), bfloat16, XLA on`."""
        count = self.replicas
        gpus = tf.config.list_physical_devices("GPU")
        plural = "s" if count > 1 else ""
        if self.on_tpu:
            where = f"{count} TPU core{plural}"
        elif gpus:
            names = {tf.config.experimental.get_device_details(gpu).get("device_name", "unnamed") for gpu in gpus}
            where = f"{count} GPU{plural} ({', '.join(sorted(names))})"
        elif count == 1:
            where = "1 CPU"
        else:
            where = f"{count} CPU devices (no GPU)"
        if self.is_multi_worker:
            where += f" on {_workers_in_tf_config()} workers"
        return f"{where}, {self.hardware.precision}, XLA {'on' if self.xla else 'off'}"

    def announce(self) -> None:
        """Says what the run computes on, so that a CPU never passes for an accelerator."""
        if self.is_chief:
            note(f"Running on {self.describe()}.")
        if self.on_tpu:
            return
        if self.hardware.tpu_name:
            warn("`tpu_name` has no effect without `use_tpu`.")
        if fault := devices.unusable_gpu():
            warn(fault)
        elif len(self.local_replicas) > 1 and not tf.config.list_physical_devices("GPU"):
            warn("There is no GPU. These replicas share one CPU, which tests mirroring but is no faster.")

    def matmul_rate(self) -> float:
        """Measures the FLOP/s of matrix products on all replicas together, in a few hundredths of a second."""
        size = 4096 if self.accelerated else 512
        with tf.device(self.strategy.extended.worker_devices[0] if self.on_tpu else None):
            matrix = tf.ones([size, size])
            seconds = min(timeit.repeat(lambda: tf.matmul(matrix, matrix)[0, 0].numpy(), number=1, repeat=8))
        return 2 * size**3 / seconds * (self.replicas if self.accelerated else 1)

    def check_batch_size(self, size: int, option: str) -> None:
        steps = self.hardware.gradient_accumulation_steps
        parts = self.replicas * steps
        if size % parts:
            nearest = [n for n in (size // parts * parts, (size // parts + 1) * parts) if n]
            counts = {"replicas": self.replicas, "accumulation steps": steps}
            among = " and ".join(f"{count} {name}" for name, count in counts.items() if count > 1)
            raise InputError(f"`{option}={size}` does not divide among {among}. Use {' or '.join(map(str, nearest))}.")

    def local_rows(self, batch_size: int) -> range:
        """Returns the rows of a global batch that belong to this process."""
        per_replica = batch_size // self.replicas
        return range(self.local_replicas.start * per_replica, self.local_replicas.stop * per_replica)

    def distribute(self, batches: Sequence[Features]) -> Transfer:
        """Splits this process's rows of each batch among its replicas, and starts their transfer to the devices."""
        local = len(self.local_replicas)
        # [steps, replicas, rows of one replica, ...]
        stacked = {
            name: np.stack([batch[name].reshape(local, -1, *values.shape[1:]) for batch in batches])
            for name, values in batches[0].items()
        }

        def dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            # On a TPU pod this one process feeds several hosts, each through a pipeline of its own.
            hosts, host = (1, 0) if self.is_multi_worker else (context.num_input_pipelines, context.input_pipeline_id)
            own = {name: np.split(values, hosts, axis=1)[host] for name, values in stacked.items()}
            rows = {name: values.reshape(-1, *values.shape[2:]) for name, values in own.items()}
            options = tf.data.Options()
            options.autotune.enabled = False  # Deleting the iterator would wait seconds for the autotuner's thread.
            # The dataset repeats, so that no replica has to ask the others whether their data has ended.
            return tf.data.Dataset.from_tensor_slices(rows).repeat().with_options(options)

        return Transfer(iter(self.strategy.distribute_datasets_from_function(dataset)), len(batches))

    def gather(self, value: float) -> np.ndarray:
        """Returns every process's value. It waits until all of them have called, so it is also a barrier."""
        if not self.is_multi_worker:
            return np.array([value])
        own = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant([value], tf.float64))
        return self.strategy.gather(own, axis=0).numpy()

    def barrier(self) -> None:
        self.gather(0)

    @contextlib.contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Turns a full disk, a lack of device memory and a lost worker into short messages."""
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            if "No space left" in error.message:
                raise InputError("The disk is full. Free some space, and run the same command again.") from None
            raise InputError(
                "The device ran out of memory. Use smaller batches, or in training raise "
                "`gradient_accumulation_steps` or add `recompute_activations`."
            ) from None
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
            if not (self.is_multi_worker or self.on_tpu):
                raise
            raise InputError("Lost contact with another worker. Start all of them again to resume.") from None
