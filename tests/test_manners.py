"""The library inside someone else's program: its messages, signals, threads and memory."""

import gc
import logging
import os
import pickle
import re
import shutil
import signal
import threading
import weakref

import pytest
from helpers import NEW_MODEL, TF1, run_fresh
from samples import ROWS, write_squad_v1

import bert_tf
from bert_tf import startup
from bert_tf.training import loop
from data_prep.io.console import note, progress, warn

TABLE = [{"text": text, "label": label} for text, label in ROWS]
SHORT = NEW_MODEL | {"max_seq_length": 16, "train_batch_size": 8, "num_train_epochs": 2}


def test_a_quiet_run_reports_to_its_callbacks_and_its_history(capsys):
    seen = []
    model = bert_tf.fine_tune(None, TABLE, **SHORT, eval_fraction=0.1, verbose=False, callbacks=[seen.append])
    out, err = capsys.readouterr()
    assert out == "" and all(line.startswith("Warning: The model learned nothing") for line in err.splitlines())
    assert seen == model.history
    assert [(report["kind"], report["step"]) for report in seen] == [
        *[("train", 1), ("train", 2), ("eval", 2)],
        *[("train", 3), ("train", 4), ("eval", 4)],
    ]
    assert seen[-1]["eval_accuracy"] == model.scores["eval_accuracy"] and seen[0]["total_steps"] == 4
    with pytest.raises(bert_tf.InputError, match="list of functions"):
        bert_tf.fine_tune(None, TABLE, callbacks=print)


def test_messages_go_through_logging_and_show_once(caplog, capsys, monkeypatch):
    note("100% read")
    warn("Odd.")
    assert capsys.readouterr().err == "100% read\nWarning: Odd.\n"
    assert caplog.record_tuples == [("bert_tf", logging.INFO, "100% read"), ("bert_tf", logging.WARNING, "Odd.")]

    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    warn("Odd.")
    assert capsys.readouterr().err == "Odd.\n"
    with caplog.at_level(logging.WARNING, "bert_tf"):
        note("Read.")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("step", "saves"), [(1, False), (4, True)])
def test_ctrl_c_is_a_keyboard_interrupt_that_says_what_was_saved(tmp_path, step, saves):
    def press(report):
        if report["step"] == step and report["kind"] == "train":
            signal.raise_signal(signal.SIGINT)

    output_dir = tmp_path if saves else None
    with pytest.raises(KeyboardInterrupt, match="saved step 4" if saves else "Nothing was saved"):
        bert_tf.fine_tune(None, TABLE, **SHORT, callbacks=[press], output_dir=output_dir)
    assert (tmp_path / "checkpoints/step-00000004").exists() == saves


def test_sigterm_also_reaches_the_programs_own_handler():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    with loop._deferred_signals() as received:
        signal.raise_signal(signal.SIGTERM)
        assert (received, heard) == ([signal.SIGTERM], [])
    signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]


def test_threads_that_overlap_give_stderr_back():
    """The first to enter is the first to leave, which nested blocks never do."""
    before, entered, may_leave = os.fstat(2), threading.Event(), threading.Event()

    def second():
        with startup.silenced():
            entered.set()
            may_leave.wait()

    with startup.silenced():
        (thread := threading.Thread(target=second)).start()
        entered.wait()
    assert os.path.samestat(os.fstat(2), os.stat(os.devnull))
    may_leave.set()
    thread.join()
    assert os.path.samestat(os.fstat(2), before)


@pytest.mark.slow
def test_threads_load_predict_and_train_at_once(trained):
    code = f"""
import os, sys, bert_tf
from concurrent.futures import ThreadPoolExecutor
before = os.fstat(2)
def train(_):
    options = dict(recipe="paper", max_steps=2, eval_fraction=0, learning_rate=1e-2, verbose=False)
    model = bert_tf.fine_tune({str(TF1)!r}, {TABLE}, **options)
    return model.predict("the boat")
with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(bert_tf.load, sys.argv[1:])
    assert list(pool.map(first.predict, ["the boat"] * 8)) == [second.predict("the boat")] * 8
    one, other = pool.map(train, range(2))
assert max(abs(a - b) for a, b in zip(one["probabilities"], other["probabilities"])) < 1e-5, (one, other)
assert os.path.samestat(os.fstat(2), before)
"""
    lines = run_fresh(code, *[trained("classes") / "export"] * 2).stderr.splitlines()
    assert all(line.startswith("Warning: The model learned nothing") for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"recompute_activations": True, "gradient_accumulation_steps": 2}])
def test_a_run_lets_go_of_its_weights_and_slots(monkeypatch, options):
    variables, run = [], loop.Trainer.run

    def watched(self):
        variables.extend(weakref.ref(slot.handle) for slot in self.optimizer.slots.values())
        return run(self)

    monkeypatch.setattr(loop.Trainer, "run", watched)
    gc.disable()
    try:
        bert_tf.fine_tune(None, TABLE, **SHORT, **options, max_steps=1, eval_fraction=0)
    finally:
        gc.enable()
    assert variables and not any(variable() is not None for variable in variables)


@pytest.mark.parametrize("part", ["", pytest.param("export", marks=pytest.mark.slow)])
def test_a_pickle_needs_no_files_and_batches_change_no_answer(trained, tmp_path, part):
    model = bert_tf.load(shutil.copytree(trained("classes") / part, tmp_path / "copy"))
    content, texts = pickle.dumps(model), [text for text, _ in ROWS]
    shutil.rmtree(tmp_path / "copy")
    again = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert [answer["label"] for answer in again.predict(texts, batch_size=5)] == [label for _, label in ROWS]
    assert (again.scores, again.labels) == (model.scores, model.labels) and b"bert_tf.predictor" not in content
    with pytest.raises(bert_tf.InputError, match="at least 1"):
        again.predict(texts, batch_size=0)


@pytest.mark.slow
def test_another_backend_is_told_what_needs_tensorflow(tmp_path):
    code = f"""
import bert_tf
model = bert_tf.load({str(TF1)!r})
assert model.encoder()(model.tokenize("the boat"))["pooled_output"].shape == (1, 32)
model.save("saved")
for work in (model.predict, model.embed, model.export, lambda rows: bert_tf.fine_tune(model, rows)):
    try:
        work("text")
    except bert_tf.InputError as error:
        print(error)
"""
    output = run_fresh(code, env={"KERAS_BACKEND": "jax"}, cwd=tmp_path).stdout
    assert output.count("needs Keras's TensorFlow backend, but this process uses jax") == 4, output


def test_a_note_never_joins_the_line_of_a_progress_bar(capsys):
    with progress("Training", 2):
        note("During.")
    note("After.")
    assert "After." in re.split(r"[\r\n]", capsys.readouterr().err)


def test_the_papers_recipe_says_when_it_makes_few_updates(cli, tmp_path):
    flags = {"train_file": write_squad_v1(tmp_path / "a.json"), "do_train": True, "train_batch_size": 8, **NEW_MODEL}
    assert "on so few examples. Try --recipe=auto." in cli(
        "squad", **flags, max_seq_length=32, output_dir=tmp_path / "a"
    )
