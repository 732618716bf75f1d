import dataclasses

import numpy as np
import pytest
import scipy.stats
from helpers import without_tensorflow
from random_models import random_model
from samples import planted_rows, read_csv, write_csv, write_task
from sklearn import metrics

import bert_tf
from bert_tf.cli.main import main
from bert_tf.review.paired_tests import paired_test, tallies_of
from bert_tf.tasks.grades import Grades
from bert_tf.weights.folder import write_folder


def simulated(rng, rows, gain):
    """Two models that differ on a tenth of the rows."""
    cases = rng.choice(4, rows, p=[0.8, 0.1, 0.05 - gain / 2, 0.05 + gain / 2])
    return np.isin(cases, (0, 2)).astype(float)[:, None], np.isin(cases, (0, 3)).astype(float)[:, None]


@pytest.mark.slow
def test_equal_models_seldom_differ_and_a_gain_of_four_points_is_found():
    rng = np.random.default_rng(0)
    alike = [paired_test(*simulated(rng, 300, 0)).verdict in ("better", "worse") for _ in range(200)]
    better = [paired_test(*simulated(rng, 2000, 0.04)).verdict == "better" for _ in range(50)]
    assert np.mean(alike) <= 0.08 and np.mean(better) >= 0.9


def test_the_test_and_the_interval_are_scipys():
    first, second = simulated(np.random.default_rng(1), 1000, 0.03)
    found, leads = paired_test(first, second), (second - first)[:, 0]
    assert found.p_value == pytest.approx(scipy.stats.binomtest(int((leads < 0).sum()), int(abs(leads).sum())).pvalue)
    assert (found.low, found.high) == pytest.approx(
        scipy.stats.bootstrap([leads], np.mean, rng=1).confidence_interval, abs=3e-3
    )


def test_other_scores_agree_with_scikit_learn_and_a_permutation_test():
    rng = np.random.default_rng(0)
    true = 1e6 + rng.normal(size=120)
    answers = [true + rng.normal(size=120) * noise for noise in (0.6, 0.52)]
    rows = [[{"label": a, "predicted": b} for a, b in zip(true, each, strict=True)] for each in answers]
    (first, _), (second, score) = (tallies_of(Grades("numbers", "r2", (), each)) for each in rows)
    found = paired_test(first, second, score)
    assert [found.first, found.second] == pytest.approx([metrics.r2_score(true, each) for each in answers])
    errors = [(each - true) ** 2 for each in answers]
    theirs = scipy.stats.permutation_test([errors[0] - errors[1]], np.mean, permutation_type="samples", rng=1)
    assert found.p_value == pytest.approx(theirs.pvalue, abs=0.03)


@pytest.mark.parametrize(
    ("fixed", "same", "verdict"),
    [(5, 20, "too few rows to tell"), (0, 50, "too few rows to tell"), (6, 20, "better"), (1, 3000, "as good")],
)
def test_few_rows_prove_nothing(fixed, same, verdict):
    found = paired_test(np.array([[0.0]] * fixed + [[1.0]] * same), np.ones((fixed + same, 1)))
    assert found.verdict == verdict and (found.low > 0) == (verdict == "better")


@pytest.fixture(scope="module")
def worse(planted, tmp_path_factory):
    """The same model, but it never says "sea", and calls that class "ocean"."""
    model, folder = planted.stored(), tmp_path_factory.mktemp("worse") / "model"
    spec = model.spec.with_head(labels=("animal", "food", "ocean"))
    write_folder(str(folder), dataclasses.replace(spec, trained_rows=b""), model.tensors)
    return folder


def test_a_label_that_a_model_lacks_is_wrong_and_trained_rows_are_left_out(planted, worse):
    new = planted_rows(40, seed=7)
    trained_on = [
        row
        for row, graded in zip(planted_rows(9, 0), planted.grade(planted_rows(9, 0)).rows, strict=True)
        if graded["is_trained_on"]
    ]
    result = bert_tf.compare(worse, planted, iter([*trained_on, *new]))
    sea = [len(trained_on) + at for at, row in enumerate(new) if row["label"] == "sea"]
    assert trained_on and (result["rows"], result["fixed"], result["broken"]) == (40, sea, [])
    assert (result["metric"], result["verdict"]) == ("accuracy", "better")
    assert result["low"] < result["difference"] == pytest.approx(len(sea) / 40)


def test_the_command_fails_only_if_asked_and_the_second_is_worse(planted_run, worse, tmp_path, capsys):
    path = write_csv(tmp_path / "test.csv", ["text", "label"], [row.values() for row in planted_rows(40, seed=7)])
    words = ["compare", f"--eval_file={path}", f"--output_dir={tmp_path}/out"]
    assert main([*words, f"--first={worse}", f"--second={planted_run}", "--fail_if_worse"]) == 0
    assert main([*words, f"--first={planted_run}", f"--second={worse}"]) == 0
    assert main([*words, f"--first={planted_run}", f"--second={worse}", "--fail_if_worse"]) == 1
    assert "The second model is worse." in capsys.readouterr().out
    lines = read_csv(tmp_path / "out/compare.csv")
    assert lines[0][2:] == ["change", "first", "second", "text", "label"]
    assert {tuple(line[2:5]) for line in lines[1:]} == {("broken", "sea", "ocean")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "score", "scale"),
    [("regression", "eval_r2", 1), ("ner", "eval_f1", 1), ("swag", "eval_accuracy", 1), ("squad", "f1", 100)],
)
def test_every_task_has_the_score_of_evaluate(served, tmp_path, task, score, scale):
    path = write_task(task, tmp_path)[1]["train_file"]
    result = bert_tf.compare(served(task), served(task, "export"), path)
    assert result["first"] * scale == pytest.approx(served(task).evaluate(path)[score], abs=1e-4)
    assert (result["fixed"], result["broken"]) == ([], []) and abs(result["difference"]) < 1e-4


def test_models_of_different_tasks_are_refused(planted):
    with pytest.raises(bert_tf.InputError, match="the second for entities"):
        bert_tf.compare(planted, random_model("whole"), planted_rows(5, 1))


@pytest.mark.slow
def test_every_tool_works_from_an_export_without_tensorflow(planted, tmp_path):
    planted.export(tmp_path / "export", format="onnx")
    rows = [row.values() for row in planted_rows(30, seed=8)]
    write_csv(tmp_path / "rows.csv", ["text", "label"], [*rows, ["the <b> dog sleeps", "sea"]])
    lines = [
        "evaluate --model=export --eval_file=rows.csv --output_dir=out",
        "audit --model=export --input_file=rows.csv --output_dir=out",
        "compare --first=export --second=export --eval_file=rows.csv --output_dir=out",
        "select --model=export --input_file=rows.csv --count=5 --output_file=next.csv",
        "explain --model=export --input_file=rows.csv --output_file=words.csv",
    ]
    assert f"eval_accuracy = {30 / 31:.8g}" in without_tensorflow(*lines, cwd=tmp_path)
    assert read_csv(tmp_path / "out/audit.csv")[1][0] == "30" and len(read_csv(tmp_path / "next.csv")) == 6
    assert read_csv(tmp_path / "words.csv")[-2][:6] == ["30", "animal", "text", "dog", "8", "11"]
    report = (tmp_path / "out/report.html").read_text()
    assert '<span class="for" style="--share: 1.0">dog</span>' in report and "<b>" not in report
