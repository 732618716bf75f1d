"""We delete and replace only what we wrote, and a model that is replaced is never absent."""

import contextlib
import itertools
import json
import os
import random
import shutil

import pytest
from helpers import FIXTURES, NEW_MODEL, TF1, arguments, finish, model_bytes, spawn, write
from samples import ROWS, write_csv

import bert_tf
from bert_tf.cli.main import main
from bert_tf.training.run_files import ledger_of
from bert_tf.weights.sources import open_model
from data_prep.io import atomic, files, ownership
from data_prep.io.console import InputError

OUR_NAMES = """
    report.html run.json eval_results.txt mistakes.csv predictions.csv curves.png train.tf_record test_results.tsv
    model/README.md model/config.json model/vocab.txt checkpoints/notes.txt checkpoints/step-00000001/notes.txt
    checkpoints/step-00000002/config.json checkpoints/held-out/fold-1/notes.txt checkpoints/held-out/fold-2.npz
    few_shot/train.csv search/notes.txt teacher/notes.txt index/notes.txt tensorboard/train/notes.txt x.partial
    .x.partial model.partial .model.previous/notes.txt 1/notes.txt 2/x.partial config.json vocab.txt
    records.manifest.json .records.work/notes.txt ../out.partial ../.out.partial ../notes.txt
""".split()


def table(folder):
    rows = [(f"{text} {at}", label) for at in range(2) for text, label in ROWS]
    return write_csv(folder / "table.csv", ["text", "label"], rows)


@contextlib.contextmanager
def interrupted_at(monkeypatch, number):
    """Ctrl-C comes just before that change to the file system."""
    counter = itertools.count(1)

    def interrupting(change):
        def changed(*paths):
            if next(counter) == number:
                raise KeyboardInterrupt
            return change(*paths)

        return changed

    with monkeypatch.context() as patch:
        for name in ("rename", "remove"):
            patch.setattr(files, name, interrupting(getattr(files, name)))
        yield


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kind", ["train", "calibrate", "pretrain", "records", "export", "convert", "predict", "vocab", "corpus"]
)
def test_planted_files_outlast_every_command_and_every_interrupt(trained, tmp_path, monkeypatch, kind, seed):
    rng, out, data, planted = random.Random(f"{kind}{seed}"), tmp_path / "around/out", table(tmp_path), {}
    run, text = {"output_dir": out, "do_train": True}, {"input_file": TF1 / "corpus.txt", "num_workers": 1}
    steps = {"save_checkpoints_steps": 1, "keep_checkpoint_max": 1}
    command, flags = {
        "train": ("classify", run | NEW_MODEL | steps | {"train_file": data, "max_steps": 3}),
        "calibrate": ("classify", {"output_dir": out, "eval_file": data, "do_eval": True, "calibrate": True}),
        "pretrain": (
            "pretrain",
            run | steps | {"input_file": TF1 / "pretrain.tfrecord", "init_checkpoint": TF1, "num_train_steps": 3},
        ),
        "records": ("create-pretraining-data", text | {"output_file": out / "records", "vocab_file": TF1}),
        "export": ("export", {"model": trained("classes"), "export_dir": out, "signatures": "tokens"}),
        "convert": ("convert", {"model": TF1, "output_dir": out}),
        "predict": ("predict", {"model": trained("classes"), "input_file": data, "output_file": out / "answers.csv"}),
        "vocab": ("vocab", text | {"output_file": out / "new.txt", "vocab_size": 200}),
        "corpus": ("corpus", text | {"output_file": out / "new.txt"}),
    }[kind]
    if kind == "calibrate":
        shutil.copytree(trained("classes"), out, ignore=shutil.ignore_patterns("export"))
        planted[write(out / "model/README.md", "Mine.")] = b"Mine."
    for last_change in (rng.randint(1, 12), rng.randint(1, 60), 0):
        for path in (out / name for name in rng.sample(OUR_NAMES, 2)):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                planted[path] = rng.randbytes(20)
                path.write_bytes(planted[path])
        with interrupted_at(monkeypatch, last_change):
            assert main([command, *arguments(flags)]) in (0, 1, 130)
        assert {path: path.read_bytes() for path in planted} == planted
        if kind == "calibrate" or (out / "model/model.safetensors").exists():
            assert open_model(str(out / "model")).tensors


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_replaced_folder_is_whole_after_a_kill_at_any_point(tmp_path, monkeypatch, can_exchange):
    """A kill runs no clean-up, so the folder is looked at before each change."""
    folder, seen = str(tmp_path / "model"), set()

    def replace(content):
        with atomic.new_folder(folder, "marker") as staged:
            for name in ("marker", "a", "inner/b"):
                atomic.write_text(os.path.join(staged, name), content)

    def looking_first(change):
        def changed(*paths):
            whole = atomic.folder_or_backup(folder, "marker")
            seen.add(tuple(files.read_bytes(os.path.join(whole, name)) for name in ("marker", "a", "inner/b")))
            assert (tmp_path / "model/README.md").read_text() == "Mine."
            return change(*paths)

        return changed

    with ownership.using(ownership.Ledger(str(tmp_path))):
        replace("old")
        write(tmp_path / "model/README.md", "Mine.")
        if not can_exchange:
            monkeypatch.setattr(atomic, "_exchanged", lambda *_: False)
        for name in ("rename", "remove"):
            monkeypatch.setattr(files, name, looking_first(getattr(files, name)))
        replace("new")
    assert seen == {(b"old",) * 3, (b"new",) * 3} and sorted(os.listdir(tmp_path)) == [ownership.LEDGER, "model"]


@pytest.mark.slow
def test_calibrating_in_place_keeps_the_users_readme_and_outlasts_a_kill(cli, trained, tmp_path):
    out = shutil.copytree(trained("classes"), tmp_path / "run", ignore=shutil.ignore_patterns("export"))
    readme, before = write(out / "model/README.md", "Mine."), model_bytes(out)
    flags = {"output_dir": out, "eval_file": table(tmp_path), "do_eval": True, "calibrate": True}
    kill = "import os\nfrom data_prep.io import atomic\natomic._exchanged = lambda *_: os.kill(os.getpid(), 9)"
    finish(spawn("classify", before=kill, **flags), -9)
    assert model_bytes(out) == before
    cli("classify", **flags)
    assert model_bytes(out) != before and readme.read_text() == "Mine." and not list(out.glob(".*.partial"))


@pytest.mark.slow
def test_an_output_that_is_also_an_input_is_refused(cli, refused, trained, tmp_path):
    out, message = tmp_path / "run", "both an input and an output"
    rows = [{"words": ["Ada", "ran"], "tags": ["B-PER", "O"]}]
    tagged = write(out / "predictions.jsonl", "\n".join(map(json.dumps, rows)))
    flags = NEW_MODEL | {"output_dir": out, "do_train": True, "do_predict": True}
    assert message in refused("ner", train_file=tagged, predict_file=tagged, **flags)
    texts = write(out / "test_results.tsv", "text\nthe boat\n")
    assert message in refused("classify", train_file=table(tmp_path), predict_file=texts, **flags)
    model, labels = shutil.copytree(trained("classes") / "model", tmp_path / "m"), write(tmp_path / "l.json", "{}")
    os.link(texts, tmp_path / "alias.tsv")
    for output in (labels, model / "model.safetensors", tmp_path / "alias.tsv"):
        assert message in refused("predict", model=model, labels=labels, input_file=texts, output_file=output)


@pytest.mark.slow
def test_a_report_that_the_user_has_edited_is_theirs(cli, refused, trained, tmp_path):
    flags = {"init_checkpoint": trained("classes"), "eval_file": table(tmp_path), "output_dir": tmp_path / "run"}
    cli("classify", **flags, do_eval=True)
    cli("classify", **flags, do_eval=True)
    notes = write(tmp_path / "run/mistakes.csv", "checked by me")
    assert "mistakes.csv would be replaced" in refused("classify", **flags, do_eval=True)
    assert notes.read_text() == "checked by me"


def test_a_file_that_is_being_written_is_left_alone(tmp_path):
    abandoned = write(tmp_path / ".old.csv.0123abcd.partial", "x")
    with atomic.new_file(str(tmp_path / "answers.csv")) as file:
        file.write(b"whole")
        atomic.remove_partials(str(tmp_path))
    assert (tmp_path / "answers.csv").read_text() == "whole" and not abandoned.exists()


def test_saving_follows_a_link_and_keeps_a_file_named_partial(tmp_path):
    model, link = bert_tf.load(TF1), tmp_path / "link"
    (tmp_path / "empty").mkdir()
    link.symlink_to(tmp_path / "empty")
    model.save(link)
    assert link.is_symlink() and (tmp_path / "empty/config.json").exists()
    own = write(tmp_path / "other/x.partial", "Mine.")
    with pytest.raises(InputError, match="not empty"):
        model.save(own.parent)
    assert own.read_text() == "Mine."


def test_in_an_earlier_releases_folder_only_our_own_places_count_as_ours(tmp_path):
    run = shutil.copytree(FIXTURES / "stored_v3/classify", tmp_path / "run")
    ours = {str(path.relative_to(run)) for path in run.rglob("*") if path.is_file()} | {"submission/CoLA.tsv"}
    own = ["model/my_config.json", "model/old.safetensors", "model/backup/config.json", "model/predictions.csv"]
    for name in (*own, "submission/CoLA.tsv"):
        write(run / name, "Mine.")
    with ownership.using(ledger_of(str(run))):
        assert set(ownership.our_names(str(run))) == ours
