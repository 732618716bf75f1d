"""Real processes: killed, signalled, and working together on loopback."""

import json
import shutil
import socket

import pytest
from helpers import (
    SAMPLE,
    SHALLOW,
    finish,
    kill_before_renaming,
    largest_difference,
    model_bytes,
    scores,
    signal_after_step,
    spawn,
    weights,
)

from bert_tf.training import step


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_run_killed_again_and_again_ends_with_the_same_bytes(pretraining, tmp_path, replicas):
    flags = (
        pretraining | SHALLOW | {"num_train_steps": 9, "save_checkpoints_steps": 2, "gradient_accumulation_steps": 2}
    )
    flags |= {"num_replicas": replicas}
    unbroken = finish(spawn("pretrain", **flags | {"output_dir": tmp_path / "unbroken"}))
    assert not any(word in unbroken for word in ("WARNING", "tensorflow", "cuda"))
    finish(spawn("pretrain", before=signal_after_step(3, 9), **flags), code=-9)
    in_a_save = kill_before_renaming("'step-00000006' in target and target.endswith('optimizer.safetensors')")
    assert "Resuming from step 2" in finish(spawn("pretrain", before=in_a_save, **flags), code=-9)
    at_the_end = kill_before_renaming("target.endswith('/model')")
    assert "Resuming from step 4" in finish(spawn("pretrain", before=at_the_end, **flags), code=-9)
    assert "Resuming from step 9" in finish(spawn("pretrain", **flags))
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "unbroken")
    assert not list((tmp_path / "run").rglob("*.partial"))


@pytest.mark.slow
def test_sigterm_saves_damage_falls_back_and_replicas_may_change(cli, pretraining, tmp_path):
    flags = pretraining | SHALLOW | {"num_train_steps": 7, "save_checkpoints_steps": 2, "dropout": 0}
    cli("pretrain", **flags | {"output_dir": tmp_path / "unbroken"})
    assert "saved step 3" in finish(spawn("pretrain", before=signal_after_step(3, 15), **flags), code=143)
    shutil.copytree(tmp_path / "run", tmp_path / "damaged")

    assert "Resuming from step 3" in cli("pretrain", **flags, num_replicas=2)
    assert largest_difference(weights(tmp_path / "run"), weights(tmp_path / "unbroken")) < 1e-5

    with (tmp_path / "damaged/checkpoints/step-00000003/optimizer.safetensors").open("r+b") as file:
        file.seek(-40, 2)
        file.write(b"rot")
    log = cli("pretrain", **flags | {"output_dir": tmp_path / "damaged"})
    assert "step-00000003 is damaged" in log and "Resuming from step 2" in log
    assert model_bytes(tmp_path / "damaged") == model_bytes(tmp_path / "unbroken")


@pytest.mark.slow
def test_the_float16_loss_scale_is_resumed(cli, pretraining, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "_STEPS_BEFORE_DOUBLING", 3)
    monkeypatch.setattr(step, "_INITIAL_LOSS_SCALE", 4.0)
    flags = pretraining | SHALLOW | {"num_train_steps": 6, "save_checkpoints_steps": 4, "precision": "float16"}
    cli("pretrain", **flags)
    unbroken = model_bytes(tmp_path / "run")
    for name in ("model", "checkpoints/step-00000006"):
        shutil.rmtree(tmp_path / "run" / name)
    assert "Resuming from step 4" in cli("pretrain", **flags)
    state = json.loads((tmp_path / "run/checkpoints/step-00000006/state.json").read_text())
    assert (state["loss_scale"], state["steps_since_overflow"]) == (16, 0) and model_bytes(tmp_path / "run") == unbroken


def two_workers(command, flags, second_runs_first=""):
    with socket.socket() as a, socket.socket() as b:
        a.bind(("127.0.0.1", 0))
        b.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{end.getsockname()[1]}" for end in (a, b)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    return [
        spawn(command, {"TF_CONFIG": config}, before, **flags)
        for config, before in zip(configs, ("", second_runs_first), strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["pretrain", "squad"])
def test_two_workers_match_one_replica_and_survive_a_kill(cli, pretraining, tmp_path, command):
    squad = {"train_file": SAMPLE / "squad.json", "predict_file": SAMPLE / "squad.json", "do_predict": True}
    squad |= {
        **SHALLOW,
        "do_train": True,
        "learning_rate": 1e-4,
        "num_train_epochs": 0.1,
        "max_query_length": 8,
        "predict_batch_size": 65,
        "train_batch_size": 2,
    }
    flags = squad if command == "squad" else pretraining | SHALLOW | {"num_train_steps": 6, "do_eval": True}
    flags |= {
        "dropout": 0,
        "save_checkpoints_steps": 2,
        "eval_batch_size": 5,
        "iterations_per_loop": 1,
    }
    cli(command, **flags | {"output_dir": tmp_path / "one"})

    chief, other = map(finish, two_workers(command, flags | {"output_dir": tmp_path / "two"}))
    assert "Saved the model" in chief and "Saved" not in other and "Scores" not in other
    assert largest_difference(weights(tmp_path / "two"), weights(tmp_path / "one")) < 1e-5
    assert scores(tmp_path / "two") == pytest.approx(scores(tmp_path / "one"), abs=1e-4)

    flags |= {"output_dir": tmp_path / "killed"}
    survivor, victim = two_workers(command, flags, signal_after_step(3, 9))
    try:
        finish(victim, code=-9)
    finally:
        survivor.kill()
        finish(survivor, code=None)
    chief, _ = map(finish, two_workers(command, flags))
    assert "Resuming from step 2" in chief and model_bytes(tmp_path / "killed") == model_bytes(tmp_path / "two")
