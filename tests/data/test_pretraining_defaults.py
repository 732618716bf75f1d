"""The defaults of pre-training follow the text, the length and the number of steps."""

import json

import pytest
from helpers import INPUTS, read_records, sample_sentences
from samples import write_csv

from bert_tf.weights.sources import open_vocab, resolve_casing
from data_prep.text.tokenizer import tokenizer_for

pytestmark = pytest.mark.slow


def test_a_new_vocabulary_keeps_vowel_signs(cli, tmp_path):
    corpus = INPUTS / "hindi-sentences.txt"
    cli("vocab", input_file=corpus, output_file=tmp_path / "vocab.txt", vocab_size=300, num_workers=1)
    vocab, stated = open_vocab(str(tmp_path / "vocab.txt"))
    line = corpus.read_text().splitlines()[0]
    ids = tokenizer_for(vocab, resolve_casing(None, stated, vocab)).encode(line)
    assert "".join(vocab.tokens[id].removeprefix("##") for id in ids) == line.replace(" ", "")


@pytest.mark.parametrize(("length", "most"), [(128, 20), (512, 77)])
def test_the_cap_on_masks_follows_the_length(cli, records, length, most):
    cli("create-pretraining-data", **records | {"max_seq_length": length, "dupe_factor": 1})
    found = read_records(records["output_file"])
    assert found["masked_lm_ids"].shape[1] == most
    assert found["masked_lm_weights"].sum() / found["input_mask"].sum() == pytest.approx(0.15, abs=0.01)


def test_warm_up_is_at_most_a_tenth_of_the_steps(cli, pretraining):
    cli("pretrain", **pretraining | {"num_train_steps": 20, "num_warmup_steps": None})
    assert json.loads((pretraining["output_dir"] / "run.json").read_text())["num_warmup_steps"] == 2


def test_two_sets_of_shards_are_refused_by_the_writer_and_by_training(cli, refused, records, pretraining):
    folder = records["output_file"].parent
    cli("create-pretraining-data", **records, num_shards=2)
    assert "Records of an earlier run" in refused("create-pretraining-data", **records, num_shards=3)
    (folder / "records-00000-of-00003").write_bytes((folder / "records-00000-of-00002").read_bytes())
    assert "twice" in refused("pretrain", **pretraining | {"input_file": folder / "records-*"})


def test_a_table_of_short_texts_gives_no_pairs(cli, records, tmp_path):
    table = write_csv(tmp_path / "t.csv", ["text"], [[sentence] for sentence in sample_sentences()])
    cli("create-pretraining-data", **records | {"input_file": table})
    assert "next_sentence_labels" not in read_records(records["output_file"])
