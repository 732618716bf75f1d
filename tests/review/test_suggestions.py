"""Suggestions go into each tool's format, and come back as that tool exports them."""

import json

import pytest
from helpers import read
from label_studio_sdk.label_interface import LabelInterface
from random_models import random_model
from samples import write_csv

import bert_tf
from bert_tf.review.suggestions import Suggestion, suggestion_lines

TEXTS = ["🎉🎉 the keeper walks to 🏔️ the mountains", "a dog 👩‍🚒 and the baker", "the boat\nand 𝒜 bread", "snow"]


def suggested(cli, model, tmp_path, tool):
    model.save(tmp_path / "model")
    names = list(model.inputs)
    path = write_csv(
        tmp_path / "new.csv", ["id", *names], [[at, *[text] * len(names)] for at, text in enumerate(TEXTS)]
    )
    cli("predict", model=tmp_path / "model", input_file=path, output_format=tool, output_file=tmp_path / "new.json")
    return (tmp_path / "new.json").read_text(), model.predict([dict.fromkeys(names, text) for text in TEXTS])


def as_exported(tool, content, path):
    """After someone has accepted every suggestion."""
    if tool == "doccano":
        rows = [json.loads(line) | {"id": at, "Comments": []} for at, line in enumerate(content.split("\n")[:-1])]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        tasks = json.loads(content)
        path.write_text(
            json.dumps([{"id": at, **task, "annotations": task["predictions"]} for at, task in enumerate(tasks)])
        )
    return path


@pytest.mark.parametrize("name", ["whole", "windows", "columns", "reranker", "questions"])
def test_label_studios_own_library_accepts_them(cli, tmp_path, name):
    random_model(name).save(tmp_path / "random")
    always_answers = {"null_score_diff_threshold": 1e9} if name == "questions" else {}
    content, _ = suggested(cli, bert_tf.load(tmp_path / "random", **always_answers), tmp_path, "label_studio")
    interface = LabelInterface((tmp_path / "new.xml").read_text())
    interface.validate()
    tasks = json.loads(content)
    for task in tasks:
        assert interface.validate_task({"data": task["data"]}) and interface.validate_prediction(task["predictions"][0])
    result = next(each for task in tasks for each in task["predictions"][0]["result"])
    assert not interface.validate_prediction({"model_version": "x", "result": [result | {"from_name": "other"}]})


@pytest.mark.parametrize("tool", ["label_studio", "doccano"])
def test_entities_come_back_on_the_same_words(cli, tmp_path, tool):
    content, answers = suggested(cli, random_model("whole"), tmp_path, tool)
    reader, split = read(as_exported(tool, content, tmp_path / "export.json"), "entities")
    items = [item for example in split.examples for item in reader.items(example)]
    found = [[("".join(text[a:b].split()), kind) for a, b, kind in spans] for (text,), _, spans in items]
    assert found == [[("".join(e["text"].split()), e["type"]) for e in answer["entities"]] for answer in answers]
    assert sum(map(len, found)) > 5


@pytest.mark.parametrize("tool", ["label_studio", "doccano"])
def test_classes_come_back_and_an_old_label_does_not(tool, tmp_path):
    rows = [
        Suggestion({"body": text, "label": "old"}, {"text": text}, {"label": "ab"[at % 2]})
        for at, text in enumerate(TEXTS)
    ]
    _, split = read(as_exported(tool, "".join(suggestion_lines(tool, rows)), tmp_path / "export.json"))
    assert [(each.text, each.label) for each in split.examples] == list(zip(TEXTS, "abab", strict=True))


def test_doccanos_units_decide_where_the_text_cannot(tmp_path):
    text = "🎉我在北京工作"
    row = Suggestion({}, {"text": text}, {"entities": [{"type": "LOC", "text": "北京", "start": 3, "end": 5}]})
    (line,) = suggestion_lines("doccano", [row])
    assert json.loads(line) == {"text": text, "label": [[4, 6, "LOC"]]}
    (sentence,) = read(as_exported("doccano", line, tmp_path / "export.jsonl"), "entities")[1].examples
    assert [word for word, tag in zip(sentence.words, sentence.tags, strict=True) if tag != "O"] == ["北", "京"]


def test_answers_that_a_tool_has_no_place_for_are_refused(refused, tmp_path):
    random_model("prompt").save(tmp_path / "model")
    path = write_csv(tmp_path / "new.csv", ["text"], [["a dog"]])
    assert "no place" in refused("predict", model=tmp_path / "model", input_file=path, output_format="doccano")
