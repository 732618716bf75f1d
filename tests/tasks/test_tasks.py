import json
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import EXPECTED, NEW_MODEL, TF1, alike, data, largest_difference, read_records, scores, weights, write
from samples import ROWS, TAGGED, read_csv, write_conll, write_csv, write_swag

import bert_tf
from bert_tf.weights.tensor_files import read_tensors
from data_prep.datasets import conll, glue
from data_prep.datasets.swag import choices_of
from data_prep.datasets.tag_features import tagging_features
from data_prep.datasets.tags import as_iob2, entities_of, labels_of
from data_prep.io.sources import Source
from data_prep.io.tables import read_table
from data_prep.text.wordpiece import FullTokenizer

ROW_COUNTS = {
    "CoLA": [8551, 1043, 1063],
    "SST-2": [67349, 872, 1821],
    "MRPC": [3668, 408, 1725],
    "STS-B": [5749, 1500, 1379],
    "RTE": [2490, 277, 3000],
    "WNLI": [635, 71, 146],
    "QNLI": [320, 5463, 500],
    "QQP": [320, 210, 9],
    "MNLI": [1000, 11, 5, 5, 5, 1104],
}


def tsv(path):
    return read_csv(path, delimiter="\t")


@pytest.mark.slow
@pytest.mark.parametrize("name", ROW_COUNTS)
def test_every_real_glue_row_is_read(name):
    data_set = glue.find_data_set(name.lower().replace("-", ""))
    files = [(f, data_set.columns) for f in (data_set.train, *data_set.dev)] + [
        (f, data_set.test_columns) for f in data_set.test
    ]
    splits = [
        glue.read_split(Source(str(data(f"glue/{name}/{f.path}"))), f.columns or c, data_set, "") for f, c in files
    ]
    assert [len(split) for split in splits] == ROW_COUNTS[name]
    assert all(np.mean([" " in (e.text_pair or e.text) for e in split]) > 0.8 for split in splits)  # Text, not ids.


@pytest.mark.slow
def test_real_swag_and_conll_rows_are_read():
    assert [
        len(choices_of(read_table(Source(str(data(f"swag/{name}.csv")))), True)) for name in ("rebuilt", "val")
    ] == [1001, 91]
    iob1, iob2 = (
        conll.read_conll(Source(str(data(f"conll2003/{name}"))), True)[0] for name in ("eng.testa", "iob2/valid.txt")
    )
    assert [s.tags for s in iob1] == [s.tags for s in iob2] and len({s.document for s in iob1}) == 216
    assert (len(iob1), sum(len(s.words) for s in iob1), sum(len(entities_of(s.tags)) for s in iob1)) == (
        3250,
        51362,
        5942,
    )


@pytest.mark.slow
def test_one_command_runs_the_glue_folder_and_prints_the_table(cli, tmp_path, capsys):
    for name in ("MNLI", "STS-B", "CoLA", "WNLI", "diagnostic"):
        for path in data(f"glue/{name}").glob("*.tsv"):
            write(tmp_path / "glue" / name / path.name, "\n".join(path.read_text().split("\n")[:41]))
    run, actions = tmp_path / "run", {"do_train": True, "do_eval": True, "do_predict": True}
    log = cli("classify", task_name="all", data_dir=tmp_path / "glue", init_checkpoint=TF1, output_dir=run, **actions)
    header, row = tsv(run / "glue.tsv")
    assert header == ["MNLI-m", "MNLI-mm", "CoLA", "STS-B", "WNLI", "Average"] == capsys.readouterr().out.split()[:6]
    assert float(row[-1]) == pytest.approx(np.mean([float(cell) for cell in row[:4]]), abs=0.1) and "% truncated" in log
    assert float(row[3]) == pytest.approx(100 * scores(run / "STS-B")["eval_spearman"], abs=0.06)
    assert {path.stem for path in (run / "submission").iterdir()} == {
        "MNLI-m",
        "MNLI-mm",
        "AX",
        "CoLA",
        "STS-B",
        "WNLI",
    }
    labels = np.array(["contradiction", "entailment", "neutral"])[
        np.loadtxt(run / "MNLI/test_results_ax.tsv").argmax(axis=1)
    ]
    assert tsv(run / "submission/AX.tsv") == [
        ["index", "prediction"],
        *([str(i), label] for i, label in enumerate(labels)),
    ]


@pytest.mark.slow
def test_xnli_with_the_originals_command_line(cli, refused, tmp_path):
    write(
        tmp_path / "multinli/multinli.train.zh.tsv",
        "premise\thypo\tlabel\n" + "山\t山山\tcontradictory\n山\ta\tneutral\n" * 16,
    )
    for name in ("dev", "test"):
        rows = [f"{language}\tneutral\t\t\t\t\t山\ta\n" for language in ("zh", "en", "zh")]
        write(tmp_path / f"xnli.{name}.tsv", "language\tgold_label\ta\tb\tc\td\tsentence1\tsentence2\n" + "".join(rows))
    flags = {
        "task_name": "XNLI",
        "data_dir": tmp_path,
        "vocab_file": TF1 / "vocab.txt",
        "bert_config_file": TF1 / "bert_config.json",
    }
    original = flags | {"init_checkpoint": TF1 / "bert_model.ckpt", "output_dir": tmp_path / "run"}
    assert "no trained classifier head" in refused("classify", **original, do_eval=True)
    cli("classify", "--do_train=true", "--do_eval=true", "--num_train_epochs", "3.0", **original)
    assert scores(tmp_path / "run").keys() == {"eval_accuracy", "eval_loss", "loss", "global_step", "eval_examples"}
    assert (scores(tmp_path / "run")["global_step"], scores(tmp_path / "run")["eval_examples"]) == (3, 2)
    assert set(read_records(tmp_path / "run/train.tf_record")["label_ids"][:, 0]) == {0, 2}
    cli(
        "classify",
        **flags,
        do_predict=True,
        init_checkpoint=tmp_path / "run/model.ckpt-3",
        output_dir=tmp_path / "later",
    )
    cli("classify", **original, do_predict=True)
    assert tsv(tmp_path / "later/test_results.tsv") == tsv(tmp_path / "run/test_results.tsv")


def test_a_users_table_is_learned_reported_and_predicted(trained):
    run = trained("classes")
    header, *rows = read_csv(run / "predictions.csv")
    probabilities = ["probability_bees", "probability_boat", "probability_bread"]
    assert header == ["text", "label", "predicted_label", *probabilities, "confidence"]
    assert [tuple(row[:3]) for row in rows] == [(*row, row[1]) for row in ROWS] and scores(run)["eval_accuracy"] == 1
    assert tsv(run / "per_class.tsv")[1] == ["bees", "1", "1", "1", "6"]
    assert all((run / name).read_bytes().startswith(b"\x89PNG") for name in ("confusion_matrix.png", "curves.png"))
    assert scores(trained("regression"))["eval_pearson"] > 0.95


@pytest.mark.slow
def test_heads_are_kept_reordered_or_replaced(cli, refused, trained, tmp_path):
    start = {"init_checkpoint": trained("classes"), "do_train": True, "learning_rate": 0, "num_train_epochs": 1}
    two = write_csv(tmp_path / "two.csv", ["text", "label"], ROWS[:12] * 2)
    log = cli("classify", **start, train_file=two, output_dir=tmp_path / "two")
    assert "keep their weights: boat, bread. Labels that are dropped: bees." in log
    unseen = {
        "train_file": two,
        "eval_file": trained("classes") / "data.csv",
        "do_eval": True,
        "output_dir": tmp_path / "x",
    }
    assert "data.csv, line 14: the label 'bees' was not seen" in refused("classify", **start, **unseen)

    shuffled = shutil.copytree(trained("classes") / "model", tmp_path / "shuffled")
    config = json.loads((shuffled / "config.json").read_text()) | {"id2label": {0: "BOAT", 1: "BREAD", 2: "BEES"}}
    write(shuffled / "config.json", json.dumps(config))
    cli(
        "classify",
        **start | {"init_checkpoint": shuffled},
        train_file=unseen["eval_file"],
        output_dir=tmp_path / "three",
    )
    assert np.array_equal(
        *(
            weights(r)["classifier.bias"][o]
            for r, o in ((tmp_path / "three", [1, 2, 0]), (trained("classes"), [0, 1, 2]))
        )
    )


@pytest.mark.slow
def test_the_best_epoch_is_kept_and_records_are_reused(cli, tmp_path):
    """The eval labels are the train labels reversed, so the model gets worse as it learns."""
    train = write_csv(tmp_path / "train.csv", ["text", "label"], ROWS[:12])
    wrong = write_csv(
        tmp_path / "eval.csv", ["text", "label"], [(a[0], b[1]) for a, b in zip(ROWS, ROWS[11::-1], strict=False)]
    )
    flags = {"train_file": train, "eval_file": wrong, "do_train": True, "do_eval": True} | NEW_MODEL
    flags |= {"output_dir": tmp_path / "run", "train_batch_size": 4, "num_train_epochs": 15, "learning_rate": 3e-3}
    cli("classify", **flags, keep_best=True)
    history = json.loads((tmp_path / "run/checkpoints/step-00000045/state.json").read_text())["evaluations"]
    step, best = max(history, key=lambda entry: entry[1]["eval_accuracy"])
    result, written = scores(tmp_path / "run"), (tmp_path / "run/train.tf_record").stat().st_mtime_ns
    assert len(history) == 15 and best["eval_accuracy"] > history[-1][1]["eval_accuracy"]
    assert result["global_step"] == step and result["eval_examples"] == best["eval_examples"] == 6
    assert (
        largest_difference(
            weights(tmp_path / "run"), read_tensors(f"{tmp_path}/run/checkpoints/step-{step:08}/model.safetensors")
        )
        == 0
    )
    assert "already finished" in cli("classify", **flags, keep_best=True) and scores(tmp_path / "run") == result
    assert (tmp_path / "run/train.tf_record").stat().st_mtime_ns == written


@pytest.mark.slow
def test_a_search_reports_every_run_and_keeps_the_best(cli, trained, tmp_path):
    table = trained("classes") / "data.csv"
    flags = {"train_file": table, "eval_file": table, "do_train": True, "do_eval": True, "num_train_epochs": 30}
    log = cli("classify", **flags, **NEW_MODEL, output_dir=tmp_path, learning_rates="1e-9,3e-3,1e30", num_restarts=2)
    _, *rows = tsv(tmp_path / "search.tsv")
    rate, seed, _ = max(rows, key=lambda row: float(row[2]))
    assert len(rows) == 4 and log.count("±") == log.count("diverged") == 2 and rate == "0.003"
    assert scores(tmp_path)["eval_accuracy"] > 0.8 and scores(tmp_path)["eval_examples"] == len(ROWS) // 2
    assert largest_difference(weights(tmp_path), weights(tmp_path / f"search/rate-{rate}-seed-{seed}")) == 0


@pytest.mark.slow
def test_swag_learns_and_permuting_endings_permutes_scores(cli, trained, tmp_path):
    order = (2, 0, 3, 1)
    permuted = write_swag(tmp_path / "permuted.csv", order)
    cli("swag", init_checkpoint=trained("swag"), predict_file=permuted, do_predict=True, output_dir=tmp_path)
    before, after = (np.loadtxt(run / "test_results.tsv") for run in (trained("swag"), tmp_path))
    assert scores(trained("swag"))["eval_accuracy"] == 1 and np.allclose(after, before[:, order], atol=1e-6)


def test_conll_words_may_follow_a_counter_or_hold_a_space(tmp_path):
    path = write(tmp_path / "c", "1\tNew York\tB-LOC\n2\tsleeps\tO\n\n1\tYes\tO\n")
    assert [s.words for s in conll.read_conll(Source(str(path)), True)[0]] == [["New York", "sleeps"], ["Yes"]]


def test_tag_schemes_give_the_same_entities():
    schemes = ["I-A I-A B-A O I-B I-A", "B-A I-A B-A O B-B B-A", "B-A E-A S-A O U-B S-A"]
    assert all(as_iob2(tags.split()) == schemes[1].split() for tags in schemes)


@pytest.mark.parametrize("document_context", [False, True])
def test_every_word_is_labelled_once_on_its_first_piece(tmp_path, document_context):
    sentences, _ = conll.read_conll(
        Source(str(write_conll(tmp_path / "c", [*TAGGED, "\u200b/B-PER " + " ".join(TAGGED * 3)]))), True
    )
    labels, tokenizer = labels_of(sentences), FullTokenizer(TF1 / "vocab.txt")
    (features,) = tagging_features(sentences, labels, tokenizer, 12, document_context)
    marked = features["label_mask"] > 0
    assert [labels[index] for index in features["label_ids"][marked]] == [tag for s in sentences for tag in s.tags]
    assert list(features["input_ids"][marked]) == [(tokenizer.encode(w) or [6])[0] for s in sentences for w in s.words]
    assert features["input_mask"][:-1].all() == document_context


@pytest.mark.slow
def test_entity_scores_equal_seqevals(cli, refused, trained, tmp_path):
    from seqeval.metrics import f1_score

    assert scores(trained("ner"))["eval_f1"] == 1
    other = write_conll(
        tmp_path / "c",
        [s.replace("keeper/B-PER", "keeper/B-LOC").replace("painter/I-PER", "painter/O") for s in TAGGED],
    )
    flags = {"init_checkpoint": trained("ner"), "output_dir": tmp_path, "do_eval": True}
    cli("ner", **flags, eval_file=other, predict_file=other, do_predict=True)
    blocks = [
        [line.split() for line in b.splitlines()]
        for b in (tmp_path / "predictions.conll").read_text().split("\n\n")[1:]
    ]
    expected = f1_score(*([[cells[column] for cells in block] for block in blocks] for column in (-2, -1)))
    assert scores(tmp_path)["eval_f1"] == pytest.approx(expected) and 0.5 < expected < 1
    assert Counter({row[0]: int(row[4]) for row in tsv(tmp_path / "per_type.tsv")[1:]}) == {"LOC": 4, "PER": 4}
    assert "line 3: the tag B-ORG" in refused("ner", **flags, eval_file=write_conll(tmp_path / "d", ["mill/B-ORG"]))


@pytest.mark.slow
def test_the_feature_based_variant_leaves_the_encoder_alone_and_exports(cli, trained, tmp_path):
    files = {
        "train_file": trained("ner") / "data.conll",
        "eval_file": trained("ner") / "data.conll",
        "max_seq_length": 24,
    }
    variant = {"frozen_features": "concat_last_four", "bilstm_size": 32, "document_context": True}
    flags = {
        "do_train": True,
        "do_eval": True,
        "learning_rate": 3e-3,
        "num_train_epochs": 100,
        "train_batch_size": 8,
        "export_dir": tmp_path / "export",
    }
    cli("ner", **files, **variant, **flags, init_checkpoint=trained("classes"), output_dir=tmp_path)
    before, after = weights(trained("classes")), weights(tmp_path)
    assert all(np.array_equal(after[name], before[name]) for name in after if name.startswith("bert."))
    assert scores(tmp_path)["eval_f1"] > 0.8 and any(name.startswith("bilstm.1.") for name in after)
    text = "the keeper walks to the northern mountains ."
    found = bert_tf.load(tmp_path).predict(text)
    assert found["entities"] and alike(bert_tf.load(tmp_path / "export").predict(text), found)


def test_extracted_features_are_the_originals(cli, refused, tmp_path):
    lines = "\n".join(" ||| ".join(filter(None, pair)) for pair in EXPECTED["texts"])
    flags = {"input_file": write(tmp_path / "in", lines), "output_file": tmp_path / "out", "init_checkpoint": TF1}
    cli("features", **flags, layers="-1,0", batch_size=2)
    rows = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    for index, (row, tokens, states) in enumerate(
        zip(rows, EXPECTED["tokens"], EXPECTED["sequence_output"], strict=True)
    ):
        assert row["linex_index"] == index and [feature["token"] for feature in row["features"]] == tokens
        assert np.allclose([f["layers"][0]["values"] for f in row["features"]], states[: len(tokens)], atol=1e-5)
        assert [layer["index"] for layer in row["features"][0]["layers"]] == [-1, 0]
    assert "has 2 layers" in refused("features", **flags, layers="-3")
