import json

import numpy as np
import pytest
from helpers import TF1, TINY, data, hub, read_records, scores, write, write_squad
from hypothesis import given
from hypothesis import strategies as st
from official.nlp.data import squad_lib
from official.nlp.tools import tokenization as garden

from bert_tf.tasks.question_answering.answers import find_answers
from data_prep.datasets.squad import Paragraph, Question, Windowing, read_squad, squad_features, windows_of
from data_prep.io.sources import Source
from data_prep.text.windows import best_windows, window_starts
from data_prep.text.wordpiece import FullTokenizer

TOKENIZER = FullTokenizer(TF1 / "vocab.txt")


def features_of(paragraphs, tokenizer, windowing):
    slabs = list(squad_features(paragraphs, tokenizer, windowing, True))
    return {name: np.concatenate([slab[name] for slab in slabs]) for name in slabs[0]}


@given(st.integers(1, 80), st.integers(1, 30), st.integers(1, 40))
def test_windows_cover_the_text_and_choose_as_model_garden_does(tokens, room, stride):
    starts = window_starts(tokens, room, stride)
    spans = [type("Span", (), {"start": start, "length": min(room, tokens - start)}) for start in starts]
    assert starts[-1] + room >= tokens and all(start + room < tokens for start in starts[:-1])
    owners = best_windows(tokens, room, starts)
    assert all(squad_lib._check_is_max_context(spans, owner, token) for token, owner in enumerate(owners))
    assert (np.diff(owners) >= 0).all()


@pytest.mark.slow
def test_real_features_equal_model_gardens(tmp_path):
    content = json.loads(data("squad/train-v2.0.json").read_text())
    content["data"] = [article | {"paragraphs": article["paragraphs"][::12]} for article in content["data"]]
    path, vocab = str(write(tmp_path / "part.json", json.dumps(content))), hub(TINY) + "/vocab.txt"
    theirs = []
    examples = squad_lib.read_squad_examples(path, True, True)
    squad_lib.convert_examples_to_features(examples, garden.FullTokenizer(vocab), 128, 48, 24, True, theirs.append)
    ours = features_of(read_squad(Source(path), True, True), FullTokenizer(vocab), Windowing(128, 48, 24))
    assert len(theirs) > 1.5 * len(examples)
    for name in ("input_ids", "input_mask", "segment_ids"):
        assert ours[name].tolist() == [getattr(feature, name) for feature in theirs]
    # The Garden finds answers by words, so it differs where one starts or ends inside a word.
    spans = np.stack([ours["start_positions"], ours["end_positions"]], axis=1)
    assert np.mean((spans == [(f.start_position, f.end_position) for f in theirs]).all(axis=1)) > 0.98


@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("山山水山山", "水"),
        ("İİİstanbul is far, the cafe\u0301 is near.", "the cafe\u0301"),
        ("☃ ☃ the ☃ dog, (yes)", "☃ dog"),
        ("a\u200b  b\n" * 30 + "the  mill.", "the  mill"),
    ],
)
def test_a_labelled_span_decodes_to_exactly_its_characters(tmp_path, context, answer):
    paragraphs = read_squad(Source(str(write_squad(tmp_path / "q.json", (context, [("who?", answer)])))), False, True)
    windowing = Windowing(24, 6, 4)
    features = features_of(paragraphs, TOKENIZER, windowing)
    starts, ends = (np.eye(24)[features[f"{side}_positions"]] for side in ("start", "end"))
    assert find_answers(next(windows_of(paragraphs, TOKENIZER, windowing)), starts, ends, 5, 10).text(None) == answer


def test_there_is_a_best_valid_span_even_if_no_top_positions_form_one():
    paragraphs = [Paragraph("a b c d e f g h", [Question("1", "a", None)]), Paragraph(" ", [Question("2", "a", None)])]
    full, empty = windows_of(paragraphs, TOKENIZER, Windowing(12, 8, 4))
    starts, ends = (
        np.array([[99, 99, 99, 0, 0, 1, 0, 0, 5, 6, 7, 99.0]]),
        np.array([[99, 99, 99, 3, 2, 0, 9, -9, -9, -9, -9, 99.0]]),
    )
    found = find_answers(full, starts, ends, 1, 30)
    assert (found.text(None), found.text(0.0), found.null_odds) == ("c d", "", 188)
    assert find_answers(empty, starts, ends, 1, 30).text(None) == ""


def test_a_run_learns_and_writes_the_originals_files(trained):
    run = trained("squad")
    result = scores(run)
    assert result["f1"] > 90 and (result["has_answer_total"], result["no_answer_total"]) == (18, 6)
    assert read_records(run / "train.tf_record").keys() - read_records(run / "eval.tf_record").keys() == {
        "start_positions",
        "end_positions",
        "is_impossible",
    }
    predictions, n_best, odds = (
        json.loads((run / f"{n}.json").read_text()) for n in ("predictions", "nbest_predictions", "null_odds")
    )
    for id, entries in n_best.items():
        assert entries[0]["text"] == predictions[id] and (odds[id] > 0) == (predictions[id] == "")
        assert sum(entry["probability"] for entry in entries) == pytest.approx(1) and len(entries) == 21


def test_the_best_threshold_is_stored_and_then_gives_the_best_score(cli, trained, tmp_path):
    flags = {"predict_file": trained("squad") / "data.json", "do_predict": True, "output_dir": tmp_path}
    cli("squad", **flags, init_checkpoint=trained("squad"), null_score_diff_threshold=-1000, store_best_threshold=True)
    first = scores(tmp_path)
    cli("squad", **flags)
    assert first["f1"] == 25 and scores(tmp_path)["f1"] == first["best_f1"] > 90


def test_rows_that_choose_the_threshold_again_are_not_scored_by_their_earlier_choice(cli, trained, tmp_path):
    data = json.loads((trained("squad") / "data.json").read_text())
    for question in (qa for article in data["data"] for each in article["paragraphs"] for qa in each["qas"]):
        question.update(answers=[], is_impossible=True)  # The best threshold then declines every question.
    (tmp_path / "data.json").write_text(json.dumps(data))
    flags = {"predict_file": tmp_path / "data.json", "do_predict": True, "output_dir": tmp_path / "run"}
    cli("squad", **flags, init_checkpoint=trained("squad"), store_best_threshold=True)
    first = scores(tmp_path / "run")
    cli("squad", **flags, store_best_threshold=True)
    assert scores(tmp_path / "run")["f1"] == first["f1"] < first["best_f1"] == 100


@pytest.mark.slow
def test_bad_files(cli, refused, tmp_path, trained):
    flags = {"init_checkpoint": TF1, "output_dir": tmp_path / "run"}
    v2 = trained("squad") / "data.json"
    assert "--version_2_with_negative" in refused("squad", **flags, do_train=True, train_file=v2)
    assert "no trained span head" in refused(
        "squad", **flags, do_predict=True, predict_file=v2, version_2_with_negative=True
    )
    assert "'qas' is missing" in refused(
        "squad",
        **flags,
        do_train=True,
        train_file=write(tmp_path / "a", '{"data": [{"paragraphs": [{"context": ""}]}]}'),
    )
    assert "only 64 positions" in refused(
        "squad", **flags, do_train=True, train_file=v2, version_2_with_negative=True, max_seq_length=384
    )
    path = write_squad(tmp_path / "b", ("the dog sleeps", [("who?", "dog"), ("what?", "sleeps")]))
    write(path, path.read_text().replace('"answer_start": 4', '"answer_start": 11'))
    assert "moved 1 answer whose answer_start" in cli("squad", **flags, do_train=True, train_file=path)
