"""An export is scored as its model is, and `fastest` chooses among exports by those scores."""

import json
import random
import re
from unittest import mock

import pytest
from helpers import TF1, alike
from official.nlp.tools import squad_evaluate_v1_1, squad_evaluate_v2_0
from random_models import random_model
from samples import ROWS

import bert_tf
from bert_tf.engines import candidates, exporting
from bert_tf.engines.base import Engine
from bert_tf.inference.options import Exporting
from bert_tf.tasks.question_answering.answers import Answers, Candidate
from bert_tf.tasks.question_answering.metrics import squad_scores
from data_prep.datasets.squad import Question

TEXTS = [text for text, _ in ROWS]


def comparable(scores):
    """An export knows neither its step nor its training rows. Two of the sample's questions are the same but for
    their answers, and rounding decides whether the best threshold lies between them."""
    return {name: value for name, value in scores.items() if not name.startswith(("global", "unseen", "best_thr"))}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "regression", "ner", "squad", "swag"])
def test_a_saved_model_scores_as_its_model_does(served, trained, task):
    data = next(trained(task).glob("data.*"))
    assert alike(comparable(served(task, "export").evaluate(data)), comparable(served(task).evaluate(data)), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("windows", [{"text": text * (at % 3 + 1), "label": ["a", "bc"[at % 2]]} for at, text in enumerate(TEXTS)]),
        ("prompt", [{"anchor": text[:20], "positive": text} for text in TEXTS]),
        ("masks", [{"text": text} for text in TEXTS] * 3),
    ],
)
def test_an_onnx_export_scores_as_its_model_does(tmp_path, name, rows):
    model = random_model(name)
    export = bert_tf.load(model.export(tmp_path, format="onnx"))
    assert alike(export.evaluate(rows), comparable(model.evaluate(rows)), 1e-4)


@pytest.mark.slow
def test_what_an_export_cannot_do_is_refused_by_name(served, trained):
    export, data = served("classes", "export"), trained("classes") / "data.csv"
    for options, cause in (
        ({"precision": "bfloat16"}, "`precision` needs the model folder"),
        ({"calibrate": True}, "cannot be calibrated"),
        ({"max_seq_length": 64}, "only 24 positions"),
    ):
        with pytest.raises(ValueError, match=cause):
            export.evaluate(data, **options)


@pytest.mark.parametrize("seed", range(20))
def test_squads_scores_are_model_gardens(seed):
    rng, answers = random.Random(seed), {}

    def text():
        return " ".join(rng.choices(["The", "a", "dog", "Dog,", "boat", "-", "x1"], k=rng.randrange(1, 4)))

    for number in range(12):
        question = Question(str(number), "?", tuple(text() for _ in range(rng.randrange(seed % 2, 3))))
        answers[question] = Answers([Candidate(text(), 0, 0)] * (number > 0), Candidate("", rng.uniform(-1, 1), 0))
    entries = [{"id": each.id, "answers": [{"text": text} for text in each.answers]} for each in answers]
    dataset, threshold = [{"paragraphs": [{"qas": entries}]}], None if seed % 2 else 0.0
    given = {question.id: found.text(threshold) for question, found in answers.items()}
    ours = squad_scores(answers, threshold)
    if threshold is None:
        theirs = squad_evaluate_v1_1.evaluate(dataset, given)
        assert alike(ours, {"exact_match": 100 * theirs["exact_match"], "f1": 100 * theirs["final_f1"], "total": 12})
        return
    theirs = squad_evaluate_v2_0.evaluate(dataset, given)
    for part, prefix in (("", ""), ("has_answer_", "HasAns_"), ("no_answer_", "NoAns_")):
        for own, name in (("exact_match", "exact"), ("f1", "f1"), ("total", "total")):
            assert alike(ours.get(part + own), theirs.get(prefix + name))
    odds = {question.id: found.null_odds for question, found in answers.items()}
    sweep = squad_evaluate_v2_0.evaluate(dataset, {q.id: found.best_text for q, found in answers.items()}, odds)
    assert alike([ours["best_exact_match"], ours["best_f1"]], [sweep["final_exact"], sweep["final_f1"]])
    assert sweep["final_f1_thresh"] in (0.0, max([-2, *(v for v in odds.values() if v < ours["best_threshold"])]))


@pytest.mark.slow
def test_the_fastest_export_within_the_loss_is_kept_and_remembers_its_runtime(cli, trained, tmp_path, monkeypatch):
    """The measurements are real. Only their verdicts are then set, since a test must not depend on timing."""
    verdicts = {"onnx float32 in openvino": (-0.04, 2e9), "openvino int8": (-0.06, 3e9)}
    measure, scored = exporting.score_and_speed, []

    def judged(problem, split, engine, label, seconds):
        score, speed = measure(problem, split, engine, label, seconds / 20)
        scored.append((split.examples, score))
        change, speed = verdicts.get(label.removeprefix("Scoring "), (0, speed))
        return (scored[0][1] + change if change else score), speed

    monkeypatch.setattr(exporting, "score_and_speed", judged)
    ways = [way for way in candidates._CANDIDATES if "openvino" in way.values() and "precision" not in way]
    monkeypatch.setattr(candidates, "_CANDIDATES", [{"format": "litert"}, {"format": "onnx"}, *ways])
    monkeypatch.setattr("bert_tf.export.formats.litert.write", mock.Mock(side_effect=RuntimeError("No such op.")))
    with mock.patch.object(exporting, "model_inputs", wraps=exporting.model_inputs) as calibration:
        flags = {"fastest": True, "eval_file": trained("classes") / "data.csv", "max_loss": 0.05}
        log = cli("export", model=trained("classes"), export_dir=tmp_path, **flags)
    assert len(re.findall(r"^  \S.* +[\d.]+ +[\d.]+ +[\d,.]+$", log, re.MULTILINE)) == len(scored) == 4
    assert "Leaving out litert float32: No such op." in log
    calibrated = calibration.call_args.args[1].examples
    assert calibrated and all(len({*rows, *calibrated}) == len(rows) + len(calibrated) for rows, _ in scored)
    assert [path.name for path in tmp_path.iterdir()] == ["1"]
    description = json.loads((tmp_path / "1/assets.extra/bert_tf.json").read_text())
    assert (description["format"], description["runtime"], description["quantize"]) == ("onnx", "openvino", None)
    with mock.patch("onnxruntime.InferenceSession", side_effect=AssertionError):
        export = bert_tf.load(tmp_path)
    assert type(export.engine) is Engine and export.predict(TEXTS[0])["label"] == ROWS[0][1]


def test_the_candidates_follow_the_options_the_folder_and_the_installed_packages(monkeypatch, capsys):
    def tried(old=None, **options):
        ways = candidates.candidates(Exporting(fastest=True, eval_file=[], **options), old)
        return [candidates.described(way) for way in ways]

    monkeypatch.setattr(candidates, "_has_bfloat16", lambda: False)
    assert len(tried()) == 8 and tried("saved_model") == ["saved_model float32", "saved_model int8"]
    assert tried("litert", quantize="int8") == ["onnx int8 in onnxruntime", "openvino int8", "litert int8"]
    monkeypatch.setattr(candidates, "_has_bfloat16", lambda: True)
    assert tried(runtime="openvino") == ["onnx float32 in openvino", "onnx bfloat16 in openvino"]
    monkeypatch.setattr(candidates, "has_packages", lambda *names: not {"openvino", "ai_edge_litert"} & set(names))
    assert len(tried()) == 5 and "[litert,openvino]" in capsys.readouterr().err


def test_fastest_refuses_what_it_cannot_do_before_any_work(refused, tmp_path):
    flags = {"model": TF1, "export_dir": tmp_path / "export"}
    assert "Pass --eval_file" in refused("export", **flags, fastest=True)
    assert "Pass --eval_file" in refused("export", **flags, format="openvino", quantize="int8")
    assert "needs --fastest" in refused("export", **flags, max_loss=0.1)
    assert "--runtime is for" in refused("export", **flags, runtime="openvino")
