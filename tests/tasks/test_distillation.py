"""A student learns what only its teacher knows."""

from unittest import mock

import numpy as np
import pytest
from helpers import FIT, NEW_MODEL, TF1, scores
from samples import DOCUMENTS, ROWS, read_csv, write_csv, write_task

import bert_tf
from bert_tf.tasks import distillation


@pytest.mark.slow
def test_unlabelled_rows_get_the_teachers_answers_which_are_computed_once(cli, trained, tmp_path):
    files = {
        "train_file": write_csv(tmp_path / "few.csv", ["text", "label"], ROWS[::6]),
        "unlabelled_file": write_csv(tmp_path / "many.csv", ["text"], [[text] for text, _ in ROWS]),
        "eval_file": trained("classes") / "data.csv",
    }
    flags = files | FIT | NEW_MODEL | {"teacher": trained("classes"), "do_train": True, "output_dir": tmp_path / "run"}
    cli("classify", **flags, max_seq_length=24)
    header, teacher, student = read_csv(tmp_path / "run/teacher.tsv", delimiter="\t")
    assert header == ["model", "eval_accuracy", "megabytes", "records_per_second"]
    assert (teacher[:2], student[:2]) == (["teacher", "1"], ["student", "1"])
    (tmp_path / "run/train.tf_record").unlink()
    with mock.patch.object(distillation, "write_tensors", side_effect=AssertionError):
        assert "already finished" in cli("classify", **flags, max_seq_length=24)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["squad", "ner", "swag"])
def test_every_runner_learns_from_unlabelled_examples_alone(cli, trained, tmp_path, task):
    """The labels' own loss is switched off, so all that is learned comes from the teacher."""
    command, files = write_task(task, tmp_path)
    features = distillation.Teacher.features

    def unlabelled(self, counts):
        return (slab | {"is_labelled": 0 * slab["is_labelled"]} for slab in features(self, counts))

    with mock.patch.object(distillation.Teacher, "features", unlabelled):
        cli(
            command,
            **files | FIT | NEW_MODEL | {"num_train_epochs": 60},
            teacher=trained(task),
            unlabelled_file=files["train_file"],
            do_train=True,
            do_eval=True,
            output_dir=tmp_path,
        )
    name = {"squad": "f1", "ner": "eval_f1", "swag": "eval_accuracy"}[task]
    assert scores(tmp_path)[name] > 0.8 * scores(trained(task))[name]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "multi_label"])
def test_numbers_and_several_labels_are_learned_from_unlabelled_rows(kind):
    """The student's labelled rows are two, and it is scored on all."""
    labels = (
        {"boat": 0.5, "bread": 2.5, "bees": -1.5}
        if kind == "regression"
        else {"boat": "a", "bread": "a|b", "bees": "b"}
    )
    rows = [{"text": text, "label": labels[label]} for text, label in ROWS]
    options = FIT | NEW_MODEL | {kind: True, "max_seq_length": 24, "eval_fraction": 0}
    teacher = bert_tf.fine_tune(None, rows, **options)
    texts = [text for text, _ in ROWS]
    student = bert_tf.fine_tune(None, [rows[0], rows[-1]], teacher=teacher, unlabelled_file=texts, **options)
    key = "score" if kind == "regression" else "probabilities"
    theirs, own = (np.array([answer[key] for answer in model.predict(texts)]) for model in (teacher, student))
    assert np.abs(own - theirs).max() < 0.2 * np.ptp(theirs)


@pytest.mark.slow
def test_a_sentence_encoder_learns_a_wider_teachers_ranking():
    rows = [{"anchor": document[0], "positive": document[1]} for document in DOCUMENTS]
    others = [{"anchor": document[2], "positive": document[3]} for document in DOCUMENTS]
    options = FIT | NEW_MODEL | {"task": "embedding", "max_seq_length": 24, "train_batch_size": 12}
    teacher = bert_tf.fine_tune(None, rows + others, **options)
    options |= {"hidden_size": 16, "num_train_epochs": 200, "teacher": teacher, "unlabelled_file": others}
    assert bert_tf.fine_tune(None, rows, eval=others, **options).scores["eval_mrr"] > 0.9


def test_a_teacher_that_does_not_fit_is_refused(refused, trained, tmp_path):
    rows = [(text, {"boat": "ship"}.get(label, label)) for text, label in ROWS]
    flags = {"train_file": write_csv(tmp_path / "t.csv", ["text", "label"], rows), "output_dir": tmp_path / "run"}
    flags |= NEW_MODEL | {"do_train": True}
    assert "has the labels bees, boat, bread, but" in refused("classify", **flags, teacher=trained("classes"))
    assert "not trained for this task" in refused("classify", **flags, teacher=TF1)
    assert "needs a --teacher" in refused("classify", **flags, unlabelled_file=flags["train_file"])
    flags |= {"train_file": trained("ner") / "data.conll", "do_lower_case": False}
    assert "the student's vocabulary" in refused("ner", **flags, teacher=trained("ner"))


def test_fewer_layers_are_evenly_spaced(tmp_path):
    from bert_tf.tasks.loading import build_model, checked
    from bert_tf.weights.folder import write_folder
    from bert_tf.weights.options import ModelChanges
    from bert_tf.weights.sources import open_model
    from bert_tf.weights.transfer import tensors_of

    spec = open_model(None, ModelChanges(bert_config_file=TF1 / "bert_config.json", num_hidden_layers=12)).spec
    tensors = tensors_of(build_model(spec))
    write_folder(str(tmp_path / "deep"), spec, tensors)
    kept = checked(open_model(str(tmp_path / "deep"), ModelChanges(num_hidden_layers=6))).tensors
    name = "bert.encoder.layer.{}.output.dense.weight".format
    assert all(np.array_equal(kept[name(new)], tensors[name(old)]) for new, old in enumerate([0, 2, 4, 7, 9, 11]))


@pytest.mark.slow
def test_a_teachers_names_pair_with_numbers_as_the_labelled_rows_say(served, caplog):
    caplog.set_level("INFO")
    numbers = {"boat": 0, "bread": 1, "bees": 2}  # The teacher's order is bees, boat, bread.
    rows, texts = [{"text": text, "label": numbers[label]} for text, label in ROWS], [text for text, _ in ROWS]
    options = FIT | NEW_MODEL | {"teacher": served("classes"), "max_seq_length": 24}
    student = bert_tf.fine_tune(None, rows[::6], eval=rows, unlabelled_file=texts, **options)
    assert student.scores["eval_accuracy"] == 1 and "bees is 2, boat is 0, bread is 1" in caplog.text
    with pytest.raises(bert_tf.InputError, match="do not show which"):
        bert_tf.fine_tune(None, [row | {"label": at % 3} for at, row in enumerate(rows)], **options)
