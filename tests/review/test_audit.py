import random
from unittest import mock

import numpy as np
import pytest
from helpers import NEW_MODEL, QUICK_FIT, ROOT, TINY, hub, write
from samples import PLANTED, planted_rows, read_csv, write_csv

import bert_tf
from bert_tf.review.label_errors import confused_classes

FLIPPED = [3, 17, 40]


def with_flips(rows):
    for at in FLIPPED:
        rows[at] = rows[at] | {"label": min(set(PLANTED.values()) - {rows[at]["label"]})}
    return rows


def test_a_model_with_the_labels_judges_new_rows_as_it_is(planted):
    clean = planted_rows(60, seed=5)
    found = bert_tf.audit(planted, iter(with_flips(list(clean))))
    assert sorted(each["row"] for each in found[:3]) == FLIPPED and sorted(e["row"] for e in found) == list(range(60))
    assert [each["suggested"] for each in found[:3]] == [clean[each["row"]]["label"] for each in found[:3]]
    assert sorted(each["row"] for each in found if each["is_suspect"]) == FLIPPED
    first = planted.predict(clean[found[0]["row"]]["text"])["probabilities"]
    assert found[0]["score"] == pytest.approx(1 - first[planted.labels.index(found[0]["label"])], abs=1e-5)


def test_the_command_keeps_rows_places_columns_and_a_users_edits(cli, refused, planted_run, tmp_path):
    rows = with_flips(planted_rows(60, seed=5))
    rows.append(rows[50] | {"label": min(set(PLANTED.values()) - {rows[50]["label"]})})
    lines = [[f"=T{at}", row["text"], row["label"], "no" if at < 2 else "yes"] for at, row in enumerate(rows)]
    path = write_csv(tmp_path / "rows.csv", ["id", "text", "label", "score"], lines)
    flags = {"model": planted_run, "input_file": path, "output_dir": tmp_path / "out", "where": "score=yes"}
    assert "4 of the 59 rows look wrongly labelled" in cli("audit", **flags)
    header, *lines = read_csv(tmp_path / "out/audit.csv")
    assert header == ["row", "place", "score", "is_suspect", "suggested", "id", "text", "label", "input_score"]
    assert sorted((int(line[0]), line[1], line[5]) for line in lines[:4]) == [
        (at, f"line {at + 2}", f"'=T{at}") for at in (*FLIPPED, 60)
    ]
    assert [line[0] for line in read_csv(tmp_path / "out/copies.csv")[1:]] == ["50", "60"]
    assert rows[3]["text"] in (tmp_path / "out/audit.html").read_text()
    write(tmp_path / "out/audit.csv", "my corrections")
    assert "would be replaced" in refused("audit", **flags)


def test_a_model_that_learned_the_rows_never_judges_them(planted):
    with pytest.raises(bert_tf.InputError, match="has learned from 120 of these 150 rows"):
        bert_tf.audit(planted, planted_rows(150, seed=0))


def test_a_table_that_is_read_again_is_described_once(planted, caplog):
    rows = [row | {"source": "mail"} for row in planted_rows(150, seed=0)]
    with mock.patch("bert_tf.review.auditing.cross_validate", lambda model, table, task: model.grade(table)):
        bert_tf.audit(planted, rows)
    assert sum("source" in message for message in caplog.messages) == 1


def test_a_few_learned_rows_are_counted_and_the_model_still_judges(planted, capsys):
    old = planted_rows(150, seed=0)
    learned = next(old[row["row"]] for row in planted.grade(old).rows if row["is_trained_on"])
    found = bert_tf.audit(planted, [*with_flips(planted_rows(60, seed=5)), learned])
    assert sorted(each["row"] for each in found[:3]) == FLIPPED
    assert "It was trained on 1 of these texts" in capsys.readouterr().err


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained") / "model"
    pairs = [{"anchor": "a", "positive": "the"}, {"anchor": "to", "positive": "and"}]
    bert_tf.fine_tune(None, pairs, task="embedding", eval_fraction=0, max_steps=1, **NEW_MODEL).save(folder)
    return folder


def tagged(row):
    words = row["text"].split()
    return {"words": words, "tags": [f"B-{row['label']}" if word in PLANTED else "O" for word in words]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["class", "labels", "number", "tags"])
def test_cross_validation_puts_the_wrong_rows_first(untrained, kind):
    rows, options = with_flips(planted_rows(150, seed=6)), {}
    if kind == "class":
        rows[40]["label"] = "misspelt"
    elif kind == "labels":
        rows = [row | {"label": [row["label"], *["cold"] * ("snow" in row["text"])]} for row in rows]
        options = {"multi_label": True}
    elif kind == "number":
        noise = random.Random(0)
        rows = [row | {"label": 10 * sorted(PLANTED.values()).index(row["label"]) + noise.random()} for row in rows]
    else:
        rows, options = list(map(tagged, rows)), {"task": "entities"}
    found = bert_tf.audit(untrained, rows, **options, **QUICK_FIT)
    assert sorted(each["row"] for each in found[:3]) == FLIPPED and len(found) == 150
    assert all(each["is_suspect"] and each["suggested"] != each["label"] for each in found[:1])
    assert np.all(np.diff([each["score"] for each in found]) <= 0)


@pytest.mark.slow
def test_a_trained_model_starts_again_from_the_hub_model_that_it_began_from(capsys):
    hub(TINY)
    # Whole numbers would be classes, and the columns could not be guessed.
    texts = [text for text, _ in read_csv(ROOT / "docs/examples/tickets.csv")[1:]]
    table = [{"label": "x", "message": text, "stars": 1 + at % 4} for at, text in enumerate(texts)]
    options = {"text_column": "message", "label_column": "stars", "regression": True}
    model = bert_tf.fine_tune(TINY, table, max_steps=1, eval_fraction=0, **options)
    assert bert_tf.audit(model, table, max_steps=1) == bert_tf.audit(TINY, table, max_steps=1, **options)
    assert f"starts again from {TINY}." in capsys.readouterr().err


def test_classes_are_confused_only_if_many_of_their_rows_are_swapped():
    pairs = [("a", "b")] * 4 + [("b", "a")] * 3 + [("a", "a"), ("b", "b")] * 6 + [("c", "c")] * 40 + [("c", "a")] * 4
    rows = [{"label": given, "predicted": found, "credit": given == found} for given, found in pairs]
    assert confused_classes(rows) == [{"first": "a", "second": "b", "swapped": 7, "rows": 19}]
