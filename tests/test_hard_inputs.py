"""Awkward input, followed through the commands to what the user sees."""

import contextlib
import gzip
import json
import random
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import (
    NEW_MODEL,
    ROOT,
    TF1,
    model_bytes,
    own_scores,
    read_records,
    scores,
    without_checksums,
    write,
    write_squad,
)
from samples import ROWS, read_csv, write_conll, write_csv, write_task

import bert_tf
from bert_tf.tasks.question_answering.answers import find_answers
from bert_tf.weights.tensor_files import read_tensors, write_tensors
from data_prep.corpus import sources
from data_prep.datasets import conll, glue
from data_prep.datasets.squad import Windowing, read_squad, squad_features, windows_of
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.pretraining import pipeline
from data_prep.text.wordpiece import FullTokenizer

CREATE = "create-pretraining-data"
TOKENIZER = FullTokenizer(TF1 / "vocab.txt")
ONE_EPOCH = {"do_train": True, "num_train_epochs": 1}
MRPC_HEADER = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
ODD_LABELS = ["=1+1", "a\tb", "c\nd"]
ODD_TEXTS = ["=SUM(A1)", "the\tdog", "the\nboat", "the mill " * 20]
ODD_SPANS = [
    ("山水山，水水。山", "水水"),
    ("İzmir or İstanbul, they ask.", "İstanbul"),
    ("Cafe\u0301 é ñ, the dog.", "the dog"),
    ("the ☃☃, a dog", "☃☃"),
    ("[UNK] or the [UNK] dog.", "the [UNK] dog"),
]


@contextlib.contextmanager
def memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] / 1e6 < megabytes
    finally:
        tracemalloc.stop()


def one_page(text):
    return f"<mediawiki><page><title>Big</title><ns>0</ns><revision><text>{text}</text></revision></page></mediawiki>"


@pytest.fixture(scope="module")
def classifier(cli, tmp_path_factory):
    """The flags and the log of a short run on 11 rows, of which 2 are too long."""
    folder = tmp_path_factory.mktemp("classifier")
    rows = [(ODD_TEXTS[index % 4], ODD_LABELS[index % 3]) for index in range(11)]
    table = write_csv(folder / "data.csv", ["text", "label"], rows)
    flags = {"train_file": table, "eval_file": table, "predict_file": table, "output_dir": folder / "run"}
    flags |= ONE_EPOCH | {"init_checkpoint": TF1, "do_eval": True, "do_predict": True, "max_seq_length": 16}
    return flags, cli("classify", **flags, eval_batch_size=11, predict_batch_size=11)


@pytest.fixture(scope="module")
def orphaned_export(cli, tmp_path_factory):
    """A SQuAD v1.1 export that was moved, after which its run was deleted."""
    run, elsewhere = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("elsewhere")
    path = write_squad(elsewhere / "q.json", ("the dog sleeps", [("who?", "dog")]))
    window = {"max_seq_length": 24, "doc_stride": 8, "max_query_length": 4}
    cli("squad", **NEW_MODEL, **ONE_EPOCH, **window, train_file=path, output_dir=run, export_dir=run / "export")
    moved = shutil.move(run / "export/1", elsewhere / "7")
    shutil.rmtree(run)
    return moved


@pytest.mark.slow
def test_one_huge_document_is_written_in_bounded_memory(cli, records, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CHARS", 10_000)
    monkeypatch.setattr(sources, "MAX_DOCUMENT_LINES", 100)
    monkeypatch.setattr(pipeline, "_PART_TOKENS", 30_000)
    cli(CREATE, **records)  # Imports and tables are not counted.
    peaks = []
    for lines in (3_000, 12_000):
        # No new words, or the tokenizer's cache would grow too, up to its own limit.
        path = write(tmp_path / "in", "\n".join(text for text, _ in random.Random(0).choices(ROWS, k=lines)))
        with memory_below(50):
            cli(CREATE, **records | {"input_file": path}, dupe_factor=1)
            peaks.append(tracemalloc.get_traced_memory()[1])
    print(f"peaks of {peaks} bytes")
    assert peaks[1] < 2 * peaks[0]  # Held whole, four times the text takes nearly four times the memory.


@pytest.mark.parametrize("frame", [str, one_page])
def test_a_50_mb_line_is_refused_without_being_held_in_memory(refused, tmp_path, frame):
    path = write(tmp_path / "long", frame("word " * 10_000_000))
    with memory_below(35):
        message = refused("corpus", input_file=path, output_file=tmp_path / "out", num_workers=1)
    path.unlink()
    assert str(path) in message and "limit of 10,000,000" in message and not (tmp_path / "out").exists()


def test_an_entity_bomb_is_never_expanded(refused, tmp_path):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    path = write(tmp_path / "bomb.xml", f'<!DOCTYPE mediawiki [<!ENTITY e0 "ha">{entities}]>{one_page("&e9;")}')
    with memory_below(10):
        message = refused("corpus", input_file=path, output_file=tmp_path / "out", num_workers=1)
    assert "bomb.xml declares XML entities" in message and "limit" in message


def test_deep_templates_meet_a_stated_limit_in_little_memory(cli, tmp_path):
    deep = write(tmp_path / "deep.xml", one_page("{{a|" * 10_000 + "}}" * 10_000))
    fine = write(tmp_path / "fine.xml", one_page("It is fine."))
    with memory_below(10):
        log = cli("corpus", input_file=f"{deep},{fine}", output_file=tmp_path / "out", num_workers=1)
    assert "nested past the limit of" in log


def test_truncated_gzip_records_are_refused(refused, pretraining, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress((TF1 / "pretrain.tfrecord").read_bytes())[:-100])
    assert "cut.gz is truncated" in refused("pretrain", **pretraining | {"input_file": tmp_path / "cut.gz"})
    assert not (tmp_path / "run").exists()


def test_training_never_starts_from_an_unusable_checkpoint(cli, refused, pretraining, tmp_path):
    cli("convert", model=TF1, output_dir=tmp_path / "holed")
    without_checksums(tmp_path / "holed")
    config = json.loads((tmp_path / "holed/config.json").read_text())
    for kind in ("albert", "roberta"):
        folder = shutil.copytree(tmp_path / "holed", tmp_path / kind)
        write(folder / "config.json", json.dumps(config | {"model_type": kind}))
    path = str(tmp_path / "holed/model.safetensors")
    write_tensors(path, {name: tensor for name, tensor in read_tensors(path).items() if ".1.output" not in name})
    tuning = write_task("classes", tmp_path)[1] | ONE_EPOCH | {"output_dir": tmp_path / "run"}
    for name, message in {"holed": "lacks 4 of", "albert": "albert model", "roberta": "does not fit"}.items():
        for command, flags in (("pretrain", pretraining), ("classify", tuning)):
            assert message in refused(command, **flags | {"init_checkpoint": tmp_path / name})
            assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("action", ["do_eval", "do_predict"])
@pytest.mark.parametrize("task", ["classes", "swag", "squad", "ner"])
def test_no_task_uses_a_head_that_was_never_trained(refused, tmp_path, task, action):
    command, flags = write_task(task, tmp_path)
    message = refused(command, **flags, **{action: True}, init_checkpoint=TF1, output_dir=tmp_path / "run")
    assert "has no trained" in message and "--do_train" in message and not (tmp_path / "run").exists()


def test_a_classifier_has_no_head_for_other_work(refused, classifier, pretraining, tmp_path):
    run, requests = classifier[0]["output_dir"], write(tmp_path / "in", '{"text": "the [MASK]"}')
    assert "no trained" in refused("predict", model=run, task="fill_mask", input_file=requests)
    evaluation = pretraining | {"init_checkpoint": run, "do_train": None, "do_eval": True}
    assert "no trained masked-LM head" in refused("pretrain", **evaluation)


def test_records_for_a_cased_model_keep_their_capitals(cli, records, tmp_path):
    vocab = write(tmp_path / "cased/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\nThe\n")
    write(tmp_path / "cased/tokenizer_config.json", '{"do_lower_case": false}')
    flags = records | {"vocab_file": vocab, "input_file": write(tmp_path / "in", "The The\n"), "next_sentence": False}
    for lower, token in ((None, 6), (True, 5)):
        log = cli(CREATE, **flags, mask_at_training=True, do_lower_case=lower)
        assert list(read_records(records["output_file"])["input_ids"][0, 1:3]) == [token, token]
        assert ("contradicts the model" in log) == bool(lower)


def test_fine_tuning_names_changed_settings_and_uneven_batches(refused, classifier, tmp_path):
    flags, _ = classifier
    before = model_bytes(flags["output_dir"])
    message = refused("classify", **flags | {"max_seq_length": 24, "train_batch_size": 4})
    assert "max_seq_length (was 16, now 24)" in message and "train_batch_size (was 11, now 4)" in message
    assert model_bytes(flags["output_dir"]) == before
    assert "Use 6 or 8" in refused("classify", **flags | {"output_dir": tmp_path}, num_replicas=2, train_batch_size=7)


def test_the_checkpoint_that_a_diverged_run_names_is_there(refused, pretraining, tmp_path):
    message = refused("pretrain", **pretraining | {"learning_rate": 1e30}, save_checkpoints_steps=1)
    last = max((tmp_path / "run").glob("checkpoints/step-*"))
    assert f"step {int(last.name.removeprefix('step-'))} is intact" in message
    assert all(np.isfinite(tensor).all() for tensor in read_tensors(str(last / "model.safetensors")).values())


def test_unbalanced_quotes_merge_no_glue_rows(tmp_path):
    pairs = [('"He left', "She stayed"), ("It rained", 'they said"'), ('a " b', '"c" d')]
    path = write(tmp_path / "dev.tsv", MRPC_HEADER + "".join(f"1\t2\t3\t{a}\t{b}\n" for a, b in pairs))
    mrpc = glue.find_data_set("mrpc")
    assert [example[:2] for example in glue.read_split(Source(str(path)), mrpc.columns, mrpc, "")] == pairs


@pytest.mark.parametrize(
    ("row", "message"), [("2\t2\t3\ta\tb", "the label is '2'"), ("\t2\t3\ta\tb", "the label is ''"), ("1\ta", "2 col")]
)
def test_a_faulty_glue_row_is_named_by_file_and_line(tmp_path, row, message):
    path, mrpc = write(tmp_path / "dev.tsv", f"{MRPC_HEADER}1\t2\t3\ta\tb\n{row}\n"), glue.find_data_set("mrpc")
    with pytest.raises(InputError, match=f"dev.tsv, line 3: {message}"):
        glue.read_split(Source(str(path)), mrpc.columns, mrpc, "")


@pytest.mark.parametrize(("row", "message"), [("c,", "the row has no label"), ("c,d,x", "3 cells")])
def test_a_faulty_table_row_is_named_by_file_and_line(refused, tmp_path, row, message):
    good = write(tmp_path / "train.csv", "text,label\na,x\nb,y\n")
    flags = {"train_file": good, "eval_file": write(tmp_path / "dev.csv", f"{good.read_text()}{row}\n")}
    error = refused("classify", **flags, **ONE_EPOCH, init_checkpoint=TF1, output_dir=tmp_path / "run")
    assert f"dev.csv, line 4: {message}" in error


def test_long_texts_are_truncated_and_their_share_is_reported(classifier):
    flags, log = classifier
    assert "train: 11 records of up to 16 tokens, 18.2% truncated" in log
    tokens = TOKENIZER.convert_ids_to_tokens(read_records(flags["output_dir"] / "eval.tf_record")["input_ids"][3])
    assert tokens == ["[CLS]", *TOKENIZER.tokenize(ODD_TEXTS[3])[:14], "[SEP]"]


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_part_filled_last_batch_counts_each_example_once(cli, classifier, tmp_path, replicas):
    flags, _ = classifier
    whole = flags["output_dir"]
    again = flags | {"do_train": None, "train_file": None, "init_checkpoint": whole, "output_dir": tmp_path}
    cli("classify", **again, eval_batch_size=8, predict_batch_size=3, num_replicas=replicas)
    assert scores(tmp_path) == pytest.approx(own_scores(whole), abs=1e-5)
    assert np.loadtxt(tmp_path / "test_results.tsv") == pytest.approx(np.loadtxt(whole / "test_results.tsv"), abs=1e-5)


def test_formulas_tabs_and_newlines_stay_one_cell_in_a_runs_tables(classifier):
    run = classifier[0]["output_dir"]
    header, *rows = read_csv(run / "predictions.csv")
    assert [row[0] for row in rows[:3]] == ["'=SUM(A1)", "the\tdog", "the\nboat"]
    labels = [row[0] for row in read_csv(run / "per_class.tsv", delimiter="\t")[1:]]
    assert [row[1] for row in rows[:3]] == labels == ["'=1+1", "a\tb", "c\nd"]
    assert {row[2] for row in rows} <= set(labels) and [len(row) for row in [header, *rows]] == [8] * 12


def test_iob1_and_iob2_files_give_the_same_entities(tmp_path):
    for text in ("a/I-PER b/I-PER c/B-PER d/O e/I-LOC", "a/B-PER b/I-PER c/B-PER d/O e/B-LOC"):
        (sentence,) = conll.read_conll(Source(str(write_conll(tmp_path / "c", [text]))), True)[0]
        assert sentence.tags == ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]


@pytest.mark.parametrize(("context", "answer"), ODD_SPANS)
def test_odd_characters_before_or_inside_an_answer_do_not_shift_it(tmp_path, context, answer):
    paragraphs = read_squad(Source(str(write_squad(tmp_path / "q.json", (context, [("who?", answer)])))), False, True)
    windowing = Windowing(48, 6, 4)
    (features,) = squad_features(paragraphs, TOKENIZER, windowing, True)
    starts, ends = (np.eye(48)[features[f"{side}_positions"]] for side in ("start", "end"))
    assert find_answers(next(windows_of(paragraphs, TOKENIZER, windowing)), starts, ends, 5, 20).text(None) == answer


@pytest.mark.slow
def test_a_v1_export_answers_any_context_with_a_token_after_its_model_is_deleted(orphaned_export):
    contexts = ["", "a", "☃", "İ", "山水" * 100, *(context for context, _ in ODD_SPANS)]
    columns = json.dumps({"question": ["who?"] * len(contexts), "context": contexts})
    command = [sys.executable, ROOT / "tests/serve_like_tf_serving.py", orphaned_export]
    outputs = json.loads(subprocess.run(command, input=columns, capture_output=True, text=True, check=True).stdout)
    assert outputs["answer"] == [c[a:b] for c, a, b in zip(contexts, outputs["start"], outputs["end"], strict=True)]
    assert outputs["answer"][:4] == contexts[:4] and all(outputs["answer"][4:])


@pytest.mark.parametrize("task", ["fill_mask", "embedding"])
def test_hard_texts_get_masked_words_and_vectors(task):
    predictor = bert_tf.load(TF1, task=task)
    for answer in predictor.predict(["", " \u200b", b"\xff\xfe [MASK] \xc3", "\ud800 [MASK]"]):
        assert answer and "NaN" not in json.dumps(answer)
    assert predictor.predict("[MASK] " + "the dog " * 130_000) == predictor.predict("[MASK] " + "the dog " * 100)
