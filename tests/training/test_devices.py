"""What a run says about its devices, what it sets for a TPU, and `bert-tf check`."""

import os
import sys

import numpy as np
import pytest

from bert_tf import devices
from bert_tf.training import loop
from bert_tf.training.checkpoints import Checkpoints, State
from bert_tf.training.cluster import Cluster
from data_prep.io import files
from data_prep.io.console import InputError


def verdicts(capsys):
    return {line.split()[1]: line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ({}, "1 CPU, float32, XLA off"),
        ({"num_replicas": 2, "precision": "bfloat16"}, "2 CPU devices (no GPU), bfloat16, XLA off"),
    ],
)
def test_check_passes(cli, capsys, flags, line):
    assert f"Running on {line}." in cli("check", **flags)
    assert verdicts(capsys) == dict.fromkeys(("devices", "storage", "steps", "resume"), "pass")


@pytest.mark.slow
def test_check_fails_on_each_fault(refused, capsys, monkeypatch):
    def with_one_half_twice(cluster, batches, distribute=Cluster.distribute):
        if cluster.replicas == 2:
            batches = [{name: np.concatenate([v[: len(v) // 2]] * 2) for name, v in b.items()} for b in batches]
        return distribute(cluster, batches)

    def read_range(path, start, end, read=files.read_range):
        return read(path, end, None) if "probe" in path else read(path, start, end)

    monkeypatch.setattr(Cluster, "distribute", with_one_half_twice)
    monkeypatch.setattr(files, "read_range", read_range)
    monkeypatch.setattr(Checkpoints, "restore", Checkpoints.restore_weights)  # Forgets the optimizer's state.
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "devices, storage, steps, resume" in refused("check", num_replicas=2)
    output = capsys.readouterr().out
    assert "make install GPU=1" in output and "other bytes" in output and output.count("gradients") == 2


def test_an_unusable_gpu_is_reported_unless_it_was_hidden(cli, pretraining, monkeypatch):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "make install GPU=1" in cli("pretrain", **pretraining | {"do_train": None}, do_eval=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.unusable_gpu() is None


@pytest.fixture
def before_tensorflow(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.delitem(sys.modules, "tensorflow")
    return os.environ


def test_one_tpu_host_loads_the_plug_in(before_tensorflow, monkeypatch):
    monkeypatch.setattr(devices, "_libtpu", lambda: None)
    with pytest.raises(InputError, match="libtpu is not installed"):
        devices.prepare_tpu(None)
    monkeypatch.setattr(devices, "_libtpu", lambda: "libtpu.so")
    devices.prepare_tpu(None)
    assert "TPU_LOAD_LIBRARY" not in before_tensorflow
    assert (
        before_tensorflow.items()
        >= {
            "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
            "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": "libtpu.so",
        }.items()
    )


def test_a_pods_launcher_leaves_the_chips_to_the_workers(before_tensorflow):
    before_tensorflow["TPU_NAME"] = "pod"
    devices.prepare_tpu(None)
    assert before_tensorflow["TPU_LOAD_LIBRARY"] == "0" and "NEXT_PLUGGABLE_DEVICE_USE_C_API" not in before_tensorflow


def test_a_long_runs_curve_is_thinned_evenly_from_its_start():
    state = State()
    for state.step in range(7, 1_000_000, 7):
        loop.add_to_curve(state, 1.0, 1_000_000)
    steps = np.array([step for step, _ in state.losses])
    assert len(steps) == 2000 and steps[0] == 7 and 485 < np.diff(steps).min() <= np.diff(steps).max() < 510
