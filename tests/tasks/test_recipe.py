"""What the recipes choose, and that a run keeps to its choice."""

import dataclasses
import itertools
import json
import signal

import numpy as np
import pytest
from helpers import TF1, finish, model_bytes, scores, signal_after_step, spawn
from samples import ROWS, write_csv, write_task
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

import bert_tf
from bert_tf.model.config import BertConfig
from bert_tf.tasks import recipe
from bert_tf.tasks.classification import head_start
from bert_tf.tasks.classification.options import ClassificationOptions
from bert_tf.tasks.classification.targets import Classes
from bert_tf.tasks.recipe import Workload
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.stored import ModelSpec, StoredModel

TABLE = [{"text": text, "label": label} for text, label in ROWS]


def chosen(name="auto", size="mini", rows=1000, tokens=20, parts=1, **given):
    source = StoredModel(ModelSpec(BertConfig.preset(size), PreTrainingHead()), {"weight": np.zeros(1)}, size)
    work = Workload("classification", rows, np.full(10, tokens), is_single_text=True, can_keep_tail=True)
    return recipe.choose(name, work, source, ClassificationOptions(**given), parts, needs_folds=True)


def test_the_papers_recipe_chooses_nothing_but_how_to_score():
    assert dataclasses.replace(chosen("paper"), folds=0) == recipe.Recipe()


def test_the_choices_follow_the_data_and_the_model():
    assert chosen(size="tiny").options["learning_rate"] > chosen(size="large").options["learning_rate"]
    small, large = chosen(rows=100).options, chosen(rows=100_000).options
    assert small["num_train_epochs"] > large["num_train_epochs"] and large["train_batch_size"] == 32
    assert "max_seq_length" not in small and chosen(tokens=200).options["max_seq_length"] == 256
    assert {"max_seq_length": 512, "long_texts": "head_tail"}.items() <= chosen(tokens=900).options.items()
    assert [chosen(rows=rows).outside_weight for rows in (100, 2500, 9000)] == [0.3, 0.5, 1]
    assert chosen(parts=24).options["train_batch_size"] == 24


def test_only_a_new_classifier_on_a_narrow_deberta_gets_a_higher_rate():
    def over_berts(width, **work):
        spec = ModelSpec(dataclasses.replace(BertConfig.preset("base"), hidden_size=width), PreTrainingHead())
        sources = (StoredModel(dataclasses.replace(spec, family=name), {}, name) for name in ("deberta-v2", "bert"))
        deberta, bert = (recipe.usual_rate(Workload("any", 500, np.ones(1), **work), each) for each in sources)
        return round(2 * deberta / bert) / 2

    assert over_berts(384, is_single_text=True) == 4
    assert over_berts(768, is_single_text=True) == over_berts(384) == 0.5


def test_the_number_of_updates_has_no_cliff():
    def rows_seen(rows):
        return rows * chosen(rows=rows).options["num_train_epochs"]

    seen = [rows_seen(round(10 * 1.1**step)) for step in range(80)]
    assert all(0.7 < later / earlier < 1.5 for earlier, later in itertools.pairwise(seen))


def test_it_cross_validates_only_where_that_is_cheap_or_asked_for():
    assert [chosen(rows=20).folds, chosen(rows=2000).folds, chosen(rows=2000, few_shot=True).folds] == [5, 1, 5]


def test_given_options_win_and_a_given_rate_keeps_the_originals_optimizer():
    given = {"learning_rate": 2e-5, "train_batch_size": 3, "num_train_epochs": 1, "max_seq_length": 16}
    found = chosen(tokens=900, long_texts="head", **given)
    assert found.options == {} and found.head_factor == 1


def test_the_first_head_is_scikit_learns_regression_on_one_thread(monkeypatch):
    rng, true = np.random.default_rng(0), np.arange(60) % 2
    vectors = 5 + rng.normal(size=(60, 20)) / 100
    scaled = (vectors - vectors.mean(axis=0)) / np.sqrt(vectors.var(axis=0).sum())
    expected = LogisticRegression(C=recipe.HEAD_C).fit(scaled, true).predict_proba(scaled)
    threads, fit = [], LogisticRegression.fit

    def watched(*arguments, **options):
        threads.extend(pool["num_threads"] for pool in threadpool_info())
        return fit(*arguments, **options)

    monkeypatch.setattr(LogisticRegression, "fit", watched)
    with threadpool_limits(2):
        weight, bias = head_start.fit_head(target := Classes(("a", "b")), vectors, true, np.ones(60))
    assert np.allclose(target.values(vectors @ weight.T + bias), expected, atol=1e-3) and set(threads) == {1}


def settings(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture
def flags(tmp_path):
    table = write_csv(tmp_path / "t.csv", ["text", "label"], ROWS)
    return {"init_checkpoint": TF1, "train_file": table, "do_train": True, "max_steps": 4, "train_batch_size": 4}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["few_shot", "pairs", "adapters", "teacher", "replicas"])
def test_a_killed_run_resumes_exactly(cli, flags, trained, tmp_path, kind):
    """It is killed within its first fold, and again within its final training."""
    flags |= {
        "few_shot": {"few_shot": True, "min_precision": 0.5},
        "pairs": {"train_file": write_task("regression", tmp_path)[1]["train_file"]},
        "adapters": {"lora_rank": 2},
        "teacher": {"teacher": trained("classes") if kind == "teacher" else None},
        "replicas": {"num_replicas": 2},
    }[kind] | {"save_checkpoints_steps": 2}
    finish(spawn("classify", **flags, output_dir=tmp_path / "whole"))
    flags["output_dir"], kill = tmp_path / "killed", signal_after_step(3, signal.SIGKILL)
    finish(spawn("classify", before=kill, **flags), -signal.SIGKILL)
    in_final = kill.replace("== 3", f"== 3 and os.path.exists('{flags['output_dir']}/tensorboard')")
    assert "Resuming from step 2" in finish(spawn("classify", before=in_final, **flags), -signal.SIGKILL)
    assert "Resuming from step 2" in finish(spawn("classify", **flags))
    assert model_bytes(tmp_path / "killed") == model_bytes(tmp_path / "whole")
    assert (tmp_path / "killed/model/config.json").read_text() == (tmp_path / "whole/model/config.json").read_text()
    assert scores(tmp_path / "killed") == scores(tmp_path / "whole")


@pytest.mark.slow
def test_ctrl_c_and_a_repeated_command_make_true_statements(cli, flags, tmp_path):
    flags |= {"few_shot": True, "output_dir": tmp_path / "run"}
    stopped = finish(spawn("classify", before=signal_after_step(1, signal.SIGINT), **flags), 130)
    assert "Stopped, and saved step 1" in stopped
    log = cli("classify", **flags)
    rate = settings(tmp_path / "run")["learning_rate"]
    assert "Resuming from step 1" in log and f"4 updates at batch 4 with adamw at {rate:g}" in log
    report, model = (tmp_path / "run/report.html").read_text(), (tmp_path / "run/model/config.json").stat()
    assert "already finished" in cli("classify", **flags)
    assert (tmp_path / "run/report.html").read_text() == report and f"<td>{rate}</td>" in report and "adamw" in report
    assert (tmp_path / "run/model/config.json").stat().st_mtime_ns == model.st_mtime_ns


@pytest.mark.slow
def test_a_used_folder_keeps_its_recipe_its_choices_and_its_precision(cli, refused, flags, tmp_path, monkeypatch):
    flags |= {"eval_fraction": 0}
    cli("classify", **flags, output_dir=tmp_path / "paper", recipe="paper", precision="bfloat16")
    log = cli("classify", **flags, output_dir=tmp_path / "paper")
    assert "bfloat16" in log and "already finished" in log
    assert "recipe (was paper, now auto)" in refused("classify", **flags, output_dir=tmp_path / "paper", recipe="auto")
    cli("classify", **flags, output_dir=tmp_path / "auto")
    monkeypatch.setattr(recipe, "usual_rate", lambda *_: 0.5)  # As a later version might choose.
    assert "already finished" in cli("classify", **flags, output_dir=tmp_path / "auto")


@pytest.mark.slow
def test_the_originals_scripts_keep_its_recipe_and_the_library_does_not(cli, tmp_path):
    for task, name in (("squad", "question_answering"), ("swag", "multiple_choice")):
        command, files = write_task(task, tmp_path)
        options = {name: value for name, value in files.items() if not name.endswith("_file")} | {"max_steps": 1}
        flags = options | {"init_checkpoint": TF1, "train_file": files["train_file"], "do_train": True}
        assert "no score" in cli(command, **flags, output_dir=tmp_path / task)
        found = settings(tmp_path / task)
        assert (found["optimizer"], found["learning_rate"], found["train_batch_size"]) == ("bert_adam", 5e-5, 32)
        assert bert_tf.fine_tune(TF1, files["train_file"], task=name, output_dir=tmp_path / name, **options).scores
        assert settings(tmp_path / name)["optimizer"] == "adamw"
