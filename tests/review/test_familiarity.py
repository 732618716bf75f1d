import shutil

import numpy as np
import pytest
from helpers import NEW_MODEL, QUICK_FIT, ROOT, alike, hub
from random_models import random_model, requests_for
from samples import planted_rows, read_csv, write_csv

import bert_tf
from bert_tf.tasks.classification.familiarity import threshold_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PERU = "What is the capital of Peru?"


@pytest.mark.parametrize(("count", "kept"), [(10, 10), (15, 14), (32, 30), (100, 97), (1000, 970)])
def test_the_threshold_keeps_the_stated_share(count, kept):
    similarities = np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, count))
    assert kept <= (similarities > threshold_of(similarities)).sum() <= kept * 1.02


@pytest.mark.slow
def test_a_question_on_another_subject_is_unfamiliar_and_never_sure(tmp_path):
    hub(MINILM)
    examples = ROOT / "docs/examples"
    model = bert_tf.fine_tune(MINILM, examples / "tickets.csv", min_precision=0.95, output_dir=tmp_path / "run")
    texts = [PERU, *(text for text, _ in read_csv(examples / "more-tickets.csv")[1:])]
    answers = model.predict(texts)
    assert [answer["is_familiar"] for answer in answers] == [False] + [True] * 12
    assert not answers[0]["is_sure"] and answers[0]["confidence"] == max(answers[0]["probabilities"]) > 0.75
    assert alike(bert_tf.load(tmp_path / "run").predict(texts), answers)
    assert not any(b"parcel has" in path.read_bytes() for path in (tmp_path / "run/model").rglob("*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "onnx", "onnx_hf", "litert"])
def test_every_export_gives_both_fields(tmp_path, format):
    model = random_model("windows")
    requests = requests_for(model)
    answers = model.predict(requests)
    assert 5 < sum(answer["is_familiar"] for answer in answers) < 55
    folder = model.export(tmp_path / "export", format=format)
    assert alike(bert_tf.load(folder).predict(requests), answers)
    (tmp_path / "export/1/assets.extra/familiarity.safetensors").unlink()
    with pytest.raises(bert_tf.InputError, match="familiarity"):
        bert_tf.load(folder)


def test_an_empty_text_is_unfamiliar(planted):
    answer = planted.predict(" ")
    assert (answer["label"], answer["confidence"], answer["is_familiar"], answer["is_sure"]) == (None, 0, False, False)


def test_a_folder_that_lost_the_file_is_refused(planted_run, tmp_path):
    shutil.copytree(planted_run / "model", tmp_path / "model", ignore=shutil.ignore_patterns("familiarity*"))
    with pytest.raises(bert_tf.InputError, match="familiarity"):
        bert_tf.load(tmp_path / "model")


def test_a_runs_table_and_scores_agree_with_predict(cli, planted, planted_run, tmp_path):
    rows = [*planted_rows(20, seed=1), *({"text": text, "label": "sea"} for text in ("bread boat dog", "山", "the"))]
    path = write_csv(tmp_path / "new.csv", ["text", "label"], [row.values() for row in rows])
    cli("classify", init_checkpoint=planted_run, predict_file=path, do_predict=True, output_dir=tmp_path / "out")
    header, *lines = read_csv(tmp_path / "out/predictions.csv")
    answers, scores = planted.predict(rows), planted.evaluate(rows)
    for name, score in (("is_familiar", "eval_familiar"), ("is_sure", "eval_coverage")):
        flags = [answer[name] for answer in answers]
        assert [line[header.index(name)] for line in lines] == list(map(str, flags))
        assert 0.5 < scores[score] == pytest.approx(np.mean(flags)) and not all(flags)


def test_only_rows_that_are_new_to_the_model_fit_it(planted):
    rows, options = planted_rows(40, seed=2), QUICK_FIT | {"max_steps": 1}
    several = [row | {"label": [row["label"], "word"]} for row in rows]
    fitted = bert_tf.fine_tune(None, several[:25], eval=several[25:], multi_label=True, **NEW_MODEL, **options)
    assert "is_familiar" in fitted.predict("a dog")
    # Further training moves the vectors, so the old threshold must go.
    assert bert_tf.fine_tune(planted, rows, eval=rows, **options).predict("a").keys() == {
        "label",
        "probabilities",
        "confidence",
    }
