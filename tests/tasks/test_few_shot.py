"""Few examples or none, confidence, labels that change, and the scikit-learn estimator."""

import pickle

import numpy as np
import pandas
import pytest
from helpers import FIT, NEW_MODEL, TF1, TINY, alike, data, hub, model_bytes, scores, weights
from samples import ROWS
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import bert_tf
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.targets import Classes, SeveralLabels
from bert_tf.weights.labels import matching_rows

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
INTENTS = ["card_arrival", "exchange_rate", "lost_or_stolen_card", "pin_blocked"]
TABLE = [{"text": text, "label": label} for text, label in ROWS]


def banking(split, each):
    frame = pandas.read_csv(data(f"banking77/{split}.csv")).set_axis(["text", "label"], axis=1)
    return frame[frame.label.isin(INTENTS)].groupby("label").sample(each, random_state=0)


@pytest.fixture(scope="module")
def intents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intents")
    model = bert_tf.fine_tune(hub(MINI_LM), banking("train", 8), few_shot=True, min_precision=0.9, output_dir=folder)
    return model, folder


@pytest.mark.slow
def test_few_examples_give_an_ordinary_model_that_others_open(intents, tmp_path):
    from sentence_transformers import SentenceTransformer

    (model, folder), test = intents, banking("test", 20)
    answers = model.predict(test.text)
    assert np.mean([answer["label"] for answer in answers] == test.label) > 0.9
    assert model.scores["eval_examples"] == 32 and {"eval_accuracy_std", "eval_ece"} <= model.scores.keys()
    assert "Reliability" in (folder / "report.html").read_text()
    texts = [*test.text[:3], "Will it rain in Oslo?"]
    expected = model.predict(texts)
    assert expected[0]["is_sure"] and not expected[-1]["is_sure"]
    theirs = SentenceTransformer(str(folder / "model"), device="cpu").encode(texts, convert_to_tensor=True)
    assert alike(theirs.softmax(-1).tolist(), [answer["probabilities"] for answer in expected], 1e-4)
    assert alike(bert_tf.load(folder).predict(texts), expected)
    for format in ("saved_model", "onnx"):
        assert alike(bert_tf.load(model.export(tmp_path / format, format=format)).predict(texts), expected, 1e-4)


@pytest.mark.slow
def test_a_finished_few_shot_run_is_only_read(intents):
    model, folder = intents
    before = (folder / "model/3_Dense/model.safetensors").read_bytes()
    again = bert_tf.fine_tune(hub(MINI_LM), banking("train", 8), few_shot=True, min_precision=0.9, output_dir=folder)
    assert "is_sure" in bert_tf.fine_tune(hub(MINI_LM), banking("train", 8), few_shot=True, output_dir=folder).predict(
        "Hi"
    )
    assert again.scores == model.scores and (folder / "model/3_Dense/model.safetensors").read_bytes() == before


@pytest.mark.slow
def test_labels_alone_classify_by_the_cosine(caplog):
    texts, labels = ["Where is my new card?", "How many euros do I get?"], ["exchange_rate", "card_arrival"]
    model = bert_tf.load(hub(MINI_LM), labels=labels)
    assert [answer["label"] for answer in model.predict(texts)] == labels[::-1]
    embed = bert_tf.load(hub(MINI_LM)).embed
    logits = 20 * embed(["exchange rate", "card arrival"]) @ embed(texts[0])
    assert alike(model.predict(texts[0])["probabilities"], (np.exp(logits) / np.exp(logits).sum()).tolist(), 1e-4)
    assert "no sentence encoder" not in caplog.text
    for alike_labels in (["pests", "Pests"], ["ไฟฟ้า", "หนู"]):
        with pytest.raises(bert_tf.InputError, match="as the same"):
            bert_tf.load(hub(MINI_LM), labels=alike_labels)
    with pytest.raises(bert_tf.InputError, match="contradicts"):
        bert_tf.load(hub(MINI_LM), labels=labels, task="embedding")
    assert bert_tf.load(hub(TINY), labels={7: "money, in euros", 8: "a card"}).labels == ["7", "8"]
    assert "no sentence encoder" in caplog.text


@pytest.mark.slow
def test_several_labels_are_cross_validated_and_teach_a_student():
    rows = [{"text": text, "label": [label, *["first"] * (at % 2)]} for at, (text, label) in enumerate(ROWS)]
    model = bert_tf.fine_tune(TF1, rows, few_shot=True, multi_label=True, max_steps=2)
    assert model.scores["global_step"] == 2 and "eval_micro_f1_std" in model.scores
    assert [report.get("run") for report in model.history if report["step"] == 2][-2:] == ["fold-5", None]
    student = bert_tf.fine_tune(
        None, rows, multi_label=True, teacher=model, max_steps=1, max_seq_length=64, **NEW_MODEL
    )
    assert student.labels == model.labels


@pytest.mark.slow
def test_copies_of_a_text_do_not_raise_the_cross_validated_score():
    frame = banking("train", 6)
    frame["label"] = np.random.default_rng(0).permutation(frame.label)  # Nothing can be learned.
    repeated = pandas.concat([frame, frame.assign(text=frame.text.str.upper()), frame])
    assert bert_tf.fine_tune(hub(MINI_LM), repeated, few_shot=True, max_steps=1).scores["eval_accuracy"] < 0.5


@pytest.mark.slow
def test_rows_that_a_model_has_learned_do_not_calibrate_it_in_silence(intents, cli, tmp_path):
    (model, folder), rows = intents, banking("train", 8)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"init_checkpoint": folder, "eval_file": tmp_path / "rows.csv", "do_eval": True, "calibrate": True}
    assert "has learned from 32 of these 32 rows" in cli("classify", **flags, output_dir=tmp_path / "run")
    with pytest.raises(bert_tf.InputError, match="rows that the model is not trained on, and there are 0"):
        bert_tf.fine_tune(model, rows, max_steps=1, eval_fraction=0.4, min_precision=0.9)


@pytest.mark.parametrize("flag", [{"few_shot": True}, {"calibrate": True}, {"min_precision": 0.9}])
def test_glue_refuses_what_is_only_for_a_table(refused, tmp_path, flag):
    flags = {"task_name": "SST-2", "data_dir": tmp_path, "output_dir": tmp_path, "do_train": True}
    assert "for your own table" in refused("classify", **flags, **flag)


@pytest.mark.parametrize("target", [Classes(tuple("abcd")), SeveralLabels(tuple("abcd"))])
def test_a_known_temperature_is_found_and_the_precision_holds_on_new_rows(target):
    rng = np.random.default_rng(0)
    logits = 4 * rng.normal(size=(8000, 4))
    if isinstance(target, Classes):
        true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    else:
        true = (logits + rng.logistic(size=logits.shape) > 0).astype(float)
    fitted = calibration.fit(target, true[:4000], 3 * logits[:4000], calibration.CalibrationPlan(True, 0.9))
    assert fitted.temperature == pytest.approx(3, rel=0.06)
    sure = target.confidence(3 * logits[4000:] / fitted.temperature) > fitted.target.sure_threshold
    assert target.is_right(true[4000:], logits[4000:])[sure].mean() == pytest.approx(0.9, abs=0.03)
    judged = calibration.cross_fitted(target, true, 3 * logits, calibration.CalibrationPlan(True))
    assert calibration.scores_of(calibration.outcomes(target, true, judged["logits"]))["eval_ece"] < 0.03
    assert calibration.scores_of(calibration.outcomes(target, true, 3 * logits))["eval_ece"] > 0.08


def test_no_answer_is_sure_where_no_confidence_is_precise_enough():
    assert calibration.sure_threshold(np.array([0.9, 0.8, 0.7]), np.array([True, False, True]), 0.9) == 1


@pytest.mark.parametrize("precision", [0.9, 0.95, 0.97, 0.99])
def test_the_stated_count_of_rows_is_the_fewest_that_can_be_sure(precision):
    def threshold(rows):
        return calibration.sure_threshold(np.linspace(0.9, 0.6, rows), np.ones(rows, bool), precision)

    fewest = calibration.fewest_rows(precision)
    assert threshold(fewest) < 1 == threshold(fewest - 1)


@pytest.mark.slow
def test_text_that_the_model_cannot_read_gets_one_warning(caplog):
    rows = [{"text": "ไฟฟ้า " * (at + 3), "label": "ab"[at % 2]} for at in range(8)]
    model = bert_tf.fine_tune(hub(TINY), [*rows, {"text": "หนู", "label": "c"}], few_shot=True, max_steps=1)
    assert caplog.text.count("train: the vocabulary lacks") == 1
    model.predict("word " * 500)
    assert "are cut" not in caplog.text
    model.predict("word " * 600), model.predict("word " * 700)
    assert caplog.text.count("longer than 512 tokens. Such texts are cut to that length.") == 1


def test_calibrating_scales_only_the_classifier_and_few_rows_get_an_interval(cli, trained, tmp_path):
    folder = trained("classes")
    flags = {"init_checkpoint": folder, "eval_file": folder / "data.csv", "do_eval": True}
    cli("classify", **flags, output_dir=tmp_path, min_precision=0.8)
    found, old, new = scores(tmp_path), weights(folder), weights(tmp_path)
    assert found["eval_accuracy_low"] < 0.9 and {"eval_ece", "eval_coverage", "eval_sure_accuracy"} <= found.keys()
    assert [name for name in sorted(old) if (old[name] != new[name]).any()] == ["classifier.bias", "classifier.weight"]
    assert np.ptp(old["classifier.weight"] / new["classifier.weight"]) < 1e-4
    assert "is_sure" in bert_tf.load(tmp_path).predict(ROWS[0][0])
    assert "eval_ece" not in bert_tf.load(tmp_path).evaluate(TABLE)  # It was fitted on those rows.
    assert "eval_ece" in bert_tf.load(tmp_path).evaluate(TABLE[1:])
    before = model_bytes(tmp_path)
    cli("classify", **flags, output_dir=tmp_path, min_precision=0.8)
    assert model_bytes(tmp_path) == before
    assert "will have no" in cli("classify", **flags, output_dir=tmp_path, calibrate=True)


@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [
        ("a b c", "b c z", [1, 2, None]),
        ("a b", "A b c", [0, 1, None]),
        ("a b", "x y", [None, None]),
        ("LABEL_0 LABEL_1", "no yes", [0, 1]),
        ("LABEL_0 LABEL_1", "1 2", [0, 1]),
        ("NEGATIVE POSITIVE", "0 1", [0, 1]),
        ("LABEL_0 LABEL_1", "1 2 3", [None, None, None]),
        ("LABEL_0 LABEL_1", "0 1 2", [0, 1, None]),
        ("1 2 3", "2 3 4", [1, 2, None]),
        ("1 2 3", "2 3 other", [1, 2, None]),
        ("O B-LOC I-LOC", "O B-ART I-ART B-LOC I-LOC", [0, None, None, 1, 2]),
    ],
)
def test_labels_match_by_name_unless_one_side_only_numbers_them(old, new, rows):
    assert matching_rows(old.split(), new.split(), will_train=True) == rows


def test_a_renamed_label_leaves_the_others_as_they_were(served, caplog):
    caplog.set_level("INFO")
    rows = [row | {"label": row["label"].replace("bees", "wasps")} for row in TABLE]
    model = bert_tf.fine_tune(served("classes"), rows, max_steps=3, eval_fraction=0)
    kept = [row for row in rows if row["label"] != "wasps"]
    assert [answer["label"] for answer in model.predict(kept)] == [row["label"] for row in kept]
    assert "keep their weights: boat, bread. Labels that are new: wasps." in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"few_shot": True, "keep_best": True}, "keep_best"),
        ({"calibrate": True, "eval_fraction": 0.1}, "10 or more rows"),
        ({"calibrate": True, "long_texts": "windows", "eval": TABLE}, "cannot be calibrated"),
        ({"min_precision": 1.0}, "between 0 and 1"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(bert_tf.InputError, match=message):
        bert_tf.fine_tune(None, TABLE, **NEW_MODEL, **options)


@pytest.mark.slow
def test_scikit_learn_drives_the_estimator_and_gets_its_labels_back():
    texts = [text for text, _ in ROWS]
    numbers = np.array([{"boat": 10, "bread": -2, "bees": 9}[label] for _, label in ROWS], np.int16)
    estimator = bert_tf.TextClassifier(None, **NEW_MODEL, **FIT)
    assert clone(estimator).get_params() == estimator.get_params()
    everything = np.arange(len(texts))
    search = GridSearchCV(estimator, {"learning_rate": [1e-9, 3e-3]}, cv=[(everything, everything)])
    best = pickle.loads(pickle.dumps(search.fit(texts, numbers).best_estimator_))
    assert best.get_params()["learning_rate"] == 3e-3 and best.classes_.tolist() == [-2, 9, 10]
    assert best.predict(texts).dtype == np.int16 and (best.predict(texts) == numbers).all()
    several = np.stack([numbers > 0, numbers < 10], axis=1).astype(int)
    assert (estimator.fit(pandas.DataFrame({"text": texts}), several).predict(texts) == several).all()
